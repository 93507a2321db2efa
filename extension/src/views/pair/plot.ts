// Each pair's error in run order on a logarithmic scale, with a bar for the part that it adds.
import type { ErrorRow, Errors } from "../../protocol";
import { html, svg } from "../dom";

const [LEFT, RIGHT, TOP, BOTTOM] = [52, 12, 10, 20];
const [LOWEST_POWER, HIGHEST_POWER, MOST_TICKS] = [-8, 3, 6];
const STEPS: Record<string, number> = { ArrowLeft: -1, ArrowRight: 1 };

function powerText(power: number): string {
  return power < -4 ? `1e${power}` : `${Number((10 ** (power + 2)).toPrecision(1))}%`;
}

export class ErrorPlot {
  readonly element = html("div", {
    class: "ls-plot",
    tabindex: 0,
    role: "application",
    "aria-label": "Error by depth. The arrows go to the pair before or after.",
  });
  private marked = -1;

  constructor(
    private readonly errors: Errors,
    visit: (row?: ErrorRow) => void,
    signal: AbortSignal,
  ) {
    const { element } = this;
    const { rows } = errors;
    element.addEventListener("click", ({ clientX }) => {
      const { left, width } = element.getBoundingClientRect();
      const share = (clientX - left - LEFT) / (width - LEFT - RIGHT);
      visit(rows[Math.min(Math.max(Math.floor(share * rows.length), 0), rows.length - 1)]);
    });
    element.addEventListener("keydown", (event) => {
      const step = STEPS[event.key];
      if (step === undefined) return;
      event.preventDefault();
      visit(rows[this.marked + step]);
    });
    const observer = new ResizeObserver(() => this.draw());
    observer.observe(element);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  mark(at: number): void {
    this.marked = at;
    this.draw();
  }

  private draw(): void {
    const { clientWidth: width, clientHeight: height } = this.element;
    const { rows, tolerance } = this.errors;
    if (width === 0) return;
    const power = (error: number | null) =>
      Math.min(Math.max(Math.log10(error ?? Infinity), LOWEST_POWER), HIGHEST_POWER);
    const powers = [tolerance, ...rows.map((row) => row.error)].filter((e) => e !== 0).map(power);
    const low = Math.floor(powers.reduce((a, b) => Math.min(a, b), -2) - 0.3);
    const high = Math.ceil(powers.reduce((a, b) => Math.max(a, b), low + 1));
    const step = (width - LEFT - RIGHT) / rows.length;
    const x = (at: number) => (LEFT + (at + 0.5) * step).toFixed(1);
    const level = (own: number) =>
      TOP + ((high - Math.max(own, low)) / (high - low)) * (height - TOP - BOTTOM);
    const y = (error: number | null) => level(error === 0 ? low : power(error)).toFixed(1);
    const path = (name: string, parts: string[], thickness?: number) =>
      svg("path", { class: name, d: parts.join(""), "stroke-width": thickness });
    const rule = (at: number | string) => `M${LEFT} ${at}H${width - RIGHT}`;
    const label = (text: string, left: number, top: number | string, anchor = "end") =>
      svg("text", { x: left, y: top, "text-anchor": anchor }, text);
    const stride = Math.ceil((high - low) / MOST_TICKS);
    const ticks = Array.from({ length: (high - low) / stride + 1 }, (_, n) => high - n * stride);
    const dots = (close: boolean) =>
      rows.flatMap((row, at) => (row.close === close ? `M${x(at)} ${y(row.error)}h0` : []));
    const dot = Math.min(Math.max(step, 2.5), 6);
    const bars = rows.map((row, at) => `M${x(at)} ${level(low)}V${y(row.added)}`);
    this.element.replaceChildren(
      svg(
        "svg",
        { width, height },
        path("ls-grid", ticks.map(level).map(rule)),
        ...ticks.map((own) => label(powerText(own), LEFT - 6, level(own) + 4)),
        path("ls-added-bars", bars, Math.min(Math.max(step * 0.6, 1), 10)),
        path("ls-tolerance", [rule(y(tolerance))]),
        this.marked >= 0 && path("ls-marker", [`M${x(this.marked)} ${TOP}V${level(low)}`]),
        path("ls-dots", dots(true), dot),
        path("ls-dots ls-apart", dots(false), dot),
        label("● error   ▮ added   ┄ tolerance", LEFT, height - 5, "start"),
        label("run order →", width - RIGHT, height - 5),
      ),
    );
  }
}
