// Graphs for tests, written as lines of "name op reads... > writes...".
import { foldedNodes } from "../src/graph/folding";
import { ModelGraph } from "../src/graph/model";
import { Tree } from "../src/graph/tree";
import type { Role, Structure } from "../src/protocol";

/** Names that nothing writes are weights if they start with "w", and otherwise inputs. */
export function graphOf(lines: string[], outputs: string[]): ModelGraph {
  const parsed = lines.map((line) => {
    const [left = "", right = ""] = line.split(">");
    const [id = "", op = "", ...reads] = left.trim().split(" ");
    return { id, op, reads, writes: right.trim().split(" ") };
  });
  const written = new Map(parsed.flatMap(({ op, writes }) => writes.map((name) => [name, op])));
  const names = [...new Set(parsed.flatMap(({ reads, writes }) => [...reads, ...writes]))];
  const positions = new Map(names.map((name, index) => [name, index]));
  const indices = (list: string[]) => list.map((name) => positions.get(name) ?? -1);
  const role = (name: string): Role => {
    if (written.has(name)) return written.get(name) === "Constant" ? "constant" : "computed";
    return name.startsWith("w") ? "constant" : "input";
  };
  const inputs = indices(names.filter((name) => role(name) === "input"));
  const structure: Structure = {
    name: "test",
    overlays: [],
    bodies: [{ id: "", name: "", kind: "main", owner: -1, inputs, outputs: indices(outputs) }],
    values: names.map((id) => ({ id, body: 0, role: role(id) })),
    nodes: parsed.map(({ id, op, reads, writes }) => ({
      id,
      op,
      body: 0,
      scope: id.split("/").slice(0, -1).filter(Boolean),
      reads: indices(reads),
      writes: indices(writes),
    })),
  };
  return new ModelGraph(structure);
}

export function treeOf(lines: string[], outputs: string[]): Tree {
  const graph = graphOf(lines, outputs);
  return new Tree(graph, foldedNodes(graph, [], false));
}

export function seeded(seed: number): (below: number) => number {
  let state = seed + 1;
  return (below) => {
    state = (state * 48271) % 2147483647;
    return state % below;
  };
}

/** Mostly short links, some long ones, and scopes that interleave. */
export function randomLines(seed: number, count: number): string[] {
  const random = seeded(seed);
  const earlier = (n: number) => `t${random(5) ? Math.max(n - random(3), 0) : random(n + 1)}`;
  return Array.from({ length: count }, (_, n) => {
    const scope = seed % 3 ? `/s${Math.floor((n + random(9)) / 25)}/u${random(2)}` : "";
    return `${scope}/n${n} Add ${earlier(n)} ${earlier(n)} > t${n + 1}`;
  });
}
