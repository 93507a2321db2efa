"""Element types, by their numbers in ONNX's `TensorProto.DataType`."""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    8: "object", 9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
    14: "complex64", 15: "complex128", 16: "bfloat16", 17: "float8_e4m3fn",
    18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz", 21: "uint4", 22: "int4",
    23: "float4_e2m1fn", 24: "float8_e8m0fnu", 25: "uint2", 26: "int2", 27: "float6_e2m3fn",
    28: "float6_e3m2fn",
}  # fmt: skip
CODES = {name: code for code, name in NAMES.items()}
STRING = CODES["object"]
# ONNX packs these, low bits first. numpy spends a byte on each element.
PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2}


@cache
def dtype_of(code: int) -> DType:
    if code >= CODES["bfloat16"]:
        import ml_dtypes  # noqa: F401  Teaches numpy these names; slow, and rarely needed.
    return np.dtype(NAMES[code])


@cache
def dtype_text(dtype: DType | None) -> str:
    if dtype is None:
        return ""
    return "string" if dtype.kind in "OUS" else dtype.name


@cache
def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or "float" in dtype.name


def stored_size(code: int, count: int) -> int:
    """The bytes that `count` elements take in ONNX's layout."""
    if bits := PACKED_BITS.get(code):
        return -(-count * bits // 8)
    return count * dtype_of(code).itemsize


def from_stored(memory: Any, code: int, shape: Sequence[int]) -> Array:
    """View a buffer in ONNX's layout as an array. Only packed types are copied."""
    if bits := PACKED_BITS.get(code):
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        elements = (np.frombuffer(memory, np.uint8)[:, None] >> shifts) & (2**bits - 1)
        memory = elements.ravel()[: prod(shape)]
    return np.ndarray(shape, dtype_of(code), memory)


def to_stored(array: Array) -> Array:
    """The array's bytes in ONNX's layout."""
    flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if bits := PACKED_BITS.get(CODES[array.dtype.name]):
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        padded = np.pad(flat & (2**bits - 1), (0, -flat.size % shifts.size))
        packed: Array = (padded.reshape(-1, shifts.size) << shifts).sum(axis=1, dtype=np.uint8)
        return packed
    return flat
