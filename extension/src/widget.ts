// The viewer as an anywidget.
import type { RenderProps } from "@anywidget/types";
import { Channel, type Message } from "./protocol";
import { mountViewer } from "./views/viewer";

function render({ model, el }: RenderProps<{ height: number }>): () => void {
  const lifetime = new AbortController();
  const channel = new Channel({
    send: (message) => model.send(message),
    listen: (receive) => {
      const listener = (message: Message, buffers: DataView[]) => receive(message, buffers);
      model.on("msg:custom", listener);
      lifetime.signal.addEventListener("abort", () => model.off("msg:custom", listener));
    },
  });
  const root = mountViewer(channel, lifetime.signal);
  const resize = () => root.style.setProperty("height", `${model.get("height")}px`);
  model.on("change:height", resize);
  resize();
  el.append(root);
  return () => lifetime.abort();
}

export default { render };
