"""Every tensor of one run."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from layerscope.analyses.overlays import COST_OVERLAYS, overlay_name, overlay_of
from layerscope.analyses.releases.loading import Loading
from layerscope.analyses.seen import Stream
from layerscope.api.cost import Cost
from layerscope.api.drawing import Svg, draw_graph
from layerscope.api.tables import Report, Tabular
from layerscope.api.tensor import HeldTensor, TappedTensor, Tensor, tensor_table
from layerscope.core.errors import UnknownNameError
from layerscope.core.files import PathLike
from layerscope.core.finding import Finding
from layerscope.core.graph import Value
from layerscope.core.names import values_of
from layerscope.core.overlay import Overlay
from layerscope.core.program import Tape
from layerscope.core.text import count_text
from layerscope.inputs.feed import Inputs

if TYPE_CHECKING:
    from layerscope.api.debugger import Stop
    from layerscope.api.model import Model

State = Literal["tracing", "traced", "failed", "stopped"]
# Told of the tensors that are new or changed, on the thread that runs the model.
Listener = Callable[["Trace", list[Tensor]], None]


class Trace(Tabular, Mapping[str, Tensor]):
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
        self.runtime = "onnxruntime"
        #: The first fault, or `None`. `findings` has those of independent branches as well.
        self.failure: Finding | None = None
        self.findings: list[Finding] = []
        #: Where the run waits, if it does.
        self.paused: Stop | None = None
        #: What ended the run early, other than `stop`.
        self.error: Exception | None = None
        self.stop_wanted = False
        #: What its random operators gave. Set before the run, it is what they will give.
        self.tape: Tape = {}
        #: Runs again, for the whole values of these tensors.
        self.repeat: Callable[[Sequence[Tensor]], Stream] | None = None
        self._constants: dict[Value, Tensor] = {}
        self._tensors: dict[Value, Tensor] = {}
        self._picture = inputs.picture
        self.hold({port: item.value for port, item in inputs.prepared.items()})

    def stop(self) -> None:
        """End the run, from another thread."""
        self.stop_wanted = True
        if stop := self.paused:
            stop.release()

    def add(self, tensors: Iterable[TappedTensor]) -> list[Tensor]:
        """Take in readings, and return those that are news: a second attempt repeats the first."""
        news: dict[Value, Tensor] = {}
        for tensor in tensors:
            last = self._tensors.get(tensor.value)
            if (
                not isinstance(last, TappedTensor)
                or tensor.reading.occurrence > last.reading.occurrence
            ):
                self.put(tensor)
                news[tensor.value] = tensor
        return list(news.values())

    def put(self, tensor: TappedTensor) -> None:
        value, occurrence = tensor.value, tensor.reading.occurrence
        if value.body.repeats:
            last = self._tensors.get(value)
            history = last.iterations if last else []
            assert isinstance(history, list)
            if isinstance(last, TappedTensor) and (
                not last.reading.kept or last.iteration == occurrence
            ):
                history.pop()
            history.append(tensor)
            tensor.iteration, tensor.iterations = occurrence, history
        self._tensors[value], tensor.picture = tensor, self._picture

    def hold(self, values: Mapping[Value, Any]) -> None:
        """Take in whole values."""
        for value in values:
            self._tensors[value] = tensor = HeldTensor(value, partial(values.get, value))
            tensor.picture = self._picture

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

    def stream(self, values: Sequence[Value]) -> Stream:
        """These values in one pass. In a loop, each is that of the first iteration."""
        tapped = []
        for value in values:
            tensor = self._tensors[value]
            if (
                isinstance(tensor, TappedTensor)
                and tensor.kind == "tensor"
                and tensor.dtype != object
            ):
                tapped.append(tensor)
            else:
                yield value, tensor.borrowed()
        if tapped and self.repeat:
            yield from self.repeat(tapped)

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

    @property
    def loading(self) -> Loading | None:
        """For ONNX: what releases of the runtime make of the model, with these dtypes."""
        source = self.model.source
        versions = source.versions
        return None if isinstance(versions, str) else Loading(source.graph, versions, self.of)

    def overlay(self, name: str) -> Overlay:
        """A number for each node that ran: "range", "nan", "zeros", "memory" or "time"; or, as
        `Model.cost` counts them, "macs", "flops" or "params".
        """
        if overlay_name(name) in COST_OVERLAYS:
            return Cost(self).overlay(name)
        return overlay_of(name, self.tensors)

    def records(self) -> list[dict[str, Any]]:
        return [tensor.to_json() for tensor in self.tensors]

    def svg(self, path: PathLike | None = None, rows: int | None = None) -> Svg:
        """The graph with its shapes, in run order. To fit `rows`, scopes become one box each."""
        return draw_graph(self.model, self, rows).saved(path)

    def report(self, tensors: list[Tensor] | None = None) -> Report:
        state = "" if self.state == "traced" else f", {'paused' if self.paused else self.state}"
        title = f"Trace of {self.model.name}: {count_text(len(self), 'tensor')}{state}"
        table = tensor_table(self.tensors if tensors is None else tensors)
        return Report(title, table, self.inputs.values(), self.findings)
