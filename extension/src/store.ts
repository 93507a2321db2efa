// The state that all of a viewer's parts share, and the one place where it changes.
import { foldedNodes } from "./graph/folding";
import { ancestors, type Group, type Item } from "./graph/items";
import { type GraphNode, type GraphValue, ModelGraph } from "./graph/model";
import { buildScene, layOutAhead, type Scene, type View } from "./graph/scene";
import { Tree } from "./graph/tree";
import { Highlights } from "./highlights";
import type {
  Channel,
  Finding,
  KernelEvent,
  LiveTensor,
  PreparedInput,
  Requests,
  Run,
  Structure,
} from "./protocol";

export type Selection = GraphNode | GraphValue | Group | undefined;

import { GONE } from "./protocol";

const SLICE_MS = 6;
const AHEAD_AFTER_MS = 500;

/** Who made a selection. The others bring it into view. */
export type Origin = "diagram" | "netron" | "kernel" | "link";

export type Fate = "added" | "removed" | "altered";

interface Changes {
  /** Groups opened or closed, or folding changed. `anchor` should not move on screen. */
  structure: { anchor?: string };
  run: { changed: LiveTensor[]; fresh: boolean };
  selection: { origin: Origin };
  /** Highlights or breakpoints changed. */
  marks: object;
  /** Why something that the user asked for failed. Empty once something else is asked. */
  problem: { text: string };
}

export class Store {
  readonly graph: ModelGraph;
  readonly overlays: Structure["overlays"];
  readonly highlights: Highlights;
  readonly open: Set<string>;
  readonly live = new Map<GraphValue, LiveTensor>();
  /** The shapes of the run before this one. */
  shapesBefore = new Map<GraphValue, string>();
  breakpoints = new Set<GraphNode | GraphValue | undefined>();
  stopsAtNan = false;
  tree: Tree;
  folded: Set<GraphNode>;
  showArithmetic = false;
  run?: Run;
  inputs: PreparedInput[] = [];
  /** The nodes and tensors that errors point at. */
  blamed = new Set<GraphNode | GraphValue>();
  /** In a diff: what became of each node or input. */
  fates?: Map<GraphNode | GraphValue, Fate>;
  selection: Selection;
  /** Until the user does something, the view may go to a failure by itself. */
  untouched = true;
  private connected = false;
  private readonly pinned = new Set<GraphNode>();
  private readonly events = new EventTarget();

  constructor(
    structure: Structure,
    readonly channel: Channel,
    readonly signal: AbortSignal,
    private readonly textWidth: View["textWidth"],
  ) {
    this.graph = new ModelGraph(structure);
    this.folded = foldedNodes(this.graph, [], false);
    this.tree = new Tree(this.graph, this.folded);
    this.open = this.tree.initiallyOpen((open) => this.layOut(open).width);
    this.overlays = structure.overlays;
    this.highlights = new Highlights(this);
    channel.onEvent = (event) => {
      this.connected = true;
      this.receive(event);
    };
  }

  receiveGreeting(event: KernelEvent): void {
    if (!this.connected) this.receive(event);
  }

  on<Type extends keyof Changes>(type: Type, listener: (change: Changes[Type]) => void): void {
    const unwrap = (event: Event) => listener((event as CustomEvent).detail);
    this.events.addEventListener(type, unwrap, { signal: this.signal });
  }

  get ended(): boolean {
    return this.run !== undefined && this.run.state !== "tracing";
  }

  /** Whether no more shapes are on their way. */
  get settled(): boolean {
    return this.ended || this.pausedAt !== undefined;
  }

  get pausedAt(): GraphNode | GraphValue | undefined {
    return this.run?.paused ? this.graph.byId.get(this.run.paused) : undefined;
  }

  /** A request on the user's behalf. If it fails, the viewer says why. */
  async ask<Type extends keyof Requests>(
    type: Type,
    target = "",
    options: object = {},
  ): Promise<Requests[Type] | undefined> {
    this.emit("problem", { text: "" });
    return this.channel.request(type, target, options).catch((error: Error) => {
      this.emit("problem", { text: error.message });
      return undefined;
    });
  }

  get selectedItem(): Item | undefined {
    const { selection } = this;
    if (selection?.kind === "group") return this.tree.byKey.get(selection.key);
    return selection && this.tree.itemOf(selection);
  }

  layOut(open = this.open): Scene {
    return buildScene(this.tree.root, { open, textWidth: this.textWidth });
  }

