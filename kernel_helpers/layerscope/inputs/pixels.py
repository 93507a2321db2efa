"""From a picture to the array that one input takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from layerscope.core.dtypes import Array, DType, dtype_text, is_float
from layerscope.core.errors import UsageError
from layerscope.core.feature import Colours
from layerscope.core.graph import Value
from layerscope.core.text import Dimension, list_text, shape_text
from layerscope.inputs.hints import Hints, Normalisation
from layerscope.inputs.image import ImageInput, Order, PerChannel
from layerscope.inputs.layout import PictureLayout, picture_layout
from layerscope.inputs.letterbox import Placement, Size, checked_size, draw, place
from layerscope.inputs.made_up import MAX_ELEMENTS
from layerscope.inputs.picture import open_picture
from layerscope.inputs.prepared import PreparedInput, Step

# Called only for what the user leaves open, so that a broken config can be worked around.
AskModel = Callable[[], Sequence[Hints]]

STRIDE = 32
LONGEST_SIDE = 640  # A flexible input gets a larger photo shrunk to this.
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def prepare_picture(port: Value, wish: ImageInput, hints: AskModel) -> PreparedInput:
    picture = open_picture(wish.source)
    layout = picture_layout(port, wish.layout)
    if layout is None:
        how = f" as {wish.layout.upper()}" if wish.layout else ""
        raise UsageError(
            f"Input `{port.name}` takes {port.type}, which cannot hold a picture{how}. "
            "Give it an array."
        )
    dtype = port.dtype or np.dtype(np.float32)
    placement, size_step = _place(picture.pixels.size, port, layout, wish, hints)
    fitted = draw(picture.converted(MODES[layout.channels]), placement, wish.pad)
    if colours := port.type.colours:
        order, normalisation, order_step, range_step = _as_image(colours, wish)
    else:
        order, order_step = _order(wish, hints, layout.channels)
        normalisation, range_step = _normalisation(wish, hints, dtype, order)

    pixels = np.asarray(fitted).reshape(fitted.height, fitted.width, layout.channels)
    if order == "bgr" and layout.channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][: layout.channels]]
    tables = _tables(normalisation, layout.channels, dtype, port)
    planes = [table[pixels[..., channel]] for channel, table in enumerate(tables)]
    one = np.stack(planes, layout.channel_axis) if layout.channel_axis else planes[0]
    array = np.tile(one, (*_copies(port, layout, wish.batch, one.size), *[1] * one.ndim))

    copies = array.size // one.size
    steps = [
        Step(f"{picture.label} {shape_text(picture.pixels.size)}"),
        *map(Step, picture.changes),
        picture.pixels.mode == "RGBA" and layout.channels != 4 and Step("laid on white"),
        replace(size_step, topic="size"),
        replace(order_step, topic="order"),
        replace(range_step, topic="range"),
        copies > 1 and Step(f"repeated {copies} times"),
        not colours and Step(f"{layout.name} {dtype_text(dtype)}", layout.assumed),
    ]
    told = tuple(step for step in steps if step)
    again = replace(wish, source=picture)
    return PreparedInput(port.name, array, "picture", told, fitted, placement, again)


def _copies(port: Value, layout: PictureLayout, batch: int | None, size: int) -> tuple[int, ...]:
    if batch is None or (batch,) == (layout.leading[:1] or (1,)):
        return layout.leading
    if not layout.takes_batch:
        raise UsageError(f"Input `{port.name}` takes {port.type}, so its batch cannot be {batch}.")
    if batch * size > MAX_ELEMENTS:
        raise UsageError(f"A batch of {batch} would hold over {MAX_ELEMENTS:,} values.")
    return batch, *layout.leading[1:]


def _as_image(colours: Colours, wish: ImageInput) -> tuple[Order, Normalisation, Step, Step]:
    """A Core ML image input says its channel order, and the model does its own scaling."""
    wished = [name for name in ("order", "scale", "mean", "std") if getattr(wish, name)]
    unused = f" in place of the {list_text(wished)} given" if wished else ""
    scaling = Step(f"0–255 for the model's own preprocessing{unused}")
    return "bgr" if colours == "BGR" else "rgb", Normalisation(1), Step(colours), scaling


def _place(
    original: Size, port: Value, layout: PictureLayout, wish: ImageInput, hints: AskModel
) -> tuple[Placement, Step]:
    sides = (layout.width, layout.height)
    is_open = not wish.size and not any(isinstance(side, int) for side in sides)
    hint = next((hint for hint in hints() if hint.size), None) if is_open else None
    size, ratio, how = wish.size, None, Step("")
    if size and any(isinstance(a, int) and a != b for a, b in zip(sides, size, strict=True)):
        raise UsageError(
            f"Input `{port.name}` takes {port.type}, so the picture cannot be {shape_text(size)}."
        )
    if isinstance(layout.width, int) and isinstance(layout.height, int):
        size = (layout.width, layout.height)
    elif (feature := port.type.feature) and feature.usual and not size:
        usual = list(feature.usual)
        at = -3 if layout.channel_axis == -1 else -2
        own = [*usual[:at], *reversed(original), *usual[len(usual) + at + 2 :]]
        size = original if feature.colours and feature.admits(own) else (usual[at + 1], usual[at])
    elif hint:
        size, how = hint.size, Step("", source=hint.source)
    if not size:
        (size, ratio), how = _sensible_size(original, sides), Step("", assumed=True)
    placement = place(original, checked_size(size), wish.fit, wish.align, ratio)
    return placement, replace(how, text=_fit_text(placement, wish))


def _sensible_size(original: Size, sides: tuple[Dimension, Dimension]) -> tuple[Size, float]:
    fixed = [side / own for side, own in zip(sides, original, strict=True) if isinstance(side, int)]
    ratio = fixed[0] if fixed else min(LONGEST_SIDE / max(original), 1)
    width, height = (
        side if isinstance(side, int) else -(-max(round(own * ratio), 1) // STRIDE) * STRIDE
        for side, own in zip(sides, original, strict=True)
    )
    if sides[0] == sides[1] and str(sides[0]).lower() not in ("none", "?"):
        width = height = max(width, height)  # One name for both sides asks for a square.
    return (width, height), ratio


def _fit_text(placement: Placement, wish: ImageInput) -> str:
    size = shape_text(placement.size)
    where = "centred" if wish.align == "center" else "top left"
    if placement.original == placement.size:
        return f"kept at {size}"
    if wish.fit == "stretch":
        return f"stretched to {size}"
    if placement.scaled == placement.size:
        return f"resized to {size}"
    if wish.fit == "crop":
        return f"cropped to {size} {where}"
    return f"letterboxed to {size} {where} on grey {wish.pad}"


def _order(wish: ImageInput, hints: AskModel, channels: int) -> tuple[Order, Step]:
    if channels == 1:
        return "rgb", Step("grey")
    hint = None if wish.order else next((hint for hint in hints() if hint.order), None)
    order = wish.order or (hint and hint.order) or "rgb"
    text = order.upper() + ("A" if channels == 4 else "")
    return order, Step(text, source=hint.source) if hint else Step(text, assumed=not wish.order)


def _normalisation(
    wish: ImageInput, hints: AskModel, dtype: DType, order: Order
) -> tuple[Normalisation, Step]:
    source, assumed = "", False
    if wish.scale or wish.mean or wish.std:
        chosen = Normalisation(wish.scale, wish.mean or (0.0,), wish.std or (1.0,))
    elif not is_float(dtype):
        # A model that takes integers normalises them itself.
        chosen, assumed = Normalisation(1, (128.0 if dtype == np.int8 else 0.0,)), True
    elif (hint := next((h for h in hints() if h.normalisation), None)) and hint.normalisation:
        chosen, source = hint.normalisation, hint.source
        if order != next((other.order for other in hints() if other.order), "rgb"):
            chosen = Normalisation(chosen.scale, _swapped(chosen.mean), _swapped(chosen.std))
    else:
        chosen = Normalisation(None)
    if chosen.scale is None:
        in_bytes = max(*chosen.mean, *chosen.std) > 1 or not is_float(dtype)
        chosen = replace(chosen, scale=1 if in_bytes else 1 / 255)
        if chosen.mean != (0.0,) or chosen.std != (1.0,):
            return chosen, Step(_range_text(chosen, " (assumed)"), source=source)
        assumed = True
    return chosen, Step(_range_text(chosen), assumed, source)


def _swapped(numbers: PerChannel) -> PerChannel:
    return (*numbers[2::-1], *numbers[3:])


def _range_text(normalisation: Normalisation, scale_note: str = "") -> str:
    def listed(numbers: PerChannel) -> str:
        return " ".join(f"{number:.4g}" for number in numbers)

    text = f"0–{255 * (normalisation.scale or 1):.4g}{scale_note}"
    if any(normalisation.mean):
        text += f" minus mean {listed(normalisation.mean)}"
    if set(normalisation.std) != {1}:
        text += f" over std {listed(normalisation.std)}"
    return text


def _tables(normalisation: Normalisation, channels: int, dtype: DType, port: Value) -> Array:
    """For each channel, what each of the 256 pixel values becomes."""
    columns = []
    for numbers in (normalisation.mean, normalisation.std):
        if len(set(numbers)) > 1 and len(numbers) != channels:
            raise UsageError(
                f"Input `{port.name}` takes {port.type}, with {channels} of a picture's channels, "
                f"but the mean or std has {len(numbers)} numbers. Set them with `ls.image`."
            )
        columns.append(np.resize(numbers, (channels, 1)))
    tables: Array = (np.arange(256) * (normalisation.scale or 1) - columns[0]) / columns[1]
    if dtype.kind in "iu":
        tables = tables.round()
        if (
            tables.min() < np.iinfo(dtype).min
            or tables.max() > np.iinfo(dtype).max
            or (np.ptp(tables) < 8)
        ):
            raise UsageError(
                f"Input `{port.name}` takes {dtype}, which cannot hold pixels scaled to "
                f"{_range_text(normalisation)}."
            )
    return tables.astype(dtype)
