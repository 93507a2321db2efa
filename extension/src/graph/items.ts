// What the diagram is made of: boxes, and groups of them that open and close.
import { entry, type GraphNode, type GraphValue } from "./model";

interface Common {
  /** Unique, and the same whenever the tree is built again. */
  key: string;
  title: string;
  subtitle: string;
  /** The drawn tensors that come in and go out. */
  reads: GraphValue[];
  writes: GraphValue[];
  scope: string[];
  parent?: Group;
}

export interface Leaf extends Common {
  kind: "node" | "input" | "output";
  subject: GraphNode | GraphValue;
}

export interface Group extends Common {
  kind: "group";
  /** The If, Loop or function call that it stands for. A scope has none. */
  subject?: GraphNode;
  children: Item[];
  leaves: Leaf[];
  /** Its place among the groups beside it that have the same structure. */
  repeat?: { number: number; of: number };
}

export type Item = Leaf | Group;

export function makeGroup(key: string, title: string, children: Item[], scope: string[]): Group {
  const leaves = children.flatMap((child) => (child.kind === "group" ? child.leaves : [child]));
  const written = new Set(children.flatMap((child) => child.writes));
  const reads = new Set(children.flatMap((child) => child.reads.filter((v) => !written.has(v))));
  const count = leaves.filter((leaf) => leaf.kind === "node").length;
  const group: Group = {
    kind: "group",
    key,
    title,
    subtitle: `${count.toLocaleString("en")} node${count === 1 ? "" : "s"}`,
    reads: [...reads],
    writes: [...written], // narrowed to those that leave it once the tree is whole
    scope,
    children,
    leaves,
  };
  for (const child of children) child.parent = group;
  return group;
}

/** For each item, the positions of those among `items` that read what it writes. */
export function successors(items: Item[]): number[][] {
  const writer = new Map<GraphValue, number>();
  items.forEach((item, index) => {
    for (const value of item.writes) writer.set(value, index);
  });
  const after = new Map<number, Set<number>>();
  items.forEach((item, index) => {
    for (const value of item.reads) {
      const source = writer.get(value);
      if (source !== undefined && source !== index)
        entry(after, source, () => new Set()).add(index);
    }
  });
  return items.map((_, index) => [...(after.get(index) ?? [])]);
}

export function withAncestors(items: Iterable<Item>): Set<Item> {
  const all = new Set(items);
  for (const item of all) if (item.parent) all.add(item.parent);
  return all;
}

export function leavesOf(item: Item): Leaf[] {
  return item.kind === "group" ? item.leaves : [item];
}

export function* ancestors(item: Item): Generator<Group> {
  for (let group = item.parent; group; group = group.parent) yield group;
}
