// What crosses the comm. kernel_helpers/layerscope/jupyter/protocol.py mirrors this file.

interface Named {
  id: string;
  /** Left out when it equals the id. */
  name?: string;
  body: number;
}

export type Role = "input" | "constant" | "computed" | "missing";
export type BodyKind = "main" | "branch" | "loop" | "function";

/** Numbers are positions in these three lists, or -1 for none. */
export interface Structure {
  name: string;
  bodies: {
    id: string;
    name: string;
    kind: BodyKind;
    owner: number;
    inputs: number[];
    outputs: number[];
  }[];
  nodes: (Named & { op: string; scope: string[]; reads: number[]; writes: number[] })[];
  values: (Named & ValueFacts)[];
}

export interface ValueFacts {
  role: Role;
  /** The type of an input or output. */
  declared?: string;
  /** Sent only for a model that lacks its weights, and so gets few live shapes. */
  declaredShape?: string;
  /** What Netron calls it in its main graph, if that is not its name or not its graph. */
  drawnAs?: string;
}

export interface LiveTensor {
  value: number;
  shape: string;
  dtype: string;
  preview?: string;
  /** How often it was computed, in a loop. */
  runs?: number;
  statistics?: [min: string, max: string, mean: string, std: string];
  counts?: [nans: number, infs: number, zeros: number, all: number];
}

export interface Finding {
  code: string;
  severity: "error" | "warning" | "info";
  message: string;
  fix: string;
  node_id: string | null;
  tensor_id: string | null;
  runtime_message: string | null;
}

export interface Run {
  number: number;
  state: "tracing" | "traced" | "failed" | "stopped";
  error: string | null;
  findings: Finding[];
  expected: number;
}

export interface PreparedInput {
  name: string;
  origin: "picture" | "given" | "made-up";
  steps: { text: string; assumed: boolean }[];
  /** Which choices the files of the model made. */
  credits: string;
  picture?: string;
}

export interface Details {
  attributes: [name: string, text: string][];
  constants: LiveTensor[];
  problem: string | null;
}

/** A run event with `inputs` starts afresh. One without adds to the events before it. */
export type KernelEvent =
  | { event: "run"; run: Run; tensors: LiveTensor[]; inputs?: PreparedInput[] }
  | { event: "select"; target: string | null };

/** Each request, and what it gives. */
export interface Requests {
  structure: Structure;
  watch: null;
  leave: null;
  inspect: Details;
  select: null;
  stop: null;
  "run-again": null;
  "netron-file": Uint8Array;
  "netron-model-name": string;
  "netron-model": Uint8Array;
  "netron-weight": Uint8Array;
}

/** What the kernel leaves for a page that it has not heard from: it may be too busy to answer. */
export interface Greeting {
  structure: Promise<Structure | undefined>;
  onRun(listener: (event: KernelEvent) => void): void;
}

export async function unpack<T>(packed: DataView | null): Promise<T | undefined> {
  if (!packed?.byteLength) return undefined;
  const stream = new Blob([packed as DataView<ArrayBuffer>]).stream();
  return new Response(stream.pipeThrough(new DecompressionStream("deflate"))).json();
}

interface Reply {
  reply: string;
  result?: unknown;
  error?: string;
}
export type Message = KernelEvent | Reply;

export interface Transport {
  send(message: object): void;
  listen(receive: (message: Message, buffers: DataView[]) => void): void;
}

export class Channel {
  onEvent: (event: KernelEvent) => void = () => {};
  // Every view of a widget hears every reply.
  private readonly prefix = Math.random().toString(36).slice(2);
  private sent = 0;
  private readonly waiting = new Map<string, (reply: Reply, buffer?: DataView) => void>();

  constructor(private readonly transport: Transport) {
    transport.listen((message, buffers) => {
      if ("event" in message) return this.onEvent(message);
      this.waiting.get(message.reply)?.(message, buffers[0]);
      this.waiting.delete(message.reply);
    });
  }

  request<Type extends keyof Requests>(type: Type, target = ""): Promise<Requests[Type]> {
    const id = `${this.prefix}-${this.sent++}`;
    return new Promise((resolve, reject) => {
      this.waiting.set(id, (reply, buffer) => {
        if (reply.error !== undefined) return reject(new Error(reply.error));
        const bytes = buffer && new Uint8Array(buffer.buffer, buffer.byteOffset, buffer.byteLength);
        // Copied, or a view would keep the whole websocket frame alive.
        resolve((bytes?.slice() ?? reply.result) as Requests[Type]);
      });
      this.transport.send({ id, type, target });
    });
  }
}
