// The model's graph, with references in place of the protocol's positions.
import type { BodyKind, Structure, ValueFacts } from "../protocol";

export interface GraphValue extends ValueFacts {
  kind: "value";
  index: number;
  id: string;
  name: string;
  body: GraphBody;
  /** For a function's result, the node inside the function. */
  producer?: GraphNode;
}

export interface GraphNode {
  kind: "node";
  index: number;
  id: string;
  name: string;
  op: string;
  scope: string[];
  body: GraphBody;
  /** By position: an optional input that is left out is undefined. */
  slots: (GraphValue | undefined)[];
  reads: GraphValue[];
  writes: GraphValue[];
  bodies: GraphBody[];
}

export interface GraphBody {
  id: string;
  name: string;
  kind: BodyKind;
  owner?: GraphNode;
  nodes: GraphNode[];
  inputs: GraphValue[];
  outputs: GraphValue[];
}

export class ModelGraph {
  readonly name: string;
  readonly main: GraphBody;
  readonly nodes: GraphNode[];
  readonly values: GraphValue[];
  readonly byId = new Map<string, GraphNode | GraphValue>();

  constructor(structure: Structure) {
    this.name = structure.name;
    const bodies = structure.bodies.map(
      ({ id, name, kind }): GraphBody => ({ id, name, kind, nodes: [], inputs: [], outputs: [] }),
    );
    this.main = at(bodies, 0);
    this.values = structure.values.map(({ id, name = id, body, ...facts }, index) => {
      return { kind: "value", index, id, name, ...facts, body: at(bodies, body) };
    });
    const present = (positions: number[]) => positions.flatMap((index) => this.values[index] ?? []);
    this.nodes = structure.nodes.map(
      ({ id, name = id, op, scope, body, reads, writes }, index) => ({
        kind: "node",
        index,
        id,
        name,
        op,
        scope,
        body: at(bodies, body),
        slots: reads.map((index) => this.values[index]),
        reads: present(reads),
        writes: present(writes),
        bodies: [],
      }),
    );
    for (const node of this.nodes) {
      node.body.nodes.push(node);
      for (const value of node.writes) value.producer = node;
    }
    structure.bodies.forEach(({ owner, inputs, outputs }, index) => {
      const body = at(bodies, index);
      Object.assign(body, { inputs: present(inputs), outputs: present(outputs) });
      body.owner = this.nodes[owner];
      body.owner?.bodies.push(body);
    });
    for (const item of [...this.nodes, ...this.values]) this.byId.set(item.id, item);
  }
}

export function isCall(node: GraphNode): boolean {
  return node.bodies[0]?.kind === "function";
}

/** An element that must be there. */
export function at<T>(list: ArrayLike<T>, index: number): T {
  const element = list[index];
  if (element === undefined) throw new RangeError(`Nothing at position ${index}`);
  return element;
}

/** The entry for a key, made on first use. */
export function entry<K, V>(map: Map<K, V>, key: K, make: () => V): V {
  let value = map.get(key);
  if (value === undefined) {
    value = make();
    map.set(key, value);
  }
  return value;
}
