// The drawn part of the scene: twice the viewport each way. Panning only slides it.
import { enclosing, overlap, type Rect, type Scene, type Shape } from "../graph/scene";
import type { Camera } from "./camera";
import { html, svg } from "./dom";
import { drawOverview } from "./overview";
import type { Painter } from "./painter";
import { createShape, keepCaptionInView, paintShape } from "./shapes";

/** Below this zoom text is a blur, so a canvas stands in for the elements. */
export const TEXT_ZOOM = 0.3;

export function createLayers() {
  const layers = { edge: svg("g"), frame: svg("g"), box: svg("g"), label: svg("g") };
  const add = (shape: Shape, painter: Painter) => {
    const element = createShape(shape);
    paintShape(shape, element, painter);
    return layers[shape.kind === "stub" ? "label" : shape.kind].appendChild(element);
  };
  return { world: svg("g", {}, ...Object.values(layers)), add };
}

export class Sheet {
  private readonly layers = createLayers();
  private readonly canvas = html("canvas");
  readonly drawing = svg("svg", { class: "ls-drawing" }, this.layers.world);
  readonly element = html("div", { class: "ls-sheet" }, this.canvas, this.drawing);
  private readonly mounted = new Map<Shape, SVGElement>();
  private drawn?: Rect & { zoom: number; scene: Scene; painter: Painter };

  constructor(private readonly camera: Camera) {}

  draw(scene: Scene, painter: Painter): void {
    const { view, zoom } = this.camera;
    const old = this.drawn;
    const fits = old?.zoom === zoom && old.scene === scene && sameSize(enclosing([old, view]), old);
    const { x, y, width, height } = view;
    const around = { x: x - width / 2, y: y - height / 2, width: 2 * width, height: 2 * height };
    const area = { ...(fits ? old : around), zoom, scene, painter };
    this.drawn = area;
    if (!fits || old.painter !== painter) this.fill(area, scene, painter, old);
    const [left, top] = [(area.x - x) * zoom, (area.y - y) * zoom];
    this.element.style.transform = `translate(${Math.round(left)}px, ${Math.round(top)}px)`;
  }

  /** It repaints the sheet, so it is for when the camera has come to rest. */
  slideCaptions(): void {
    for (const [shape, element] of this.mounted)
      keepCaptionInView(shape, element, this.camera.view);
  }

  shapeShownBy(element: Element | null): Shape | undefined {
    return [...this.mounted].find(([, own]) => own === element)?.[0];
  }

  private fill(area: Rect, scene: Scene, painter: Painter, old: Sheet["drawn"]): void {
    const { zoom } = this.camera;
    const size = { width: area.width * zoom, height: area.height * zoom };
    Object.assign(this.element.style, { width: `${size.width}px`, height: `${size.height}px` });
    this.layers.world.setAttribute("transform", `scale(${zoom}) translate(${-area.x} ${-area.y})`);
    const isFar = zoom < TEXT_ZOOM;
    this.canvas.hidden = !isFar;
    if (isFar) drawOverview(this.canvas, size, area, scene, painter, this.drawing);
    for (const [shape, element] of this.mounted) {
      if (isFar || old?.scene !== scene || !overlap(shape, area)) {
        element.remove();
        this.mounted.delete(shape);
      } else if (old.painter !== painter) {
        paintShape(shape, element, painter);
      }
    }
    for (const shape of isFar ? [] : scene.shapes) {
      if (overlap(shape, area) && !this.mounted.has(shape)) {
        this.mounted.set(shape, this.layers.add(shape, painter));
      }
    }
    this.slideCaptions();
  }
}

function sameSize(a: Rect, b: Rect): boolean {
  return Math.abs(a.width - b.width) < 0.5 && Math.abs(a.height - b.height) < 0.5;
}
