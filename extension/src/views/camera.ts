// Which part of the drawing shows, and the gestures that change it.
import type { Rect } from "../graph/scene";

const [LEAST_ZOOM, MOST_ZOOM] = [0.005, 3];
const MARGIN = 16;
/** A press that moves less than this is a click. */
const DRAG_PIXELS = 4;

export class Camera {
  /** A point of the drawing is at `point * zoom + (x, y)` on screen. */
  x = 0;
  y = 0;
  zoom = 1;
  width = 0;
  height = 0;

  constructor(private readonly onChange: () => void) {}

  get view(): Rect {
    const { x, y, zoom, width, height } = this;
    return { x: -x / zoom, y: -y / zoom, width: width / zoom, height: height / zoom };
  }

  resize(width: number, height: number): void {
    const widened = width - this.width;
    [this.width, this.height] = [width, height];
    this.panBy(widened / 2, 0);
  }

  panBy(dx: number, dy: number): void {
    this.x += dx;
    this.y += dy;
    this.onChange();
  }

  zoomBy(factor: number, aboutX = this.width / 2, aboutY = this.height / 2): void {
    const change = Math.min(Math.max(this.zoom * factor, LEAST_ZOOM), MOST_ZOOM) / this.zoom;
    this.zoom *= change;
    this.panBy((aboutX - this.x) * (1 - change), (aboutY - this.y) * (1 - change));
  }

  /** The zoom at which the rectangle just fits, up to life size. */
  zoomToFit({ width, height }: Pick<Rect, "width" | "height">): number {
    const room = (pixels: number) => Math.max(pixels - 2 * MARGIN, 1);
    return Math.max(Math.min(room(this.width) / width, room(this.height) / height, 1), LEAST_ZOOM);
  }

  /** Centres the rectangle; with "top", only from side to side. */
  show(rect: Rect, zoom: number, align: "centre" | "top" = "centre"): void {
    this.zoom = zoom;
    this.x = this.width / 2 - (rect.x + rect.width / 2) * zoom;
    const above = align === "top" ? MARGIN : (this.height - rect.height * zoom) / 2;
    this.y = above - rect.y * zoom;
    this.onChange();
  }

  /** Slides, so that no empty room shows above or below the rectangle while more of it could. */
  hug({ y, height }: Rect): void {
    const atTop = MARGIN - y * this.zoom;
    const atBottom = this.height - MARGIN - (y + height) * this.zoom;
    this.y = Math.min(Math.max(this.y, atBottom), atTop);
    this.onChange();
  }

  sees(rect: Rect): boolean {
    const { x, y, width, height } = this.view;
    const inside = (start: number, size: number, from: number, room: number) =>
      start >= from && start + size <= from + room;
    return inside(rect.x, rect.width, x, width) && inside(rect.y, rect.height, y, height);
  }

  /** Drag pans. The wheel pans once `surface` has the focus, and zooms with Ctrl or a pinch. */
  attach(
    surface: HTMLElement,
    onGesture: () => void,
    onClick: (target: Element, spot: Pick<Rect, "x" | "y">) => void,
  ): void {
    let press: { x: number; y: number; target: Element; dragged: boolean } | undefined;
    surface.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      press = {
        x: event.clientX,
        y: event.clientY,
        target: event.target as Element,
        dragged: false,
      };
      surface.setPointerCapture(event.pointerId);
    });
    surface.addEventListener("pointermove", ({ clientX: x, clientY: y }) => {
      if (!press || (!press.dragged && Math.hypot(x - press.x, y - press.y) < DRAG_PIXELS)) return;
      onGesture();
      this.panBy(x - press.x, y - press.y);
      press = { ...press, x, y, dragged: true };
    });
    surface.addEventListener("pointerup", () => {
      if (press && !press.dragged) {
        const { left, top } = surface.getBoundingClientRect();
        const [x, y] = [press.x - left - this.x, press.y - top - this.y];
        onClick(press.target, { x: x / this.zoom, y: y / this.zoom });
      }
      // After the notebook, which takes the focus for its cell on the same click.
      setTimeout(() => surface.focus({ preventScroll: true }));
    });
    surface.addEventListener("lostpointercapture", () => {
      press = undefined;
    });
    const wheel = (event: WheelEvent) => {
      const zooming = event.ctrlKey || event.metaKey;
      if (!zooming && !surface.matches(":focus")) return; // The notebook scrolls.
      event.preventDefault();
      onGesture();
      const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 16;
      if (!zooming) return this.panBy(-event.deltaX * pixels, -event.deltaY * pixels);
      const { left, top } = surface.getBoundingClientRect();
      const steps = Math.min(Math.max(event.deltaY * pixels, -30), 30);
      this.zoomBy(2 ** (-steps / 80), event.clientX - left, event.clientY - top);
    };
    surface.addEventListener("wheel", wheel, { passive: false });
  }
}
