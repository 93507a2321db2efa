"""How a tensor's finite values are spread."""

from dataclasses import dataclass

import numpy as np

from layerscope.core.dtypes import Array
from layerscope.core.errors import UsageError
from layerscope.core.text import number_text

PERCENTS = (0, 1, 5, 25, 50, 75, 95, 99, 100)
BARS = "▁▂▃▄▅▆▇█"
WIDTH, HEIGHT = 480, 110


@dataclass(frozen=True, repr=False)
class Histogram:
    counts: list[int]
    edges: list[float]  # one more than the counts
    percentiles: dict[int, float]

    @property
    def heights(self) -> list[float]:
        """From 0 to 1. By the square root, or a spike of zeros would flatten the rest."""
        tallest = max(self.counts, default=0) or 1
        return [round((count / tallest) ** 0.5, 3) for count in self.counts]

    @property
    def summary(self) -> str:
        parts = (f"{percent}%: {number_text(n)}" for percent, n in self.percentiles.items())
        return "  ".join(parts) or "no finite values"

    def __repr__(self) -> str:
        bars = "".join(BARS[round(height * 7)] if height else " " for height in self.heights)
        return f"{bars}\n{self.summary}"

    def _repr_html_(self) -> str:
        step = WIDTH / (len(self.counts) or 1)
        bar = '<div style="width:{:.1f}px;height:{:.0f}px;background:#2f7de1"></div>'
        bars = "".join(bar.format(step, np.ceil(height * HEIGHT)) for height in self.heights)
        summary = f'<div style="white-space:pre-wrap">{self.summary}</div>'
        return f'<div style="display:flex;align-items:end">{bars}</div>{summary}'


def histogram(numbers: Array, bins: int) -> Histogram:
    if bins not in range(1, 10_001):
        raise UsageError(f"`bins` is a whole number from 1 to 10,000, not {bins!r}.")
    ordered = np.sort(numbers, axis=None)  # One sort is quicker than the selections and the count.
    ordered = ordered[ordered.searchsorted(-np.inf, "right") : ordered.searchsorted(np.inf)]
    if not ordered.size:
        return Histogram([], [], {})
    places = np.array(PERCENTS) / 100 * (ordered.size - 1)
    below, above = (ordered[side(places).astype(int)].astype(float) for side in (np.floor, np.ceil))
    percentiles = below * (1 - places % 1) + above * (places % 1)
    low, high = percentiles[0], percentiles[-1]
    if numbers.dtype.kind in "iu" and high - low < bins:
        bins, high = int(high - low) + 1, high + 1  # A bin for each whole number.
    shares = np.linspace(0, 1, (1 if low == high else bins) + 1)
    edges = low * (1 - shares) + high * shares
    starts = ordered.searchsorted(
        edges[:-1].astype(ordered.dtype if ordered.dtype.kind == "f" else float)
    )
    counts = np.diff(starts, append=ordered.size)
    return Histogram(
        counts.tolist(), edges.tolist(), dict(zip(PERCENTS, percentiles.tolist(), strict=True))
    )
