"""Opening a picture the way a person sees it: upright, opaque and in 8 bits."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from layerscope.core.errors import UsageError
from layerscope.core.files import PathLike, existing_file
from layerscope.core.text import shape_text

MOST_PIXELS = 500_000_000
ORIENTATION = ExifTags.Base.Orientation
REASONS: dict[type, str] = {
    UnidentifiedImageError: "it is in no known format",
    Image.DecompressionBombError: f"it has over {MOST_PIXELS:,} pixels",
    MemoryError: "there is not enough memory",
}
_lifting = threading.Lock()


@dataclass(frozen=True)
class Picture:
    pixels: Image.Image  # in mode RGB or RGBA
    label: str
    changes: tuple[str, ...]  # what was done to the stored pixels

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
        return _as_seen(_from_array(source), "picture")
    if not isinstance(source, Image.Image):
        file = existing_file(source)
        return read_picture(file, file.name)
    with _decoding("the PIL image"):
        source.load()  # First, since that turns a TIFF and drops its tag.
        own = source.copy()
        own.getexif().update(source.getexif())
        return _as_seen(own, "picture")


def read_picture(source: Path | bytes, label: str) -> Picture:
    from pillow_heif import register_heif_opener

    register_heif_opener()
    file: Path | IO[bytes] = io.BytesIO(source) if isinstance(source, bytes) else source
    with _decoding(f"`{label}` as a picture"), Image.open(file) as opened:
        if opened.width * opened.height > MOST_PIXELS:
            raise ValueError(f"it is {shape_text(opened.size)}, over {MOST_PIXELS:,} pixels")
        return _as_seen(opened, label)


@contextmanager
def _decoding(what: str) -> Iterator[None]:
    """Pillow's own limit, which is global, would refuse a phone's 200 megapixels."""
    with _lifting:
        before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS
        try:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                yield
        except UsageError:
            raise
        except Exception as error:  # Its decoders raise every kind.
            why = REASONS.get(type(error)) or str(error).rstrip(". \n") or "it is closed"
            raise UsageError(f"Cannot read {what}: {why}.") from None
        finally:
            Image.MAX_IMAGE_PIXELS = before


def _from_array(array: np.ndarray[Any, Any]) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise UsageError(
            "A picture given as an array is uint8 RGB, height×width×3 (or ×4, or grey), "
            f"but this is {array.dtype} {shape_text(array.shape)}."
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _as_seen(pixels: Image.Image, label: str) -> Picture:
    """It may change `pixels`, so that a huge photo is never held twice."""
    if 0 in pixels.size:
        raise UsageError("The picture has no pixels.")
    changes = []
    # A HEIC is turned as it is opened.
    stored = pixels.info.get("original_orientation") or pixels.getexif().get(ORIENTATION)
    if stored in range(2, 9):
        changes.append("turned upright")
    ImageOps.exif_transpose(pixels, in_place=True)
    profile = pixels.info.get("icc_profile")
    # Pillow opens a 16-bit PGM as 32 bits.
    if pixels.mode.startswith("I;16") or (pixels.mode, pixels.format) == ("I", "PPM"):
        pixels = Image.fromarray((np.asarray(pixels) >> 8).astype(np.uint8))  # It would clip.
    elif pixels.mode in ("I", "F"):
        raise UsageError(
            f"`{label}` has 32-bit pixels, whose range is unknown. Give it as an array instead."
        )
    if profile and pixels.mode in ("RGB", "RGBA", "CMYK"):
        pixels, space = _in_srgb(pixels, profile)
        changes += [f"converted from {space} to sRGB"] * bool(space)
    mode = "RGBA" if pixels.has_transparency_data else "RGB"
    return Picture(pixels if pixels.mode == mode else pixels.convert(mode), label, tuple(changes))


def _in_srgb(pixels: Image.Image, profile: bytes) -> tuple[Image.Image, str]:
    """With the name of the space that it was in. Like a viewer, it ignores a broken profile."""
    from PIL import ImageCms

    with suppress(ImageCms.PyCMSError):
        space = ImageCms.getProfileDescription(io.BytesIO(profile)).strip()
        if "srgb" not in space.lower():
            mode, srgb = pixels.mode.replace("CMYK", "RGB"), ImageCms.createProfile("sRGB")
            own = ImageCms.profileToProfile(pixels, io.BytesIO(profile), srgb, outputMode=mode)
            return own or pixels, space or "its profile"
    return pixels, ""
