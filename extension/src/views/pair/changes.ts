// Below a diff's graphs: the list of changes, and what their colours mean.
import type { Both, Pairing } from "../../protocol";
import type { Fate, Store } from "../../store";
import { html } from "../dom";

const KEY: [Fate, string][] = [
  ["added", "added"],
  ["removed", "removed"],
  ["altered", "changed"],
];

export function changesPane(
  { changes = [], links }: Pairing,
  stores: Both<Store>,
  findings: HTMLElement,
): HTMLElement {
  stores.forEach((store, side) => {
    store.fates = new Map();
    const paired = new Set(links.map((link) => link[side]));
    for (const { places } of changes.filter((change) => change.matters)) {
      for (const id of places[side] ?? []) {
        const subject = store.graph.byId.get(id);
        const lone = side === 0 ? "removed" : "added";
        if (subject) store.fates.set(subject, paired.has(id) ? "altered" : lone);
      }
    }
  });
  const key = KEY.map(([fate, word]) => html("span", { class: `ls-key ls-${fate}` }, word));
  return html(
    "div",
    { class: "ls-changes" },
    html("div", { class: "ls-controls" }, ...key),
    findings,
  );
}
