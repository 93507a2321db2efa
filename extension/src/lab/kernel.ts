// Reaching layerscope in a kernel. kernel_helpers/layerscope/jupyter/hub.py is the other end.
import type { Kernel } from "@jupyterlab/services";
import { Channel, type Message, type ModelEntry } from "../protocol";

export type Connection = Kernel.IKernelConnection;

const TARGET = "layerscope";
const SERVE = "__import__('importlib').import_module('layerscope.jupyter.hub').serve()";
const IS_IMPORTED = "'layerscope' in __import__('sys').modules";

/** Without `force`, a kernel that has not imported layerscope is left as it is. */
export async function startServing(kernel: Connection, force: boolean): Promise<boolean> {
  if ((await kernel.info).language_info.name !== "python") return false;
  const serving = force ? SERVE : `${IS_IMPORTED} and ${SERVE}`;
  const request = { code: "", silent: true, stop_on_error: false, user_expressions: { serving } };
  const { content } = await kernel.requestExecute(request).done;
  const answer = content.status === "ok" ? content.user_expressions.serving : undefined;
  return (answer as { data?: Record<string, string> } | undefined)?.data?.["text/plain"] === "True";
}

export function isGone(status: Kernel.Status): boolean {
  return ["restarting", "autorestarting", "terminating", "dead"].includes(status);
}

function open(kernel: Connection, wanted: Record<string, string>, signal: AbortSignal) {
  const comm = kernel.createComm(TARGET);
  comm.open(wanted);
  signal.addEventListener("abort", () => {
    if (!comm.isDisposed && !kernel.isDisposed && !isGone(kernel.status)) comm.close();
  });
  return comm;
}

export function watchModels(
  kernel: Connection,
  signal: AbortSignal,
  listener: (models: ModelEntry[]) => void,
): void {
  open(kernel, {}, signal).onMsg = ({ content }) => {
    if (!signal.aborted) listener(content.data.models as unknown as ModelEntry[]);
  };
}

export function openChannel(
  kernel: Connection,
  wanted: { model: string } | { path: string },
  signal: AbortSignal,
): Channel {
  const comm = open(kernel, wanted, signal);
  return new Channel({
    send: (message, buffers) => {
      if (!signal.aborted) comm.send(message as never, undefined, buffers);
    },
    listen: (receive) => {
      comm.onMsg = ({ content, buffers = [] }) => {
        const views = buffers.map((b) =>
          ArrayBuffer.isView(b)
            ? new DataView(b.buffer, b.byteOffset, b.byteLength)
            : new DataView(b),
        );
        receive(content.data as unknown as Message, views);
      };
    },
  });
}
