// Beside the inspector's table: one tensor's values in tabs, or else the model's result.
import type { GraphValue } from "../graph/model";
import type { LiveTensor } from "../protocol";
import type { Store } from "../store";
import { button, html, notice } from "./dom";
import { LOOKS, type Look } from "./looks";
import { resultLook } from "./result";

/** Fetching a tensor runs the model, which someone arrowing through the graph does not want. */
const SETTLE_MS = 120;

export class LookPane {
  /** Told when the slider picks an iteration. */
  onIteration: (tensor: LiveTensor) => void = () => {};
  private readonly tabs = html("span", { role: "tablist" });
  private readonly offered = html("span", { class: "ls-offered" });
  private readonly slider = html("label", { class: "ls-iterations" });
  private readonly content = html("div", { class: "ls-look" });
  readonly element = html(
    "div",
    { class: "ls-looks" },
    html("div", { class: "ls-tabs" }, this.tabs, this.offered, this.slider),
    this.content,
  );
  private value?: GraphValue;
  private tab = "Histogram";
  private choices: Look["choices"] = {};
  private iteration?: number;
  private wanted = 0;
  private busy = false;
  private timer = 0;

  constructor(private readonly store: Store) {
    let last = "";
    const observer = new ResizeObserver(() => {
      const size = `${this.element.clientWidth} ${this.element.clientHeight}`;
      if (size !== last) this.refresh();
      last = size;
    });
    observer.observe(this.element);
    store.signal.addEventListener("abort", () => observer.disconnect());
  }

  show(value: GraphValue | undefined): void {
    if (value !== this.value) {
      this.choices = {};
      this.offered.replaceChildren();
    }
    [this.value, this.iteration] = [value, undefined];
    this.slider.replaceChildren();
    if (value && this.store.live.get(value)?.runs && this.store.settled) void this.addSlider(value);
    this.refresh();
  }

  private async addSlider(value: GraphValue): Promise<void> {
    const answer = await this.store.channel.request("iterations", value.id).catch(() => undefined);
    if (!answer || this.value !== value || answer.kept.length < 2) return;
    const { kept } = answer;
    const last = kept.length - 1;
    const input = html("input", {
      type: "range",
      max: last,
      value: last,
      "aria-label": "Iteration",
    });
    const number = html("span", {}, String(kept[last]?.[0]));
    input.addEventListener("input", () => {
      const [iteration, tensor] = kept[input.valueAsNumber] ?? [];
      this.iteration = iteration;
      number.textContent = String(iteration);
      if (tensor) this.onIteration(tensor);
      this.refresh();
    });
    this.slider.replaceChildren("iteration", input, number);
  }

  private choose(choices: Look["choices"], tab = this.tab): void {
    if (tab !== this.tab) this.offered.replaceChildren();
    this.tab = tab;
    Object.assign(this.choices, choices);
    this.refresh(0);
  }

  private refresh(delay = SETTLE_MS): void {
    const hadFocus = this.tabs.matches(":focus-within");
    const tabs = Object.keys(this.value ? LOOKS : {}).map((name) =>
      Object.assign(
        button(name, `${name} of ${this.value?.name}`, () => this.choose({}, name)),
        { role: "tab", ariaSelected: String(name === this.tab) },
      ),
    );
    this.tabs.replaceChildren(...tabs);
    if (hadFocus) tabs.find((tab) => tab.ariaSelected === "true")?.focus();
    this.wanted++;
    this.content.ariaBusy = "true";
    clearTimeout(this.timer);
    this.timer = setTimeout(() => void this.fill(), delay);
  }

  /** One request at a time, and then only the latest wish. */
  private async fill(): Promise<void> {
    const { store, value, content, wanted, iteration } = this;
    const { clientWidth: width, clientHeight: height } = content;
    if (this.busy || width === 0) return;
    const look: Look = {
      width,
      height,
      choices: { ...this.choices },
      ask: (type, options) => store.channel.request(type, value?.id, { ...options, iteration }),
      choose: (choices, tab) => this.choose(choices, tab),
      offer: (...controls) => wanted === this.wanted && this.offer(controls),
    };
    this.busy = true;
    const drawn = await this.draw(look).catch((error: Error) => notice(error.message));
    this.busy = false;
    if (wanted !== this.wanted) return this.fill();
    content.replaceChildren(drawn);
    content.ariaBusy = "false";
  }

  private async draw(look: Look): Promise<Node> {
    const { store, value } = this;
    if (!value) {
      look.offer();
      return store.selection ? notice("") : resultLook(store, look);
    }
    if (value.role !== "constant" && !store.live.has(value)) return notice("Not computed.");
    // A run that goes on would make the answer stale before it came.
    return store.settled ? (LOOKS[this.tab]?.(look) ?? notice("")) : notice("Tracing…");
  }

  private offer(controls: (Node | string)[]): void {
    const name = (element: Element | null) => element?.ariaLabel ?? element?.getAttribute("title");
    const focused = name(this.offered.querySelector(":focus"));
    this.offered.replaceChildren(...controls);
    for (const control of this.offered.querySelectorAll<HTMLElement>("input, button")) {
      if (focused && name(control) === focused) control.focus();
    }
  }
}
