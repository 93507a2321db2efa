"""Between the runtime's `OrtValue`s and Python's values."""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import addressof, c_int, c_int64, c_size_t, c_void_p
from math import prod
from typing import Any

import numpy as np

from layerscope.core.dtypes import CODES, STRING, Array, from_stored, stored_size, to_stored
from layerscope.runtime.capi import TYPE_MAP, TYPE_SEQUENCE, Api

# The C API numbers three types differently from ONNX.
ONNX_CODES = {24: CODES["uint2"], 25: CODES["int2"], 26: CODES["float8_e8m0fnu"]}
MOST_AXES = 64  # numpy's own limit
API_CODES = {onnx: api for api, onnx in ONNX_CODES.items()}


class Values:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._allocator = api.out(api.GetAllocatorWithDefaultOptions)
        self._cpu = api.out(api.CreateCpuMemoryInfo, 0, 0)
        # Reused, with their addresses: every tap goes through the next three methods.
        self._pointer, self._code, self._rank = c_void_p(), c_int(), c_size_t()
        self._sizes = (c_int64 * MOST_AXES)()
        cells = (self._pointer, self._code, self._rank, self._sizes)
        self._at_pointer, self._at_code, self._at_rank, self._at_sizes = map(addressof, cells)
        self._release_info = api.release["TensorTypeAndShapeInfo"]

    def kernel_input(self, context: int) -> int:
        self._api.KernelContext_GetInput(context, 0, self._at_pointer)
        return self._pointer.value or 0

    def header(self, value: int) -> tuple[int, tuple[int, ...]]:
        """A tensor's dtype code and shape."""
        api = self._api
        api.GetTensorTypeAndShape(value, self._at_pointer)
        info = self._pointer.value
        api.GetTensorElementType(info, self._at_code)
        api.GetDimensionsCount(info, self._at_rank)
        code, rank = self._code.value, self._rank.value
        if rank:
            api.GetDimensions(info, self._at_sizes, MOST_AXES)
        self._release_info(info)
        return ONNX_CODES.get(code, code), tuple(self._sizes[: min(rank, MOST_AXES)])

    def memory(self, value: int, code: int, count: int) -> memoryview:
        """A tensor's own bytes, valid only while the runtime holds it."""
        if not count:
            return memoryview(bytearray())
        self._api.GetTensorMutableData(value, self._at_pointer)
        return _memory_at(self._pointer, stored_size(code, count), WRITABLE)  # type: ignore[no-any-return]

    def strings(self, value: int, count: int) -> list[str]:
        api, texts = self._api, []
        for index in range(count):
            length = api.out(api.GetStringTensorElementLength, value, index, kind=c_size_t)
            buffer = ctypes.create_string_buffer(length + 1)
            api.GetStringTensorElement(value, length, index, buffer)
            texts.append(buffer.raw[:length].decode(errors="replace"))
        return texts

    def write_output(self, context: int, array: Array) -> None:
        output = self._api.out(
            self._api.KernelContext_GetOutput, context, 0, _sizes(array.shape), array.ndim
        )
        if array.dtype == object:
            self._write_strings(output, array)
        else:
            self.memory(output, CODES[array.dtype.name], array.size)[:] = to_stored(array).data

    def _write_strings(self, value: int, array: Array) -> None:
        api = self._api
        for index, text in enumerate(map(str.encode, array.flat)):
            room = api.out(api.GetResizedStringTensorElementBuffer, value, index, len(text))
            ctypes.memmove(room, text, len(text))

    def read(self, value: int) -> Any:
        """A copy of any value: an array, a list, a dict, or `None` for an empty optional."""
        api = self._api
        if not value or not api.out(api.HasValue, value, kind=c_int):
            return None
        kind = api.out(api.GetValueType, value, kind=c_int)
        if kind in (TYPE_SEQUENCE, TYPE_MAP):
            parts = []
            for index in range(api.out(api.GetValueCount, value, kind=c_size_t)):
                part = api.out(api.GetValue, value, index, self._allocator)
                with api.owned("Value", part):
                    parts.append(self.read(part))
            if kind == TYPE_SEQUENCE:
                return parts
            return dict(zip(parts[0].tolist(), parts[1].tolist(), strict=True))
        code, shape = self.header(value)
        if code == STRING:
            return np.array(self.strings(value, prod(shape)), object).reshape(shape)
        return from_stored(self.memory(value, code, prod(shape)), code, shape).copy()

    def create(self, item: Any, cleanup: ExitStack) -> int:
        """A runtime value for an array, a list of values or a dict. It lives until `cleanup`."""
        api = self._api
        if isinstance(item, np.ndarray):
            value = self._create_tensor(item, cleanup)
        else:
            kind, members = TYPE_SEQUENCE, item
            if isinstance(item, dict):
                kind, members = TYPE_MAP, [_column(item), _column(item.values())]
            parts = [self.create(member, cleanup) for member in members]
            value = api.out(api.CreateValue, (c_void_p * len(parts))(*parts), len(parts), kind)
        return cleanup.enter_context(api.owned("Value", value))

    def _create_tensor(self, array: Array, cleanup: ExitStack) -> int:
        api, shape = self._api, (_sizes(array.shape), array.ndim)
        if array.dtype == object:
            value = api.out(api.CreateTensorAsOrtValue, self._allocator, *shape, STRING)
            self._write_strings(value, array)
            return value
        stored = to_stored(array)
        cleanup.callback(lambda: stored)  # The runtime borrows this memory.
        code = CODES[array.dtype.name]
        data = (stored.ctypes.data, stored.nbytes)
        return api.out(
            api.CreateTensorWithDataAsOrtValue, self._cpu, *data, *shape, API_CODES.get(code, code)
        )


# ctypes' own way to view memory makes a class for each size, and never frees it.
WRITABLE = 0x200
_memory_at = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_ssize_t, c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def _sizes(shape: Sequence[int]) -> Any:
    return (c_int64 * len(shape))(*shape)


def _column(items: Any) -> Array:
    array = np.array(list(items))
    return array.astype(object) if array.dtype.kind == "U" else array
