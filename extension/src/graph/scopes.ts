// Grouping the items of one body: by the scopes in their names, or failing that, into blocks.
import { type Group, type Item, makeGroup, successors } from "./items";
import { operatorKind } from "./kinds";
import { at, entry } from "./model";

/** A level with more boxes than this is cut into blocks. */
const CROWDED = 40;
const SMALLEST_BLOCK = 4;

/** `items` are in run order. */
export function groupItems(items: Item[], bodyKey: string): Item[] {
  adoptScopes(items);
  return groupAtDepth(items, 0, bodyKey);
}

/** An item that has no scope joins that of its first reader, unless it is a layer of its own. */
function adoptScopes(items: Item[]): void {
  const after = successors(items);
  for (let index = items.length - 1; index >= 0; index--) {
    const item = at(items, index);
    const reader = items[after[index]?.[0] ?? -1];
    // A name such as "/Add" is an exporter's way to say "at the top".
    const atTop = item.subject?.name.startsWith("/");
    const standsAlone = atTop || ["layer", "pooling"].includes(operatorKind(item.title));
    if (reader && item.scope.length === 0 && !standsAlone) item.scope = reader.scope;
  }
}

function groupAtDepth(items: Item[], depth: number, parentKey: string): Item[] {
  const copies = new Map<string, number>();
  const grouped = partition(items, depth).map((members): Item => {
    const first = at(members, 0);
    if (members.length === 1) {
      // "/layer1/conv2/Conv" is best known as "conv2", unless a frame around it says that.
      if (first.kind === "node") first.subtitle ||= first.scope.slice(depth).at(-1) ?? "";
      return first;
    }
    const name = at(first.scope, depth);
    const copy = (copies.get(name) ?? 0) + 1;
    copies.set(name, copy);
    let end = depth + 1; // Scopes that hold nothing but the next make one group.
    const shared = (part?: string) => part && members.every((item) => item.scope[end] === part);
    while (shared(first.scope[end])) end++;
    const title = first.scope.slice(depth, end).join("/") + (copy > 1 ? ` (part ${copy})` : "");
    const key = `${parentKey}/${name}${copy > 1 ? `#${copy}` : ""}`;
    return makeGroup(key, title, groupAtDepth(members, end, key), first.scope);
  });
  const mostlyLoose = grouped.filter((item) => item.kind !== "group").length > CROWDED;
  return mostlyLoose ? cutIntoBlocks(grouped) : grouped;
}

/** The items by their scope at `depth`, in an order that can run. Unscoped items stand alone. */
function partition(items: Item[], depth: number): Item[][] {
  const numbers = new Map<string | number, number>();
  const scopeOf = items.map((item, index) =>
    entry(numbers, item.scope[depth] ?? index, () => numbers.size),
  );
  const after = successors(items);
  const scopeAfter = Array.from(numbers, (): number[] => []);
  const members = Array.from(numbers, (): number[] => []);
  scopeOf.forEach((scope, index) => {
    at(members, scope).push(index);
    for (const next of at(after, index)) at(scopeAfter, scope).push(at(scopeOf, next));
  });
  return components(scopeAfter)
    .flatMap((scopes) => {
      const inside = scopes.flatMap((scope) => at(members, scope));
      if (scopes.length === 1) return [inside];
      return splitIntoParts(
        inside.sort((a, b) => a - b),
        scopeOf,
        after,
      );
    })
    .map((part) => part.map((index) => at(items, index)));
}

/** Scopes that feed each other cannot each be one box. Each runs as far as it can, in turn. */
function splitIntoParts(inside: number[], scopeOf: number[], after: number[][]): number[][] {
  const waiting = new Map(inside.map((index) => [index, 0]));
  const change = (index: number, by: number): boolean => {
    const count = waiting.get(index);
    if (count !== undefined) waiting.set(index, count + by);
    return count === -by;
  };
  for (const index of inside) for (const next of at(after, index)) change(next, 1);
  const ready = new Map<number, number[]>();
  const release = (index: number) => entry(ready, at(scopeOf, index), () => []).push(index);
  for (const index of inside) if (waiting.get(index) === 0) release(index);

  const parts: number[][] = [];
  for (const start of inside) {
    if (!waiting.has(start)) continue;
    if (waiting.get(start) !== 0) release(start); // Only a cycle in the model itself does this.
    const part = entry(ready, at(scopeOf, start), () => []);
    for (const index of part) {
      waiting.delete(index);
      for (const next of at(after, index)) if (change(next, -1)) release(next);
    }
    ready.delete(at(scopeOf, start));
    parts.push(part.sort((a, b) => a - b));
  }
  return parts;
}

/** Strongly connected components, by Kosaraju's method, each after those that lead to it. */
function components(after: number[][]): number[][] {
  const before = after.map((): number[] => []);
  after.forEach((nexts, vertex) => {
    for (const next of nexts) at(before, next).push(vertex);
  });
  // Finishing order on the reversed graph keeps the original order wherever it can.
  const finished: number[] = [];
  const seen = new Set<number>();
  for (let root = 0; root < after.length; root++) {
    if (seen.has(root)) continue;
    seen.add(root);
    const path = [{ vertex: root, next: 0 }];
    for (let top = path.at(-1); top; top = path.at(-1)) {
      const source = before[top.vertex]?.[top.next++];
      if (source === undefined) {
        finished.push(top.vertex);
        path.pop();
      } else if (!seen.has(source)) {
        seen.add(source);
        path.push({ vertex: source, next: 0 });
      }
    }
  }
  const found: number[][] = [];
  for (const root of finished.reverse()) {
    if (!seen.delete(root)) continue;
    const component = [root];
    for (const vertex of component) {
      for (const next of at(after, vertex)) if (seen.delete(next)) component.push(next);
    }
    found.push(component);
  }
  return found.reverse();
}

/** Where everything flows through one item, a block ends: a residual unit, say, or a head. */
function cutIntoBlocks(items: Item[]): Item[] {
  const result: Item[] = [];
  let start = 0;
  // What feeds the first item may feed parallel branches too.
  const fed = new Set(items[0]?.reads);
  let reach = items.findLastIndex((item) => item.reads.some((value) => fed.has(value)));
  successors(items).forEach((readers, index) => {
    if (reach <= index) {
      const block = items.slice(start, index + 1);
      if (block.length >= SMALLEST_BLOCK && block.length < 0.9 * items.length) {
        result.push(makeBlock(block));
      } else {
        for (const item of block) result.push(item);
      }
      start = index + 1;
    }
    for (const reader of readers) reach = Math.max(reach, reader);
  });
  return result;
}

function makeBlock(items: Item[]): Group {
  const [first, last] = [at(items, 0), at(items, items.length - 1)];
  const name = (item: Item) => item.subject?.name.split("/").at(-1) ?? item.title;
  return makeGroup(`block:${first.key}`, `${name(first)} … ${name(last)}`, items, first.scope);
}
