// The tree of scopes and nodes, or what a search found. Only the rows in sight are in the DOM.
import { type Item, leavesOf } from "../graph/items";
import { operatorKind } from "../graph/kinds";
import type { GraphValue } from "../graph/model";
import { repeatText } from "../graph/scene";
import type { Selection, Store } from "../store";
import { html } from "./dom";
import { labelText } from "./shapes";

const ROW_HEIGHT = 22;
const INDENT = 11;
const SPARE_ROWS = 10;

interface Row {
  subject: NonNullable<Selection>;
  title: string;
  subtitle: string;
  depth: number;
  shown?: GraphValue;
  item?: Item;
}

export class Outline {
  private readonly list = html("div");
  readonly element = html(
    "div",
    { class: "ls-outline", role: "tree", tabindex: 0, "aria-label": "Scopes and nodes" },
    this.list,
  );
  private rows: Row[] = [];

  constructor(private readonly store: Store) {
    const { element } = this;
    store.on("structure", () => this.rebuild());
    store.on("marks", () => this.rebuild());
    store.on("run", () => this.render());
    store.on("selection", () => this.reveal());
    element.addEventListener("scroll", () => this.render());
    element.addEventListener("keydown", (event) => this.press(event));
    const observer = new ResizeObserver(() => this.render());
    observer.observe(element);
    store.signal.addEventListener("abort", () => observer.disconnect());
    this.rebuild();
  }

  private rebuild(): void {
    const { tree, open, highlights } = this.store;
    const rowsOf = (item: Item, depth: number): Row[] => {
      const isGroup = item.kind === "group";
      const row: Row = {
        subject: isGroup ? (item.subject ?? item) : item.subject,
        title: item.title,
        subtitle:
          item.kind === "input" || item.kind === "output"
            ? item.kind
            : item.subtitle + repeatText(item),
        shown:
          item.writes.at(isGroup ? -1 : 0) ?? (item.kind === "output" ? item.reads[0] : undefined),
        depth,
        item,
      };
      const inside = isGroup && open.has(item.key) ? item.children : [];
      return [row, ...inside.flatMap((child) => rowsOf(child, depth + 1))];
    };
    this.rows = highlights.query.trim()
      ? highlights.found.map((subject) => ({
          subject,
          title: subject.kind === "node" ? subject.op : "input",
          subtitle: subject.name,
          depth: 0,
          shown: subject.kind === "node" ? subject.writes[0] : subject,
        }))
      : tree.root.children.flatMap((item) => rowsOf(item, 0));
    this.list.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.render();
  }

  private get place(): number {
    const { selection, selectedItem } = this.store;
    const own = this.rows.findIndex((row) => row.subject === selection);
    return own >= 0 || !selectedItem
      ? own
      : this.rows.findIndex((row) => row.item === selectedItem);
  }

  private reveal(): void {
    const { element, place } = this;
    const top = place * ROW_HEIGHT;
    const isInSight =
      top >= element.scrollTop && top + ROW_HEIGHT <= element.scrollTop + element.clientHeight;
    if (place >= 0 && !isInSight) element.scrollTop = top - element.clientHeight / 2;
    this.render();
  }

  private render(): void {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const inSight = this.rows.slice(first, first + clientHeight / ROW_HEIGHT + 2 * SPARE_ROWS);
    const { place } = this;
    this.list.replaceChildren(...inSight.map((row, at) => this.rowElement(row, first + at, place)));
  }

  private rowElement(row: Row, at: number, selected: number): HTMLElement {
    const { store } = this;
    const { subject, item, depth, shown } = row;
    const isOpen = item?.kind === "group" ? store.open.has(item.key) : undefined;
    const tensor = shown && store.live.get(shown);
    const kind = subject.kind === "node" ? `ls-kind-${operatorKind(subject.op)}` : "";
    const element = html(
      "div",
      {
        class: `ls-row ${kind}${store.settled && !tensor ? " ls-unreached" : ""}`,
        role: "treeitem",
        title: subject.kind === "group" ? subject.title : subject.name,
        style: `top:${at * ROW_HEIGHT}px;padding-left:${4 + depth * INDENT}px`,
        "data-node": subject.kind === "group" ? subject.key : subject.id,
        "aria-level": depth + 1,
        "aria-selected": String(at === selected),
        "aria-expanded": isOpen?.toString(),
      },
      html("i", {}, isOpen === undefined ? "■" : isOpen ? "▾" : "▸"),
      html(
        "span",
        {},
        html("b", {}, row.title),
        " ",
        html("span", { class: "ls-faint" }, row.subtitle),
      ),
      ...this.badges(row),
      html(
        "span",
        { "data-shape": tensor?.shape },
        tensor ? labelText(tensor) : shown?.declaredShape,
      ),
    );
    // Not on click: a run that streams in replaces the row between the press and the release.
    element.addEventListener("pointerdown", ({ button }) => {
      if (button !== 0) return;
      store.select(subject, "diagram");
      if (item?.kind === "group") store.toggle(item);
    });
    return element;
  }

  /** A group has those of all its nodes. */
  private badges({ subject, item }: Row): HTMLElement[] {
    const { blamed, breakpoints, live, run } = this.store;
    const subjects = [subject, ...(item ? leavesOf(item).map((leaf) => leaf.subject) : [])].flatMap(
      (own) => (own.kind === "group" ? [] : own),
    );
    const isSpoilt = (value: GraphValue) => live.get(value)?.counts?.slice(0, 2).some(Boolean);
    const warned = new Set(run?.findings.map((finding) => this.store.subjectOf(finding)));
    const badge = (
      text: string,
      title: string,
      tone: string,
      holds: (own: (typeof subjects)[0]) => unknown,
    ) => (subjects.some(holds) ? html("b", { class: `ls-badge ls-${tone}`, title }, text) : []);
    return [
      badge("✖", "Fails", "error", (own) => blamed.has(own)),
      badge("⚠", "Has a finding", "alarm", (own) => warned.has(own) && !blamed.has(own)),
      badge("!", "NaN or Inf", "alarm", (own) =>
        (own.kind === "node" ? own.writes : [own]).some(isSpoilt),
      ),
      badge("●", "Breakpoint", "error", (own) => breakpoints.has(own)),
    ].flat();
  }

  private press(event: KeyboardEvent): void {
    const { store, rows, place } = this;
    const item = rows[place]?.item;
    const group = item?.kind === "group" ? item : undefined;
    const goTo = (at: number) => rows[at] && store.select(rows[at].subject, "diagram");
    const isOpen = group && store.open.has(group.key);
    const actions: Record<string, () => unknown> = {
      ArrowDown: () => goTo(place + 1),
      ArrowUp: () => goTo(place - 1),
      Home: () => goTo(0),
      End: () => goTo(rows.length - 1),
      Enter: () => group && store.toggle(group),
      ArrowRight: () => group && (isOpen ? goTo(place + 1) : store.toggle(group)),
      ArrowLeft: () =>
        isOpen
          ? store.toggle(group)
          : goTo(rows.findIndex((row) => item && row.item === item.parent)),
    };
    if (!(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]?.();
  }
}
