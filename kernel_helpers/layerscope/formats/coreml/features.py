"""A model's inputs and outputs: their types, and their values as coremltools shows them."""

from typing import Any

import numpy as np
from PIL import Image

from layerscope.core.dtypes import Array, DType
from layerscope.core.feature import Colours, Feature
from layerscope.core.graph import ValueType
from layerscope.formats.coreml.proto import Message, enum_name

SCALARS = {"int64Type": "int64", "doubleType": "float64", "stringType": "object"}
ARRAY_DTYPES = {
    "DOUBLE": "float64", "FLOAT32": "float32", "FLOAT16": "float16", "INT32": "int32",
    "INT8": "int8",
}  # fmt: skip
COLOURS: dict[str, Colours] = {
    "RGB": "RGB", "BGR": "BGR", "GRAYSCALE": "grey", "GRAYSCALE_FLOAT16": "float16 grey",
}  # fmt: skip

Range = tuple[int, int | None]


def feature_type(proto: Message, stacks: bool = False, default: float | None = None) -> ValueType:
    """`default` is for a number that may be left out."""
    kind = proto.WhichOneof("Type")
    if kind == "imageType":
        return _image_type(proto.imageType)
    if kind == "stateType":
        return _array_type(proto.stateType.arrayType, default=0, is_state=True)
    if kind == "multiArrayType":
        array = proto.multiArrayType
        if proto.isOptional and default is None:
            default = getattr(array, array.WhichOneof("defaultOptionalValue") or "intDefaultValue")
        return _array_type(array, stacks=stacks, default=default)
    if kind == "dictionaryType":
        keys = np.dtype(object if proto.dictionaryType.HasField("stringKeyType") else "int64")
        return ValueType("map", keys, element=ValueType(dtype=np.dtype("float64"), shape=()))
    if kind == "sequenceType":
        dtype = np.dtype(SCALARS[proto.sequenceType.WhichOneof("Type") or "int64Type"])
        return ValueType(
            dtype=dtype, shape=(None,), feature=Feature(None, (), ((0, None),), is_list=True)
        )
    if kind in SCALARS:
        feature = Feature(usual=(), default=default)
        return ValueType(dtype=np.dtype(SCALARS[kind]), shape=(), feature=feature)
    return ValueType(feature=Feature())


def _array_type(array: Message, **traits: Any) -> ValueType:
    dtype = np.dtype(ARRAY_DTYPES.get(enum_name(array, "dataType"), "float32"))
    choices = tuple(tuple(choice.shape) for choice in array.enumeratedShapes.shapes)
    ranges = tuple(map(_range, array.shapeRange.sizeRanges))
    return _flexible(dtype, tuple(array.shape), choices, ranges, **traits)


def _image_type(image: Message) -> ValueType:
    colours = COLOURS.get(enum_name(image, "colorSpace"), "RGB")
    leading = (1, 1 if "grey" in colours else 3)
    choices = tuple((*leading, size.height, size.width) for size in image.enumeratedSizes.sizes)
    ranges: tuple[Range, ...] = ()
    if image.HasField("imageSizeRange"):
        sides = (image.imageSizeRange.heightRange, image.imageSizeRange.widthRange)
        ranges = (*((size, size) for size in leading), *map(_range, sides))
    usual = (*leading, image.height, image.width) if image.height and image.width else ()
    return _flexible(np.dtype("float32"), usual, choices, ranges, colours=colours)


def _range(proto: Message) -> Range:
    return proto.lowerBound, None if proto.upperBound < 0 else proto.upperBound


def _flexible(
    dtype: DType,
    usual: tuple[int, ...],
    choices: tuple[tuple[int, ...], ...],
    ranges: tuple[Range, ...],
    **traits: Any,
) -> ValueType:
    usual = usual or (choices[0] if choices else tuple(max(low, 1) for low, _ in ranges))
    shape: tuple[int | None, ...] | None = usual or None
    if ranges:
        shape = tuple(low if low == high else None for low, high in ranges)
    elif len(set(map(len, choices))) > 1:
        shape = None
    elif choices:
        shape = tuple(n[0] if len(set(n)) == 1 else None for n in zip(*choices, strict=True))
    feature = Feature(usual or None, choices, ranges, **traits)
    return ValueType(dtype=dtype, shape=shape, feature=feature)


def presented(declared: ValueType, held: Any) -> Any:
    """From a tensor to what coremltools' `predict` gives and takes."""
    if not isinstance(held, np.ndarray):
        return held
    if declared.colours:
        return _picture(held[0], declared.colours)
    if declared.shape == () or (declared.feature and declared.feature.is_list):
        return held.tolist()
    return held.astype(np.float32) if held.dtype == np.float16 else held


def _picture(planes: Array, colours: Colours) -> Image.Image:
    if colours == "float16 grey":
        return Image.fromarray(planes[0].astype(np.float32))
    pixels = np.nan_to_num(planes).clip(0, 255).round().astype(np.uint8)
    if colours == "grey":
        return Image.fromarray(pixels[0])
    return Image.fromarray(np.dstack(list(pixels[:: -1 if colours == "BGR" else 1]))).convert(
        "RGBA"
    )


def held(declared: ValueType, shown: Any) -> Any:
    """The reverse of `presented`."""
    if declared.kind == "map":
        return dict(shown)
    if isinstance(shown, Image.Image):
        grey = "grey" in (declared.colours or "")
        pixels = np.asarray(shown.convert("F" if grey else "RGB"), np.float32)
        planes = np.atleast_3d(pixels).transpose(2, 0, 1)
        return planes[None, :: -1 if declared.colours == "BGR" else 1].copy()
    return np.asarray(shown, declared.dtype)


def columns(declared: ValueType, value: Any) -> list[Array]:
    """A program takes a dictionary as two tensors."""
    if declared.kind != "map":
        return [value]
    return [np.array(list(value), declared.dtype), np.array(list(value.values()), np.float64)]


def entries(keys: Array, values: Array) -> dict[Any, float]:
    return dict(zip(keys.tolist(), values.tolist(), strict=True))
