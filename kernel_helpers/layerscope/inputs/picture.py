"""Opening a picture the way a person sees it: upright, opaque and in 8 bits."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from layerscope.core.errors import UsageError
from layerscope.core.files import PathLike, existing_file
from layerscope.core.text import shape_text


@dataclass(frozen=True)
class Picture:
    pixels: Image.Image  # in mode RGB or RGBA
    label: str
    turned: bool

    def converted(self, mode: str) -> Image.Image:
        """Unless the mode has alpha, what is transparent shows white, as in a viewer."""
        pixels = self.pixels
        if pixels.mode == "RGBA" and mode != "RGBA":
            pixels = Image.alpha_composite(Image.new("RGBA", pixels.size, "white"), pixels)
        return pixels if pixels.mode == mode else pixels.convert(mode)


PictureSource = PathLike | Image.Image | np.ndarray[Any, Any] | Picture


def open_picture(source: PictureSource) -> Picture:
    if isinstance(source, Picture):
        return source
    if isinstance(source, np.ndarray):
        return _upright(_from_array(source), "picture")
    in_memory = isinstance(source, Image.Image)
    try:
        if isinstance(source, Image.Image):
            return _upright(source, "picture")
        with Image.open(file := existing_file(source)) as opened:
            return _upright(opened, file.name)
    except UsageError:
        raise
    except Exception as error:  # Pillow's decoders raise every kind.
        what = "the PIL image" if in_memory else f"`{source}` as a picture"
        raise UsageError(f"Cannot read {what}: {str(error) or 'it is closed'}") from None


def read_picture(data: bytes, label: str) -> Picture:
    try:
        return _upright(Image.open(io.BytesIO(data)), label)
    except UsageError:
        raise
    except Exception:
        raise UsageError(f"Cannot read `{label}` as a picture.") from None


def _from_array(array: np.ndarray[Any, Any]) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise UsageError(
            "A picture given as an array is uint8 RGB, height×width×3 (or ×4, or grey), "
            f"but this is {array.dtype} {shape_text(array.shape)}."
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _upright(image: Image.Image, label: str) -> Picture:
    if 0 in image.size:
        raise UsageError("The picture has no pixels.")
    turned = image.getexif().get(ExifTags.Base.Orientation, 1) in range(2, 9)
    pixels = ImageOps.exif_transpose(image)
    if pixels.mode.startswith("I;16"):  # Pillow's own conversion would clip at 255.
        pixels = Image.fromarray((np.asarray(pixels) >> 8).astype(np.uint8))
    elif pixels.mode in ("I", "F"):
        raise UsageError(
            f"`{label}` has 32-bit pixels, whose range is unknown. Give it as an array instead."
        )
    mode = "RGBA" if pixels.has_transparency_data else "RGB"
    return Picture(pixels if pixels.mode == mode else pixels.convert(mode), label, turned)
