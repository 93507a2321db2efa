"""An opened model, and what can be done with it."""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.analyses.decoding import OwnDecoder
from layerscope.analyses.failure import model_failure
from layerscope.analyses.plain_run import stale_shapes
from layerscope.api.apple import is_apple, trace_on_apple
from layerscope.api.background import Stepper
from layerscope.api.cost import Cost
from layerscope.api.debugger import Condition, Debugger, Watch
from layerscope.api.drawing import Svg, draw_graph
from layerscope.api.prediction import Decoding, Prediction
from layerscope.api.preparations import Ranking, rank_preparations
from layerscope.api.progress import progress
from layerscope.api.selection import Selection
from layerscope.api.tables import Report, Reported, Table
from layerscope.api.trace import Listener, Trace
from layerscope.api.tracer import Tracer
from layerscope.core.dtypes import CODES
from layerscope.core.errors import ModelError, UnknownNameError, UsageError
from layerscope.core.files import PathLike, file_to_write
from layerscope.core.finding import Finding
from layerscope.core.graph import Node, Value, ValueType
from layerscope.core.names import Directory, values_of
from layerscope.core.text import count_text, names_text
from layerscope.formats.source import Original, PlainProgram, Programs, Skip, Source, TappedProgram
from layerscope.inputs.feed import Inputs, prepare_inputs
from layerscope.inputs.labels import LabelSource
from layerscope.inputs.made_up import left_out, verify_modest
from layerscope.runtime import engine

State = dict[str, Any]


