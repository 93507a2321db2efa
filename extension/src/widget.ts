// The viewer as an anywidget.
import type { RenderProps } from "@anywidget/types";
import {
  Channel,
  type Greeting,
  type KernelEvent,
  type Message,
  type Transport,
  unpack,
} from "./protocol";
import { mountPair } from "./views/pair/viewer";
import { mountViewer } from "./views/viewer";

interface Traits {
  height: number;
  _is_pair?: boolean;
  _structure: DataView | null;
  _run: DataView | null;
}

function render({ model, el }: RenderProps<Traits>): () => void {
  const lifetime = new AbortController();
  const transport: Transport = {
    send: (message, buffers) => model.send(message, undefined, buffers),
    listen: (receive) => {
      const listener = (message: Message, buffers: DataView[]) => receive(message, buffers);
      model.on("msg:custom", listener);
      // ipywidgets says this when the kernel restarts.
      const end = () => receive({ event: "gone" }, []);
      model.on("comm_live_update", end);
      lifetime.signal.addEventListener("abort", () => {
        model.off("msg:custom", listener);
        model.off("comm_live_update", end);
      });
    },
  };
  const greeting: Greeting = {
    structure: unpack(model.get("_structure")),
    onRun: (listener) => {
      let inOrder = Promise.resolve();
      const pass = () => {
        const event = unpack<KernelEvent>(model.get("_run"));
        inOrder = inOrder.then(() => event).then((unpacked) => unpacked && listener(unpacked));
      };
      model.on("change:_run", pass);
      pass();
    },
  };
  const channel = model.get("_is_pair") ? undefined : new Channel(transport);
  const root = channel
    ? mountViewer(channel, lifetime.signal, greeting)
    : mountPair(transport, lifetime.signal);
  const resize = () => root.style.setProperty("height", `${model.get("height")}px`);
  model.on("change:height", resize);
  resize();
  el.append(root);
  return () => {
    channel?.request("leave").catch(() => {});
    lifetime.abort();
  };
}

export default { render };
