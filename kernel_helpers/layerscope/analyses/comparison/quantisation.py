"""The causes of a difference that lie in quantisation."""

from collections.abc import Iterator
from math import prod

import numpy as np

from layerscope.analyses.comparison.side import Side
from layerscope.analyses.comparison.stretch import PASSING, Stretch, Why, named
from layerscope.analyses.families import family
from layerscope.core.graph import Node, Value
from layerscope.core.text import list_text, number_text

FLAT_LEVELS = 2
LOST_SHARE = 0.5  # of a channel, or of a range
KEEP_IT = "If the outputs suffer, leave it unquantised, or give it a scale for each channel."


def _scale(node: Node, side: Side) -> float | None:
    """The largest of a quantiser's or dequantiser's."""
    values = node.writes if node.op.startswith("Dynamic") else node.reads
    tensor = side.look(values[1]) if values[1:] and values[1] else None
    return tensor.statistics.max if tensor and tensor.statistics else None


def _quantisers(stretch: Stretch) -> Iterator[tuple[Node, Side, Node | None, float]]:
    for node, side, blamed in stretch.nodes():
        if family(node) == "quantise" and (scale := _scale(node, side)):
            yield node, side, blamed, scale


def bad_scale(stretch: Stretch) -> Why | None:
    """One that flattens a channel, or clips the tensor."""
    row = stretch.row
    for node, side, blamed, scale in _quantisers(stretch):
        is_ours = side is stretch.sides[0]
        rounded = (row.pair.reference if is_ours else row.pair.candidate).producer
        source = side.look(node.reads[0]) if node.reads[0] else None
        if family(rounded) not in PASSING or not (source and source.statistics and stretch.arrays):
            continue
        true, got = stretch.arrays[:: -1 if is_ours else 1]
        if prod(source.shape) != true.size:
            continue
        has = f"{named(node)} has a scale of {number_text(scale)}"
        peak, reach = float(abs(true).max()), float(abs(got).max())
        given = max(abs(source.statistics.min or 0), abs(source.statistics.max or 0))
        if reach + 2 * scale < LOST_SHARE * min(peak, given):
            clips = f"clips values of up to {number_text(peak)} at {number_text(reach)}"
            fix = "Calibrate it on inputs like these."
            return Why("quantisation-clips", blamed, f"{has}, which {clips}.", fix)
        if row.worst_channel is not None and row.channel_error > LOST_SHARE:
            was, now = (np.take(own, row.worst_channel, row.channel_axis) for own in (true, got))
            levels = np.unique(now).tolist()
            if len(levels) <= FLAT_LEVELS and np.ptp(was) < FLAT_LEVELS * scale:
                low, high = (number_text(float(end)) for end in (was.min(), was.max()))
                text = (
                    f"{has}, for values of up to {number_text(peak)}. That flattens channel "
                    f"{row.worst_channel}, which spans {low} to {high}, to "
                    f"{list_text(map(number_text, levels))}."
                )
                fix = "Leave it unquantised, or split it so that each range gets its own scale."
                return Why("quantisation-flattens", blamed, text, fix)
    return None


def quantised(stretch: Stretch) -> Why | None:
    for node, side, blamed in stretch.nodes():
        if node.body.details.stored_precision(node) == "quantised":
            return Why("quantisation", blamed, f"{named(node)} has quantised weights.", KEEP_IT)
        reads = () if family(node) in PASSING else filter(None, node.reads[:2])
        for weight in (own for read in reads for own in side.flow.stored_behind(read)):
            if how := _storage(weight, stretch, side):
                text = f"{named(node)} has its weight `{weight.name}` {how}."
                return Why("quantisation", blamed, text, KEEP_IT)
    for node, _, blamed, scale in _quantisers(stretch):
        text = f"{named(node)} rounds to a scale of {number_text(scale)}."
        return Why("quantisation", blamed, text, KEEP_IT)
    return None


def _storage(weight: Value, stretch: Stretch, side: Side) -> str:
    if weight.producer and weight.producer.op.startswith("constexpr_"):
        return "compressed"
    if weight.dtype is None or weight.dtype.itemsize > 1 or weight.dtype == bool:
        return ""
    readers = [value.producer for value in side.flow.followers[weight]]
    readers += [node for node, own, _ in stretch.nodes() if own is side]
    scales = (_scale(node, side) for node in readers if node and family(node) == "dequantise")
    scale = next(scales, None)
    return f"as {weight.dtype}" + f", in steps of up to {number_text(scale)}" * bool(scale)
