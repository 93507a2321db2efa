"""What a model's metadata, or the config file beside it, says about its pictures."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerscope.core.errors import UsageError
from layerscope.inputs.image import Order, PerChannel, per_channel
from layerscope.inputs.letterbox import Size, checked_size

CONFIG = "preprocessor_config.json"
METADATA = "the model's metadata"


@dataclass(frozen=True)
class Normalisation:
    """`(pixel * scale - mean) / std`. A `scale` of `None` is not stated."""

    scale: float | None
    mean: PerChannel = (0.0,)
    std: PerChannel = (1.0,)


@dataclass(frozen=True)
class Hints:
    """The word of one source."""

    source: str
    order: Order | None = None
    normalisation: Normalisation | None = None
    size: Size | None = None


# The values of `Image.NominalPixelRange`, from ONNX's conventions for metadata.
PIXEL_RANGES = {
    "nominalrange_0_255": Normalisation(1),
    "normalized_0_1": Normalisation(1 / 255),
    "normalized_1_1": Normalisation(1, (127.5,), (127.5,)),
    "nominalrange_16_235": Normalisation(219 / 255, (-16.0,)),
}
ORDER_KEYS = ("image.bitmappixelformat", "channel_order", "color_format", "color_order")
UNSET = ("", "none", "null", "[]")
ORDERS: tuple[Order, ...] = ("rgb", "bgr")
NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def read_hints(metadata: Mapping[str, str], folder: Path | None) -> Iterator[Hints]:
    """The nearest source first."""
    lowered = {key.lower(): text.strip().lower() for key, text in metadata.items()}
    yield _from_metadata({key: text for key, text in lowered.items() if text not in UNSET})
    files = (place / CONFIG for place in folders_around(folder))
    if file := next(filter(Path.is_file, files), None):
        try:
            yield _from_config(json.loads(file.read_bytes()))
        except (OSError, ValueError, RecursionError) as error:
            raise UsageError(f"Cannot use `{file}`: {error}") from None


def folders_around(folder: Path | None) -> list[Path]:
    """Hugging Face repositories keep their exports one folder below the config."""
    return [] if folder is None else [folder, folder.parent] if folder.name == "onnx" else [folder]


def _from_metadata(metadata: Mapping[str, str]) -> Hints:
    def numbers(*keys: str, divisor: bool = False) -> PerChannel | None:
        key = next((key for key in keys if key in metadata), None)
        if key is None:
            return None
        text = metadata[key]
        if fraction := re.fullmatch(r"1(?:\.0?)?\s*/\s*([1-9]\d*\.?\d*)", text):
            return (1 / float(fraction[1]),)
        return per_channel(f"`{key}` in {METADATA}", NUMBER.findall(text) or text, divisor)

    stated = [metadata[key][:3] for key in ORDER_KEYS if key in metadata]
    order = next((known for text in stated for known in ORDERS if text == known), None)
    normalisation = PIXEL_RANGES.get(metadata.get("image.nominalpixelrange", ""))
    size = None
    if metadata.get("author") == "ultralytics":
        order, normalisation = order or "rgb", normalisation or Normalisation(1 / 255)
        if sides := numbers("imgsz"):
            size = checked_size((int(sides[-1]), int(sides[0])))
    scale = numbers("rescale_factor", "image_scale", "pixel_scale", divisor=True)
    if not scale and re.fullmatch(r"1(\.0*)?(\s*/\s*[\d.]+)?|0\.\d+", metadata.get("scale", "")):
        scale = numbers("scale", divisor=True)  # Larger ones are an upscaler's factor.
    mean = numbers("image_mean", "pixel_mean", "mean")
    std = numbers("image_std", "pixel_std", "std", divisor=True)
    if scale or mean or std:
        factor = scale[0] if scale else normalisation.scale if normalisation else None
        normalisation = Normalisation(factor, mean or (0.0,), std or (1.0,))
    return Hints(METADATA, order, normalisation, size)


def _from_config(config: Any) -> Hints:
    if not isinstance(config, dict):
        raise ValueError("it holds no JSON object")
    if not {"image_mean", "image_std", "image_processor_type", "do_rescale", "do_resize",
            "rescale_factor", "do_flip_channel_order", "size"} & config.keys():  # fmt: skip
        return Hints(CONFIG)  # for sound or text
    # A key that is left out has the default of Hugging Face's image processors.
    factor = per_channel("`rescale_factor`", config.get("rescale_factor"), divisor=True)
    scale = 1.0 if config.get("do_rescale") is False else factor[0] if factor else 1 / 255
    mean = std = None
    if config.get("do_normalize") is not False:
        mean = per_channel("`image_mean`", config.get("image_mean"))
        std = per_channel("`image_std`", config.get("image_std"), divisor=True)
    if config.get("rescale_offset") and config.get("do_rescale") is not False:
        mean = tuple(number + 1 for number in mean or (0.0,))  # It subtracts 1 after scaling.
    if config.get("include_top"):  # EfficientNet's processor divides by the std once more.
        again = per_channel("`image_std`", config.get("image_std"), divisor=True) or (1.0,)
        std = tuple(number * number for number in again) if std else again
    order: Order = "bgr" if config.get("do_flip_channel_order") else "rgb"
    normalisation = Normalisation(scale, mean or (0.0,), std or (1.0,))
    return Hints(CONFIG, order, normalisation, _config_size(config))


def _config_size(config: dict[str, Any]) -> Size | None:
    size: Any = config.get("size") if config.get("do_resize") is not False else None
    if config.get("do_center_crop") is not False:
        size = config.get("crop_size") or size
    if isinstance(size, dict):
        if "width" in size and "height" in size:
            size = (size["width"], size["height"])
        else:  # With a longest edge too, the picture keeps its own proportions.
            size = None if size.get("longest_edge") else size.get("shortest_edge")
    elif isinstance(size, list):
        size = size[::-1]
    return checked_size(size) if size else None
