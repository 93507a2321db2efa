// The whole drawing as an SVG file that needs no style sheet.
import { entry } from "../graph/model";
import type { Scene } from "../graph/scene";
import { html, svg } from "./dom";
import type { Painter } from "./painter";
import { createLayers } from "./sheet";

const MARGIN = 20;
const PROPERTIES = [
  ...["display", "fill", "stroke", "stroke-width", "stroke-opacity", "stroke-linejoin", "opacity"],
  ...["font-family", "font-size", "font-weight", "text-anchor", "paint-order"],
];

/** `host` is an element under which the viewer's styles hold. */
export function exportSvg(name: string, scene: Scene, painter: Painter, host: Element): void {
  const { world, add } = createLayers();
  for (const shape of scene.shapes) add(shape, painter);
  const [width, height] = [scene.width + 2 * MARGIN, scene.height + 2 * MARGIN];
  const paper = svg("rect", { class: "ls-paper", x: -MARGIN, y: -MARGIN, width, height });
  const viewBox = `${-MARGIN} ${-MARGIN} ${width} ${height}`;
  const root = svg("svg", { class: "ls-drawing", width, height, viewBox }, paper, world);
  const holder = host.appendChild(html("div", { hidden: "" }, root));

  const classes = new Map<string, string>();
  const looks = [...root.querySelectorAll("*")].map((element) => {
    const style = getComputedStyle(element);
    const rule = PROPERTIES.map((key) => `${key}:${style.getPropertyValue(key)}`).join(";");
    return [element, entry(classes, rule, () => `s${classes.size}`)] as const;
  });
  holder.remove();
  for (const [element, look] of looks) {
    element.setAttribute("class", look);
    element.removeAttribute("style");
  }
  const rules = [...classes].map(([rule, look]) => `.${look}{${inPlainColours(rule)}}`);
  root.prepend(svg("style", {}, rules.join("\n")));

  // XML cannot hold control characters, and a name can.
  const text = new XMLSerializer().serializeToString(root).replace(/[^\P{Cc}\n]/gu, "\uFFFD");
  const href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  html("a", { href, download: `${name}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Drawing programs do not know the notation in which browsers give a mixed colour. */
function inPlainColours(rule: string): string {
  return rule.replace(/color\(srgb ([^)]+)\)/g, (_, numbers: string) => {
    const [red = 0, green = 0, blue = 0, alpha = 1] = numbers.split(/[ /]+/).map(Number);
    return `rgba(${[red, green, blue].map((level) => Math.round(level * 255))},${alpha})`;
  });
}
