// How each shape reflects the run, the selection and the highlights, as classes of the style sheet.
import { Colouring } from "../graph/colouring";
import { type Item, leavesOf, withAncestors } from "../graph/items";
import { operatorKind } from "../graph/kinds";
import type { GraphNode, GraphValue } from "../graph/model";
import type { ItemShape, Scene, Shape } from "../graph/scene";
import { visibleItem } from "../graph/tree";
import type { Fate, Store } from "../store";

/** For one state of the store. */
export class Painter {
  readonly colouring?: Colouring;
  private readonly selected?: Item;
  private readonly blamed: Set<Item>;
  private readonly breakpoints: Set<Item>;
  private readonly paused: Set<Item>;
  private readonly suspects: Set<GraphValue>;
  private readonly fates = new Map<Item, Fate>();

  constructor(
    readonly store: Store,
    scene: Scene,
  ) {
    const { selectedItem, open, tree } = store;
    const { overlay } = store.highlights;
    const holders = (subjects: Iterable<GraphNode | GraphValue | undefined>) =>
      withAncestors([...subjects].flatMap((subject) => (subject && tree.itemOf(subject)) ?? []));
    this.selected = selectedItem && visibleItem(selectedItem, open);
    this.blamed = holders(store.blamed);
    this.breakpoints = holders(store.breakpoints);
    this.paused = holders([store.pausedAt]);
    this.suspects = new Set([...store.blamed].flatMap((c) => (c.kind === "node" ? c.reads : [c])));
    for (const [subject, fate] of store.fates ?? []) {
      for (const item of holders([subject])) {
        this.fates.set(item, item.subject === subject ? fate : "altered");
      }
    }
    if (overlay) {
      const boxes = [...scene.byItem.values()].filter(({ kind }) => kind === "box");
      this.colouring = new Colouring(
        overlay,
        boxes.map(({ item }) => item),
      );
    }
  }

  hasChanged(value: GraphValue): boolean {
    const [before, now] = [this.store.shapesBefore.get(value), this.store.live.get(value)?.shape];
    return before !== undefined && now !== undefined && before !== now;
  }

  classesOf(shape: Shape): string {
    const marks = "item" in shape ? this.itemMarks(shape) : this.valueMarks(shape);
    let classes = `ls-${shape.kind}`;
    for (const name in marks) if (marks[name]) classes += ` ls-${name}`;
    return classes;
  }

  private itemMarks({ kind, item }: ItemShape): Record<string, boolean | undefined> {
    const { store } = this;
    const { matching, query, flow } = store.highlights;
    const { subject } = item;
    const isBox = kind === "box";
    // An open frame shows only its own state. Its boxes show theirs.
    const failed = isBox ? this.blamed.has(item) : subject && store.blamed.has(subject);
    const selected = item === this.selected;
    const [upstream, downstream] = [
      flow?.upstream.items.has(item),
      flow?.downstream.items.has(item),
    ];
    const isAside = (query && !matching.has(item)) || (flow && !upstream && !downstream);
    return {
      [`is-${item.kind}`]: true,
      [`kind-${subject?.kind === "node" ? operatorKind(subject.op) : ""}`]:
        subject?.kind === "node",
      failed,
      selected,
      idle: store.settled && !failed && !this.ran(item),
      aside: isBox && !selected && isAside,
      found: isBox && matching.has(item),
      upstream: isBox && upstream,
      downstream: isBox && downstream,
      breakpoint: isBox ? this.breakpoints.has(item) : subject && store.breakpoints.has(subject),
      paused: isBox ? this.paused.has(item) : subject && subject === store.pausedAt,
      coloured: isBox && this.colouring?.numbers.has(item),
      [this.fates.get(item) ?? "plain"]:
        isBox &&
        (store.fates !== undefined || (this.colouring && !this.colouring.numbers.has(item))),
    };
  }

  private ran(item: Item): boolean {
    return leavesOf(item).some((leaf) =>
      (leaf.kind === "output" ? leaf.reads : leaf.writes).some(
        (value) => value.role === "constant" || this.store.live.has(value),
      ),
    );
  }

  private valueMarks(shape: Exclude<Shape, ItemShape>): Record<string, boolean | undefined> {
    const { store, selected } = this;
    const { flow } = store.highlights;
    const { value } = shape;
    const tensor = store.live.get(value);
    const isEdge = shape.kind === "edge";
    const reader = isEdge ? shape.reader : undefined;
    const leadsUp = !reader || reader === selected || flow?.upstream.items.has(reader);
    const upstream = leadsUp && flow?.upstream.values.has(value);
    const downstream = flow?.downstream.values.has(value);
    return {
      idle: store.settled && !tensor,
      aside: flow && !upstream && !downstream,
      upstream: isEdge && upstream,
      downstream: isEdge && downstream,
      selected: selected && (reader === selected || selected.writes.includes(value)),
      failed: isEdge
        ? reader?.subject && store.blamed.has(reader.subject)
        : this.suspects.has(value),
      alarm: !isEdge && !!(tensor?.counts?.[0] || tensor?.counts?.[1]),
      changed: shape.kind === "label" && this.hasChanged(value),
    };
  }
}
