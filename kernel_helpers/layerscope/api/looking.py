"""Pictures and tables of a tensor's values."""

from typing import Any

import numpy as np
from PIL import Image

from layerscope.analyses.pictures import planes
from layerscope.analyses.pictures.histogram import Histogram, histogram
from layerscope.analyses.pictures.slices import Window, window
from layerscope.api.tables import Report, Reported, Table
from layerscope.core.dtypes import Array, is_float
from layerscope.core.errors import UsageError
from layerscope.core.graph import Kind, Value
from layerscope.core.text import number_text
from layerscope.inputs.prepared import PreparedInput

SHOWN_CHARACTERS = 40


class Viewable:
    """The part of a `Tensor` that looks at all its values."""

    value: Value
    kind: Kind
    #: The input picture of the run, if it had one.
    picture: PreparedInput | None = None

    def borrowed(self) -> Any:
        """The value without a copy. It must not be changed."""
        raise NotImplementedError

    def _array(self) -> Array:
        if self.kind != "tensor":
            raise UsageError(f"`{self.value.name}` is a {self.kind}. Read it with `.numpy()`.")
        return np.asarray(self.borrowed())

    def _numbers(self) -> Array:
        array = self._array()
        if array.dtype.kind in "OUSc":
            raise UsageError(f"`{self.value.name}` holds no real numbers. See its `.table()`.")
        if array.dtype.kind in "iuf" and array.itemsize > 2:
            return array
        return array.astype(np.float32 if is_float(array.dtype) else np.int32)

    def histogram(self, bins: int = 60) -> Histogram:
        """Of the finite values: `counts`, `edges` and `percentiles`."""
        return histogram(self._numbers(), bins)

    def planes(self) -> planes.Planes:
        picture = self.picture if self.value.role != "constant" else None
        numbers = self._numbers()
        if self.value.role == "constant" and numbers.ndim > 3 and numbers.shape[-2:] == (1, 1):
            numbers = numbers.reshape(numbers.shape[:-2])  # A 1×1 convolution is a matrix.
        return planes.planes_of(numbers, picture.mapping if picture else None)

    def feature_maps(
        self, first: int = 0, count: int = 32, side: int = 96, across: int = 8
    ) -> Image.Image:
        """A grid of its channels, each on its own scale. NaN and Inf are green."""
        if min(count, side, across) < 1:
            raise UsageError("`count`, `side` and `across` are at least 1.")
        return planes.grid(self.planes(), first, count, side, across)

    def heat_map(self, channel: int | None = None, longest: int = 640) -> Image.Image:
        """One channel, or else the mean magnitude of all, over the original photo."""
        item = self.picture
        if self.value.role == "constant":
            raise UsageError(
                f"`{self.value.name}` is a constant, and does not depend on a picture."
            )
        if not (item and item.mapping and (photo := item.photo)):
            raise UsageError("A heat map lies over a photo, and this run had none.")
        maps = planes.spatial_planes(self._numbers(), item.mapping)
        return planes.heat_map(maps, channel, photo, item.mapping, longest)

    def window(self, index: Any, corner: tuple[int, int], size: tuple[int, int]) -> Window:
        return window(self._array(), index, corner, size)

    def table(self, index: Any = "", rows: int = 16, columns: int = 12) -> "Values":
        """The first values of a slice: a text such as "0, 3, :8", or `numpy.s_[0, 3, :8]`."""
        return Values(self.value.name, self.window(index, (0, 0), (rows, columns)))


class Values(Reported):
    def __init__(self, name: str, shown: Window) -> None:
        self.name = name
        self.rows, self.columns, self.cells = shown.rows, shown.columns, shown.cells
        self._size = shown.size

    def report(self) -> Report:
        lines = [
            [row, *map(element_text, cells)]
            for row, cells in zip(self.rows, self.cells, strict=True)
        ]
        rows = f"{len(self.rows)} of {self._size[0]:,} rows"
        title = f"{self.name}: {rows}, {len(self.columns)} of {self._size[1]:,} columns"
        return Report(
            title, Table(["", *self.columns], lines, list, range(1, len(self.columns) + 1))
        )


def element_text(element: Any) -> str:
    if isinstance(element, str):
        return repr(element[:SHOWN_CHARACTERS] + "…" * (len(element) > SHOWN_CHARACTERS))
    return number_text(element)
