// Below a comparison's graphs: the error by depth, and the chosen pair's numbers and pictures.
import type { Both, Channel, ErrorRow, Errors } from "../../protocol";
import type { Store } from "../../store";
import { button, chooser, field, html, notice } from "../dom";
import { goTo, selectedPlace } from "./links";
import { ErrorPlot } from "./plot";

const SETTLE_MS = 120;
const CAPTIONS = ["reference", "candidate", "difference"];
const [CAPTION_ROOM, GAP, SMALLEST, LARGEST] = [44, 12, 32, 512];

export function errorsPane(errors: Errors, stores: Both<Store>, channel: Channel): HTMLElement {
  const { rows } = errors;
  const visit = (row?: ErrorRow) =>
    row &&
    goTo(
      stores,
      row.places.map(([id]) => id),
    );
  const plot = new ErrorPlot(errors, visit, stores[0].signal);
  const colour = (measure: string) => {
    stores.forEach((store, side) => {
      void store.highlights.colourBy("", errors.overlays[measure]?.[side]);
    });
  };
  const measures = [
    ["relative", "Colour by error"],
    ["added", "Colour by error added"],
  ] as const;
  colour("relative");
  const ranked = [...rows].sort((a, b) => (b.added ?? 1e99) - (a.added ?? 1e99));
  let rank = 0;
  const worst = button("Next worst", "Go to the pair that adds the next most error", () =>
    visit(ranked[rank++ % ranked.length]),
  );
  const pair = new PairPane(channel);
  stores.forEach((store, side) => {
    store.on("selection", () => {
      const at = rowAt(rows, stores, side);
      plot.mark(at);
      pair.show(
        rows[at],
        at,
        stores.some((own) => own.selection),
      );
    });
  });
  const tools = html("div", { class: "ls-controls" }, html("b", {}, "Error by depth"));
  tools.append(chooser("Colour by", [...measures], "relative", colour), worst);
  const left = html("div", { class: "ls-plot-pane" }, tools, plot.element);
  return html("div", { class: "ls-errors" }, left, pair.element);
}

/** The row that both selections belong to, or else the one on this side. */
function rowAt(rows: ErrorRow[], stores: Both<Store>, side: number): number {
  const places = stores.map((store) => selectedPlace(store) ?? "");
  const holds = (row: ErrorRow, own: number) => row.places[own]?.includes(places[own] ?? "");
  const both = rows.findIndex((row) => holds(row, 0) && holds(row, 1));
  return both >= 0 ? both : rows.findIndex((row) => holds(row, side));
}

class PairPane {
  private readonly facts = html("div", { class: "ls-pair-facts" });
  private readonly content = html("div", { class: "ls-look" });
  readonly element = html("div", { class: "ls-looks" }, this.facts, this.content);
  private at?: number;
  private timer = 0;

  constructor(private readonly channel: Channel) {
    this.show(undefined, -1, false);
  }

  show(row: ErrorRow | undefined, at: number, hasSelection: boolean): void {
    if (at === this.at && row) return;
    this.at = at;
    clearTimeout(this.timer);
    const facts = (row?.facts ?? []).map(([name, text]) =>
      html("span", {}, html("span", { class: "ls-faint" }, name), " ", text),
    );
    const title = row ? [html("b", { class: row.close ? "" : "ls-alarm" }, row.name)] : [];
    this.facts.replaceChildren(...title, ...facts);
    const idle = hasSelection ? "It has no partner." : "Click a node or the plot.";
    this.content.replaceChildren(notice(row ? "…" : idle));
    // Each picture runs both models, which someone arrowing through the graph does not want.
    if (row) this.timer = setTimeout(() => void this.draw(at), SETTLE_MS);
  }

  private async draw(row: number, map?: number): Promise<void> {
    const { clientWidth, clientHeight } = this.content;
    const room = Math.min(clientWidth / 3 - GAP, clientHeight - CAPTION_ROOM);
    const side = Math.floor(Math.min(Math.max(room, SMALLEST), LARGEST));
    const drawn = await this.channel.request("difference", "", { row, map, side }).then(
      ({ pictures, size: [width, height], total, map: shown }) => {
        const limits = { type: "number", min: 0, max: total - 1, value: shown };
        const choose = field("Map", limits, (own) => void this.draw(row, own.valueAsNumber));
        const figures = pictures.map(([range, src], at) =>
          html(
            "figure",
            {},
            html("img", { src, width, height, alt: `The ${CAPTIONS[at]}` }),
            html("figcaption", {}, html("b", {}, CAPTIONS[at]), html("br"), range),
          ),
        );
        this.facts.querySelector("label")?.remove();
        if (total > 1 && this.at === row) {
          this.facts.append(html("label", { class: "ls-faint" }, "map ", choose, ` of ${total}`));
        }
        return html("div", { class: "ls-triptych" }, ...figures);
      },
      (error: Error) => notice(error.message),
    );
    if (this.at === row) this.content.replaceChildren(drawn);
  }
}
