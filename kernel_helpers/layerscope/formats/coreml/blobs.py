"""Weights that stay in files: those of `weight.bin`, and those that had to be decoded."""

import struct
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Literal

import numpy as np

from layerscope.core.dtypes import Array, DType
from layerscope.core.scratch import TemporaryFolder, writing_scratch
from layerscope.formats.weight_files import Span, UnreadableError, WeightFiles

ALIGNMENT = 64
LARGE = 4096  # bytes. The runtime's shape inference has to read smaller tensors.
MARK = 0xDEADBEEF
# The mark, the dtype, the size of the data and where it starts; then what newer releases add.
RECORD = struct.Struct("<IIQQ40s")
FILE_HEADER = struct.Struct("<II56x")  # the count of blobs, and the version
PACKAGE_PREFIX = "@model_path/"
LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Stored:
    file: Path
    offset: int
    dtype: DType
    shape: tuple[int, ...]

    @property
    def length(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def read(self) -> Array:
        data = np.fromfile(self.file, np.uint8, self.length, offset=self.offset)
        return data.view(self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Blob:
    data: Stored  # as bytes
    dtype_code: int
    extras: bytes


class Store:
    """The weights of a model, and of the models that are cut from it."""

    def __init__(self, files: WeightFiles) -> None:
        self.files = files
        self._kept: dict[Hashable, Array | Stored] = {}
        self._lock = threading.RLock()

    def blob(self, file_name: str, offset: int) -> Blob:
        location = file_name.removeprefix(PACKAGE_PREFIX)
        file = self.files.locate(Span(location, 0, 0))
        with open(file, "rb") as stream:
            if stream.read(len(LFS_POINTER)) == LFS_POINTER:
                raise UnreadableError(
                    "external-data-missing",
                    f"`{location}` is a Git LFS pointer, not the weights.",
                    "Fetch them with `git lfs pull`.",
                )
            self.files.locate(Span(location, offset, RECORD.size))
            stream.seek(offset)
            mark, code, size, start, extras = RECORD.unpack(stream.read(RECORD.size))
        if mark != MARK:
            raise UnreadableError(
                "external-data-invalid",
                f"`{location}` has no tensor at byte {offset:,}, where the model looks for one.",
                "These are another model's weights. Use the file that was saved with this one.",
            )
        self.files.locate(Span(location, start, size))
        return Blob(Stored(file, start, np.dtype(np.uint8), (size,)), code, extras)

    def keep(self, key: Hashable, decode: Callable[[], Array | Stored]) -> Array | Stored:
        """Decode once. A large result moves to a file, which the runtime can map."""
        with self._lock:
            if key not in self._kept:
                self._kept[key] = self._spilled(decode())
            return self._kept[key]

    @cached_property
    def _scratch(self) -> TemporaryFolder:
        return TemporaryFolder()

    def _spilled(self, array: Array | Stored) -> Array | Stored:
        if isinstance(array, Stored) or array.nbytes < LARGE or array.dtype == object:
            return array
        path = self._scratch.path / "weights"
        with writing_scratch(), open(path, "ab") as file:
            file.write(bytes(-file.tell() % ALIGNMENT))
            stored = Stored(path, file.tell(), array.dtype, array.shape)
            file.write(np.ascontiguousarray(array).view(np.uint8).data)
        return stored


def unpacked(data: Array, bits: int, count: int, order: Literal["big", "little"]) -> Array:
    """`count` numbers of up to 8 bits each. `order` says which end of a byte comes first."""
    if data.size * 8 < bits * count:
        raise ValueError(f"{data.size:,} bytes cannot hold {count:,} values of {bits} bits")
    if bits == 8:
        return data[:count]
    # Eight numbers fill a whole number of bytes, and each lies within two neighbours.
    groups = np.zeros((-(-count // 8), bits), np.uint16)
    groups.reshape(-1)[: data.size] = data[: groups.size]
    numbers = np.empty((len(groups), 8), np.uint8)
    for at in range(8):
        byte, bit = divmod(at * bits, 8)
        first, second = groups[:, byte], groups[:, min(byte + 1, bits - 1)]
        if order == "little":
            numbers[:, at] = (first | second << 8) >> bit & (2**bits - 1)
        else:
            numbers[:, at] = (first << 8 | second) >> (16 - bit - bits) & (2**bits - 1)
    return numbers.reshape(-1)[:count]
