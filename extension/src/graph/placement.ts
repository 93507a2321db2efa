// Horizontal placement of ranked vertices: few crossings, no overlap, and straight runs.
import { entry } from "./model";

const BOX_GAP = 20;
const LANE_GAP = 12;
const ORDERING_SWEEPS = 6;
const SETTLING_SWEEPS = 4;

/** The link is vertical when this vertex's x is `other.x + shift`. */
export interface Link {
  other: Vertex;
  shift: number;
  weight: number;
}

export interface Vertex {
  rank: number;
  width: number;
  lane: boolean;
  x: number;
  order: number;
  up: Link[];
  down: Link[];
}

/** Vertices that move as one, each at a fixed offset. */
interface Column {
  members: Map<Vertex, number>;
  x: number;
  left: Fence[];
  right: Fence[];
}

interface Fence {
  column: Column;
  distance: number;
}

/** Sets each x, the leftmost edge at 0, and returns the width. */
export function placeVertices(vertices: Vertex[]): number {
  const rows = firstOrder(vertices);
  for (let sweep = 0; sweep < ORDERING_SWEEPS; sweep++) {
    const upwards = sweep % 2 === 0; // The last sweep goes down, with the flow.
    for (const row of upwards ? rows.toReversed() : rows) reorder(row, upwards ? "down" : "up");
  }
  placeColumns(rows);
  const left = vertices.reduce((least, v) => Math.min(least, v.x - v.width / 2), Infinity);
  for (const vertex of vertices) vertex.x -= left;
  return vertices.reduce((most, v) => Math.max(most, v.x + v.width / 2), 0);
}

/** Depth first, so that each branch starts out in one piece. */
function firstOrder(vertices: Vertex[]): Vertex[][] {
  const rows = new Map<number, Vertex[]>();
  const seen = new Set<Vertex>();
  for (const start of vertices) {
    const pending = [start];
    for (let vertex = pending.pop(); vertex; vertex = pending.pop()) {
      if (seen.has(vertex)) continue;
      seen.add(vertex);
      entry(rows, vertex.rank, () => []).push(vertex);
      for (const { other } of vertex.down.toReversed()) pending.push(other);
    }
  }
  const ordered = [...rows].sort(([a], [b]) => a - b).map(([, row]) => row);
  for (const row of ordered) separate(row);
  return ordered;
}

function distance(left: Vertex, right: Vertex): number {
  return (left.width + right.width) / 2 + (left.lane || right.lane ? LANE_GAP : BOX_GAP);
}

/** Sends each vertex to the barycentre of its neighbours on one side. */
function reorder(row: Vertex[], side: "up" | "down"): void {
  for (const vertex of row) {
    let [sum, weights] = [0, 0];
    for (const { other, shift, weight } of vertex[side]) {
      sum += (other.x + shift) * weight;
      weights += weight;
    }
    if (weights > 0) vertex.x = sum / weights;
  }
  row.sort((a, b) => a.x - b.x);
  separate(row);
}

/** The least movement that ends all overlap, by pooling adjacent violators. */
function separate(row: Vertex[]): void {
  const pools: { sum: number; count: number }[] = [];
  let packed = 0;
  let previous: Vertex | undefined;
  for (const vertex of row) {
    packed += previous ? distance(previous, vertex) : 0;
    const pool = { sum: vertex.x - packed, count: 1 };
    for (let last = pools.at(-1); last; last = pools.at(-1)) {
      if (last.sum / last.count <= pool.sum / pool.count) break;
      pool.sum += last.sum;
      pool.count += last.count;
      pools.pop();
    }
    pools.push(pool);
    vertex.x = packed;
    previous = vertex;
  }
  let order = 0;
  for (const { sum, count } of pools) {
    for (const vertex of row.slice(order, order + count)) {
      vertex.x += sum / count;
      vertex.order = order++;
    }
  }
}

/** The one link that outweighs all the others, if there is one. */
function heaviest(links: Link[]): Link | undefined {
  const most = links.reduce((weight, link) => Math.max(weight, link.weight), 0);
  const found = links.filter((link) => link.weight === most);
  return found.length === 1 ? found[0] : undefined;
}

/** Joins vertices that are each other's main link, unless that would cross another such pair. */
function formColumns(rows: Vertex[][]): Map<Vertex, Column> {
  const columnOf = new Map<Vertex, Column>();
  for (const row of rows) {
    const mainBelow = new Map<Vertex, Vertex | undefined>();
    let rightmost = -1;
    for (const vertex of row) {
      const link = heaviest(vertex.up);
      const mutual =
        link && entry(mainBelow, link.other, () => heaviest(link.other.down)?.other) === vertex;
      let column = mutual && link.other.order > rightmost ? columnOf.get(link.other) : undefined;
      if (link && column) {
        column.members.set(vertex, (column.members.get(link.other) ?? 0) + link.shift);
        rightmost = link.other.order;
      }
      column ??= { members: new Map([[vertex, 0]]), x: 0, left: [], right: [] };
      columnOf.set(vertex, column);
    }
  }
  return columnOf;
}

function placeColumns(rows: Vertex[][]): void {
  const columnOf = formColumns(rows);
  const column = (vertex: Vertex) => columnOf.get(vertex) as Column;
  const offset = (vertex: Vertex) => column(vertex).members.get(vertex) ?? 0;
  for (const row of rows) {
    row.reduce((left, right) => {
      const apart = distance(left, right) + offset(left) - offset(right);
      column(left).right.push({ column: column(right), distance: apart });
      column(right).left.push({ column: column(left), distance: apart });
      return right;
    });
  }
  const columns = leftToRight(new Set(columnOf.values()));
  const lowest = (c: Column) =>
    c.left.reduce((x, f) => Math.max(x, f.column.x + f.distance), -Infinity);
  const highest = (c: Column) =>
    c.right.reduce((x, f) => Math.min(x, f.column.x - f.distance), Infinity);
  const meanX = (c: Column) =>
    [...c.members].reduce((sum, [vertex, shift]) => sum + vertex.x - shift, 0) / c.members.size;

  // Pushing only right leaves no overlap, and so does pushing only left. So does their mean.
  for (const c of columns) c.x = Math.max(meanX(c), lowest(c));
  const pushedRight = new Map(columns.map((c) => [c, c.x]));
  for (const c of columns.toReversed()) c.x = Math.min(meanX(c), highest(c));
  for (const [c, x] of pushedRight) c.x = (c.x + x) / 2;

  for (let sweep = 0; sweep < SETTLING_SWEEPS; sweep++) {
    for (const c of sweep % 2 ? columns.toReversed() : columns) {
      let [sum, weights] = [0, 0];
      for (const [vertex, own] of c.members) {
        for (const links of [vertex.up, vertex.down]) {
          for (const { other, shift, weight } of links) {
            if (column(other) === c) continue;
            sum += (column(other).x + offset(other) + shift - own) * weight;
            weights += weight;
          }
        }
      }
      if (weights > 0) c.x = Math.min(Math.max(sum / weights, lowest(c)), highest(c));
    }
  }
  for (const [vertex, c] of columnOf) vertex.x = c.x + offset(vertex);
}

function leftToRight(columns: Set<Column>): Column[] {
  const waiting = new Map([...columns].map((column) => [column, column.left.length]));
  const order = [...columns].filter((column) => column.left.length === 0);
  for (const { right } of order) {
    for (const { column } of right) {
      const count = (waiting.get(column) ?? 0) - 1;
      waiting.set(column, count);
      if (count === 0) order.push(column);
    }
  }
  return order;
}
