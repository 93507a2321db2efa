// The whole drawing: each open group is laid out by itself, then stands in its parent as a box.
import type { Group, Item } from "./items";
import { type Block, LABEL_HEIGHT, LABEL_WIDTH, layOut, type Point, type Wire } from "./layout";
import type { GraphValue } from "./model";

export const HEADER_HEIGHT = 22;
const FRAME_PADDING = 14;
const BOX_HEIGHT = 24;
const GROUP_HEIGHT = 30;
const LONGEST_TITLE = 30;
const LONGEST_SUBTITLE = 18;
const KEPT_FORMS = 4;

export interface Rect {
  x: number;
  y: number;
  width: number;
  height: number;
}

export type Shape = Rect &
  (
    | { kind: "box" | "frame"; item: Item; title: string; subtitle: string }
    | { kind: "edge"; value: GraphValue; points: Point[]; reader?: Item }
    | { kind: "label" | "stub"; value: GraphValue }
  );
export type ItemShape = Extract<Shape, { item: Item }>;

export interface Scene {
  width: number;
  height: number;
  /** A frame comes before the frames inside it. */
  shapes: Shape[];
  byItem: Map<Item, ItemShape>;
}

export interface View {
  /** The keys of the open groups. */
  open: Pick<Set<string>, "has">;
  textWidth(text: string, style: "title" | "subtitle"): number;
}

interface Drawing {
  width: number;
  height: number;
  /** Where tensors cross its frame, from its middle. */
  ports: Map<GraphValue, number>;
  emit(left: number, top: number, shapes: Shape[]): void;
}

export function buildScene(root: Group, view: View): Scene {
  const drawing = drawLevel(root, view);
  const shapes: Shape[] = [];
  drawing.emit(0, 0, shapes);
  const byItem = new Map(shapes.flatMap((s) => ("item" in s ? [[s.item, s] as const] : [])));
  return { width: drawing.width, height: drawing.height, shapes, byItem };
}

export function shorten(text: string, most: number): string {
  if (text.length <= most) return text;
  const head = Math.floor((most - 1) / 3); // The end of a name says more than its start.
  return `${text.slice(0, head)}…${text.slice(head + 1 - most)}`;
}

export function repeatText(item: Item): string {
  const repeat = item.kind === "group" && item.repeat;
  return repeat ? ` · ${repeat.number} of ${repeat.of} alike` : "";
}

function caption(item: Item, view: View) {
  const chevron = item.kind === "group" ? (view.open.has(item.key) ? "▾ " : "▸ ") : "";
  const title = chevron + shorten(item.title, LONGEST_TITLE);
  // In "BatchNormalization_12" the operator, which the title has, is the first thing to go.
  const long = item.subtitle.length > LONGEST_SUBTITLE;
  const own = long ? item.subtitle.split(item.title).join("…") : item.subtitle;
  const subtitle = shorten(own, LONGEST_SUBTITLE) + repeatText(item);
  const width = view.textWidth(title, "title") + view.textWidth(subtitle, "subtitle") + 28;
  return { title, subtitle, width: Math.max(Math.ceil(width), LABEL_WIDTH) };
}

function label(value: GraphValue, [x, y]: Point): Shape {
  const size = { width: LABEL_WIDTH, height: LABEL_HEIGHT };
  return { kind: "label", value, x: x - LABEL_WIDTH / 2, y, ...size };
}

/** A box, wide enough for a label under each tensor that leaves it. */
function drawBox(item: Item, leaving: GraphValue[], view: View): Drawing {
  const { title, subtitle, width: textWidth } = caption(item, view);
  const width = Math.max(textWidth, leaving.length * LABEL_WIDTH);
  const height = item.kind === "group" ? GROUP_HEIGHT : BOX_HEIGHT;
  const slot = (index: number) => ((index + 0.5) / leaving.length - 0.5) * width;
  const ports = new Map(leaving.map((value, index) => [value, slot(index)]));
  const emit: Drawing["emit"] = (x, y, shapes) => {
    shapes.push({ kind: "box", item, title, subtitle, x, y, width, height });
    for (const [value, offset] of ports) {
      shapes.push(label(value, [x + width / 2 + offset, y + height + 2]));
    }
  };
  return { width, height, ports, emit };
}

function drawFrame(group: Group, level: Drawing, view: View): Drawing {
  const { title, subtitle, width: textWidth } = caption(group, view);
  const width = Math.max(level.width + 2 * FRAME_PADDING, textWidth);
  const above = HEADER_HEIGHT + (group.reads.length > 0 ? 0 : FRAME_PADDING / 2);
  const height =
    above + level.height + (group.writes.length > 0 ? 0 : FRAME_PADDING + LABEL_HEIGHT);
  const emit: Drawing["emit"] = (x, y, shapes) => {
    shapes.push({ kind: "frame", item: group, title, subtitle, x, y, width, height });
    level.emit(x + (width - level.width) / 2, y + above, shapes);
  };
  return { width, height, ports: level.ports, emit };
}

