// The graph with its live shapes. Only what is near the viewport is in the DOM.
import type { Item } from "../graph/items";
import {
  enclosing,
  HEADER_HEIGHT,
  type ItemShape,
  overlap,
  type Rect,
  type Scene,
  type Shape,
} from "../graph/scene";
import { visibleItem } from "../graph/tree";
import type { Store } from "../store";
import { Camera } from "./camera";
import { button, html, svg } from "./dom";
import { isArrow, neighbour } from "./navigation";
import { createShape, keepCaptionInView, paintShape } from "./shapes";

const READABLE_ZOOM = 0.8;
/** Below this zoom text is a blur, and leaving it out keeps large graphs quick. */
const TEXT_ZOOM = 0.3;
const ZOOM_STEP = 1.3;

export class Diagram {
  readonly element: HTMLElement;
  /** Resolves once the first drawing is on screen. */
  readonly painted: Promise<void>;
  private scene: Scene;
  private readonly camera = new Camera(() => this.schedule());
  private readonly layers = { edge: svg("g"), frame: svg("g"), box: svg("g"), label: svg("g") };
  private readonly world = svg("g", {}, ...Object.values(this.layers));
  private readonly mounted = new Map<Shape, SVGElement>();
  private readonly shapeOf = new WeakMap<Element, Shape>();
  private drawnArea?: Rect & { zoom: number };
  private stale = false;
  private frame = 0;

  constructor(private readonly store: Store) {
    this.scene = store.layOut();
    const surface = html(
      "div",
      {
        class: "ls-surface",
        tabindex: 0,
        role: "application",
        "aria-label": "Graph. Arrows move, Enter opens or closes, + and - zoom, F fits.",
        "data-lm-suppress-shortcuts": "true",
      },
      svg("svg", {}, this.world),
    );
    this.element = html("div", { class: "ls-diagram" }, this.toolbar(), surface);
    const touch = () => {
      store.untouched = false;
    };
    this.camera.attach(surface, touch, (target) => this.click(target));
    surface.addEventListener("keydown", (event) => this.press(event));
    this.painted = this.watchSize(surface);

    store.on("structure", ({ anchor }) => this.rebuild(anchor));
    store.on("run", () => this.repaint());
    store.on("selection", ({ origin }) => {
      if (origin !== "diagram") this.bringIntoView(origin === "link");
      this.repaint();
    });
  }

  private watchSize(surface: HTMLElement): Promise<void> {
    return new Promise((resolve) => {
      const observer = new ResizeObserver(() => {
        const { clientWidth, clientHeight } = surface;
        if (clientWidth === 0 || clientHeight === 0) return; // hidden, or scrolled away
        const first = this.camera.width === 0;
        this.camera.resize(clientWidth, clientHeight);
        if (!first) return;
        this.showInputs();
        this.bringIntoView(true);
        this.draw();
        requestAnimationFrame(() => setTimeout(resolve));
      });
      observer.observe(surface);
      this.store.signal.addEventListener("abort", () => observer.disconnect());
    });
  }

  private toolbar(): HTMLElement {
    const { store, camera } = this;
    const arithmetic = button("", "Constants and arithmetic on shapes are folded away", () =>
      store.toggleArithmetic(),
    );
    const relabel = () => {
      const folded = [...store.folded].filter((node) => node.op !== "Constant").length;
      arithmetic.textContent = store.showArithmetic
        ? "Fold"
        : `${folded.toLocaleString("en")} folded`;
      arithmetic.hidden = folded === 0 && !store.showArithmetic;
    };
    store.on("structure", relabel);
    relabel();
    const grouped = store.tree.root.children.some((item) => item.kind === "group");
    return html(
      "div",
      { class: "ls-toolbar" },
      button("+", "Zoom in", () => camera.zoomBy(ZOOM_STEP)),
      button("−", "Zoom out", () => camera.zoomBy(1 / ZOOM_STEP)),
      button("Fit", "Fit the whole graph", () => this.fit()),
      button("Inputs", "Go to the inputs", () => this.showInputs()),
      grouped && button("Open all", "Open every group", () => store.setAllOpen(true)),
      grouped && button("Close all", "Close every group", () => store.setAllOpen(false)),
      arithmetic,
    );
  }

  private get whole(): Rect {
    return { x: 0, y: 0, width: this.scene.width, height: this.scene.height };
  }

  private fit(): void {
    this.camera.show(this.whole, this.camera.zoomToFit(this.whole));
  }

  /** The top of the graph at a readable zoom: all of it if that fits, else the first inputs. */
  private showInputs(): void {
    const { camera, scene, store } = this;
    if (camera.zoomToFit(this.whole) >= READABLE_ZOOM) {
      this.fit();
      return;
    }
    const boxes = [...scene.byItem.values()].filter((shape) => shape.kind === "box");
    const top = boxes.filter((box) => box.y < camera.height);
    const inputs = top.filter(
      ({ item }) => item.kind === "input" && item.parent === store.tree.root,
    );
    const choices = [[this.whole], top, inputs, inputs.slice(0, 1), boxes.slice(0, 1)].filter(
      (c) => c.length > 0,
    );
    for (const area of choices.map(enclosing)) {
      const zoom = camera.zoomToFit({ width: area.width, height: 1 });
      if (zoom < READABLE_ZOOM) continue;
      camera.show({ ...area, y: 0 }, zoom, "top");
      return;
    }
  }

  private get selected(): ItemShape | undefined {
    const item = this.store.selectedItem;
    return item && this.scene.byItem.get(visibleItem(item, this.store.open));
  }

