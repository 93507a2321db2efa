import assert from "node:assert/strict";
import { test } from "node:test";
import { Colouring } from "../src/graph/colouring";
import { flowAround } from "../src/graph/flow";
import type { Item } from "../src/graph/items";
import { operatorKind } from "../src/graph/kinds";
import { at } from "../src/graph/model";
import { search } from "../src/graph/search";
import { graphOf, treeOf } from "./graphs";

const block = (name: string, from: string, last = "Add", second = from) => [
  `/${name}/c Conv ${from} w > ${name}1`,
  `/${name}/r Relu ${name}1 > ${name}2`,
  `/${name}/e ${last} ${name}2 ${second} > ${name}`,
];
const LINES = [
  ...block("a", "x"),
  ...block("b", "a", "Mul"),
  ...block("c", "b"),
  ...block("d", "c", "Add", "d1"),
];

test("only blocks with the same operators and wires are alike", () => {
  const groups = treeOf(LINES, ["d"]).root.children.filter((item) => item.kind === "group");
  const expected = [{ number: 1, of: 2 }, undefined, { number: 2, of: 2 }, undefined];
  assert.deepEqual(
    groups.map((group) => group.repeat),
    expected,
  );
});

test("a search matches whole sizes, and every word", () => {
  const graph = graphOf(["n1 Conv x w > p", "n2 ConvTranspose p w > q"], ["q"]);
  const shapes: Record<string, string> = { p: "1×64×56", q: "1×640×56" };
  const found = (query: string) =>
    search(graph, query, ({ id }) => shapes[id])
      .map(({ id }) => id)
      .join();
  const queries = ["conv", "op:conv", "64x56", "[1,640]", "conv 640", "/^conv.+/", " "];
  assert.deepEqual(queries.map(found), ["n1,n2", "n1", "n1", "n2", "n2", "n2", ""]);
});

test("the flow leaves out what runs beside the selection", () => {
  const tree = treeOf(["s Neg x > t", "l Neg t > u", "r Neg t > v", "j Add u v > y"], ["y"]);
  const { upstream, downstream } = flowAround(tree.root, at(tree.root.children, 2));
  const keys = (items: Set<Item>) => [...items].map(({ key }) => key).filter(Boolean);
  assert.deepEqual(
    [keys(upstream.items), keys(downstream.items)],
    [
      ["s", "input:x"],
      ["j", "output:y"],
    ],
  );
});

test("an overlay rolls up onto groups by its own rule", () => {
  const groups = treeOf(LINES, ["d"]).root.children.filter((item) => item.kind === "group");
  const values: [number, number][] = [
    [0, 1000],
    [1, 3000],
    [3, 0],
    [6, 400],
  ];
  const rolled = (rollup: "max" | "sum" | "mean") =>
    new Colouring({ title: "", unit: "bytes", logarithmic: true, rollup, values }, groups);
  const texts = (["max", "sum", "mean"] as const).map(rolled).map((own) => own.text(own.high));
  assert.deepEqual(texts, ["3 kB", "4 kB", "2 kB"]);
  const [most, none, little = 0, absent] = groups.map((group) => rolled("sum").share(group));
  assert.deepEqual([most, none, little > 0 && little < 1, absent], [1, 0, true, undefined]);
});

test("the formats' names for an operator are of one kind", () => {
  assert.deepEqual(
    ["Gemm", "innerProduct", "conv_transpose"].map(operatorKind),
    Array(3).fill("layer"),
  );
  assert.deepEqual(["ReduceL2", "reduce_l2_norm"].map(operatorKind), Array(2).fill("pooling"));
});
