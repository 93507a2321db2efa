"""A tensor as a stack of two-dimensional maps, and pictures of those."""

from dataclasses import dataclass
from math import isqrt, prod

import numpy as np
from PIL import Image, ImageDraw

from layerscope.analyses.pictures.paint import coloured, font, shrunk
from layerscope.core.dtypes import Array
from layerscope.core.errors import UsageError
from layerscope.core.text import shape_text
from layerscope.inputs.letterbox import Placement

CAPTION_HEIGHT, GAP = 14, 4
PHOTO_SHARE = 0.35
SMALLEST_TOKEN_GRID = 4


@dataclass(frozen=True)
class Planes:
    """`stack` has the maps on its last two axes."""

    stack: Array
    channels_last: bool = False

    def __len__(self) -> int:
        return prod(self.stack.shape[:-2])

    def __getitem__(self, at: int) -> Array:
        if at not in range(len(self)):
            raise UsageError(f"The tensor has maps 0 to {len(self) - 1}, and no map {at}.")
        plane: Array = self.stack[np.unravel_index(at, self.stack.shape[:-2])]
        return plane

    def strongest(self) -> int:
        """The map with the most energy, or else the first with a NaN."""
        with np.errstate(all="ignore"):
            return int(np.square(self.stack, dtype=float).sum((-2, -1)).argmax())

    def caption(self, at: int) -> str:
        """Its index along the axes that have more than one."""
        sizes = [size for size in self.stack.shape[:-2] if size > 1] or [1]
        return ",".join(map(str, np.unravel_index(at, sizes)))


def planes_of(array: Array, where: Placement | None) -> Planes:
    """`where` is the placement of the picture that the tensor was computed from."""
    if not array.size:
        raise UsageError("The tensor is empty.")
    while array.ndim > 2 and array.shape[-2:] == (1, 1):  # One number a channel is one row.
        array = array[..., 0]
    if array.ndim >= 2 and array.shape[-1] == 1 and prod(array.shape[:-2]) == 1:
        array = array.reshape(1, -1)
    if array.ndim < 3:
        return Planes(np.atleast_2d(array))
    first, height, width = array.shape[-3:]
    aspect = where.size[0] / where.size[1] if where else 1

    def fits(rows: int, columns: int) -> bool:
        return min(rows, columns) > 1 and abs(rows * aspect - columns) < max(aspect, 1)

    if fits(first, height) and not fits(height, width) and (where or array.ndim > 3):
        return Planes(np.moveaxis(array, -1, -3), channels_last=True)
    return Planes(array)


def tile(plane: Array, side: int) -> Image.Image:
    """On its own scale. A large map is thinned out to its extremes, so that no outlier is lost."""
    for axis, size in enumerate(plane.shape):
        if size > side:
            starts = np.arange(side) * size // side
            lows, highs = (pick.reduceat(plane, starts, axis) for pick in (np.minimum, np.maximum))
            plane = np.where(-lows.astype(float) > highs, lows, highs)
    return coloured(plane)


def tile_size(planes: Planes, side: int) -> tuple[int, int]:
    """The map's proportions, but never a sliver."""
    rows, columns = planes.stack.shape[-2:]
    width, height = (
        max(round(side * n / max(rows, columns)), side // 6, 1) for n in (columns, rows)
    )
    return width, height


def grid(planes: Planes, first: int, count: int, side: int, across: int) -> Image.Image:
    planes[first]
    shown = range(first, min(first + count, len(planes)))
    size, across = tile_size(planes, side), min(across, len(shown))
    width, height = size[0] + GAP, size[1] + CAPTION_HEIGHT + GAP
    sheet = Image.new("RGB", (across * width, -(-len(shown) // across) * height), "white")
    for place, at in enumerate(shown):
        left, top = place % across * width, place // across * height
        ImageDraw.Draw(sheet).text((left, top), planes.caption(at), "black", font(11))
        picture = tile(planes[at], side).resize(size, Image.Resampling.NEAREST)
        sheet.paste(picture, (left, top + CAPTION_HEIGHT))
    return sheet


def spatial_planes(array: Array, where: Placement) -> Planes:
    """Of the first picture in a batch. A vision transformer's tokens go back on their grid."""
    if array.ndim == 3 and where.size[0] == where.size[1]:
        tokens, side = array.shape[1], isqrt(array.shape[1])
        if tokens - side * side <= 2 and side >= SMALLEST_TOKEN_GRID and tokens != array.shape[2]:
            return Planes(array[0, -side * side :].T.reshape(-1, side, side))
    stack = planes_of(array, where).stack
    rows, columns = stack.shape[-2:]
    if min(rows, columns) < 2 or not 0.75 < columns / rows / (where.size[0] / where.size[1]) < 1.33:
        raise UsageError(f"A {shape_text(array.shape)} tensor has no axes that follow the picture.")
    return Planes(stack.reshape(-1, *stack.shape[-3:])[0] if stack.ndim > 3 else stack)


def heat_map(
    planes: Planes, channel: int | None, photo: Image.Image, where: Placement, longest: int
) -> Image.Image:
    """One channel, or else the mean magnitude of all."""
    if channel is None:
        plane = abs(planes.stack.reshape(-1, *planes.stack.shape[-2:]).astype(float)).mean(0)
    else:
        plane = planes[channel]
    # The padding must neither set the scale nor bleed into the photo's edge.
    parts = zip(where.unpadded(plane.shape), plane.shape, strict=True)
    inside = np.ix_(*(np.arange(n).clip(part.start, part.stop - 1) for part, n in parts))
    heat = coloured(plane[inside], as_heat=True)
    base = shrunk(photo, longest).convert("L").convert("RGB")
    return Image.blend(where.onto_original(heat, base.size, smooth=True), base, PHOTO_SHARE)