/** A level changes only with the levels that are open in it, so its latest few forms are kept. */
const keptLevels = new WeakMap<Group, { inner: Map<Item, Drawing>; drawing: Drawing }[]>();

function drawLevel(group: Group, view: View): Drawing {
  const inner = new Map<Item, Drawing>();
  for (const item of group.children) {
    if (item.kind === "group" && view.open.has(item.key)) inner.set(item, drawLevel(item, view));
  }
  const kept = keptLevels.get(group) ?? [];
  const same = kept.find(
    (old) =>
      old.inner.size === inner.size && [...inner].every(([item, d]) => old.inner.get(item) === d),
  );
  const latest = same ?? { inner, drawing: layOutLevel(group, inner, view) };
  keptLevels.set(group, [latest, ...kept.filter((old) => old !== same)].slice(0, KEPT_FORMS));
  return latest.drawing;
}

/** Lays out every group fully open, one at each step, so that opening it later is instant. */
export function* layOutAhead(group: Group, view: View): Generator<void> {
  for (const item of group.children) if (item.kind === "group") yield* layOutAhead(item, view);
  drawLevel(group, { ...view, open: { has: () => true } });
  yield;
}

function layOutLevel(group: Group, inner: Map<Item, Drawing>, view: View): Drawing {
  const isOpen = (item: Item) => inner.has(item);
  const read = new Set([...group.writes, ...group.children.flatMap((child) => child.reads)]);
  const wires = new Map<GraphValue, Wire<GraphValue>>();
  const gates = new Map<GraphValue, Block>();
  const gate = (value: GraphValue, pin: "top" | "bottom") => {
    const block: Block = { width: 0, height: 0, x: 0, y: 0, pin };
    gates.set(value, block);
    return { block, offset: 0 };
  };

  for (const value of group.reads)
    wires.set(value, { tag: value, from: gate(value, "top"), to: [] });
  const placed = new Map<Block, { item: Item; drawing: Drawing }>();
  for (const item of group.children) {
    const used = item.writes.filter((value) => read.has(value));
    const leaving = used.length > 0 ? used : item.writes.slice(0, 1);
    const level = inner.get(item);
    const drawing =
      level && item.kind === "group" ? drawFrame(item, level, view) : drawBox(item, leaving, view);
    const pin = item.kind === "input" && !group.parent ? "top" : undefined;
    const block: Block = { width: drawing.width, height: drawing.height, x: 0, y: 0, pin };
    placed.set(block, { item, drawing });
    for (const value of used) {
      wires.set(value, { tag: value, from: { block, offset: drawing.ports.get(value) }, to: [] });
    }
  }
  for (const [block, { item, drawing }] of placed) {
    for (const value of item.reads) {
      const offset = isOpen(item) ? drawing.ports.get(value) : undefined;
      wires.get(value)?.to.push({ block, offset });
    }
  }
  for (const value of group.writes) wires.get(value)?.to.push(gate(value, "bottom"));

  const layout = layOut([...gates.values(), ...placed.keys()], [...wires.values()]);
  const emit: Drawing["emit"] = (left, top, shapes) => {
    const moved = ([x, y]: Point): Point => [x + left, y + top];
    const corner = (block: Block) => moved([block.x - block.width / 2, block.y]);
    for (const [block, { drawing }] of placed) drawing.emit(...corner(block), shapes);
    for (const route of layout.routes) {
      const points = route.points.map(moved);
      const target = placed.get(route.to)?.item;
      const [x, y] = points.at(-1) ?? [0, 0];
      // Into an open group, the wire goes on under its header.
      if (target && isOpen(target)) points.push([x, y + HEADER_HEIGHT]);
      const reader = target && !isOpen(target) ? target : undefined;
      shapes.push({ kind: "edge", value: route.tag, points, reader, ...bounds(points) });
      if (route.label) shapes.push(label(route.tag, moved(route.label)));
    }
    for (const { tag: value, block } of layout.stubs) {
      const [x, y] = corner(block);
      shapes.push({ kind: "stub", value, x, y, width: block.width, height: block.height });
      shapes.push(label(value, [x + block.width / 2, y + block.height + 1]));
    }
  };
  const ports = new Map([...gates].map(([value, block]) => [value, block.x - layout.width / 2]));
  return { width: layout.width, height: layout.height, ports, emit };
}

function bounds(points: Point[]): Rect {
  return enclosing(points.map(([x, y]) => ({ x, y, width: 0, height: 0 })));
}

export function enclosing(rects: Rect[]): Rect {
  let [left, top, right, bottom] = [Infinity, Infinity, -Infinity, -Infinity];
  for (const { x, y, width, height } of rects) {
    [left, top] = [Math.min(left, x), Math.min(top, y)];
    [right, bottom] = [Math.max(right, x + width), Math.max(bottom, y + height)];
  }
  return { x: left, y: top, width: right - left, height: bottom - top };
}

export function overlap(a: Rect, b: Rect): boolean {
  return (
    a.x <= b.x + b.width && b.x <= a.x + a.width && a.y <= b.y + b.height && b.y <= a.y + a.height
  );
}
