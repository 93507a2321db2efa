// Marking the groups that are copies of each other: the same operators, wired the same way.
import type { Group, Item } from "./items";
import { entry, type GraphValue } from "./model";

/** Smaller ones are alike by chance. */
const SMALLEST_BLOCK = 3;

export function markRepeats(root: Group): void {
  const numbers = new Map<string, number>();
  const numberOf = (item: Item): number => {
    const text = item.kind === "group" ? describe(item) : item.kind === "node" ? item.title : "";
    return entry(numbers, text, () => numbers.size);
  };
  const describe = (group: Group): string => {
    const copies = new Map<number, Group[]>();
    const places = new Map<GraphValue, number>();
    const placeOf = (value: GraphValue) => entry(places, value, () => places.size);
    const parts = group.children.map((child) => {
      const number = numberOf(child);
      if (child.kind === "group" && child.leaves.length >= SMALLEST_BLOCK)
        entry(copies, number, () => []).push(child);
      return `${number}:${child.reads.map(placeOf)}>${child.writes.map(placeOf)}`;
    });
    for (const alike of copies.values()) {
      alike.forEach((copy, at) => {
        if (alike.length > 1) copy.repeat = { number: at + 1, of: alike.length };
      });
    }
    return `(${parts.join(" ")})`;
  };
  describe(root);
}
