// What the outputs mean, and the ranking of the usual preparations.
import type { Result } from "../protocol";
import type { Store } from "../store";
import { button, html, notice } from "./dom";
import { type Look, pictureSide } from "./looks";

const HELP = "Click a box to inspect it, or a group to open it. Drag to pan, Ctrl + wheel to zoom.";

export async function resultLook(store: Store, { width, height, ask, offer }: Look): Promise<Node> {
  const isMadeUp = store.inputs.some(({ origin }) => origin === "made-up");
  if (store.run?.state !== "traced" || isMadeUp) return notice(HELP);
  const result = await ask("result", { side: pictureSide(width, height) });
  const unsure = "No decoder is sure of these outputs, so they are shown raw. ";
  if (!result) return notice(store.inputs.some(({ picture }) => picture) ? unsure + HELP : HELP);
  const text = html("div", {}, html("div", {}, result.title), ...rowsOf(result));
  const input = store.inputs.find(({ settings }) => settings?.scalings.length);
  if (input) {
    const tryThem = button("Try the usual preparations", "RGB and BGR, in each usual scale", () => {
      tryThem.disabled = true;
      void rank(store, input.name, text).finally(() => {
        tryThem.disabled = false;
      });
    });
    const doubt = "Nothing is confident, and the preparation was assumed.";
    offer(tryThem, result.doubtful ? html("span", { class: "ls-alarm" }, doubt) : "");
  }
  const picture =
    result.picture && html("img", { class: "ls-fitted", src: result.picture, alt: "The result" });
  return html("div", { class: "ls-result" }, picture || undefined, text);
}

function rowsOf({ rows }: Result): HTMLElement[] {
  const lines = rows.map(([label, score, box, colour]) =>
    html(
      "tr",
      { title: `${label} ${box}` },
      html("th", {}, label),
      html("td", {}, score),
      html("td", {}, bar(Number(score), colour ? `rgb(${colour.map(Number)})` : undefined)),
    ),
  );
  return [html("table", {}, ...lines)];
}

function bar(share: number, colour = "var(--ls-accent)"): HTMLElement {
  const width = Math.min(Math.max(share, 0), 1) * 70;
  return html("div", { style: `height:9px;width:${width}px;background:${colour}` });
}

async function rank(store: Store, input: string, place: HTMLElement): Promise<void> {
  const ranking = await store.ask("try-preparations");
  if (!ranking) return;
  const lines = ranking.attempts.map(({ order, scaling, score, answer }) => {
    const use = () => void store.ask("change-picture", input, { order, scaling });
    return html(
      "tr",
      {},
      html("td", {}, button(`${order.toUpperCase()} ${scaling}`, "Use this preparation", use)),
      html("td", {}, bar(score)),
      html("th", {}, answer),
    );
  });
  place.replaceChildren(html("table", { class: "ls-ranking" }, ...lines));
}
