"""One tensor of a trace."""

from collections.abc import Callable, Sequence
from functools import cached_property
from heapq import nlargest
from math import isfinite, prod
from typing import Any, cast

import numpy as np

from layerscope.api.looking import Viewable, element_text
from layerscope.api.tables import Table
from layerscope.core.dtypes import (
    STRING,
    Array,
    DType,
    dtype_of,
    dtype_text,
    from_stored,
    is_float,
    to_stored,
)
from layerscope.core.graph import Kind, Node, Value
from layerscope.core.program import TINY, Reading, Statistics
from layerscope.core.text import count_text, number_text, printable, shape_text
from layerscope.formats.source import StandIn
from layerscope.inputs.arrays import value_text
from layerscope.runtime.statistics import measure

SHOWN_VALUES = 8
SHOWN_ENTRIES = 3


class Tensor(Viewable):
    """A value as one run saw it.

    `min`, `max`, `mean` and `std` are over the finite values, and `None` if there are none.
    A sequence or map has its length as its shape, a `summary`, and no statistics.
    """

    kind: Kind = "tensor"
    shape: tuple[int, ...]
    dtype: DType | None = None
    #: In a loop, how many times it was computed before this one.
    iteration: int | None = None
    #: In a loop: the first 100 iterations, the first with a NaN or Inf, and the last.
    iterations: Sequence["Tensor"] = ()
    #: How long its node took; in a loop, up to this iteration.
    seconds: float | None = None

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def id(self) -> str:
        return self.value.id

    @property
    def node(self) -> Node | None:
        """The node that wrote it."""
        return self.value.producer

    def numpy(self) -> Any:
        """A copy of the value: an array; a list for a sequence; a dict for a map."""
        return copy_of(self.borrowed())

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Any:
        return np.asarray(self.numpy(), dtype)

    @property
    def values(self) -> Any:
        """A tiny tensor's values, as Python numbers in lists. `None` past 64 elements."""
        tiny = self.kind == "tensor" and prod(self.shape) <= TINY
        return self.numpy().tolist() if tiny else None

    @cached_property
    def statistics(self) -> Statistics | None:
        return measure(self.numpy()) if self.kind == "tensor" and self.dtype != object else None

    @property
    def is_spoilt(self) -> bool:
        """Whether it has a NaN or an infinity."""
        if self.dtype is None or not is_float(self.dtype):
            return False
        if "statistics" in vars(self) or prod(self.shape) > TINY:
            return bool(self.nans or self.infs)
        return not np.isfinite(self.borrowed()).all()

    @property
    def min(self) -> float | None:
        return self.statistics and self.statistics.min

    @property
    def max(self) -> float | None:
        return self.statistics and self.statistics.max

    @property
    def mean(self) -> float | None:
        return self.statistics and self.statistics.mean

    @property
    def std(self) -> float | None:
        return self.statistics and self.statistics.std

    @property
    def nans(self) -> int | None:
        return self.statistics and self.statistics.nans

    @property
    def infs(self) -> int | None:
        return self.statistics and self.statistics.infs

    @property
    def zeros(self) -> int | None:
        return self.statistics and self.statistics.zeros

    @property
    def shape_text(self) -> str:
        return shape_text(self.shape) if self.kind == "tensor" else self.summary

    @property
    def summary(self) -> str:
        return f"{dtype_text(self.dtype)} {shape_text(self.shape)}"

    @property
    def preview(self) -> str:
        """The values of a tensor of a few elements, or the first of its strings."""
        count = prod(self.shape)
        if self.kind != "tensor" or (count > SHOWN_VALUES and self.dtype != object):
            return ""
        shown = [element_text(element) for element in self._first_elements()[:SHOWN_VALUES]]
        listed = ", ".join(shown + ["…"] * (count > SHOWN_VALUES))
        return f"[{listed}]" if self.shape else listed

    def _first_elements(self) -> list[Any]:
        return list(self.numpy().ravel()[:SHOWN_VALUES].tolist())

    @property
    def notes(self) -> str:
        notes = [self.preview]
        notes += [
            f"{count:,} {what}" for count, what in ((self.nans, "NaN"), (self.infs, "Inf")) if count
        ]
        if self.iteration is not None:
            notes.append(f"iteration {self.iteration}")
        return ", ".join(filter(None, notes))

    def to_json(self) -> dict[str, Any]:
        statistics = self.statistics or dict.fromkeys(Statistics._fields).values()
        return {
            "id": self.id,
            "name": self.name,
            "node": self.node and self.node.name,
            "op": self.node and self.node.op,
            "kind": self.kind,
            "shape": list(self.shape),
            "dtype": dtype_text(self.dtype) or None,
            **dict(zip(Statistics._fields, statistics, strict=True)),
            "values": json_safe(self.values),
            "iteration": self.iteration,
        }

    def __repr__(self) -> str:
        numbers = zip(Statistics._fields[:4], self.statistics or (), strict=False)
        measured = [f"{name} {number_text(n)}" for name, n in numbers if n is not None]
        parts = [self.summary, *([] if self.preview else measured), self.notes]
        return printable(f"{self.name}: {', '.join(filter(None, parts))}")

    def _repr_html_(self) -> str:
        return tensor_table(self.iterations or [self]).html()


