// The graph from afar, on a canvas: for the minimap, and where elements would be too many.
import { entry } from "../graph/model";
import { overlap, type Rect, type Scene } from "../graph/scene";
import { svg } from "./dom";
import type { Painter } from "./painter";

const SHARE_STEPS = 12;
const LEAST_PIXELS = 1.5;
const MARKED_PIXELS = 7;

/** Fills the canvas with `area`. The colours are those that the style sheet gives under `host`. */
export function drawOverview(
  canvas: HTMLCanvasElement,
  size: Pick<Rect, "width" | "height">,
  area: Rect,
  scene: Scene,
  painter: Painter,
  host: SVGElement,
): void {
  const density = Math.min(devicePixelRatio, 2);
  [canvas.width, canvas.height] = [size.width * density, size.height * density];
  const context = canvas.getContext("2d");
  if (!context) return;
  const [across, down] = [size.width / area.width, size.height / area.height];
  const place = (x: number, y: number) => [(x - area.x) * across, (y - area.y) * down] as const;
  // One path for each look, since a canvas is slow to change its colour.
  const paths = new Map<string, Path2D>();
  for (const shape of scene.shapes) {
    if (shape.kind === "label" || shape.kind === "stub" || !overlap(shape, area)) continue;
    const [width, height] = [shape.width * across, shape.height * down];
    if (shape.kind !== "box" && width + height < 2 * LEAST_PIXELS) continue;
    const share = shape.kind === "box" ? painter.colouring?.share(shape.item) : undefined;
    const classes = painter.classesOf(shape);
    const look = `${classes}|${Math.round((share ?? 0) * SHARE_STEPS) / SHARE_STEPS}`;
    const path = entry(paths, look, () => new Path2D());
    if (shape.kind === "edge") {
      shape.points.forEach((point, at) => {
        path[at ? "lineTo" : "moveTo"](...place(...point));
      });
    } else {
      const least = isMarked(look) ? MARKED_PIXELS : LEAST_PIXELS;
      const [wide, high] = [Math.max(width, least), Math.max(height, least)];
      const [x, y] = place(shape.x, shape.y);
      path.rect(x - (wide - width) / 2, y - (high - height) / 2, wide, high);
    }
  }
  context.scale(density, density);
  const order = (look: string) => Number(look.startsWith("ls-box")) + 2 * Number(isMarked(look));
  for (const [look, path] of [...paths].sort(([a], [b]) => order(a) - order(b))) {
    const [classes = "", share] = look.split("|");
    const probe = svg("g", { class: `ls-far ${classes}`, style: `--ls-share:${share}` });
    const { color, opacity } = getComputedStyle(host.appendChild(probe));
    Object.assign(context, { fillStyle: color, strokeStyle: color, globalAlpha: Number(opacity) });
    probe.remove();
    if (look.startsWith("ls-box")) context.fill(path);
    else context.stroke(path);
  }
}

function isMarked(look: string): boolean {
  return /^ls-box.* ls-(failed|selected|paused)/.test(look);
}
