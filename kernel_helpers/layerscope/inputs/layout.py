"""Which axes of an input are a picture's channels, height and width."""

import re
from dataclasses import dataclass
from typing import TypeVar

from layerscope.core.dtypes import dtype_text
from layerscope.core.graph import Value
from layerscope.core.text import Dimension
from layerscope.inputs.image import Layout

Size = TypeVar("Size", bound=Dimension)
CHANNEL_COUNTS = (1, 3, 4)
SMALLEST_SIDE = 5
CHANNEL_NAME = re.compile(r"chan|^c$", re.IGNORECASE)
SIDE_NAME = re.compile(r"height|width|^[hw]$", re.IGNORECASE)
NOT_A_SIDE = re.compile(r"seq|token|batch|sample|time|frame", re.IGNORECASE)


@dataclass(frozen=True)
class PictureLayout:
    leading: tuple[int, ...]  # batch and the like
    channels: int
    height: Dimension
    width: Dimension
    channel_axis: int | None  # -3 or -1; None for a grey picture without one
    assumed: bool = False
    takes_batch: bool = False  # Its first axis may have any size.

    @property
    def name(self) -> str:
        axes = {-3: "CHW", -1: "HWC", None: "HW"}[self.channel_axis]
        return "N" * len(self.leading) + axes


def picture_layout(port: Value, wanted: Layout | None = None) -> PictureLayout | None:
    """`None` if the input cannot take a picture."""
    if port.type.kind != "tensor" or dtype_text(port.dtype) in ("string", "bool"):
        return None
    if colours := port.type.colours:
        return _layout(port.shape or (None,) * 4, -3, 1 if "grey" in colours else 3)
    shape = (None,) * 4 if port.shape is None else port.shape
    axes = {"nchw": [-3], "nhwc": [-1], None: [-3, -1]}[wanted] if len(shape) >= 3 else []
    possible = [axis for axis in axes if all(_fits(s, wanted) for s in sides_of(shape, axis))]
    for axis in possible:
        if (channels := shape[axis]) in CHANNEL_COUNTS:
            return _layout(shape, axis, int(channels or 0))
    flexible = [axis for axis in possible if not isinstance(shape[axis], int)]
    named = [axis for axis in flexible if CHANNEL_NAME.search(str(shape[axis]))]
    if flexible and (len(shape) >= 4 or named or wanted):
        convolved = _convolved_channels(port)
        sure = named or wanted or convolved
        return _layout(shape, (named or flexible)[0], convolved or 3, assumed=not sure)
    if len(shape) in (2, 3) and all(map(_is_surely_a_side, shape[-2:])):
        return _layout(shape, None, 1)
    return None


def sides_of(shape: tuple[Size, ...], channel_axis: int | None) -> tuple[Size, ...]:
    return shape[-3:-1] if channel_axis == -1 else shape[-2:]


def _fits(side: Dimension, wanted: Layout | None) -> bool:
    if isinstance(side, int):
        return side > 1
    return bool(wanted or _is_surely_a_side(side) or not NOT_A_SIDE.search(side or ""))


def _is_surely_a_side(side: Dimension) -> bool:
    return side >= SMALLEST_SIDE if isinstance(side, int) else bool(SIDE_NAME.search(side or ""))


def _layout(
    shape: tuple[Dimension, ...], axis: int | None, channels: int, assumed: bool = False
) -> PictureLayout:
    leading = tuple(s if isinstance(s, int) else 1 for s in shape[: -2 if axis is None else -3])
    height, width = sides_of(shape, axis)
    takes_batch = bool(leading) and not isinstance(shape[0], int)
    return PictureLayout(leading, channels, height, width, axis, assumed, takes_batch)


def _convolved_channels(port: Value) -> int | None:
    """The channels that a convolution reading this input expects."""
    for node in port.body.steps():
        if node.op == "Conv" and len(node.reads) > 1 and node.reads[0] is port:
            shape = (node.reads[1].shape if node.reads[1] else None) or ()
            if len(shape) == 4 and isinstance(shape[1], int):
                channels = shape[1] * int(node.attributes.get("group", 1))
                return channels if channels in CHANNEL_COUNTS else None
    return None
