// Two graphs beside each other with one selection, for a comparison or a diff.
import { type Both, Channel, type Pairing, sideOf, type Transport } from "../../protocol";
import { Store } from "../../store";
import { Diagram } from "../diagram";
import { html, notice } from "../dom";
import { findingRow } from "../header";
import { searchBox } from "../search-box";
import { textMeasurer } from "../shapes";
import { split } from "../split";
import { changesPane } from "./changes";
import { errorsPane } from "./errors";
import { goTo, linkSelections } from "./links";

const PANES_SHARE = 0.6;

export function mountPair(transport: Transport, signal: AbortSignal): HTMLElement {
  const root = html(
    "div",
    { class: "layerscope ls-theme ls-pair", "data-lm-suppress-shortcuts": "true" },
    notice("Waiting for the kernel. If it was restarted, run the cell again."),
  );
  const shared = new Channel(sideOf(transport));
  const open = async (side: number) => {
    const channel = new Channel(sideOf(transport, side));
    const store = new Store(await channel.request("structure"), channel, signal, textMeasurer());
    signal.addEventListener("abort", () => channel.request("leave").catch(() => {}));
    return store;
  };
  Promise.all([shared.request("pairing"), open(0), open(1)])
    .then(async ([pairing, ...stores]) => {
      if (signal.aborted) return;
      show(root, pairing, stores, shared);
      await Promise.all(stores.map((store) => store.channel.request("watch")));
      if (!stores.some((store) => store.selection)) visitOf(pairing, stores, 0)?.();
      root.dataset.state = pairing.errors ? "traced" : "structure";
    })
    .catch((error: Error) => root.replaceChildren(notice(`Cannot draw them: ${error.message}`)));
  return root;
}

/** How to go to a finding's place, if it has one. */
function visitOf(pairing: Pairing, stores: Both<Store>, at: number): (() => void) | undefined {
  const finding = pairing.findings[at];
  const [before, after] = pairing.changes?.[at]?.places ?? [];
  const places = [before?.[0], after?.[0] ?? finding?.node_id ?? finding?.tensor_id ?? undefined];
  return places.some(Boolean) ? () => goTo(stores, places) : undefined;
}

function show(root: HTMLElement, pairing: Pairing, stores: Both<Store>, shared: Channel): void {
  const pane = (side: 0 | 1) => {
    const [store, role] = [stores[side], pairing.roles[side]];
    const name = html("span", { class: "ls-side-name" }, store.graph.name);
    const bar = html("div", { class: "ls-controls" }, html("b", {}, role), name, searchBox(store));
    return html("div", { class: "ls-side", "data-side": role }, bar, new Diagram(store).element);
  };
  const panes = split("columns", pane(0), pane(1), 0.5).element;
  linkSelections(stores, pairing.links);
  const findings = html(
    "div",
    { class: "ls-findings", role: "alert" },
    ...pairing.findings.map((finding, at) => findingRow(finding, visitOf(pairing, stores, at))),
  );
  const title = html("div", { class: "ls-header" }, pairing.title);
  if (pairing.errors) {
    const below = errorsPane(pairing.errors, stores, shared);
    root.replaceChildren(title, findings, split("rows", panes, below, PANES_SHARE).element);
  } else {
    const below = changesPane(pairing, stores, findings);
    root.replaceChildren(title, split("rows", panes, below, PANES_SHARE + 0.15).element);
  }
}
