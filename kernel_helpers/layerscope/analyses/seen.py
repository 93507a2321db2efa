"""What the analyses know of a run's tensors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from layerscope.core.dtypes import DType
from layerscope.core.finding import Repair
from layerscope.core.graph import Node, Value
from layerscope.core.program import Statistics


class Seen(Protocol):
    value: Value
    shape: tuple[int, ...]
    dtype: DType | None
    seconds: float | None
    iteration: int | None

    @property
    def node(self) -> Node | None: ...
    @property
    def statistics(self) -> Statistics | None: ...
    @property
    def iterations(self) -> "Sequence[Seen]": ...
    def borrowed(self) -> Any: ...


Look = Callable[[Value], Seen | None]


class Cause(NamedTuple):
    """`text` completes "... fails: ", without a full stop."""

    text: str
    fix: str
    repair: Repair | None = None
