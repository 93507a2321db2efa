// The whole viewer: header, diagram and Netron side by side, inspector below.
import { NetronPane } from "../netron/pane";
import type { Channel, Greeting } from "../protocol";
import type { Store } from "../store";
import { controls, listenForKeys } from "./controls";
import { Diagram } from "./diagram";
import { html } from "./dom";
import { findingsBanner, header } from "./header";
import { acceptDrops, inputForm } from "./input-form";
import { inspector } from "./inspector";
import { mount } from "./mount";
import { split } from "./split";

const [DIAGRAM_SHARE, DIAGRAM_SHARE_ALONE, PANES_SHARE] = [0.58, 0.8, 0.67];

export function mountViewer(
  channel: Channel,
  signal: AbortSignal,
  greeting?: Greeting,
): HTMLElement {
  return mount("layerscope ls-theme", channel, signal, show, greeting);
}

function show(root: HTMLElement, store: Store): void {
  const diagram = new Diagram(store);
  const netron = new NetronPane(store);
  const panes = split("columns", diagram.element, netron.element, DIAGRAM_SHARE);
  if (!netron.eager) {
    panes.setShare(DIAGRAM_SHARE_ALONE);
    netron.onLoad = () => panes.setShare(DIAGRAM_SHARE);
  }
  const form = inputForm(store);
  const body = split("rows", panes.element, inspector(store), PANES_SHARE);
  root.replaceChildren(
    header(store, form.toggle),
    findingsBanner(store),
    controls(store),
    html("div", { class: "ls-stage" }, body.element, form.element),
  );
  listenForKeys(root, store);
  acceptDrops(root, store);
  void diagram.painted.then(() => netron.start());
}
