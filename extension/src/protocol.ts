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
  overlays: [name: string, title: string][];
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
  repair: { title: string } | null;
}

export interface Run {
  number: number;
  state: "tracing" | "traced" | "failed" | "stopped";
  error: string | null;
  findings: Finding[];
  expected: number;
  /** The node after which it waits. */
  paused: string | null;
  /** Whether the page may let it go on. If not, a loop in Python does. */
  steerable: boolean;
}

export interface PreparedInput {
  name: string;
  origin: "picture" | "given" | "made-up";
  steps: { text: string; assumed: boolean }[];
  /** Which choices the files of the model made. */
  credits: string;
  takesPicture: boolean;
  /** Of a made-up input: those whose size is free. */
  axes?: [key: string, size: number][];
  picture?: string;
  settings?: PictureSettings;
}

/** An empty `order` or `scaling` is the model's own, or one that has no name. */
export interface PictureSettings {
  size: [width: number, height: number];
  openSides: [width: boolean, height: boolean];
  batch: number | null;
  fit: string;
  align: string;
  order: string;
  scaling: string;
  scalings: string[];
}

export interface Overlay {
  title: string;
  values: [node: number, value: number][];
  unit: "" | "%" | "bytes" | "seconds" | "count";
  rollup: "max" | "sum" | "mean";
  logarithmic: boolean;
}

export interface Result {
  title: string;
  doubtful: boolean;
  picture: string | null;
  rows: [label: string, score: string, box: string, colour: number[] | null][];
}

export interface Attempt {
  order: string;
  scaling: string;
  score: number;
  answer: string;
}

/** One of each model: the reference and the candidate, or before and after. */
export type Both<T> = [T, T];

/** An error is `null` where it is infinite. */
export interface ErrorRow {
  /** The writer, then the nodes that lead to it from the pairs before. */
  places: Both<string[]>;
  name: string;
  close: boolean;
  error: number | null;
  added: number | null;
  facts: [name: string, text: string][];
}

export interface Errors {
  rows: ErrorRow[];
  overlays: Record<string, Both<Overlay>>;
  tolerance: number;
}

/** A comparison has `errors`. A diff has `changes`, in the order of its findings. */
export interface Pairing {
  title: string;
  roles: Both<string>;
  findings: Finding[];
  links: Both<string>[];
  errors?: Errors;
  changes?: { places: Both<string[]>; matters: boolean }[];
}

/** One of a kernel's models, for the side panel. */
export interface ModelEntry {
  key: string;
  name: string;
  variable: string;
}

export interface Details {
  attributes: [name: string, text: string][];
  constants: LiveTensor[];
  problem: string | null;
}

/** A run event with `inputs` starts afresh. One without adds to the events before it. */
export const GONE = "The kernel has restarted, so this shows an old run. Run the cell again.";

export type KernelEvent =
  /** The page's own word for a kernel that will say no more. */
  | { event: "gone" }
  | { event: "run"; run: Run; tensors: LiveTensor[]; inputs?: PreparedInput[] }
  | { event: "select"; target: string | null; by: string }
  | { event: "breakpoints"; nodes: string[]; nan: boolean }
  | { event: "overlay"; name: string; own: Overlay | null };

/** Each request, and what it gives. */
export interface Requests {
  structure: Structure;
  watch: null;
  leave: null;
  inspect: Details;
  select: null;
  stop: null;
  continue: null;
  step: null;
  "toggle-breakpoint": null;
  "stop-at-nan": null;
  iterations: { kept: [iteration: number, tensor: LiveTensor][] };
  histogram: {
    counts: number[];
    heights: number[];
    edges: string[];
    percentiles: [percent: number, value: string][];
  };
  "feature-maps": {
    total: number;
    first: number;
    size: [width: number, height: number];
    tiles: [caption: string, picture: string][];
  };
  "heat-map": { picture: string };
  values: { rows: string[]; columns: string[]; cells: string[][]; size: [number, number] };
  overlay: Overlay;
  result: Result | null;
  truncate: string;
  repair: string;
  cell: string;
  upload: null;
  "change-picture": null;
  "change-size": null;
  "input-picture": string;
  "try-preparations": { attempts: Attempt[] };
  pairing: Pairing;
  difference: {
    map: number;
    total: number;
    size: [width: number, height: number];
    pictures: [range: string, picture: string][];
  };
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
  send(message: object, buffers: ArrayBuffer[]): void;
  listen(receive: (message: Message, buffers: DataView[]) => void): void;
}

/** Two models share one comm. Messages about both have no side. */
export function sideOf(transport: Transport, side?: number): Transport {
  return {
    send: (message, buffers) => transport.send({ ...message, side }, buffers),
    listen: (receive) =>
      transport.listen((message, buffers) => {
        const isForAll = "event" in message && message.event === "gone";
        if (isForAll || (message as { side?: number }).side === side) receive(message, buffers);
      }),
  };
}

export class Channel {
  onEvent: (event: KernelEvent) => void = () => {};
  // Every view of a widget hears every reply.
  private readonly prefix = Math.random().toString(36).slice(2);
  private sent = 0;
  private isGone = false;
  private readonly waiting = new Map<string, (reply: Reply, buffer?: DataView) => void>();

  constructor(private readonly transport: Transport) {
    transport.listen((message, buffers) => {
      if ("event" in message) {
        if (message.event === "gone") this.end();
        const isEcho = "by" in message && message.by.startsWith(this.prefix);
        return isEcho ? undefined : this.onEvent(message);
      }
      this.waiting.get(message.reply)?.(message, buffers[0]);
      this.waiting.delete(message.reply);
    });
  }

  private end(): void {
    this.isGone = true;
    for (const [reply, answer] of this.waiting) answer({ reply, error: GONE });
    this.waiting.clear();
  }

  request<Type extends keyof Requests>(
    type: Type,
    target = "",
    options: object = {},
    data?: ArrayBuffer,
  ): Promise<Requests[Type]> {
    const id = `${this.prefix}-${this.sent++}`;
    return new Promise((resolve, reject) => {
      if (this.isGone) return reject(new Error(GONE));
      this.waiting.set(id, (reply, buffer) => {
        if (reply.error !== undefined) return reject(new Error(reply.error));
        const bytes = buffer && new Uint8Array(buffer.buffer, buffer.byteOffset, buffer.byteLength);
        // Copied, or a view would keep the whole websocket frame alive.
        resolve((bytes?.slice() ?? reply.result) as Requests[Type]);
      });
      this.transport.send({ id, type, target, options }, data ? [data] : []);
    });
  }
}
