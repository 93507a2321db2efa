// Which nodes are left out of the drawing: constants, and arithmetic on shapes.
import { type GraphBody, type GraphNode, type GraphValue, isCall, type ModelGraph } from "./model";

const READS_ONLY_A_SHAPE = new Set(["Shape", "Size", "shape", "getShape"]);
const RANDOM = /^(Random|Bernoulli|Multinomial|categorical)/i;

/** Nodes whose outputs do not depend on the values of any input. */
export function staticNodes(graph: ModelGraph): Set<GraphNode> {
  const found = new Set<GraphNode>();
  const isStatic = (value: GraphValue) =>
    value.role === "constant" || (value.producer !== undefined && found.has(value.producer));
  const visit = (body: GraphBody): void => {
    for (const node of body.nodes) {
      node.bodies.forEach(visit);
      const inside = node.bodies.every((inner) => inner.nodes.every((n) => found.has(n)));
      const isJump = node.writes.length === 0;
      const fromStatic = node.reads.every(isStatic) && !RANDOM.test(node.op) && !isJump && inside;
      if (isCall(node) ? inside : fromStatic || READS_ONLY_A_SHAPE.has(node.op)) found.add(node);
    }
  };
  visit(graph.main);
  return found;
}

/**
 * The static nodes, less those that must show: what writes an output of the model, and the
 * `pinned`. The arithmetic that leads to these shows too, so that they hang on something.
 */
export function foldedNodes(
  graph: ModelGraph,
  pinned: Iterable<GraphNode>,
  showArithmetic: boolean,
): Set<GraphNode> {
  const folded = staticNodes(graph);
  const isArithmetic = (node: GraphNode) => node.writes[0]?.role !== "constant";
  const pending = [...pinned, ...graph.main.outputs.flatMap((value) => value.producer ?? [])];
  if (showArithmetic) for (const node of folded) if (isArithmetic(node)) pending.push(node);
  for (let node = pending.pop(); node; node = pending.pop()) {
    if (!folded.delete(node)) continue;
    if (node.body.owner) pending.push(node.body.owner);
    for (const { producer } of node.reads) {
      if (producer && isArithmetic(producer)) pending.push(producer);
    }
  }
  return folded;
}
