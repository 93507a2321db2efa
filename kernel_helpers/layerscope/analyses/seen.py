"""What the analyses know of a run's tensors."""

from collections.abc import Callable, Generator, Sequence
from math import prod
from typing import Any, NamedTuple, Protocol

from layerscope.core.dtypes import Array, DType
from layerscope.core.finding import Repair
from layerscope.core.graph import Kind, Node, Value
from layerscope.core.program import Statistics


class Seen(Protocol):
    value: Value
    kind: Kind
    shape: tuple[int, ...]
    dtype: DType | None
    seconds: float | None
    iteration: int | None

    @property
    def node(self) -> Node | None: ...
    @property
    def statistics(self) -> Statistics | None: ...
    @property
    def is_spoilt(self) -> bool: ...
    @property
    def iterations(self) -> "Sequence[Seen]": ...
    def borrowed(self) -> Any: ...


Look = Callable[[Value], Seen | None]
# Whole values, one after another. Each is valid only until the next is taken.
Stream = Generator[tuple[Value, Array], None, None]


def size_of(tensor: Seen) -> int:
    """In bytes."""
    return 0 if tensor.dtype is None else prod(tensor.shape) * tensor.dtype.itemsize


class Cause(NamedTuple):
    """`text` completes "... fails: ", without a full stop."""

    text: str
    fix: str
    repair: Repair | None = None
