"""Where a run waits, and what can be done while it does."""

import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from layerscope.api.tables import Report, Reported
from layerscope.api.tensor import TappedTensor, Tensor, tensor_table
from layerscope.core.dtypes import Array
from layerscope.core.errors import UnknownNameError, UsageError
from layerscope.core.finding import Finding
from layerscope.core.graph import Node, Value
from layerscope.core.text import names_text

if TYPE_CHECKING:
    from layerscope.api.trace import Trace

Condition = Literal["nan", "inf"] | Callable[[Tensor], object]


class Stop(Reported):
    """A run that waits, just after `node`. `inputs` and `outputs` are its tensors, by name."""

    def __init__(self, trace: "Trace", node: Node, failure: Finding | None = None) -> None:
        self.trace = trace
        self.node = node
        #: Set if the node failed. It then has no outputs, and the run is over.
        self.failure = failure
        self.inputs = self._tensors(node.reads)
        self.outputs = {} if failure else self._tensors(node.writes)
        self.iteration = next((tensor.iteration for tensor in self.outputs.values()), None)
        self.replaced: list[TappedTensor] = []
        self.wants_next_node = False
        self.released = threading.Event()

    def _tensors(self, values: list[Value | None]) -> dict[str, Tensor]:
        found = (self.trace.of(value) for value in values if value)
        return {tensor.name: tensor for tensor in found if tensor}

    def step(self) -> None:
        """Have the next stop be at the very next node."""
        self.wants_next_node = True

    def replace(self, name: str, value: Any) -> None:
        """Go on with another value for one of the `outputs`. It is broadcast to the same shape."""
        if self.trace.paused is not self:
            raise UsageError(f"The run no longer waits at `{self.node.name}`.")
        if name not in self.outputs:
            raise UnknownNameError(
                f"`{self.node.name}` writes only {names_text(self.outputs)}. To replace `{name}`, "
                "stop at the node that writes it."
            )
        old = self.outputs[name]
        if not isinstance(old, TappedTensor) or old.kind != "tensor":
            raise UsageError(f"`{name}` is a {old.summary}, and only a tensor can be replaced.")
        self.outputs[name] = new = old.holding(_shaped_like(old, value))
        self.replaced.append(new)
        self.trace.put(new)

    def release(self) -> None:
        if self.trace.paused is self:
            self.trace.paused = None
        self.released.set()

    def report(self) -> Report:
        iteration = "" if self.iteration is None else f", in iteration {self.iteration}"
        where = f"{'Failed at' if self.failure else 'After'} {self.node.op} {self.node.name}"
        table = tensor_table([*self.inputs.values(), *self.outputs.values()])
        return Report(where + iteration, table, findings=[self.failure] if self.failure else [])


def _shaped_like(tensor: Tensor, value: Any) -> Array:
    try:
        given = np.broadcast_to(np.asarray(value), tensor.shape)
        with np.errstate(over="ignore", invalid="ignore"):
            array = given.astype(tensor.dtype)
    except (TypeError, ValueError) as error:
        raise UsageError(f"`{tensor.name}` is {tensor.summary}: {error}.") from None
    if array.dtype.kind in "iub" and not np.array_equal(array, given):
        raise UsageError(f"`{tensor.name}` is {tensor.summary}, which cannot hold those values.")
    return array


@dataclass(frozen=True)
class Watch:
    """Stop after these nodes, or after any, if `when` holds for one of the outputs."""

    nodes: Collection[Node] | None = None
    when: Condition | None = None

    def __post_init__(self) -> None:
        if not (self.when in (None, "nan", "inf") or callable(self.when)):
            raise UsageError(f'`when` is "nan", "inf" or a function, not {self.when!r}.')

    def covers(self, node: Node) -> bool:
        return not node.is_call if self.nodes is None else node in self.nodes

    def holds(self, stop: Stop) -> bool:
        if not isinstance(self.when, str):
            return self.when is None or any(map(self.when, stop.outputs.values()))
        # Only where it arises: all that follows would have it too.
        count = f"{self.when}s"
        computed = (t for t in stop.inputs.values() if isinstance(t, TappedTensor))
        inherited = self.nodes is None and any(getattr(tensor, count) for tensor in computed)
        return not inherited and any(getattr(tensor, count) for tensor in stop.outputs.values())


@dataclass
class Debugger:
    """Its `watches` may change while the run goes on."""

    watches: list[Watch] = field(default_factory=list)
    wants_next_node: bool = False

    def stops_for(self, trace: "Trace", tensor: Tensor) -> Iterator[Stop]:
        """At the node that wrote it, then at each call that it completes."""
        for node in _completed_by(trace, tensor):
            forced = self.wants_next_node and not node.is_call
            watches = [watch for watch in self.watches if watch.covers(node)]
            stop = Stop(trace, node) if forced or watches else None
            if stop and (forced or any(watch.holds(stop) for watch in watches)):
                yield stop
                self.wants_next_node = stop.wants_next_node

    def stops_at_failure_of(self, node: Node) -> bool:
        watched = any(watch.covers(node) and not watch.when for watch in self.watches)
        return watched or self.wants_next_node


def _completed_by(trace: "Trace", tensor: Tensor) -> Iterator[Node]:
    node = tensor.node
    while node and tensor.value in node.writes:
        written = (trace.of(value) for value in node.writes if value and value.role != "constant")
        if all(other and other.iteration == tensor.iteration for other in written):
            yield node
        node = node.body.owner if node.body.kind == "function" else None
