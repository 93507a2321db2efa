// The SVG for each shape of a scene, and how it reflects the run and the selection.
import type { Point } from "../graph/layout";
import { entry } from "../graph/model";
import {
  HEADER_HEIGHT,
  type ItemShape,
  type Rect,
  type Shape,
  shorten,
  type View,
} from "../graph/scene";
import type { LiveTensor } from "../protocol";
import { svg } from "./dom";
import type { Painter } from "./painter";

const CAPTION_INSET = 8;
const CAPTION_ROOM = 300;

/** Measures captions in the fonts that the style sheet gives them. */
export function textMeasurer(): View["textWidth"] {
  const context = document.createElement("canvas").getContext("2d");
  const themed = getComputedStyle(document.documentElement).getPropertyValue("--jp-ui-font-family");
  const family = themed || "system-ui, sans-serif";
  const widths = new Map<string, number>();
  return (text, style) =>
    entry(widths, `${style} ${text}`, () => {
      if (!context) return text.length * 8;
      context.font = `${style === "title" ? "600 12px" : "11px"} ${family}`;
      return context.measureText(text).width;
    });
}

export function createShape(shape: Shape): SVGElement {
  const { x, y, width, height } = shape;
  switch (shape.kind) {
    case "box":
    case "frame":
      return createItem(shape);
    case "edge":
      return svg("path", {
        d: pathData(shape.points, shape.reader !== undefined),
      });
    case "label":
      return svg("text", { x: x + width / 2, y: y + height - 4 });
    case "stub":
      return svg(
        "text",
        { x: x + width / 2, y: y + height - 4 },
        `↓ ${shorten(shape.value.name, 18)}`,
        svg("title", {}, `${shape.value.name}, from further up. Click to go there.`),
      );
  }
}

function createItem({ kind, item, title, subtitle, x, y, width, height }: ItemShape): SVGElement {
  const isFrame = kind === "frame";
  const isStack = !isFrame && item.kind === "group" && item.repeat !== undefined;
  const rx = item.kind === "input" || item.kind === "output" ? height / 2 : 5;
  const caption = svg(
    "text",
    { x: isFrame ? CAPTION_INSET : width / 2, y: (isFrame ? HEADER_HEIGHT : height) / 2 + 4 },
    svg("tspan", { class: "ls-op" }, title),
    subtitle && svg("tspan", { class: "ls-sub", dx: 6 }, subtitle),
  );
  return svg(
    "g",
    {
      transform: `translate(${x} ${y})`,
      "data-node": item.subject?.id ?? item.key,
      role: "button",
      "aria-label": `${item.title} ${item.subject?.name ?? item.subtitle}`,
      "aria-expanded": item.kind === "group" ? String(isFrame) : undefined,
    },
    svg("title", {}, item.subject?.name ?? item.title),
    isStack && svg("rect", { class: "ls-stack", x: 4, y: -4, width, height, rx }),
    svg("rect", { class: "ls-body", width, height, rx }),
    isFrame && svg("rect", { class: "ls-head", width, height: HEADER_HEIGHT, rx }),
    svg("circle", { class: "ls-dot", cy: (isFrame ? HEADER_HEIGHT : height) / 2, r: 5 }),
    !isFrame && svg("text", { class: "ls-number", x: width, y: isStack ? -6 : -3 }),
    caption,
  );
}

/** A wide frame's left end may be far out of sight, so its caption slides along its header. */
export function keepCaptionInView(shape: Shape | undefined, element: Element, view: Rect): void {
  if (shape?.kind !== "frame") return;
  const slide = Math.max(Math.min(view.x - shape.x, shape.width - CAPTION_ROOM), 0);
  const x = String(CAPTION_INSET + Math.round(slide));
  const caption = element.lastElementChild;
  if (caption?.getAttribute("x") !== x) caption?.setAttribute("x", x);
}

/** Straight where x holds, an S-curve where it changes, and an arrowhead at a box. */
function pathData(points: Point[], arrow: boolean): string {
  let [lastX, lastY] = points[0] ?? [0, 0];
  let data = `M${lastX} ${lastY}`;
  for (const [x, y] of points.slice(1)) {
    const middle = (lastY + y) / 2;
    data += x === lastX ? `V${y}` : `C${lastX} ${middle} ${x} ${middle - 2} ${x} ${y}`;
    [lastX, lastY] = [x, y];
  }
  return arrow ? `${data}m-3 -4.5l3 4.5l3 -4.5` : data;
}

export function paintShape(shape: Shape, element: SVGElement, painter: Painter): void {
  element.setAttribute("class", painter.classesOf(shape));
  if ("item" in shape) {
    const { colouring } = painter;
    const share = shape.kind === "box" ? colouring?.share(shape.item) : undefined;
    element.style.setProperty("--ls-share", share === undefined ? null : share.toFixed(2));
    const number = share === undefined ? undefined : colouring?.numbers.get(shape.item);
    const note = element.querySelector(".ls-number");
    if (note) note.textContent = number === undefined ? "" : (colouring?.text(number) ?? "");
  } else if (shape.kind === "label") {
    const { store } = painter;
    const tensor = store.live.get(shape.value);
    element.textContent = tensor ? labelText(tensor) : (shape.value.declaredShape ?? "");
    if (tensor) element.setAttribute("data-shape", tensor.shape);
    else element.removeAttribute("data-shape");
    if (painter.hasChanged(shape.value)) {
      element.append(svg("title", {}, `was ${store.shapesBefore.get(shape.value)}`));
    }
  }
}

/** The shape; with the values if they are a few integers, and a word if some are not finite. */
export function labelText({ shape, dtype, preview, counts }: LiveTensor): string {
  if (preview && dtype.includes("int") && shape.length + preview.length <= 18) {
    return `${shape} = ${preview}`;
  }
  return shape + (counts?.[0] ? " NaN" : counts?.[1] ? " Inf" : "");
}
