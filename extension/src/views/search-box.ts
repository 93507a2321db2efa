// The search field. Enter goes to the next match, and with Shift to the one before.
import { SEARCH_HELP } from "../graph/search";
import type { Store } from "../store";
import { html } from "./dom";

export function searchBox(store: Store): HTMLElement {
  const { highlights } = store;
  const tally = html("span", { class: "ls-faint" });
  const input = html("input", {
    type: "search",
    placeholder: "Search name, operator, shape",
    title: SEARCH_HELP,
    "aria-label": "Search",
    spellcheck: "false",
  });
  const place = () => (highlights.found as unknown[]).indexOf(store.selection);
  input.addEventListener("input", () => highlights.find(input.value));
  input.addEventListener("keydown", (event) => {
    const { found } = highlights;
    if (event.key !== "Enter" || found.length === 0) return;
    const next = event.shiftKey ? Math.max(place(), 0) - 1 : (place() + 1) % found.length;
    store.select(found.at(next), "link");
  });
  const retally = () => {
    const { query, problem, found } = highlights;
    const total = found.length.toLocaleString("en");
    const text = place() < 0 ? `${total} found` : `${place() + 1} of ${total}`;
    tally.textContent = query.trim() && (problem || text);
  };
  store.on("marks", retally);
  store.on("selection", retally);
  return html("span", { class: "ls-search" }, input, tally);
}
