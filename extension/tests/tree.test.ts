import assert from "node:assert/strict";
import { test } from "node:test";
import { foldedNodes } from "../src/graph/folding";
import { type Group, type Item, successors } from "../src/graph/items";
import { graphOf, randomLines, treeOf } from "./graphs";

function outline(item: Item): unknown {
  return item.kind === "group" ? { [item.title]: item.children.map(outline) } : item.subject.id;
}

const RESHAPE = [
  "one Constant > c",
  "size Shape x > s",
  "pick Gather s c > n",
  "unpack DequantizeLinear w c > v",
  "noise RandomNormalLike v > r",
  "shape Reshape x n > y",
];

test("constants and shape arithmetic fold, and random numbers do not", () => {
  const folded = foldedNodes(graphOf(RESHAPE, ["y"]), [], false);
  assert.deepEqual(
    [...folded].map((node) => node.id),
    ["one", "size", "pick", "unpack"],
  );
});

test("an output, or a pinned node, shows with the arithmetic that leads to it", () => {
  const graph = graphOf(RESHAPE, ["y"]);
  const pinned = foldedNodes(
    graph,
    graph.nodes.filter((node) => node.id === "pick"),
    false,
  );
  for (const folded of [pinned, foldedNodes(graphOf(RESHAPE, ["n"]), [], false)]) {
    assert.deepEqual(
      [...folded].map((node) => node.id),
      ["one", "unpack"],
    );
  }
});

test("scopes nest, lone ones dissolve, and a node without one joins its reader", () => {
  const { root } = treeOf(
    [
      "cast Cast x > a",
      "/net/body/conv/Conv Conv a w > b",
      "/net/body/Relu Relu b > c",
      "/Neg Neg c > y",
    ],
    ["y"],
  );
  assert.deepEqual(outline(root), {
    test: [
      "x",
      { "net/body": [{ conv: ["cast", "/net/body/conv/Conv"] }, "/net/body/Relu"] },
      "/Neg",
      "y",
    ],
  });
});

test("a scope that is left and entered again comes in parts", () => {
  const scopes = ["a", "a", "b", "b", "a", "a"];
  const { root } = treeOf(
    scopes.map((scope, n) => `/${scope}/n${n} Neg t${n} > t${n + 1}`),
    ["t6"],
  );
  assert.deepEqual(
    root.children.map((item) => item.title),
    ["t0", "a", "b", "a (part 2)", "t6"],
  );
});

test("without scopes, residual units become blocks", () => {
  const lines = Array.from({ length: 12 }, (_, n) => [
    `conv${n} Conv t${n} w > a${n}`,
    `relu${n} Relu a${n} > b${n}`,
    `back${n} Conv b${n} w > c${n}`,
    `add${n} Add t${n} c${n} > t${n + 1}`,
  ]);
  const blocks = treeOf(lines.flat(), ["t12"]).root.children.slice(1, -1);
  assert.deepEqual(
    blocks.map((block) => block.title),
    lines.map((_, n) => `conv${n} … add${n}`),
  );
});

test("grouping keeps every node once and makes no cycle", () => {
  for (let seed = 0; seed < 40; seed++) {
    const { root } = treeOf(randomLines(seed, 120), ["t120"]);
    assert.equal(new Set(root.leaves.map((leaf) => leaf.key)).size, 122);
    assert.equal(root.leaves.length, 122);
    const check = (group: Group): void => {
      successors(group.children).forEach((readers, index) => {
        assert.ok(
          readers.every((reader) => reader > index),
          `seed ${seed}, ${group.key}`,
        );
      });
      for (const child of group.children) if (child.kind === "group") check(child);
    };
    check(root);
  }
});

test("a large model opens on its outline, and repeated groups open together", () => {
  const lines = Array.from({ length: 600 }, (_, n) => {
    const scope = `/encoder/layer.${Math.floor(n / 100)}/${n % 100 < 50 ? "attention" : "mlp"}`;
    return `${scope}/n${n} Neg t${n} > t${n + 1}`;
  });
  const tree = treeOf(lines, ["t600"]);
  const titles = [...tree.initiallyOpen(() => 0)].map((key) => tree.byKey.get(key)?.title);
  assert.deepEqual(titles, ["encoder", ...[0, 1, 2, 3, 4, 5].map((n) => `layer.${n}`)]);
});
