"""The geometry that convolution and pooling share."""

from collections.abc import Sequence

from layerscope.core.text import shape_text
from layerscope.formats.coreml.lowering.builder import Size, Var
from layerscope.formats.coreml.lowering.tensors import larger, require, shape_from
from layerscope.formats.coreml.settings import Settings

Pads = list[tuple[Size, Size]]


def pairs_of(numbers: Sequence[Size]) -> Pads:
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def split_padding(total: Size, pad_type: str) -> tuple[Size, Size]:
    half = total // 2
    return (total - half, half) if pad_type == "same_lower" else (half, total - half)


def window_pads(
    x: Var, spans: Sequence[int], strides: Sequence[int], pad_type: str, pad: Sequence[int]
) -> Pads:
    """`spans` are the sizes of the window, with any dilation."""
    require(x.rank == len(spans) + 2, f"its window has {len(spans)} axes")
    if pad_type == "custom" and pad:
        return pairs_of(pad)
    if pad_type in ("valid", "custom"):
        return [(0, 0)] * len(spans)
    require(pad_type in ("same", "same_lower"), f"`{pad_type}` is no kind of padding")
    return [
        split_padding(larger((size - 1) // stride * stride + span - size, 0), pad_type)
        for size, span, stride in zip(x.sizes[2:], spans, strides, strict=True)
    ]


def window_counts(x: Var, spans: Sequence[int], strides: Sequence[int], pads: Pads) -> list[Size]:
    room = [
        size + sum(pair) - span for size, pair, span in zip(x.sizes[2:], pads, spans, strict=True)
    ]
    for spare in room:
        require(
            spare >= 0,
            f"its {shape_text(spans)} window is larger than the padded input",
            "Give the model a larger input.",
        )
    return [spare // stride + 1 for spare, stride in zip(room, strides, strict=True)]


def flat_pads(pads: Pads) -> list[int] | None:
    """As ONNX's attribute, unless they depend on data."""
    flat = [pair[side] for side in (0, 1) for pair in pads]
    return None if None in shape_from(flat) else flat  # type: ignore[return-value]


def borders(amounts: Settings | None) -> list[int]:
    """A layer's top, bottom, left and right."""
    edges = amounts.borderAmounts if amounts else []
    return [size for edge in edges for size in (edge.startEdgeSize, edge.endEdgeSize)] or [0] * 4


def layer_padding(valid: Settings | None, same: Settings | None) -> tuple[str, list[int]]:
    if same:
        return "same_lower" if same.asymmetryMode == "TOP_LEFT_HEAVY" else "same", []
    return "custom", borders(valid.paddingAmounts if valid else None)


def volume_settings(settings: Settings, prefix: str) -> list[int]:
    return [getattr(settings, prefix + axis) for axis in ("Depth", "Height", "Width")]


def volume_padding(settings: Settings) -> tuple[str, list[int]]:
    sides = ("Front", "Back", "Top", "Bottom", "Left", "Right")
    return settings.paddingType.lower(), [getattr(settings, f"customPadding{s}") for s in sides]
