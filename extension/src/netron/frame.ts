// The script inside Netron's frame: it connects the embedded Netron to the viewer's port.
import { EmbeddedNetron } from "./hooks";
import type { FileKind, FromFrame, ToFrame } from "./messages";

function serve(port: MessagePort): void {
  const send = (message: FromFrame) => port.postMessage(message);
  const waiting = new Map<number, (answer: { bytes?: Uint8Array; error?: string }) => void>();
  let asked = 0;
  const fetchFile = (kind: FileKind, name: string) =>
    new Promise<Uint8Array>((resolve, reject) => {
      waiting.set(++asked, ({ bytes, error }) =>
        bytes ? resolve(bytes) : reject(new Error(error)),
      );
      send({ type: "fetch", id: asked, kind, name });
    });
  const netron = new EmbeddedNetron(fetchFile, (key, what) =>
    send({ type: "selected", key, what }),
  );

  port.onmessage = ({ data: message }: MessageEvent<ToFrame>) => {
    switch (message.type) {
      case "file":
        waiting.get(message.id)?.(message);
        waiting.delete(message.id);
        break;
      case "open":
        netron.open(message.name).then(
          () => send({ type: "opened" }),
          (error: Error) => send({ type: "opened", error: error.message || String(error) }),
        );
        break;
      case "shapes":
        netron.showShapes(message.shapes, message.fresh);
        break;
      case "select":
        netron.select(message.key);
    }
  };
}

addEventListener("message", ({ source, ports: [port] }) => {
  if (source === parent && port) serve(port);
});
