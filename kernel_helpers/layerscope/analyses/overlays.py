"""The overlays that follow from a trace's statistics."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from math import prod
from statistics import fmean

from layerscope.analyses.seen import Seen, size_of
from layerscope.core.errors import UsageError
from layerscope.core.graph import Node
from layerscope.core.overlay import Overlay
from layerscope.core.program import Statistics
from layerscope.core.text import names_text

ROLLUPS: dict[str, Callable[[list[float]], float]] = {"max": max, "sum": sum, "mean": fmean}


def _seen(tensor: Seen) -> list[Statistics]:
    """In a loop, a fault in any iteration that was kept counts."""
    return [each.statistics for each in tensor.iterations or [tensor] if each.statistics]


def _largest_magnitude(tensor: Seen) -> float | None:
    ends = (end for seen in _seen(tensor) for end in (seen.min, seen.max) if end is not None)
    return max(map(abs, ends), default=None)


def _not_finite(tensor: Seen) -> float | None:
    return max((seen.nans + seen.infs for seen in _seen(tensor)), default=None)


def _zeros(tensor: Seen) -> float | None:
    size = prod(tensor.shape)
    return 100 * tensor.statistics.zeros / size if size and tensor.statistics else None


OVERLAYS: dict[str, tuple[Overlay, Callable[[Seen], float | None]]] = {
    "range": (Overlay("Largest magnitude", {}, logarithmic=True), _largest_magnitude),
    "nan": (Overlay("NaN and Inf", {}, rollup="sum", logarithmic=True), _not_finite),
    "zeros": (Overlay("Zeros", {}, "%", "mean"), _zeros),
    "memory": (Overlay("Output memory", {}, "bytes", "sum", logarithmic=True), size_of),
    "time": (Overlay("Time", {}, "seconds", "sum", logarithmic=True), lambda t: t.seconds),
}
COST_OVERLAYS = {"macs": "MACs", "flops": "FLOPs", "params": "Parameters"}
TITLES = {name: empty.title for name, (empty, _) in OVERLAYS.items()} | COST_OVERLAYS


def overlay_name(name: str) -> str:
    if name not in TITLES:
        raise UsageError(f"There is no overlay `{name}`, only {names_text(TITLES)}.")
    return name


def overlay_of(name: str, tensors: Iterable[Seen]) -> Overlay:
    empty, measure = OVERLAYS[name]
    numbers: defaultdict[Node, list[float]] = defaultdict(list)
    for tensor in tensors:
        if tensor.node and (number := measure(tensor)) is not None:
            numbers[tensor.node].append(number)
    combine = ROLLUPS[empty.rollup]
    return replace(empty, values={node: combine(own) for node, own in numbers.items()})
