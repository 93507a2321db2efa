// Layered layout of one level: ranks, lanes for long wires, order, then straight columns.

import { at, entry } from "./model";
import { type Link, placeVertices, type Vertex } from "./placement";

/** The room that a shape's label needs. */
export const LABEL_WIDTH = 96;
export const LABEL_HEIGHT = 14;
export const STUB_SIZE = { width: 120, height: 16 };
/** A wire that would pass more ranks than this starts again from a labelled stub. */
export const LONGEST_SPAN = 24;
/** From this span on its source may be out of sight, so the wire is labelled again. */
const RELABEL_SPAN = 4;
const RANK_GAP = 30;
const PORT_GAP = 14;

export interface Block {
  width: number;
  height: number;
  pin?: "top" | "bottom";
  /** Set by the layout: the middle of its top edge. */
  x: number;
  y: number;
}

/** A wire's end. Without `offset` from the block's middle, the layout spreads the arrivals. */
export interface End {
  block: Block;
  offset?: number;
}

export interface Wire<T> {
  tag: T;
  from: End;
  to: End[];
}

export type Point = [x: number, y: number];

export interface Route<T> {
  tag: T;
  to: Block;
  /** Vertical runs, joined by curves. */
  points: Point[];
  label?: Point;
}

export interface Layout<T> {
  width: number;
  height: number;
  routes: Route<T>[];
  stubs: { tag: T; block: Block }[];
}

interface Hop {
  vertex: Vertex;
  offset: number;
}

interface Path<T> {
  tag: T;
  hops: Hop[];
  end: End;
  labelled: boolean;
}

export function layOut<T>(blocks: Block[], wires: Wire<T>[]): Layout<T> {
  const ranks = rankBlocks(blocks, wires);
  const vertices = new Map<Block, Vertex>();
  const all: Vertex[] = [];
  const add = (rank: number, width: number, block?: Block): Vertex => {
    const vertex: Vertex = { rank, width, lane: !block, x: 0, order: 0, up: [], down: [] };
    if (block) vertices.set(block, vertex);
    all.push(vertex);
    return vertex;
  };
  for (const block of blocks) add(ranks.get(block) ?? 0, block.width, block);
  const vertexOf = (block: Block) => vertices.get(block) as Vertex;

  const paths: Path<T>[] = [];
  const stubs: Layout<T>["stubs"] = [];
  for (const { tag, from, to } of wires) {
    let lane: Hop = { vertex: vertexOf(from.block), offset: from.offset ?? 0 };
    let labelRank = lane.vertex.rank;
    for (const end of to.toSorted((a, b) => vertexOf(a.block).rank - vertexOf(b.block).rank)) {
      const target = { vertex: vertexOf(end.block), offset: end.offset ?? 0 };
      const span = target.vertex.rank - lane.vertex.rank;
      if (span > LONGEST_SPAN || span < 1) {
        const block = { ...STUB_SIZE, x: 0, y: 0 };
        stubs.push({ tag, block });
        lane = { vertex: add(target.vertex.rank - 1, block.width, block), offset: 0 };
        labelRank = lane.vertex.rank;
      }
      const hops = [lane]; // Readers further down share the lane, and branch off it.
      while (lane.vertex.rank < target.vertex.rank - 1) {
        const next = { vertex: add(lane.vertex.rank + 1, 0), offset: 0 };
        connect(lane, next);
        lane = next;
        hops.push(lane);
      }
      connect(lane, target);
      const labelled = target.vertex.rank - labelRank >= RELABEL_SPAN && end.block.height > 0;
      if (labelled) {
        lane.vertex.width = LABEL_WIDTH;
        labelRank = lane.vertex.rank;
      }
      paths.push({ tag, hops, end, labelled });
    }
  }

  const width = placeVertices(all);
  const { tops, bottoms, height } = stackRanks(all, vertices);
  for (const [block, vertex] of vertices) {
    block.x = vertex.x;
    block.y = tops.get(vertex.rank) ?? 0;
  }
  const blockOf = new Map([...vertices].map(([block, vertex]) => [vertex, block]));
  const arrivals = spreadArrivals(paths);
  const routes = paths.map(({ tag, hops, end, labelled }): Route<T> => {
    const points = hops.flatMap(({ vertex, offset }, index): Point[] => {
      const [top, bottom] = [tops.get(vertex.rank) ?? 0, bottoms.get(vertex.rank) ?? 0];
      const start = index > 0 ? top : top + (blockOf.get(vertex)?.height ?? bottom - top);
      const x = vertex.x + offset;
      return [
        [x, start],
        [x, bottom],
      ];
    });
    const [laneX, laneBottom] = at(points, points.length - 1);
    points.push([end.block.x + (end.offset ?? arrivals.get(end) ?? 0), end.block.y]);
    const label: Point | undefined = labelled ? [laneX, laneBottom - LABEL_HEIGHT] : undefined;
    return { tag, to: end.block, points, label };
  });
  return { width, height, routes, stubs };
}

