import assert from "node:assert/strict";
import { test } from "node:test";
import { LONGEST_SPAN } from "../src/graph/layout";
import {
  buildScene,
  layOutAhead,
  overlap,
  type Rect,
  type Scene,
  type Shape,
} from "../src/graph/scene";
import type { Tree } from "../src/graph/tree";
import { randomLines, seeded, treeOf } from "./graphs";

function sceneOf(tree: Tree, isOpen: () => boolean = () => true): Scene {
  const open = new Set([...tree.byKey.keys()].filter(isOpen));
  return buildScene(tree.root, { open, textWidth: (text) => text.length * 7 });
}

function ofKind<Kind extends Shape["kind"]>({ shapes }: Scene, kind: Kind) {
  return shapes.filter((shape): shape is Shape & { kind: Kind } => shape.kind === kind);
}

function shrunk({ x, y, width, height }: Rect): Rect {
  return { x: x + 1, y: y + 1, width: width - 2, height: height - 2 };
}

function* randomScenes(): Generator<Scene> {
  for (let seed = 0; seed < 30; seed++) {
    const random = seeded(seed);
    yield sceneOf(treeOf(randomLines(seed, 90), ["t90", "t40"]), () => random(4) > 0);
  }
}

test("boxes and labels never overlap, and no wire runs through a box", () => {
  for (const scene of randomScenes()) {
    const boxes = ofKind(scene, "box").map(shrunk);
    const solids = [...boxes, ...ofKind(scene, "label").map(shrunk)];
    solids.forEach((a, index) => {
      assert.ok(!solids.slice(index + 1).some((b) => overlap(a, b)));
    });
    for (const { points } of ofKind(scene, "edge")) {
      points.reduce(([x, y], [nextX, nextY]) => {
        const run = { x: Math.min(x, nextX), y, width: Math.abs(nextX - x), height: nextY - y };
        assert.ok(run.height >= 0 && !boxes.some((box) => overlap(box, run)));
        return [nextX, nextY];
      });
    }
  }
});

test("each tensor that a box reads arrives on an unbroken wire, and has a label", () => {
  for (const scene of randomScenes()) {
    const edges = ofKind(scene, "edge");
    const near = (a = [0, 0], b = [0, 0]) =>
      a.every((v, axis) => Math.abs(v - (b[axis] ?? 0)) < 0.01);
    for (const { item, y } of ofKind(scene, "box")) {
      for (const value of item.reads) {
        const arrival = edges.find((edge) => edge.reader === item && edge.value === value);
        assert.equal(arrival?.points.at(-1)?.[1].toFixed(2), y.toFixed(2));
        assert.ok(ofKind(scene, "label").some((label) => label.value === value));
      }
    }
    for (const edge of edges) {
      const [x = 0, y = 0] = edge.points[0] ?? [];
      const sources = [
        ...ofKind(scene, "box").filter((box) => box.item.writes.includes(edge.value)),
        ...ofKind(scene, "stub").filter((stub) => stub.value === edge.value),
      ];
      const goesOn = (other: typeof edge) =>
        other.value === edge.value && other.points.slice(1).some((point) => near(point, [x, y]));
      const start = { x, y: y - 0.01, width: 0, height: 0 };
      assert.ok(
        sources.some((s) => overlap(s, start)) || edges.some((e) => e !== edge && goesOn(e)),
      );
    }
  }
});

test("the main flow is one straight line, and a skip connection goes around it", () => {
  const scene = sceneOf(treeOf(["a Conv x w > p", "b Relu p > q", "c Add x q > y"], ["y"]));
  const middles = ofKind(scene, "box").map(({ x, width }) => Math.round(x + width / 2));
  assert.equal(new Set(middles).size, 1);
});

test("a very long wire becomes a stub", () => {
  const stubs = (length: number) => {
    const chain = Array.from({ length }, (_, n) => `n${n} Neg t${n} > t${n + 1}`);
    const scene = sceneOf(treeOf([...chain, `end Add t0 t${length} > y`], ["y"]));
    return ofKind(scene, "stub").map((stub) => stub.value.name);
  };
  assert.deepEqual(stubs(LONGEST_SPAN - 1), []);
  assert.deepEqual(stubs(LONGEST_SPAN + 1), ["t0"]);
});

test("a graph with a cycle, or with nothing, still draws", () => {
  const cyclic = sceneOf(treeOf(["/s/a Add x q > p", "/t/b Neg p > q"], ["q"]));
  assert.equal(ofKind(cyclic, "box").length, 4);
  assert.ok(cyclic.shapes.every(({ x, y }) => Number.isFinite(x + y)));
  assert.deepEqual(sceneOf(treeOf([], [])).shapes, []);
});

test("kept layouts draw what a new tree draws", () => {
  const places = ({ shapes }: Scene) => shapes.map((s) => [s.kind, s.x, s.y, s.width, s.height]);
  const newTree = () => treeOf(randomLines(1, 90), ["t90"]);
  const used = newTree();
  Array.from(layOutAhead(used.root, { open: new Set(), textWidth: (text) => text.length * 7 }));
  for (let seed = 0; seed < 30; seed++) {
    const [kept, fresh] = [used, newTree()].map((tree) => {
      const random = seeded(seed);
      return places(sceneOf(tree, () => random(4) > 0));
    });
    assert.deepEqual(kept, fresh);
  }
});