class HeldTensor(Tensor):
    """A value that this process has, or reads from the file: an input, a weight or an output."""

    def __init__(self, value: Value, content: Callable[[], Any], stored: bool = False) -> None:
        super().__init__(value)
        self._content = content
        if stored:  # Its shape is known without reading it.
            self.shape, self.dtype = cast(tuple[int, ...], value.shape or ()), value.dtype
        else:
            self._describe(content())

    def _describe(self, held: Any) -> None:
        if isinstance(held, np.ndarray):
            self.shape, self.dtype = held.shape, held.dtype
        elif held is None:
            self.kind, self.shape = "optional", ()
        else:
            self.kind, self.shape = "map" if isinstance(held, dict) else "sequence", (len(held),)

    def borrowed(self) -> Any:
        return self._content()

    @cached_property
    def statistics(self) -> Statistics | None:
        return measure(self._content()) if self.kind == "tensor" else None

    @property
    def preview(self) -> str:
        """A map of numbers, such as a classifier's, shows its highest."""
        held = self._content() if self.kind == "map" else {}
        if not held or isinstance(next(iter(held.values())), str):
            return super().preview
        best = nlargest(SHOWN_ENTRIES, held, key=held.__getitem__)
        shown = [f"{element_text(key)}: {number_text(held[key])}" for key in best]
        return ", ".join(shown + ["…"] * (len(held) > SHOWN_ENTRIES))

    @property
    def summary(self) -> str:
        return super().summary if self.kind == "tensor" else value_text(self._content())


class TappedTensor(Tensor):
    """A value that a tap saw. Unless it is tiny, `numpy` runs the model again as far as the tap."""

    def __init__(
        self,
        value: Value,
        reading: Reading,
        stand_in: StandIn | None,
        fetch: Callable[[Value, int], Any],
    ) -> None:
        super().__init__(value)
        self.reading = reading
        self.seconds = reading.seconds
        self._stand_in = stand_in
        self._fetch = fetch
        if stand_in is None:
            self.shape, self.dtype = reading.shape, dtype_of(reading.dtype_code)
            if reading.statistics:
                self.statistics = Statistics._make(reading.statistics)
        elif stand_in == "presence":
            self.kind, self.shape = "optional", ()
        elif stand_in == "entries":
            self.kind, self.shape = "map", reading.shape
        elif stand_in == "length":
            self.kind, self.shape = "sequence", (self._tiny().item(),)
        else:
            self.kind, self.shape = "sequence", reading.shape[:-1] or (1,)

    def holding(self, array: Array) -> "TappedTensor":
        """This tensor, had it been given another value."""
        content: Any = array.ravel()[:TINY]
        content = content.tolist() if array.dtype == object else to_stored(content).tobytes()
        reading = self.reading._replace(statistics=measure(array), content=content)
        return TappedTensor(self.value, reading, None, lambda *_: array)

    def _tiny(self) -> Any:
        code, shape, content = self.reading.dtype_code, self.reading.shape, self.reading.content
        if code == STRING:
            return np.array(content, object).reshape(shape)
        return from_stored(content, code, shape).copy()

    def borrowed(self) -> Any:
        if self.kind == "tensor" and prod(self.shape) <= TINY:
            return self._tiny()
        return self._fetch(self.value, self.reading.occurrence)

    def _first_elements(self) -> list[Any]:
        content = self.reading.content
        return content if isinstance(content, list) else super()._first_elements()

    @property
    def summary(self) -> str:
        match self._stand_in:
            case "presence":
                return "filled optional" if self._tiny() else "empty optional"
            case "length":
                return f"sequence of {count_text(self.shape[0], 'tensor')}"
            case "entries":
                return f"map of {count_text(self.shape[0], 'key')}"
            case "rows":
                return f"sequence of {count_text(self.shape[0], 'map')}"
        return super().summary


def copy_of(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(copy_of, value))
    return value if value is None else value.copy()


def tensor_table(tensors: Sequence[Tensor]) -> Table:
    def row(tensor: Tensor) -> list[str]:
        numbers = (tensor.min, tensor.max, tensor.mean, tensor.std)
        op = tensor.node.op if tensor.node else tensor.value.role
        shape = [tensor.shape_text, dtype_text(tensor.dtype)]
        return [tensor.name, op, *shape, *map(number_text, numbers), tensor.notes]

    titles = ["tensor", "from", "shape", "dtype", "min", "max", "mean", "std", ""]
    return Table(titles, tensors, row, numeric=range(4, 8))


def json_safe(values: Any) -> Any:
    """JSON has no NaN, infinity or complex number, so those become strings."""
    if isinstance(values, list):
        return list(map(json_safe, values))
    odd = isinstance(values, complex) or (isinstance(values, float) and not isfinite(values))
    return str(values) if odd else values