function connect(from: Hop, to: Hop): void {
  // Lanes stay straight first, then the main flow; a skip connection gives way.
  const weight =
    from.vertex.lane && to.vertex.lane ? 4 : from.vertex.lane || to.vertex.lane ? 1 : 2;
  const shift = from.offset - to.offset;
  const down: Link = { other: to.vertex, shift: -shift, weight };
  from.vertex.down.push(down);
  to.vertex.up.push({ other: from.vertex, shift, weight });
}

/** Longest path from the top, then whatever has slack is pulled down to its first reader. */
function rankBlocks<T>(blocks: Block[], wires: Wire<T>[]): Map<Block, number> {
  const facts = new Map(blocks.map((b) => [b, { rank: 0, sources: 0, readers: [] as Block[] }]));
  const about = (block: Block) => facts.get(block) as NonNullable<ReturnType<typeof facts.get>>;
  for (const { from, to } of wires) {
    for (const { block } of to) {
      about(from.block).readers.push(block);
      about(block).sources++;
    }
  }
  const waiting = new Map(blocks.map((block) => [block, about(block).sources]));
  const firstFree = blocks.some((block) => block.pin === "top") ? 1 : 0;
  const order: Block[] = [];
  const ready = blocks.filter((block) => about(block).sources === 0);
  // Falling back on any waiting block breaks a cycle.
  const next = () => ready.pop() ?? waiting.keys().next().value;
  for (let block = next(); block; block = next()) {
    waiting.delete(block);
    order.push(block);
    const own = about(block);
    own.rank = block.pin === "top" ? 0 : Math.max(own.rank, firstFree);
    for (const reader of own.readers) {
      const count = waiting.get(reader);
      if (count === undefined) continue;
      about(reader).rank = Math.max(about(reader).rank, own.rank + 1);
      waiting.set(reader, count - 1);
      if (count === 1) ready.push(reader);
    }
  }
  const last = order.reduce((most, b) => (b.pin ? most : Math.max(most, about(b).rank)), 0) + 1;
  for (const block of order.reverse()) {
    const own = about(block);
    if (block.pin === "bottom") own.rank = last;
    if (block.pin || own.readers.length === 0 || own.readers.length < own.sources) continue;
    const nearest = own.readers.reduce((least, r) => Math.min(least, about(r).rank), Infinity);
    own.rank = Math.max(own.rank, nearest - 1);
  }
  return new Map(blocks.map((block) => [block, about(block).rank]));
}

/** Where each rank starts, and where its wires may bend: below its boxes and their labels. */
function stackRanks(all: Vertex[], vertices: Map<Block, Vertex>) {
  const heights = new Map<number, number>();
  const swings = new Map<number, number>();
  const raise = (map: Map<number, number>, rank: number, to: number) =>
    map.set(rank, Math.max(map.get(rank) ?? 0, to));
  for (const [block, { rank }] of vertices) raise(heights, rank, block.height);
  for (const { rank, x, down } of all) {
    raise(heights, rank, 0);
    for (const { other, shift } of down) raise(swings, rank, Math.abs(other.x + shift - x));
  }
  const [tops, bottoms] = [new Map<number, number>(), new Map<number, number>()];
  let [y, height] = [0, 0];
  for (const [rank, tallest] of [...heights].sort(([a], [b]) => a - b)) {
    const label = tallest > 0 ? LABEL_HEIGHT : 0;
    tops.set(rank, y);
    bottoms.set(rank, y + tallest + label);
    height = y + tallest;
    // A wide swing needs more room to stay a curve.
    const swing = Math.min((swings.get(rank) ?? 0) / 10, RANK_GAP);
    y += tallest + (tallest > 0 ? RANK_GAP : PORT_GAP) + Math.round(swing);
  }
  return { tops, bottoms, height };
}

/** Wires into one box arrive side by side, in the order in which they come. */
function spreadArrivals<T>(paths: Path<T>[]): Map<End, number> {
  const byBlock = new Map<Block, { end: End; x: number }[]>();
  for (const { hops, end } of paths) {
    const { vertex, offset } = at(hops, hops.length - 1);
    entry(byBlock, end.block, () => []).push({ end, x: vertex.x + offset });
  }
  const offsets = new Map<End, number>();
  for (const [block, arrivals] of byBlock) {
    arrivals.sort((a, b) => a.x - b.x);
    const straight = arrivals.findIndex(({ x }) => Math.abs(x - block.x) < 1);
    const middle = straight >= 0 ? straight : (arrivals.length - 1) / 2;
    const step = Math.min(
      22,
      block.width / 2 / (Math.max(middle, arrivals.length - 1 - middle) + 1),
    );
    arrivals.forEach(({ end }, index) => {
      offsets.set(end, (index - middle) * step);
    });
  }
  return offsets;
}