  /** In short slices, which leave the page free. */
  layOutAhead(): void {
    const { tree, open, textWidth } = this;
    const steps = layOutAhead(tree.root, { open, textWidth });
    const slice = () => {
      const end = performance.now() + SLICE_MS;
      while (tree === this.tree && !this.signal.aborted && !steps.next().done) {
        if (performance.now() > end) return void setTimeout(slice, SLICE_MS);
      }
    };
    setTimeout(slice, AHEAD_AFTER_MS);
  }

  toggle(group: Group): void {
    if (!this.open.delete(group.key)) this.open.add(group.key);
    this.emit("structure", { anchor: group.key });
  }

  setAllOpen(open: boolean): void {
    this.open.clear();
    for (const item of this.tree.byKey.values()) {
      if (open && item.kind === "group") this.open.add(item.key);
    }
    this.emit("structure", {});
  }

  toggleArithmetic(): void {
    this.showArithmetic = !this.showArithmetic;
    this.pinned.clear();
    this.refold();
    this.emit("structure", {});
  }

  select(selection: Selection, origin: Origin): void {
    this.untouched = false;
    this.selection = selection;
    if (origin !== "diagram" && selection && selection.kind !== "group") this.uncover(selection);
    this.emit("selection", { origin });
    if (origin !== "kernel") {
      const target = selection?.kind === "group" ? "" : selection?.id;
      this.channel.request("select", target).catch(() => {}); // The graph outlives its kernel.
    }
  }

  subjectOf(finding: Finding): GraphNode | GraphValue | undefined {
    return this.graph.byId.get(finding.node_id ?? finding.tensor_id ?? "");
  }

  /** Unfolds it, and opens the groups around it. */
  private uncover(subject: GraphNode | GraphValue): void {
    const node = subject.kind === "node" ? subject : subject.producer;
    const hidden = node !== undefined && this.folded.has(node);
    if (hidden) {
      this.pinned.add(node);
      this.refold();
    }
    const item = this.tree.itemOf(subject);
    const closed = [...(item ? ancestors(item) : [])].filter(
      (g) => g.parent && !this.open.has(g.key),
    );
    for (const group of closed) this.open.add(group.key);
    if (hidden || closed.length > 0) this.emit("structure", {});
  }

  private refold(): void {
    this.folded = foldedNodes(this.graph, this.pinned, this.showArithmetic);
    this.tree = new Tree(this.graph, this.folded);
    this.layOutAhead();
  }

  private receive(event: KernelEvent): void {
    switch (event.event) {
      case "gone":
        if (this.run) {
          const state = this.ended ? this.run.state : "stopped";
          this.run = { ...this.run, state, paused: null, error: GONE };
          this.emit("run", { changed: [], fresh: false });
        }
        break;
      case "select":
        this.select(this.graph.byId.get(event.target ?? ""), "kernel");
        break;
      case "breakpoints":
        this.breakpoints = new Set(event.nodes.map((id) => this.graph.byId.get(id)));
        this.stopsAtNan = event.nan;
        this.emit("marks", {});
        break;
      case "overlay":
        void this.highlights.colourBy(event.name, event.own ?? undefined);
        break;
      case "run":
        this.receiveRun(event);
    }
  }

  private receiveRun(event: Extract<KernelEvent, { event: "run" }>): void {
    const pausedBefore = this.pausedAt;
    if (this.run && this.run.number !== event.run.number) {
      // Only the first run may move the view. Later ones update it in place.
      this.untouched = false;
      const shapes = [...this.live].map(([value, { shape }]) => [value, shape] as const);
      this.shapesBefore = new Map([...this.shapesBefore, ...shapes]);
    }
    this.run = event.run;
    if (event.inputs) {
      this.inputs = event.inputs;
      this.live.clear();
    }
    for (const tensor of event.tensors) {
      const value = this.graph.values[tensor.value];
      if (value) this.live.set(value, tensor);
    }
    const errors = event.run.findings.filter((finding) => finding.severity === "error");
    this.blamed = new Set(errors.flatMap((finding) => this.subjectOf(finding) ?? []));
    this.emit("run", { changed: event.tensors, fresh: event.inputs !== undefined });
    const [first] = this.blamed;
    if (this.pausedAt && this.pausedAt !== pausedBefore) this.select(this.pausedAt, "link");
    else if (first && this.untouched) this.select(first, "link");
  }

  emit<Type extends keyof Changes>(type: Type, detail: Changes[Type]): void {
    this.events.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
