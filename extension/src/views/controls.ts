// The row above the panes: search, highlights, and the debugger's buttons.
import type { Store } from "../store";
import { button, chooser, field, html } from "./dom";
import { searchBox } from "./search-box";

const OWN_OVERLAY = "\0";

export function controls(store: Store): HTMLElement {
  const { highlights } = store;
  const colours = chooser(
    "Colour by",
    [["", "Colour by operator"], ...store.overlays],
    "",
    (name) => void highlights.colourBy(name),
  );
  const own = colours.appendChild(html("option", { value: OWN_OVERLAY, hidden: "" }));
  const flow = button(
    "Flow",
    "Highlight what is upstream and downstream of the selection (H)",
    () => highlights.toggleFlow(),
  );
  const step = button("Step", "Run one node (S)", () => void store.ask("step"));
  const go = button("", "Run to the next breakpoint (C)", () => void store.ask("continue"));
  const nan = field("Stop at NaN", { type: "checkbox" }, ({ checked }) => {
    void store.ask("stop-at-nan", "", { on: checked });
  });
  const update = () => {
    const { run, pausedAt } = store;
    own.textContent = highlights.overlay?.title ?? "";
    colours.value = highlights.overlayName || (highlights.overlay ? OWN_OVERLAY : "");
    flow.setAttribute("aria-pressed", String(highlights.showsFlow));
    nan.checked = store.stopsAtNan;
    go.textContent = pausedAt ? "Continue" : "Run";
    step.disabled = go.disabled = pausedAt ? !run?.steerable : run?.state === "tracing";
  };
  store.on("marks", update);
  store.on("run", update);
  update();
  return html(
    "div",
    { class: "ls-controls" },
    searchBox(store),
    colours,
    flow,
    html(
      "span",
      { class: "ls-debugger" },
      html("label", { title: "Wait where a NaN or Inf arises" }, nan, "Stop at NaN"),
      step,
      go,
    ),
  );
}

export function toggleBreakpoint(store: Store): void {
  const { selection } = store;
  if (selection && selection.kind !== "group") void store.ask("toggle-breakpoint", selection.id);
}

/** The keys that work wherever in the viewer the focus is, except in a field. */
export function listenForKeys(root: HTMLElement, store: Store): void {
  const actions: Record<string, () => unknown> = {
    "/": () => root.querySelector<HTMLElement>(".ls-search input")?.focus(),
    b: () => toggleBreakpoint(store),
    c: () => store.ask("continue"),
    h: () => store.highlights.toggleFlow(),
    s: () => store.ask("step"),
  };
  root.addEventListener("keydown", (event) => {
    const action = actions[event.key.toLowerCase()];
    const isTyping = (event.target as Element).matches("input, select");
    if (!action || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
