// From the model's graph to the tree of items that the diagram draws.
import { ancestors, type Group, type Item, type Leaf, makeGroup } from "./items";
import {
  at,
  entry,
  type GraphBody,
  type GraphNode,
  type GraphValue,
  isCall,
  type ModelGraph,
} from "./model";
import { markRepeats } from "./repeats";
import { groupItems } from "./scopes";

/** About how many boxes the first drawing may have. */
const BUDGET = 70;
/** A group with less than this share of a large model is detail, and starts closed. */
const DETAIL_SHARE = 0.1;
/** In pixels. People scroll down a graph readily, but get lost going sideways. */
const WIDEST = 820;

export class Tree {
  readonly root: Group;
  readonly byKey = new Map<string, Item>();
  private readonly bySubject = new Map<GraphNode | GraphValue, Item>();
  private readonly writers = new Map<GraphValue, Leaf>();

  constructor(
    graph: ModelGraph,
    private readonly folded: Set<GraphNode>,
  ) {
    const { inputs, outputs } = graph.main;
    const missing = graph.values.filter((value) => value.role === "missing");
    const children = [
      ...[...inputs, ...missing].map((value) => port("input", value, [], [value])),
      ...this.bodyItems(graph.main),
      ...[...new Set(outputs)].map((value) => port("output", value, this.drawn([value]), [])),
    ];
    this.root = makeGroup("", graph.name, children, []);
    this.register(this.root);
    this.narrowWrites(this.root, new Set());
    markRepeats(this.root);
  }

  /** The item that shows a node; for a tensor, its port or the box that writes it. */
  itemOf(subject: GraphNode | GraphValue): Item | undefined {
    const own = this.bySubject.get(subject);
    return own ?? (subject.kind === "value" ? this.writers.get(subject) : undefined);
  }

  writerOf(value: GraphValue): Leaf | undefined {
    return this.writers.get(value);
  }

  /**
   * A small model opens whole. A large one opens its largest groups while the budget lasts, so
   * that the first drawing shows its outline. Groups that repeat open all together, or not at all.
   */
  initiallyOpen(widthWith: (open: Set<string>) => number): Set<string> {
    let open = new Set<string>();
    const widest = Math.max(WIDEST, widthWith(open));
    const all = this.root.leaves.length;
    const size = (family: Group[]) =>
      family.reduce((most, group) => Math.max(most, group.leaves.length), 0);
    let boxes = this.root.children.length;
    const candidates = families([this.root]);
    for (let family = candidates.pop(); family; family = candidates.pop()) {
      const more = family.reduce((sum, group) => sum + group.children.length - 1, 0);
      const detail = all > BUDGET && size(family) < all * DETAIL_SHARE;
      const isTheModel = size(family) > all * 0.9;
      if (!isTheModel && (detail || boxes + more > BUDGET)) continue;
      const opened = new Set([...open, ...family.map((group) => group.key)]);
      if (!isTheModel && widthWith(opened) > widest) continue;
      boxes += more;
      open = opened;
      candidates.push(...families(family));
      candidates.sort((a, b) => size(a) - size(b));
    }
    return open;
  }

  private drawn(values: GraphValue[]): GraphValue[] {
    return [...new Set(values)].filter(({ producer, role }) =>
      producer ? !this.folded.has(producer) : role !== "constant",
    );
  }

  private bodyItems(body: GraphBody): Item[] {
    const shown = body.nodes.filter((node) => !this.folded.has(node));
    const items = groupItems(
      shown.map((node) => this.nodeItem(node)),
      `scope:${body.id}`,
    );
    // A subgraph has a frame already. A scope around all of it would be a second one.
    const [only] = items;
    const wrapped = body.owner && items.length === 1 && only?.kind === "group" && !only.subject;
    return wrapped ? only.children : items;
  }

  private nodeItem(node: GraphNode): Item {
    if (node.bodies.length === 0) return nodeLeaf(node.id, node, this.drawn(node.reads));
    const children = isCall(node)
      ? node.bodies.flatMap((body) => this.bodyItems(body))
      : this.controlFlowItems(node);
    if (children.length === 0) return nodeLeaf(node.id, node, this.drawn(node.reads));
    // A function is known by its operator, and a pipeline's stage by a name of its own.
    const own = isCall(node) ? at(node.bodies, 0).name : node.op;
    const title = own === node.op ? own : `${own}: ${node.op}`;
    const group = makeGroup(node.id, title, children, node.scope);
    return Object.assign(group, { subject: node });
  }

  /** The bodies, and below them a box for the node itself, in which their results meet. */
  private controlFlowItems(node: GraphNode): Item[] {
    const carried = node.bodies.length === 1 && node.bodies[0]?.inputs.length === node.slots.length;
    const items = node.bodies.flatMap((body): Item[] => {
      const ports = body.inputs.map((value, position) => {
        const start = carried ? node.slots[position] : undefined;
        return port("input", value, this.drawn(start ? [start] : []), [value]);
      });
      const inside = [...ports, ...this.bodyItems(body)];
      const separate = node.bodies.length > 1 && inside.length > 0;
      return separate ? [makeGroup(`body:${body.id}`, body.name, inside, [])] : inside;
    });
    const results = [...(carried ? [] : node.reads), ...node.bodies.flatMap((b) => b.outputs)];
    return [...items, nodeLeaf(`end:${node.id}`, node, this.drawn(results))];
  }

  private register(item: Item): void {
    this.byKey.set(item.key, item);
    if (item.subject && !this.bySubject.has(item.subject)) this.bySubject.set(item.subject, item);
    if (item.kind === "group") {
      for (const child of item.children) this.register(child);
    } else {
      for (const value of item.writes) this.writers.set(value, item);
    }
  }

  /** Leaves each group only the tensors that are read outside it. */
  private narrowWrites(group: Group, readOutside: Set<GraphValue>): void {
    group.writes = group.writes.filter((value) => readOutside.has(value));
    const read = new Set([...group.writes, ...group.children.flatMap((child) => child.reads)]);
    for (const child of group.children) if (child.kind === "group") this.narrowWrites(child, read);
  }
}

/** The groups in `parents`, by their titles without numbers; the smallest first. */
function families(parents: Group[]): Group[][] {
  const byTitle = new Map<string, Group[]>();
  for (const child of parents.flatMap((group) => group.children)) {
    if (child.kind === "group")
      entry(byTitle, child.title.replace(/\d+/g, ""), () => []).push(child);
  }
  return [...byTitle.values()].sort((a, b) => at(a, 0).leaves.length - at(b, 0).leaves.length);
}

/** The item itself, or the closed group that hides it. */
export function visibleItem(item: Item, open: Set<string>): Item {
  return [...ancestors(item)].findLast((group) => group.parent && !open.has(group.key)) ?? item;
}

function port(
  kind: "input" | "output",
  value: GraphValue,
  reads: GraphValue[],
  writes: GraphValue[],
): Leaf {
  const key = `${kind}:${value.id}`;
  return { kind, key, subject: value, title: value.name, subtitle: "", reads, writes, scope: [] };
}

function nodeLeaf(key: string, node: GraphNode, reads: GraphValue[]): Leaf {
  const { op: title, writes, scope } = node;
  return {
    kind: "node",
    key,
    subject: node,
    title,
    subtitle: shortName(node),
    reads,
    writes,
    scope,
  };
}

/** The end of its name, if that says more than the operator does. */
function shortName({ name, op }: GraphNode): string {
  const last = name.split(";")[0]?.split("/").at(-1) ?? name;
  return last === op ? "" : last.replace(/^node_/, "");
}