class Model(Reported):
    """Get one from `ls.load`. It never changes: an edit gives a new model."""

    def __init__(self, source: Source, original: Original | None = None) -> None:
        self.source = source
        self.original = original
        self.name = source.name
        #: Told of each call of `trace`, for as long as something else keeps them alive.
        self.listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
        self.selection = Selection()
        # The same program object finds its session in a worker again.
        self.tapped_program = lru_cache(maxsize=4)(_tapped_program)
        self._plain_program = lru_cache(maxsize=4)(_plain_program)
        self._last_inputs: Inputs | None = None
        self._last_trace: weakref.ref[Trace] | None = None

    @property
    def inputs(self) -> list[Value]:
        """Each has a `name`, a `dtype` and a `shape`, where an open size is a name or `None`."""
        return [port for port in self.source.graph.main.inputs if not port.type.is_state]

    @property
    def states(self) -> list[Value]:
        """What a stateful Core ML model keeps from one prediction to the next."""
        return [port for port in self.source.graph.main.inputs if port.type.is_state]

    def make_state(self) -> State:
        """Zeros for each of the `states`, by name."""
        verify_modest(self.states, {})
        return {port.name: left_out(port.type) for port in self.states}

    @property
    def functions(self) -> list[str]:
        """Those of a multi-function Core ML model. `ls.load` takes one as `function`."""
        return list(self.source.functions)

    @property
    def stages(self) -> list["Model"]:
        """The models of a Core ML pipeline, in order."""
        main = self.source.graph.main
        return [self.stage(node.id) for node in self.source.stages if node.body is main]

    def stage(self, name: str) -> "Model":
        """One model of a Core ML pipeline, at any depth, to run alone."""
        stages = self.source.stages
        found = [n for n in stages if n.id == name] or [n for n in stages if n.name == name]
        if not found:
            known = f"only {names_text(n.id for n in stages)}" if stages else "as it is no pipeline"
            raise UnknownNameError(f"The model has no stage `{name}`, {known}.")
        return Model(stages[found[0]]())

    @property
    def outputs(self) -> list[Value]:
        return list(self.source.graph.main.outputs)

    @property
    def nodes(self) -> list[Node]:
        """All nodes in run order, in subgraphs and function calls too."""
        return list(self.source.graph.nodes)

    @property
    def selected(self) -> Node | Value | None:
        """What is selected in its views and in the side panel."""
        return self.selection.item

    def select(self, name: str | None) -> None:
        """Go to a node or tensor in all of those."""
        self.selection.set(None if name is None else self.directory.find(name))

    @cached_property
    def directory(self) -> Directory:
        return Directory(self.source.graph)

    @cached_property
    def refusals(self) -> list[Finding]:
        """The faults in its structure, for which no runtime loads it."""
        findings = (*(defect.finding for defect in self.source.defects), *self.source.advice())
        return [finding for finding in findings if finding.severity == "error"]

    @cached_property
    def tensor_count(self) -> int:
        return sum(value.role in ("input", "computed") for value in self.source.graph.values)

    def predict(
        self,
        inputs: Any = None,
        *,
        labels: LabelSource | None = None,
        decoder: str | OwnDecoder | None = None,
        threshold: float | None = None,
        overlap: float | None = None,
        state: State | None = None,
        runtime: str | None = None,
    ) -> Prediction:
        """Run as an application would, with onnxruntime's default settings.

        Raises `ModelError` if the model does not run on these inputs. `labels` and `decoder` say
        how to read the outputs; a box needs a score of `threshold`, and goes if it has `overlap`
        with a better one. For Core ML, `state` is read and then updated, and `runtime="apple"` uses
        Apple's runtime.
        """
        decoding = Decoding.of(labels, decoder=decoder, threshold=threshold, overlap=overlap)
        prepared = self.prepare(inputs, state)
        if inputs is not None and prepared.made_up:
            raise UsageError(
                f"The model also takes {names_text(prepared.made_up)}. Give all its inputs, "
                "or none to have them all made up."
            )
        if prepared.mismatches:
            raise ModelError(next(iter(prepared.mismatches.values())))
        on_apple = is_apple(runtime)
        results = (
            self.source.run_on_apple(prepared.feed) if on_apple else self.run_plainly(prepared)
        )
        new_state = {port.name: results.pop(port.name) for port in self.states}
        if state is not None:
            state.update(new_state)
        prediction = Prediction(self, prepared, results, decoding)
        if decoding.labels or decoding.decoder:
            prediction.decoded  # noqa: B018  If they do not fit, the error belongs to this call.
        return prediction

    def try_preparations(self, inputs: Any, **options: Any) -> Ranking:
        """Predict on a picture in RGB and BGR, with each usual scaling, and rank the results.

        `options` are those of `predict`.
        """
        return rank_preparations(partial(self.predict, **options), self.prepare(inputs))

    def trace(
        self, inputs: Any = None, *, state: State | None = None, runtime: str | None = None
    ) -> Trace:
        """Run, and record every tensor. A fault in the model is the trace's `failure`.

        Unlike `predict`, it leaves `state` as it is.
        """
        prepared = self.prepare(inputs, state)
        if is_apple(runtime):
            return trace_on_apple(Trace(self, prepared), self.listeners)
        return _with_progress(self.tracer(prepared, self.listeners))

    def cost(self, inputs: Any = None) -> Cost:
        """Count its parameters, operations and memory, from the shapes of a run on these inputs."""
        return Cost(self.working_trace(inputs))

    def working_trace(self, inputs: Any) -> Trace:
        """One that its views are not told of. Raises `ModelError` if it fails."""
        trace = self._trace_quietly(self.prepare(inputs))
        if trace.failure:
            raise ModelError(trace.failure)
        return trace

    def step(
        self,
        inputs: Any = None,
        at: str | Iterable[str] | None = None,
        *,
        when: Condition | None = None,
        state: State | None = None,
    ) -> Stepper:
        """A trace that waits after each of these nodes or tensors; by default, after every node.

        With `when`, it waits only if that function of a tensor holds for one of the node's outputs.
        "nan" and "inf" wait where such values arise.
        """
        names = [at] if isinstance(at, str) else at
        nodes = None if names is None else set(map(self.breakpoint_at, names))
        debugger = Debugger([Watch(nodes, when)])
        return Stepper(self.tracer(self.prepare(inputs, state), self.listeners, debugger), debugger)

    def breakpoint_at(self, name: str) -> Node:
        """The node of that name, or the one that writes that tensor."""
        item = self.directory.find(name)
        node = item if isinstance(item, Node) else item.producer
        if node is None or node.is_constant or not any(node.writes):
            raise UsageError(f"The run computes nothing at `{name}`, so it cannot wait there.")
        return node

    def tracer(
        self, inputs: Any, listeners: Iterable[Listener], debugger: Debugger | None = None
    ) -> Tracer:
        """A trace with its inputs prepared, to be run later or on another thread."""
        self._last_inputs = prepared = self.prepare(inputs)
        trace = Trace(self, prepared)
        self._last_trace = weakref.ref(trace)
        return Tracer(trace, listeners, debugger)

    @property
    def last_trace(self) -> Trace | None:
        """The latest, for as long as something else holds it."""
        return self._last_trace() if self._last_trace else None

    def truncate(self, at: str, *more: str, untyped: bool = False) -> "Model":
        """A model that ends at these nodes or tensors, and holds only what they need.

        `untyped` allows an output of unknown dtype or rank, which the checker rejects.
        """
        found = [self.directory.find(key) for key in (at, *more)]
        outputs = list(dict.fromkeys(value for item in found for value in values_of(item)))
        if not outputs:
            raise UsageError(f"`{at}` has no output to end at.")
        for value in outputs:
            levels = [body for body in value.body.lineage() if body.kind in ("branch", "loop")]
            if levels and (owner := levels[-1].owner):
                raise UsageError(
                    f"`{value.name}` exists only inside {owner.op} `{owner.name}`, so it cannot be "
                    f"a model's output. Truncate at `{owner.id}`, or read it from a trace."
                )
        traced = lru_cache(maxsize=1)(self._trace_quietly)

        def live_type(value: Value) -> ValueType | None:
            tensor = traced().of(value)
            return ValueType(tensor.kind, tensor.dtype, tensor.shape) if tensor else None

        self.source.verify_unchanged()
        source = self.source.truncate(f"{self.name} up to {at}", outputs, live_type)
        if source.defects:
            raise ModelError(source.defects[0].finding)
        unknown = [port.name for port in source.graph.main.outputs if not port.type.is_whole]
        if unknown and not untyped:
            failure = traced().failure
            raise UsageError(
                f"A valid model states the dtype and rank of {names_text(unknown)}, and neither "
                f"inference nor a run could tell them. {failure.message if failure else ''} Trace "
                "inputs that reach it first, or allow an `untyped` output."
            )
        return Model(source)

    def repair(self, finding: Finding) -> "Model":
        """A new model, with the finding's repair applied. `Check.repaired` applies them all."""
        if finding.repair is None:
            raise UsageError(f"That finding has no mechanical repair. {finding.fix}")
        return self._edited(finding.repair.edit, *finding.repair.arguments)

    def _edited(self, edit: str, *arguments: Any) -> "Model":
        self.source.verify_unchanged()
        return Model(self.source.edited(edit, arguments))

    def _tensor(self, name: str) -> Value:
        if values := values_of(self.directory.find(name)):
            return values[0]
        raise UsageError(f"`{name}` writes no tensor.")

    def rename(self, name: str, new_name: str) -> "Model":
        """A new model, in which an input, output or other tensor has another name."""
        if not (isinstance(new_name, str) and new_name):
            raise UsageError(f"A name is a text, not {new_name!r}.")
        return self._edited("rename", self._tensor(name).id, new_name)

    def insert_transpose(self, name: str, order: Sequence[int]) -> "Model":
        """A new model, in which all that reads this tensor gets its axes in this order."""
        if sorted(order) != list(range(len(order))):
            raise UsageError(f"{list(order)} is no order of axes.")
        return self._edited("insert_transpose", self._tensor(name).id, list(order))

    def set_input_shape(self, name: str, shape: Sequence[int | str | None]) -> "Model":
        """A new model that takes this shape. A name or `None` leaves an axis open."""
        port = self._tensor(name)
        if port not in self.inputs or any(isinstance(size, int) and size < 0 for size in shape):
            raise UsageError(
                f"Give one of {names_text(p.name for p in self.inputs)}, and no negative size."
            )
        return self._edited("set_input_shape", port.id, list(shape))

    def add_output(self, name: str, *more: str) -> "Model":
        """A new model that also puts out these tensors."""
        return self.truncate(*(port.id for port in self.outputs), name, *more)

    def extract(self, inputs: Sequence[str], outputs: Sequence[str]) -> "Model":
        """The part of an ONNX model between these tensors. A run gives the new inputs' types."""
        model, trace = self, self._trace_quietly()
        for tensor in (trace[name] for name in inputs):
            if tensor.value not in self.inputs:
                code = CODES[np.dtype(tensor.dtype).name]
                model = model._edited("make_input", tensor.id, code, [None] * len(tensor.shape))
        return model.truncate(*outputs)

    def svg(self, path: PathLike | None = None, rows: int | None = None) -> Svg:
        """The graph in run order. `Trace.svg` has the shapes too."""
        return draw_graph(self, None, rows).saved(path)

    def save(self, path: PathLike) -> Path:
        """Write the model and its weights, all or nothing. Returns the path."""
        file = file_to_write(path, may_be_package=self.source.suffix != ".onnx")
        self.source.save(file)
        return file

    def prepare(
        self, inputs: Any, state: State | None = None, sizes: Mapping[str, int] | None = None
    ) -> Inputs:
        """The inputs as a run would get them. `sizes` are for the open axes of made-up ones."""
        source = self.source
        source.verify_unchanged()
        if isinstance(inputs, Inputs):
            return inputs
        if self.original:
            inputs = self.original.named(inputs, [port.name for port in self.inputs])
        described = (source.metadata, source.folder)
        return prepare_inputs(source.graph, inputs, *described, state or {}, sizes or {})

    def run_plainly(self, inputs: Inputs, trace: Trace | None = None) -> dict[str, Any]:
        """`trace`, of the same inputs, saves making one to explain a failure."""
        programs, feed = self.source.programs(inputs.feed)
        plain = self._plain_program(programs)
        try:
            with progress(lambda: f"running {self.name}") as pulse:
                if plain.program.calls:
                    outputs = engine.fetch_outputs(plain.program, feed, {}, plain.outputs, pulse)
                else:
                    outputs = engine.predict(plain.program, feed, pulse)
        except engine.Fault as fault:
            self.source.verify_unchanged()
            message = plain.blame(str(fault)).message
            raise ModelError(self._explain(fault, message, inputs, trace)) from None
        self.source.verify_unchanged()
        return plain.results(outputs)

    def _trace_quietly(self, inputs: Inputs | None = None) -> Trace:
        """For our own use, so open views are not told. By default, on the last traced inputs."""
        prepared = inputs or self._last_inputs or self.prepare(None)
        return _with_progress(Tracer(Trace(self, prepared), ()))

    def _explain(
        self, fault: engine.Fault, message: str, inputs: Inputs, trace: Trace | None
    ) -> Finding:
        """The runtime's message rarely shows the shapes at the failing node. A trace does."""
        finding = model_failure(fault, message)
        if fault.killed:
            return finding
        trace = self._trace_quietly(inputs) if trace is None else trace
        if cause := trace.failure or next(iter(self.refusals), None):
            return replace(cause, runtime_message=message)
        if trace.loading and (stale := stale_shapes(self.source.graph, trace.of, message)):
            return stale
        fix = (
            "A trace runs through. It differs in having no graph optimisation and no stored "
            "shapes, so look for the cause in one of those."
        )
        ports = (*self.inputs, *self.outputs)
        if exotic := [p.name for p in ports if p.dtype is not None and p.dtype.isbuiltin != 1]:
            fix = (
                f"onnxruntime's Python API cannot pass the dtype of {names_text(exotic)}. "
                "A trace can."
            )
        return replace(finding, fix=fix)

    def report(self) -> Report:
        groups = {"input": self.inputs, "state": self.states, "output": self.outputs}
        ports = [(role, port) for role, members in groups.items() for port in members]
        table = Table(["", "name", "type"], ports, lambda p: [p[0], p[1].name, str(p[1].type)])
        return Report(f"{self.name}: {count_text(len(self.source.graph.nodes), 'node')}", table)


def _plain_program(programs: Programs) -> PlainProgram:
    return programs.plain_program()


def _tapped_program(programs: Programs, skip: Skip) -> TappedProgram:
    return programs.tapped_program(skip)


def _with_progress(tracer: Tracer) -> Trace:
    with progress(tracer.status) as pulse:
        return tracer.run(pulse)
