// The graph with its live shapes: where the camera looks, and what the pointer and keys do.
import type { Item } from "../graph/items";
import {
  enclosing,
  HEADER_HEIGHT,
  type ItemShape,
  overlap,
  type Rect,
  type Scene,
} from "../graph/scene";
import { visibleItem } from "../graph/tree";
import type { Store } from "../store";
import { Camera } from "./camera";
import { button, html } from "./dom";
import { exportSvg } from "./export";
import { Minimap } from "./minimap";
import { isArrow, neighbour } from "./navigation";
import { Painter } from "./painter";
import { Sheet, TEXT_ZOOM } from "./sheet";

const READABLE_ZOOM = 0.8;
const ZOOM_STEP = 1.3;
const REST_MS = 120;
/** From afar a box may be a speck, so a click may miss it by this much. */
const REACH_PIXELS = 4;

export class Diagram {
  readonly element: HTMLElement;
  /** Resolves once the first drawing is on screen. */
  readonly painted: Promise<void>;
  private scene: Scene;
  private painter: Painter;
  private readonly camera = new Camera(() => this.schedule());
  private readonly sheet = new Sheet(this.camera);
  private readonly minimap = new Minimap(this.camera, this.sheet.drawing);
  private readonly legend = html("div", { class: "ls-legend", hidden: "" });
  private frame = 0;
  private rest = 0;

  constructor(private readonly store: Store) {
    this.scene = store.layOut();
    this.painter = new Painter(store, this.scene);
    const surface = html(
      "div",
      {
        class: "ls-surface",
        tabindex: 0,
        role: "application",
        "aria-label": "Graph. Arrows move, Enter opens or closes, + and - zoom, F fits.",
      },
      this.sheet.element,
      this.minimap.element,
      this.legend,
    );
    this.element = html("div", { class: "ls-diagram" }, this.toolbar(), surface);
    const touch = () => {
      store.untouched = false;
    };
    this.camera.attach(surface, touch, (target, spot) => this.click(target, spot));
    surface.addEventListener("keydown", (event) => this.press(event));
    this.painted = this.watchSize(surface);
    void this.painted.then(() => store.layOutAhead());

    store.on("structure", ({ anchor }) => this.rebuild(anchor));
    store.on("run", () => this.repaint());
    store.on("marks", () => this.repaint());
    store.on("selection", ({ origin }) => {
      if (origin !== "diagram") this.bringIntoView(origin === "link");
      this.repaint();
    });
    // A canvas does not follow the style sheet by itself.
    const theme = new MutationObserver(() => this.repaint());
    theme.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });
    store.signal.addEventListener("abort", () => theme.disconnect());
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
        this.repaint();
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
      button("SVG", "Save the drawing as an SVG file", () =>
        exportSvg(store.graph.name, this.scene, this.painter, this.element),
      ),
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
    const item = before && store.tree.byKey.get(before.item.key);
    const after = item && this.scene.byItem.get(visibleItem(item, store.open));
    if (before && after) {
      const sideways = before.x + before.width / 2 - (after.x + after.width / 2);
      camera.panBy(sideways * camera.zoom, (before.y - after.y) * camera.zoom);
    }
    if (!this.scene.shapes.some((s) => s.kind === "box" && overlap(s, camera.view)))
      this.showInputs();
    this.repaint();
  }

  private click(target: Element, spot: Pick<Rect, "x" | "y">): void {
    const { store, scene } = this;
    const reach = REACH_PIXELS / this.camera.zoom;
    const near = { x: spot.x - reach, y: spot.y - reach, width: 2 * reach, height: 2 * reach };
    const shape =
      this.camera.zoom < TEXT_ZOOM
        ? scene.shapes.find((other) => other.kind === "box" && overlap(other, near))
        : this.sheet.shapeShownBy(target.closest("[data-node], .ls-stub, .ls-label"));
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
    this.painter = new Painter(this.store, this.scene);
    this.minimap.redraw(this.scene, this.painter);
    const { colouring } = this.painter;
    this.legend.hidden = !colouring;
    if (colouring) {
      const { overlay, low, high } = colouring;
      const scale = [colouring.text(low), html("i"), colouring.text(high)];
      this.legend.replaceChildren(
        html("b", {}, overlay.title + (overlay.logarithmic && low < high ? " (log)" : "")),
        ...(low < high ? scale : [low === high ? `${colouring.text(low)} everywhere` : "none"]),
      );
    }
    this.draw(); // At once, so that the page never shows a state without its shapes.
  }

  private schedule(): void {
    this.frame ||= requestAnimationFrame(() => this.draw());
  }

  private draw(): void {
    cancelAnimationFrame(this.frame);
    this.frame = 0;
    if (this.camera.width === 0) return;
    this.sheet.draw(this.scene, this.painter);
    this.minimap.follow();
    clearTimeout(this.rest);
    this.rest = setTimeout(() => this.sheet.slideCaptions(), REST_MS);
  }
}
