// What an item depends on, and what depends on it.
import { type Group, type Item, type Leaf, leavesOf, withAncestors } from "./items";
import { entry, type GraphValue } from "./model";

export interface Side {
  /** With the groups around them. */
  items: Set<Item>;
  values: Set<GraphValue>;
}

export function flowAround(root: Group, item: Item): { upstream: Side; downstream: Side } {
  const start = leavesOf(item);
  return {
    upstream: follow(root, start, "reads", "writes"),
    downstream: follow(root, start, "writes", "reads"),
  };
}

function follow(root: Group, start: Leaf[], out: "reads" | "writes", into: typeof out): Side {
  const users = new Map<GraphValue, Leaf[]>();
  for (const leaf of root.leaves) {
    for (const value of leaf[into]) entry(users, value, () => []).push(leaf);
  }
  const leaves = new Set(start);
  const values = new Set<GraphValue>();
  for (const leaf of leaves) {
    for (const value of leaf[out].filter((next) => !values.has(next))) {
      values.add(value);
      for (const user of users.get(value) ?? []) leaves.add(user);
    }
  }
  for (const leaf of start) leaves.delete(leaf);
  return { items: withAncestors(leaves), values };
}
