"""Colours, captions and data URLs."""

import base64
import colorsys
import io
import zlib
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageFont

from layerscope.core.dtypes import Array
from layerscope.core.errors import UsageError
from layerscope.core.files import PathLike, file_to_write, written_atomically

Colour = tuple[int, int, int]
# Dark to light, for magnitudes. Blue through black to orange, for values of both signs.
HEAT = [(10, 8, 40), (90, 20, 120), (200, 60, 80), (250, 150, 30), (255, 250, 180)]
SIGNED = [(170, 220, 255), (30, 110, 210), (12, 12, 16), (220, 100, 20), (255, 230, 160)]
NOT_FINITE = (0, 255, 90)


def coloured(plane: Array, as_heat: bool = False) -> Image.Image:
    """On its own scale. If that spans zero, zero is black."""
    finite = plane[np.isfinite(plane)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    if low < 0 < high:
        ramp, low, high = SIGNED, min(low, -high), max(high, -low)
    else:
        ramp = SIGNED[:3] if low < 0 else HEAT if as_heat else SIGNED[2:]
    with np.errstate(all="ignore"):
        shares = (plane.astype(np.float64) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    stops = np.linspace(0, 1, len(ramp))
    channels = [
        np.interp(np.nan_to_num(shares), stops, levels) for levels in zip(*ramp, strict=True)
    ]
    pixels = np.dstack(channels).astype(np.uint8)
    pixels[~np.isfinite(plane)] = NOT_FINITE
    return Image.fromarray(pixels)


def colour_of(label: str) -> Colour:
    """The same in every picture, and dark enough for white text."""
    hue = zlib.crc32(label.encode(errors="replace")) % 360 / 360
    red, green, blue = (round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.9, 0.72))
    return red, green, blue


@cache
def font(size: int) -> Any:
    return ImageFont.load_default(size)


def shrunk(picture: Image.Image, longest: int) -> Image.Image:
    """Always a copy."""
    factor = min(longest / max(picture.size), 1)
    width, height = (max(round(side * factor), 1) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)


def save_picture(picture: Image.Image, path: PathLike) -> None:
    file = file_to_write(path)
    kind = Image.registered_extensions().get(file.suffix.lower())
    if kind not in Image.SAVE:
        raise UsageError(f"Name a picture file such as `out.png`, not `{path}`.")
    with written_atomically(file) as stream:
        picture.save(stream, kind)


def data_url(picture: Image.Image, lossy: bool = False) -> str:
    file, kind = io.BytesIO(), "jpeg" if lossy else "png"
    picture.save(file, kind, quality=88, compress_level=1)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
