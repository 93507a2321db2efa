// The whole graph in a corner, with the part in view. Pressing it goes there.
import type { Scene } from "../graph/scene";
import type { Camera } from "./camera";
import { html } from "./dom";
import { drawOverview } from "./overview";
import type { Painter } from "./painter";

const SIZE = { width: 72, height: 160 };
/** It is drawn once things have been quiet for this long, so that it delays nothing. */
const QUIET_MS = 150;

export class Minimap {
  private readonly canvas = html("canvas");
  private readonly frame = html("div");
  readonly element = html("div", { class: "ls-minimap", hidden: "" }, this.canvas, this.frame);
  private whole = { x: 0, y: 0, width: 1, height: 1 };
  private timer = 0;

  constructor(
    private readonly camera: Camera,
    private readonly host: SVGElement,
  ) {
    const { element } = this;
    const goTo = (event: PointerEvent) => {
      if (!element.hasPointerCapture(event.pointerId)) return;
      const { left, top, width, height } = element.getBoundingClientRect();
      const x = ((event.clientX - left) / width) * this.whole.width;
      const y = ((event.clientY - top) / height) * this.whole.height;
      camera.show({ x, y, width: 0, height: 0 }, camera.zoom);
    };
    element.addEventListener("pointerdown", (event) => {
      event.stopPropagation();
      element.setPointerCapture(event.pointerId);
      goTo(event);
    });
    element.addEventListener("pointermove", goTo);
  }

  redraw(scene: Scene, painter: Painter): void {
    this.whole = { x: 0, y: 0, width: scene.width, height: scene.height };
    clearTimeout(this.timer);
    this.timer = setTimeout(
      () => drawOverview(this.canvas, SIZE, this.whole, scene, painter, this.host),
      QUIET_MS,
    );
  }

  follow(): void {
    const { camera, whole } = this;
    const { x, y, width, height } = camera.view;
    this.element.hidden = camera.sees(whole);
    const share = (place: number, room: number) => Math.min(Math.max(place / room, 0), 1);
    const [left, right] = [share(x, whole.width), share(x + width, whole.width)];
    const [top, bottom] = [share(y, whole.height), share(y + height, whole.height)];
    Object.assign(this.frame.style, {
      transform: `translate(${left * SIZE.width}px, ${top * SIZE.height}px)`,
      width: `${(right - left) * SIZE.width}px`,
      height: `${(bottom - top) * SIZE.height}px`,
    });
  }
}
