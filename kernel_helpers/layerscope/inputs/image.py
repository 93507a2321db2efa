"""`ls.image`: a picture, with the user's word on how to prepare it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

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
MOST_COPIES = 1024
# The usual ways to scale pixels, as options of `image`, for RGB.
SCALINGS: dict[str, dict[str, Any]] = {
    "0–1": {"scale": 1 / 255},
    "0–255": {"scale": 1},
    "±1": {"scale": 1, "mean": 127.5, "std": 127.5},
    "ImageNet": {"scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
}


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
    batch: int | None = None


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
    batch: int | None = None,
) -> ImageInput:
    """Say how a picture (a path, a PIL image or a uint8 RGB array) becomes a model's input.

    The model gets `(pixel * scale - mean) / std`, so `scale=1` gives 0-255 and `scale=1/255` gives
    0-1. `mean` and `std` are in the channel `order`. Giving any of these three sets aside the
    normalisation that the model states. `size` is (width, height), and `batch` a number of copies,
    for a flexible input.
    """
    if batch is not None and batch not in range(1, MOST_COPIES + 1):
        raise UsageError(f"`batch` is a whole number from 1 to {MOST_COPIES:,}, not {batch!r}.")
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
        batch and int(batch),
    )


def scaled(wish: ImageInput, scaling: str, order: Order | None) -> ImageInput:
    """With one of the `SCALINGS`, in this channel order."""
    check_choice("scaling", scaling, tuple(SCALINGS))
    options: dict[str, Any] = {"mean": None, "std": None} | SCALINGS[scaling]
    if order == "bgr":
        options = {name: x[::-1] if isinstance(x, tuple) else x for name, x in options.items()}
    options["order"] = order
    return image(**vars(wish) | options)


def scaling_of(wish: ImageInput) -> str | None:
    def numbers(wish: ImageInput) -> object:
        return wish.scale, wish.mean, wish.std

    return next(
        (s for s in SCALINGS if numbers(scaled(wish, s, wish.order)) == numbers(wish)), None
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
