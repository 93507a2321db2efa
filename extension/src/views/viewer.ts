// The whole viewer: header, diagram and Netron side by side, inspector below.
import { NetronPane } from "../netron/pane";
import type { Channel, Greeting } from "../protocol";
import { Store } from "../store";
import { Diagram } from "./diagram";
import { html } from "./dom";
import { findingsBanner, header } from "./header";
import { inspector } from "./inspector";
import { textMeasurer } from "./shapes";
import { split } from "./split";

const PATIENCE_MS = 2000;
const [DIAGRAM_SHARE, DIAGRAM_SHARE_ALONE, PANES_SHARE] = [0.58, 0.8, 0.79];
const STATES = { tracing: "tracing", traced: "traced", failed: "failed", stopped: "failed" };

export function mountViewer(
  channel: Channel,
  greeting: Greeting,
  signal: AbortSignal,
): HTMLElement {
  const notice = html("div", { class: "ls-notice" });
  const root = html("div", { class: "layerscope" }, notice);
  const patience = setTimeout(() => {
    notice.textContent = "Waiting for the kernel. If it was restarted, run this cell again.";
  }, PATIENCE_MS);
  greeting.structure
    .then((structure) => structure ?? channel.request("structure"))
    .finally(() => clearTimeout(patience))
    .then((structure) => {
      if (signal.aborted) return;
      const store = new Store(structure, channel, signal, textMeasurer());
      show(root, store);
      greeting.onRun((event) => store.receiveGreeting(event));
    })
    .catch((error: Error) => {
      notice.textContent = `Cannot draw the model: ${error.message}`;
      root.replaceChildren(notice);
    });
  return root;
}

function show(root: HTMLElement, store: Store): void {
  const diagram = new Diagram(store);
  const netron = new NetronPane(store);
  const panes = split("columns", diagram.element, netron.element, DIAGRAM_SHARE);
  if (!netron.eager) {
    panes.setShare(DIAGRAM_SHARE_ALONE);
    netron.onLoad = () => panes.setShare(DIAGRAM_SHARE);
  }
  const body = split("rows", panes.element, inspector(store), PANES_SHARE);
  root.replaceChildren(header(store), findingsBanner(store), body.element);
  root.dataset.state = "structure";
  store.on("run", () => {
    root.dataset.state = store.run && STATES[store.run.state];
  });
  void store.channel.request("watch");
  store.signal.addEventListener("abort", () => store.channel.request("leave").catch(() => {}));
  void diagram.painted.then(() => netron.start());
}
