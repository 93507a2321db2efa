// Finding nodes by name, operator, shape or regular expression.
import type { GraphNode, GraphValue, ModelGraph } from "./model";

export type Found = GraphNode | GraphValue;
export const SEARCH_HELP = "A name, operator or shape (64x56), op:Conv, or /regex/";

/** Every word must match. Throws a SyntaxError for a broken regular expression. */
export function search(
  graph: ModelGraph,
  query: string,
  shapeOf: (value: GraphValue) => string | undefined,
): Found[] {
  const pattern = /^\/(.+)\/$/.exec(query.trim())?.[1];
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return [];
  const tests = pattern ? [regexTest(new RegExp(pattern, "i"))] : words.map(wordTest);
  const computing = graph.nodes.filter((node) => node.writes[0]?.role !== "constant");
  return [...graph.main.inputs, ...computing].filter((found) => {
    const writes = found.kind === "node" ? found.writes : [found];
    const weights = found.kind === "node" ? found.reads.filter((v) => v.role === "constant") : [];
    const facts = {
      op: found.kind === "node" ? found.op : "input",
      names: [found, ...writes, ...weights].map(({ name }) => name),
      shapes: writes.flatMap((value) => shapeOf(value) ?? []),
    };
    return tests.every((test) => test(facts));
  });
}

type Test = (facts: { op: string; names: string[]; shapes: string[] }) => boolean;

function regexTest(regex: RegExp): Test {
  return ({ op, names, shapes }) =>
    [op, ...names, ...shapes, ...shapes.map((shape) => shape.replaceAll("×", "x"))].some((text) =>
      regex.test(text),
    );
}

function wordTest(word: string): Test {
  if (word.startsWith("op:")) return ({ op }) => op.toLowerCase() === word.slice(3);
  // Whole sizes only: 64 is not in 640.
  const sizes = /^[[(]?\d+([x×,]\d+)*[\])]?$/.test(word) && `×${word.match(/\d+/g)?.join("×")}×`;
  return ({ op, names, shapes }) =>
    [op, ...names].some((text) => text.toLowerCase().includes(word)) ||
    (sizes !== false && shapes.some((shape) => `×${shape}×`.includes(sizes)));
}
