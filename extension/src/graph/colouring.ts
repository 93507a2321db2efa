// An overlay's numbers on the boxes that are drawn, with a closed group standing for its nodes.
import type { Overlay } from "../protocol";
import { type Item, leavesOf } from "./items";

/** A logarithmic scale spans at most this ratio, or one tiny value would take most of it. */
const WIDEST_RATIO = 1e5;
const STEPS: Record<string, [size: number, suffix: string][]> = {
  bytes: [
    [1e9, " GB"],
    [1e6, " MB"],
    [1e3, " kB"],
    [1, " B"],
  ],
  count: [
    [1e12, " T"],
    [1e9, " G"],
    [1e6, " M"],
    [1e3, " k"],
    [1, ""],
  ],
  seconds: [
    [1, " s"],
    [1e-3, " ms"],
    [1e-6, " µs"],
  ],
};

export class Colouring {
  readonly numbers = new Map<Item, number>();
  readonly low: number = Infinity;
  readonly high: number = -Infinity;
  private readonly floor: number;

  constructor(
    readonly overlay: Overlay,
    boxes: Iterable<Item>,
  ) {
    const byNode = new Map(overlay.values);
    let leastPositive = Infinity;
    for (const item of boxes) {
      const own = leavesOf(item).flatMap(({ subject }) =>
        subject.kind === "node" ? (byNode.get(subject.index) ?? []) : [],
      );
      if (own.length === 0) continue;
      const total = own.reduce(
        overlay.rollup === "max" ? (a, b) => Math.max(a, b) : (a, b) => a + b,
      );
      const number = overlay.rollup === "mean" ? total / own.length : total;
      this.numbers.set(item, number);
      [this.low, this.high] = [Math.min(this.low, number), Math.max(this.high, number)];
      if (number > 0) leastPositive = Math.min(leastPositive, number);
    }
    // Below the least positive number, so that this stands out from zero.
    this.floor = Math.max(leastPositive / (this.low > 0 ? 1 : 4), this.high / WIDEST_RATIO);
  }

  /** From 0 to 1. */
  share(item: Item): number | undefined {
    const number = this.numbers.get(item);
    if (number === undefined) return undefined;
    const { low, high, floor } = this;
    if (low === high) return high === 0 ? 0 : 1;
    if (!this.overlay.logarithmic) return (number - low) / (high - low);
    return Math.log(Math.max(number / floor, 1)) / Math.log(high / floor);
  }

  text(number: number): string {
    const { unit } = this.overlay;
    const steps = STEPS[unit] ?? [];
    const [size, suffix] = steps.find(([least]) => number >= least) ?? steps.at(-1) ?? [1, unit];
    const scaled = number / size;
    const isPlain = scaled === 0 || (Math.abs(scaled) >= 1e-3 && Math.abs(scaled) < 1e6);
    const digits = Math.abs(scaled) >= 100 ? scaled.toFixed() : Number(scaled.toPrecision(3));
    return `${isPlain ? digits : scaled.toExponential(1)}${suffix}`;
  }
}
