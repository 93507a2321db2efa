"""An opened model, and what can be done with it."""

import weakref
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from layerscope.analyses.failure import model_failure
from layerscope.api.apple import is_apple, trace_on_apple
from layerscope.api.prediction import Prediction
from layerscope.api.progress import progress
from layerscope.api.tables import Report, Reported, Table
from layerscope.api.trace import Listener, Trace
from layerscope.api.tracer import Tracer
from layerscope.core.errors import ModelError, UnknownNameError, UsageError
from layerscope.core.files import PathLike, file_to_write
from layerscope.core.finding import Finding
from layerscope.core.graph import Node, Value, ValueType
from layerscope.core.names import Directory, values_of
from layerscope.core.text import count_text, names_text
from layerscope.formats.source import PlainProgram, Programs, Skip, Source, TappedProgram
from layerscope.inputs.feed import Inputs, prepare_inputs
from layerscope.inputs.made_up import left_out
from layerscope.runtime import engine

State = dict[str, Any]


class Model(Reported):
    """Get one from `ls.load`. It never changes: an edit gives a new model."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.name = source.name
        #: Told of each call of `trace`, for as long as something else keeps them alive.
        self.listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
        # The same program object finds its session in a worker again.
        self.tapped_program = lru_cache(maxsize=4)(_tapped_program)
        self._plain_program = lru_cache(maxsize=4)(_plain_program)
        self._last_inputs: Inputs | None = None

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

    @cached_property
    def directory(self) -> Directory:
        return Directory(self.source.graph)

    @cached_property
    def tensor_count(self) -> int:
        return sum(value.role in ("input", "computed") for value in self.source.graph.values)

    def predict(
        self, inputs: Any = None, *, state: State | None = None, runtime: str | None = None
    ) -> Prediction:
        """Run as an application would, with onnxruntime's default settings.

        Raises `ModelError` if the model does not run on these inputs. For Core ML, `state` is read
        and then updated, and `runtime="apple"` uses Apple's runtime.
        """
        prepared = self._prepare(inputs, state)
        if inputs is not None and prepared.made_up:
            raise UsageError(
                f"The model also takes {names_text(prepared.made_up)}. Give all its inputs, "
                "or none to have them all made up."
            )
        if prepared.mismatches:
            raise ModelError(next(iter(prepared.mismatches.values())))
        on_apple = is_apple(runtime)
        results = (
            self.source.run_on_apple(prepared.feed) if on_apple else self._run_plainly(prepared)
        )
        new_state = {port.name: results.pop(port.name) for port in self.states}
        if state is not None:
            state.update(new_state)
        return Prediction(self, prepared, results)

    def trace(
        self, inputs: Any = None, *, state: State | None = None, runtime: str | None = None
    ) -> Trace:
        """Run, and record every tensor. A fault in the model is the trace's `failure`.

        Unlike `predict`, it leaves `state` as it is.
        """
        prepared = self._prepare(inputs, state)
        if is_apple(runtime):
            return trace_on_apple(Trace(self, prepared), self.listeners)
        return _with_progress(self.tracer(prepared, self.listeners))

    def tracer(self, inputs: Any, listeners: Iterable[Listener]) -> Tracer:
        """A trace with its inputs prepared, to be run later or on another thread."""
        self._last_inputs = prepared = self._prepare(inputs)
        return Tracer(Trace(self, prepared), listeners)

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

    def save(self, path: PathLike) -> Path:
        """Write the model and its weights, all or nothing. Returns the path."""
        file = file_to_write(path, may_be_package=self.source.suffix != ".onnx")
        self.source.save(file)
        return file

    def _prepare(self, inputs: Any, state: State | None = None) -> Inputs:
        source = self.source
        source.verify_unchanged()
        if isinstance(inputs, Inputs):
            return inputs
        return prepare_inputs(source.graph, inputs, source.metadata, source.folder, state or {})

    def _run_plainly(self, inputs: Inputs) -> dict[str, Any]:
        programs, feed = self.source.programs(inputs.feed)
        plain = self._plain_program(programs)
        try:
            with progress(lambda: f"running {self.name}") as pulse:
                if plain.program.calls:
                    outputs = engine.fetch_outputs(plain.program, feed, {}, plain.outputs, pulse)
                else:
                    outputs = engine.predict(plain.program, feed, pulse)
        except engine.Fault as fault:
            message = plain.blame(str(fault)).message
            raise ModelError(self._explain(fault, message, inputs)) from None
        return plain.results(outputs)

    def _trace_quietly(self, inputs: Inputs | None = None) -> Trace:
        """For our own use, so open views are not told. By default, on the last traced inputs."""
        prepared = inputs or self._last_inputs or self._prepare(None)
        return _with_progress(Tracer(Trace(self, prepared), ()))

    def _explain(self, fault: engine.Fault, message: str, inputs: Inputs) -> Finding:
        """The runtime's message rarely shows the shapes at the failing node. A trace does."""
        findings = [] if fault.killed else self._trace_quietly(inputs).findings
        if findings:
            return replace(findings[0], runtime_message=message)
        finding = model_failure(fault, message)
        if fault.killed:
            return finding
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
