// The ways to look at a tensor's values. Each asks the kernel only for what its pane can show.
import type { Requests } from "../protocol";
import { button, count, field, html } from "./dom";

export interface Look {
  width: number;
  height: number;
  /** What the user has chosen in this look, for this tensor. */
  choices: { first?: number; channel?: number; index?: string; row?: number; column?: number };
  ask<Type extends keyof Requests>(type: Type, options: object): Promise<Requests[Type]>;
  choose(choices: Look["choices"], tab?: string): void;
  /** Puts controls beside the tabs. They stay if the request fails. */
  offer(...controls: (Node | string)[]): void;
}

const BAR_PIXELS = 7;
const [TILE, TILE_GAP, CAPTION] = [72, 4, 14];
const [CELL_WIDTH, CELL_HEIGHT] = [76, 18];

async function histogram({ ask, width }: Look): Promise<Node> {
  const bins = Math.min(Math.max(Math.floor(width / BAR_PIXELS), 8), 120);
  const { counts, heights, edges, percentiles } = await ask("histogram", { bins });
  if (counts.length === 0) throw new Error("It has no finite values.");
  const bars = heights.map((height, at) =>
    html(
      "div",
      { title: `${edges[at]} to ${edges[at + 1]}: ${count(counts[at] ?? 0, "value")}` },
      html("div", { style: `height:${height * 100}%;min-height:${height ? 1 : 0}px` }),
    ),
  );
  const ticks = [edges[0], "heights by square root", edges.at(-1)].map((text) =>
    html("span", {}, text),
  );
  const shares = percentiles
    .slice(1, -1)
    .map(([percent, value]) =>
      html("span", {}, html("span", { class: "ls-faint" }, `${percent}% `), value),
    );
  return html(
    "div",
    { class: "ls-histogram" },
    html("div", { class: "ls-bars", role: "img", "aria-label": "Histogram" }, ...bars),
    html("div", { class: "ls-ticks ls-faint" }, ...ticks),
    html("div", { class: "ls-percentiles", title: "Percentiles" }, ...shares),
  );
}

async function featureMaps({ ask, width, height, choices, choose, offer }: Look): Promise<Node> {
  const fitting = (room: number, size: number) => Math.max(Math.floor(room / size), 1);
  const roomFor = ([across, down]: number[]) =>
    Math.min(
      fitting(width, (across ?? 0) + TILE_GAP) * fitting(height, (down ?? 0) + TILE_GAP + CAPTION),
      256,
    );
  const request = (side: number, count: number) =>
    ask("feature-maps", { first: choices.first ?? 0, count, side });
  // The first answer tells the maps' count and proportions. A few, such as one matrix, are large.
  const sample = await request(TILE, 1);
  const [across, down] = sample.size;
  const zoom = Math.min(
    (width / sample.total - TILE_GAP) / across,
    (height - CAPTION - TILE_GAP) / down,
  );
  const side = Math.floor(Math.min(Math.max(zoom, 1) * TILE, 1024));
  const room = zoom > 1 ? sample.total : roomFor(sample.size);
  const answer = await request(side, room);
  const { total, first, size, tiles } = answer;
  offer(...pager("maps", first, tiles.length, room, total, (to) => choose({ first: to })));
  const figures = tiles.map(([caption, src], at) => {
    const picture = html("img", { src, width: size[0], height: size[1], alt: `Map ${caption}` });
    const tile = button("", "Show it over the photo", () =>
      choose({ channel: first + at }, "Heat map"),
    );
    tile.append(caption, picture);
    return tile;
  });
  return html("div", { class: "ls-tiles" }, ...figures);
}

async function heatMap({
  ask,
  width,
  height,
  choices: { channel },
  choose,
  offer,
}: Look): Promise<Node> {
  const attributes = { type: "number", min: 0, value: channel, placeholder: "all" };
  offer(
    "channel",
    field("Channel", attributes, (own) =>
      choose({ channel: own.value ? own.valueAsNumber : undefined }),
    ),
  );
  const { picture } = await ask("heat-map", { channel, side: pictureSide(width, height) });
  return html("img", { class: "ls-fitted", src: picture, alt: "Heat map over the photo" });
}

async function values({ ask, width, height, choices, choose, offer }: Look): Promise<Node> {
  const { index = "", row = 0, column = 0 } = choices;
  const slice = field("Slice", { type: "text", value: index, placeholder: "0, 3, :8" }, (own) =>
    choose({ index: own.value, row: 0, column: 0 }),
  );
  offer(slice);
  const fitting = (room: number, size: number) =>
    Math.min(Math.max(Math.floor(room / size) - 1, 1), 100);
  const room = { rows: fitting(height, CELL_HEIGHT), columns: fitting(width, CELL_WIDTH) };
  const { rows, columns, cells, size } = await ask("values", { index, row, column, ...room });
  offer(
    slice,
    ...pager("rows", row, rows.length, room.rows, size[0], (to) => choose({ row: to })),
    ...pager("columns", column, columns.length, room.columns, size[1], (to) =>
      choose({ column: to }),
    ),
  );
  const line = (head: string, texts: string[], tag: "th" | "td") =>
    html("tr", {}, html("th", {}, head), ...texts.map((text) => html(tag, {}, text)));
  const lines = cells.map((texts, at) => line(rows[at] ?? "", texts, "td"));
  return html("table", { class: "ls-cells" }, line("", columns, "th"), ...lines);
}

export function pictureSide(width: number, height: number): number {
  return Math.min(Math.ceil(Math.min(width, 2 * height) * devicePixelRatio) || 1, 2048);
}

function pager(
  what: string,
  first: number,
  shown: number,
  step: number,
  total: number,
  go: (first: number) => void,
): Node[] {
  if (shown >= total) return [];
  const back = button("‹", `Earlier ${what}`, () => go(Math.max(first - step, 0)));
  const on = button("›", `Later ${what}`, () => go(first + step));
  [back.disabled, on.disabled] = [first === 0, first + shown >= total];
  const text = ` ${total.toLocaleString("en")} ${what} `;
  return [html("span", { class: "ls-faint" }, back, text, on)];
}

export const LOOKS: Record<string, (look: Look) => Promise<Node>> = {
  Histogram: histogram,
  "Feature maps": featureMaps,
  "Heat map": heatMap,
  Values: values,
};