  private bringIntoView(centre: boolean): void {
    const { camera, selected } = this;
    if (!selected || camera.width === 0) return;
    const height = selected.kind === "frame" ? HEADER_HEIGHT : selected.height;
    // With room for the shapes above and below it.
    const area = { ...selected, y: selected.y - 50, height: height + 80 };
    if (!centre && camera.sees(area) && camera.zoom >= TEXT_ZOOM) return;
    camera.show(area, Math.max(camera.zoom, READABLE_ZOOM));
    camera.hug(this.whole);
  }

  /** Lays out again, holding the anchor, or else the box nearest the middle, where it is. */
  private rebuild(anchorKey?: string): void {
    const { camera, store } = this;
    const old = [...this.scene.byItem.values()];
    const { x, y, width, height } = camera.view;
    const offCentre = (s: Rect) =>
      Math.hypot(s.x + s.width / 2 - x - width / 2, s.y - y - height / 2);
    const survivors = old.filter((shape) => store.tree.byKey.has(shape.item.key));
    const before =
      old.find((shape) => shape.item.key === anchorKey) ??
      survivors.reduce<ItemShape | undefined>(
        (best, shape) => (best && offCentre(best) <= offCentre(shape) ? best : shape),
        undefined,
      );

    this.scene = store.layOut();
    for (const element of this.mounted.values()) element.remove();
    this.mounted.clear();
    this.drawnArea = undefined;
    const item = before && store.tree.byKey.get(before.item.key);
    const after = item && this.scene.byItem.get(visibleItem(item, store.open));
    if (before && after) {
      const sideways = before.x + before.width / 2 - (after.x + after.width / 2);
      camera.panBy(sideways * camera.zoom, (before.y - after.y) * camera.zoom);
    }
    if (!this.scene.shapes.some((s) => s.kind === "box" && overlap(s, camera.view)))
      this.showInputs();
    this.schedule();
  }

  private click(target: Element): void {
    const { store } = this;
    const element = target.closest("[data-node], .ls-stub, .ls-label");
    const shape = element ? this.shapeOf.get(element) : undefined;
    if (shape && "item" in shape) {
      this.choose(shape.item);
      if (shape.item.kind === "group") store.toggle(shape.item);
    } else {
      store.select(shape?.value, shape?.kind === "stub" ? "link" : "diagram");
    }
  }

  private choose(item: Item): void {
    this.store.select(item.kind === "group" ? (item.subject ?? item) : item.subject, "diagram");
  }

  private press(event: KeyboardEvent): void {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { camera, store, selected } = this;
    const { key } = event;
    if (isArrow(key)) {
      const inView = [...this.scene.byItem.values()].filter((shape) => camera.sees(shape));
      const next = selected ? neighbour(this.scene, selected, key) : inView[0];
      if (next) this.choose(next.item);
      this.bringIntoView(false);
    } else if (key === "Enter" || key === " ") {
      if (selected?.item.kind === "group") store.toggle(selected.item);
    } else if (key === "+" || key === "=" || key === "-") {
      camera.zoomBy(key === "-" ? 1 / ZOOM_STEP : ZOOM_STEP);
    } else if (key.toLowerCase() === "f") {
      this.fit();
    } else if (key === "Home") {
      this.showInputs();
    } else if (key === "Escape") {
      store.select(undefined, "diagram");
    } else {
      return;
    }
    store.untouched = false;
    event.preventDefault();
    event.stopPropagation();
  }

  private repaint(): void {
    this.stale = true;
    this.draw(); // At once, so that the page never shows a state without its shapes.
  }

  private schedule(): void {
    this.frame ||= requestAnimationFrame(() => this.draw());
  }

  private draw(): void {
    cancelAnimationFrame(this.frame);
    this.frame = 0;
    const { camera, store, drawnArea } = this;
    const { view, zoom } = camera;
    this.world.setAttribute("transform", `translate(${camera.x} ${camera.y}) scale(${zoom})`);
    this.world.classList.toggle("ls-far", zoom < TEXT_ZOOM);
    const selected = this.selected?.item;
    if (this.stale) {
      for (const [shape, element] of this.mounted) paintShape(shape, element, store, selected);
      this.stale = false;
    }
    for (const frame of this.layers.frame.children)
      keepCaptionInView(this.shapeOf.get(frame), frame, view);
    const covered = drawnArea && sameRect(enclosing([drawnArea, view]), drawnArea);
    if (camera.width === 0 || (covered && drawnArea.zoom === zoom)) return;

    const { x, y, width, height } = view;
    const area = {
      x: x - width / 2,
      y: y - height / 2,
      width: 2 * width,
      height: 2 * height,
      zoom,
    };
    this.drawnArea = area;
    for (const shape of this.scene.shapes) {
      const isText = shape.kind === "label" || shape.kind === "stub";
      const wanted = overlap(shape, area) && !(isText && zoom < TEXT_ZOOM);
      const existing = this.mounted.get(shape);
      if (existing && !wanted) {
        existing.remove();
        this.mounted.delete(shape);
      } else if (wanted && !existing) {
        const element = createShape(shape);
        paintShape(shape, element, store, selected);
        this.layers[shape.kind === "stub" ? "label" : shape.kind].append(element);
        keepCaptionInView(shape, element, view);
        this.mounted.set(shape, element);
        this.shapeOf.set(element, shape);
      }
    }
  }
}

function sameRect(a: Rect, b: Rect): boolean {
  return Math.abs(a.width - b.width) < 0.5 && Math.abs(a.height - b.height) < 0.5;
}
