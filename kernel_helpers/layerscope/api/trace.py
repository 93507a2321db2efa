"""Every tensor of one run."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from layerscope.api.tables import Report, Reported
from layerscope.api.tensor import HeldTensor, TappedTensor, Tensor, tensor_table
from layerscope.core.errors import UnknownNameError
from layerscope.core.finding import Finding
from layerscope.core.graph import Value
from layerscope.core.names import values_of
from layerscope.core.text import count_text
from layerscope.inputs.feed import Inputs

if TYPE_CHECKING:
    from layerscope.api.model import Model

State = Literal["tracing", "traced", "failed", "stopped"]
# Told of the tensors that are new or changed, on the thread that runs the model.
Listener = Callable[["Trace", list[Tensor]], None]


class Trace(Reported, Mapping[str, Tensor]):
    """A mapping from tensor name to `Tensor`, in run order.

    It lists the inputs and what was computed. Weights and constants can be looked up too.
    Where tensors share a name, all but the one that the name finds are listed by id.
    """

    def __init__(self, model: "Model", inputs: Inputs) -> None:
        self.model = model
        self.prepared = inputs
        #: By name: each input as the model got it, and what was done to make it.
        self.inputs = inputs.by_name
        self.state: State = "tracing"
        #: The first fault, or `None`. `findings` has those of independent branches as well.
        self.failure: Finding | None = None
        self.findings: list[Finding] = []
        self.stop_wanted = False
        self._constants: dict[Value, Tensor] = {}
        self._tensors: dict[Value, Tensor] = {
            port: HeldTensor(port, partial(getattr, item, "value"))
            for port, item in inputs.prepared.items()
        }

    def stop(self) -> None:
        """End the run, from another thread."""
        self.stop_wanted = True

    def add(self, tensors: Iterable[TappedTensor]) -> list[Tensor]:
        """Take in readings, and return those that are news: a second attempt repeats the first."""
        news: dict[Value, Tensor] = {}
        for tensor in tensors:
            value, occurrence = tensor.value, tensor.reading.occurrence
            last = self._tensors.get(value)
            if isinstance(last, TappedTensor) and last.reading.occurrence >= occurrence:
                continue
            if value.body.repeats:
                history = last.iterations if last else []
                assert isinstance(history, list)
                if isinstance(last, TappedTensor) and not last.reading.kept:
                    history.pop()
                history.append(tensor)
                tensor.iteration, tensor.iterations = occurrence, history
            self._tensors[value] = news[value] = tensor
        return list(news.values())

    def hold(self, values: Mapping[Value, Any]) -> None:
        """Take in whole values."""
        self._tensors |= {value: HeldTensor(value, partial(values.get, value)) for value in values}

    @property
    def tensors(self) -> list[Tensor]:
        return list(self._tensors.values())

    def of(self, value: Value) -> Tensor | None:
        """The tensor at this place in the graph, if the run got there."""
        if value in self._tensors or value.role != "constant":
            return self._tensors.get(value)
        if value not in self._constants:
            self._constants[value] = HeldTensor(
                value, partial(self.model.source.constant, value), stored=True
            )
        return self._constants[value]

    def _find(self, key: str) -> Tensor | None:
        items = self.model.directory.candidates(key)
        ran = (self.of(value) for item in items for value in values_of(item)[:1])
        return next(filter(None, ran), None)

    def __getitem__(self, key: str) -> Tensor:
        if tensor := self._find(key):
            return tensor
        ids = {value.id for value in values_of(self.model.directory.find(key))}
        cause = next((f for f in self.findings if f.tensor_id in ids), self.failure)
        why = cause.message if cause else "The run did not go through it."
        raise UnknownNameError(f"The trace has no value for `{key}`. {why}")

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._find(key) is not None

    def get(self, key: str, default: Any = None) -> Any:
        return self._find(key) or default

    def __iter__(self) -> Iterator[str]:
        for tensor in self.tensors:
            plain = tensor.name == tensor.id or self._find(tensor.name) is tensor
            yield tensor.name if plain else tensor.id

    def __len__(self) -> int:
        return len(self._tensors)

    # A run is itself, not its contents: comparing those would fetch every tensor.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def report(self, tensors: list[Tensor] | None = None) -> Report:
        state = "" if self.state == "traced" else f", {self.state}"
        title = f"Trace of {self.model.name}: {count_text(len(self), 'tensor')}{state}"
        table = tensor_table(self.tensors if tensors is None else tensors)
        return Report(title, table, self.inputs.values(), self.findings)
