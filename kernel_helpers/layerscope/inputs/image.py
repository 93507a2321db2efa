"""`ls.image`: a picture, with the user's word on how to prepare it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from layerscope.core.errors import UsageError
from layerscope.inputs.letterbox import (
    PAD,
    Align,
    Fit,
    Size,
    check_choice,
    check_fitting,
    checked_size,
)
from layerscope.inputs.picture import PictureSource

Order = Literal["rgb", "bgr"]
Layout = Literal["nchw", "nhwc"]
PerChannel = tuple[float, ...]


@dataclass(frozen=True)
class ImageInput:
    """`None` leaves a choice to the model."""

    source: PictureSource
    order: Order | None = None
    scale: float | None = None
    mean: PerChannel | None = None
    std: PerChannel | None = None
    fit: Fit = "letterbox"
    align: Align = "center"
    pad: int = PAD
    size: Size | None = None
    layout: Layout | None = None


def image(
    source: PictureSource,
    *,
    order: Order | None = None,
    scale: float | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    fit: Fit = "letterbox",
    align: Align = "center",
    pad: int = PAD,
    size: Size | int | None = None,
    layout: Layout | None = None,
) -> ImageInput:
    """Say how a picture (a path, a PIL image or a uint8 RGB array) becomes a model's input.

    The model gets `(pixel * scale - mean) / std`, so `scale=1` gives 0-255 and `scale=1/255` gives
    0-1. `mean` and `std` are in the channel `order`. Giving any of these three sets aside the
    normalisation that the model states. `size` is (width, height), for a flexible input.
    """
    check_fitting(fit, align, pad)
    for option, given, choices in (("order", order, Order), ("layout", layout, Layout)):
        if given is not None:
            check_choice(option, given, get_args(choices))
    scales = per_channel("`scale`", scale, divisor=True)
    if scales and len(scales) > 1:
        raise UsageError("`scale` is one number. Use `std` to scale each channel.")
    return ImageInput(
        source,
        order,
        scales[0] if scales else None,
        per_channel("`mean`", mean),
        per_channel("`std`", std, divisor=True),
        fit,
        align,
        pad,
        None if size is None else checked_size(size),
        layout,
    )


def per_channel(label: str, given: object, divisor: bool = False) -> PerChannel | None:
    if given is None:
        return None
    try:
        numbers = np.asarray(given, np.float64).ravel()
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if not (numbers.size and np.isfinite(numbers).all()) or (divisor and not numbers.all()):
        kind = "numbers other than zero" if divisor else "numbers"
        raise UsageError(f"{label} takes {kind}, not {given!r}.")
    return tuple(numbers.tolist())
