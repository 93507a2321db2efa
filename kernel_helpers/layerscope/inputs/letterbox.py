"""Fitting a picture to a size, and finding the way back."""

from dataclasses import dataclass
from math import ceil
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from layerscope.core.dtypes import Array
from layerscope.core.errors import UsageError
from layerscope.core.text import list_text
from layerscope.inputs.picture import PictureSource, open_picture

Size = tuple[int, int]  # width, height
Fit = Literal["letterbox", "stretch", "crop"]
Align = Literal["center", "top-left"]
PAD = 114
MAX_SIDE = 1 << 14


@dataclass(frozen=True)
class Placement:
    """The original picture was resized to `scaled` and put at `offset` on a canvas of `size`."""

    original: Size
    scaled: Size
    offset: Size
    size: Size

    def to_original(self, coordinates: ArrayLike) -> Array:
        """Map points (x, y) or boxes (x1, y1, x2, y2) on the canvas to the original's pixels."""
        given = np.asarray(coordinates, np.float64)
        points = (given.reshape(-1, 2) - self.offset) * np.divide(self.original, self.scaled)
        return np.reshape(points, given.shape)

    def from_original(self, coordinates: ArrayLike) -> Array:
        given = np.asarray(coordinates, np.float64)
        points = given.reshape(-1, 2) * np.divide(self.scaled, self.original) + self.offset
        return np.reshape(points, given.shape)

    def unpadded(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """The rows and columns on the original, in a plane of any size that covers the canvas."""
        box = np.clip(self.from_original((0, 0, *self.original)), 0, self.size * 2)
        left, top, right, bottom = box * np.tile(np.divide(shape[::-1], self.size), 2)
        return slice(int(top), ceil(bottom)), slice(int(left), ceil(right))

    def onto_original(self, layer: Image.Image, size: Size, smooth: bool = False) -> Image.Image:
        """A picture that covers the canvas, as it lies over the original at this `size`."""
        box = self.from_original((0, 0, *self.original)) * np.tile(
            np.divide(layer.size, self.size), 2
        )
        resample = Image.Resampling.BILINEAR if smooth else Image.Resampling.NEAREST
        return layer.transform(size, Image.Transform.EXTENT, box.tolist(), resample)


class Letterboxed(NamedTuple):
    picture: Image.Image
    mapping: Placement


def letterbox(
    picture: PictureSource,
    size: Size | int,
    *,
    fit: Fit = "letterbox",
    align: Align = "center",
    pad: int = PAD,
) -> Letterboxed:
    """Turn a picture upright and fit it to `size`, (width, height).

    Returns the new RGB picture, and the mapping back to the original.
    """
    check_fitting(fit, align, pad)
    pixels = open_picture(picture).converted("RGB")
    placement = place(pixels.size, checked_size(size), fit, align)
    return Letterboxed(draw(pixels, placement, pad), placement)


def check_choice(option: str, given: object, choices: tuple[str, ...]) -> None:
    if given not in choices:
        allowed = list_text(map(repr, choices)).replace(" and ", " or ")
        raise UsageError(f"`{option}` is {allowed}, not {given!r}.")


def check_fitting(fit: Fit, align: Align, pad: int) -> None:
    check_choice("fit", fit, get_args(Fit))
    check_choice("align", align, get_args(Align))
    if pad not in range(256):
        raise UsageError(f"`pad` is a grey level from 0 to 255, not {pad!r}.")


def checked_size(size: Size | int) -> Size:
    sides = np.ravel(size).tolist() * (2 if np.ndim(size) == 0 else 1)
    if len(sides) != 2 or not all(side in range(1, MAX_SIDE + 1) for side in sides):
        raise UsageError(f"`size` is (width, height), each from 1 to {MAX_SIDE:,}, not {size!r}.")
    return int(sides[0]), int(sides[1])


def place(
    original: Size, size: Size, fit: Fit, align: Align, ratio: float | None = None
) -> Placement:
    """`ratio` is the letterbox's scale, if it should not simply fill the canvas."""
    scaled = size
    if fit != "stretch":
        ratios = (size[0] / original[0], size[1] / original[1])
        factor = max(ratios) if fit == "crop" else ratio or min(ratios)
        scaled = (max(round(original[0] * factor), 1), max(round(original[1] * factor), 1))
    centred = (int((size[0] - scaled[0]) / 2), int((size[1] - scaled[1]) / 2))
    return Placement(original, scaled, centred if align == "center" else (0, 0), size)


def draw(pixels: Image.Image, placement: Placement, pad: int) -> Image.Image:
    if placement.scaled[0] > placement.size[0] or placement.scaled[1] > placement.size[1]:
        # Only the part that shows is resized: all of a thin picture could be enormous.
        box = np.clip(placement.to_original((0, 0, *placement.size)), 0, placement.original * 2)
        return pixels.resize(placement.size, Image.Resampling.BILINEAR, tuple(box.tolist()))
    canvas = Image.new("L", placement.size, int(pad)).convert(pixels.mode)
    canvas.paste(pixels.resize(placement.scaled, Image.Resampling.BILINEAR), placement.offset)
    return canvas
