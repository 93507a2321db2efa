// From a channel to a store with something drawn on it, for the viewer and the side panel alike.
import type { Channel, Greeting } from "../protocol";
import { Store } from "../store";
import { html, notice } from "./dom";
import { textMeasurer } from "./shapes";

const PATIENCE_MS = 2000;
const STATES = { tracing: "tracing", traced: "traced", failed: "failed", stopped: "failed" };

export function mount(
  className: string,
  channel: Channel,
  signal: AbortSignal,
  show: (root: HTMLElement, store: Store) => void,
  greeting?: Greeting,
): HTMLElement {
  // Letters are commands in a notebook, and mean other things here.
  const root = html("div", { class: className, "data-lm-suppress-shortcuts": "true" });
  const patience = setTimeout(() => {
    root.append(notice("Waiting for the kernel. If it was restarted, run the cell again."));
  }, PATIENCE_MS);
  Promise.resolve(greeting?.structure)
    .then((structure) => structure ?? channel.request("structure"))
    .finally(() => clearTimeout(patience))
    .then((structure) => {
      if (signal.aborted) return;
      const store = new Store(structure, channel, signal, textMeasurer());
      show(root, store);
      root.dataset.state = "structure";
      store.on("run", () => {
        root.dataset.state = store.run && STATES[store.run.state];
        root.toggleAttribute("data-paused", store.pausedAt !== undefined);
      });
      void channel.request("watch");
      greeting?.onRun((event) => store.receiveGreeting(event));
    })
    .catch((error: Error) => {
      root.replaceChildren(notice(`Cannot draw the model: ${error.message}`));
    });
  return root;
}
