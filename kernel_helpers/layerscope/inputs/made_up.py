"""Seeded stand-in values, chosen so that a healthy model is likely to run on them."""

import re
import zlib
from collections.abc import Iterable, Mapping
from math import prod
from typing import Any

import numpy as np

from layerscope.core.dtypes import Array, DType, is_float
from layerscope.core.errors import UsageError
from layerscope.core.graph import Value, ValueType
from layerscope.core.text import Dimension
from layerscope.inputs.layout import picture_layout

PICTURE_SIDE = 224
SEQUENCE_LENGTH = 16
SIGNAL_LENGTH = 512
SAMPLE_RATE = 16000
MAX_ELEMENTS = 1 << 29
MOST_AXES = 32


def make_up(port: Value, sizes: Mapping[str, int]) -> Any:
    """`sizes` holds what the given inputs make of named dimensions."""
    random = np.random.default_rng(zlib.crc32(port.name.encode()))

    def value_of(declared: ValueType) -> Any:
        element = declared.element or ValueType()
        if declared.kind == "optional":
            return value_of(element)
        if declared.kind == "sequence":
            return [value_of(element), value_of(element)]
        if declared.kind == "map":
            key = "0" if declared.dtype == object else 0
            return {key: "text" if element.dtype == object else 1.0 if _floats(element) else 1}
        shape = _shape(port, declared, sizes)
        if declared.colours:
            return random.integers(0, 256, shape).astype(np.float32)
        return _values(port, declared.dtype or np.dtype(np.float32), shape, random)

    return value_of(port.type)


def verify_modest(ports: Iterable[Value], sizes: Mapping[str, int]) -> None:
    """Refuse to make up more than fits in memory, before any of it is made."""
    room = MAX_ELEMENTS
    for port in ports:
        declared, copies = port.type, 1
        while declared.kind in ("optional", "sequence"):
            copies *= 2 if declared.kind == "sequence" else 1
            declared = declared.element or ValueType()
        shape = _shape(port, declared, sizes)
        room -= copies * prod(max(size, 1) for size in shape)
        if room < 0 or len(shape) > MOST_AXES or min(shape, default=0) < 0:
            raise UsageError(
                f"Input `{port.name}` takes {port.type}, and layerscope makes up at most "
                f"{MAX_ELEMENTS:,} values in all, on {MOST_AXES} axes. Give it an array."
            )


def may_be_left_out(declared: ValueType) -> bool:
    return declared.feature is not None and declared.feature.default is not None


def left_out(declared: ValueType) -> Array | None:
    """What Core ML takes for an optional input or a state that is not given."""
    feature = declared.feature
    if feature is None or feature.default is None:
        return None
    return np.full(
        (1,) if feature.usual is None else feature.usual, feature.default, declared.dtype
    )


def _floats(declared: ValueType) -> bool:
    return declared.dtype is None or is_float(declared.dtype)


def open_axes(port: Value) -> dict[str, int]:
    """Those whose size is free, by the key that `make_up` looks for: a name, or else a place."""
    axes = enumerate(port.shape or ())
    return {size or f"{port.name}[{at}]": at for at, size in axes if not isinstance(size, int)}


def _shape(port: Value, declared: ValueType, sizes: Mapping[str, int]) -> tuple[int, ...]:
    chosen = {at: sizes[key] for key, at in open_axes(port).items() if key in sizes}
    return tuple(chosen.get(at, n) for at, n in enumerate(_usual_shape(port, declared, sizes)))


def _usual_shape(port: Value, declared: ValueType, sizes: Mapping[str, int]) -> tuple[int, ...]:
    if declared.feature and declared.feature.usual is not None:
        return declared.feature.usual
    if declared.shape is None:
        return (1,)
    rank = len(declared.shape)
    layout = picture_layout(port) if rank >= 3 else None

    def size_of(axis: int, size: Dimension) -> int:
        if isinstance(size, int):
            return size
        name = (size or "").lower()
        if size in sizes:
            return sizes[size or ""]
        if "batch" in name or (axis == 0 and rank > 1 and "seq" not in name):
            return 1
        if "past" in name and "+" not in name:
            return 0  # An empty cache agrees with any mask.
        if layout and (rank > 3 or name):
            if axis - rank == layout.channel_axis:
                return layout.channels
            return PICTURE_SIDE if axis >= len(layout.leading) else 1
        if not name and axis < rank - 1:
            return 1
        signal = rank == 2 and _floats(declared) and "seq" not in name
        return SAMPLE_RATE if "sample" in name else SIGNAL_LENGTH if signal else SEQUENCE_LENGTH

    return tuple(size_of(axis, size) for axis, size in enumerate(declared.shape))


def _values(
    port: Value, dtype: DType, shape: tuple[int, ...], random: np.random.Generator
) -> Array:
    name = port.name.lower()
    if dtype.kind == "O":
        return np.full(shape, "text", object)
    if "mask" in name:
        return np.ones(shape, dtype)
    if dtype == np.bool_:
        return np.full(shape, "cache" not in name)
    if re.search(r"^sr$|sampl\w*rate", name):
        return np.full(shape, SAMPLE_RATE, dtype)
    if is_float(dtype):
        # A lone number is a speed, a scale or the like, for which 1 is the neutral choice.
        lone = prod(shape) == 1
        return (np.ones(shape) if lone else random.random(shape, np.float32)).astype(dtype)
    if "len" in name:
        return np.full(shape, SEQUENCE_LENGTH, dtype)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape).astype(dtype)
    if limit := _table_rows(port) or (256 if dtype == np.uint8 else None):
        return np.asarray(random.integers(0, limit, shape)).astype(dtype)
    return np.ones(shape, dtype)


def _table_rows(port: Value) -> int | None:
    """The rows of the smallest embedding table that this input indexes."""
    rows = []
    for node in port.body.steps():
        table = node.reads[0] if node.op == "Gather" and node.reads[1:] == [port] else None
        shape = table.shape if table and not node.attributes.get("axis") else None
        if shape and isinstance(shape[0], int):
            rows.append(shape[0])
    return min(rows, default=None)
