"""A Core ML model as ONNX programs, for inputs of certain shapes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import TYPE_CHECKING, Any, cast

from layerscope.core.errors import ModelError
from layerscope.core.graph import Graph, Node, Value
from layerscope.core.program import DONE, Feed, Program
from layerscope.formats.coreml import features
from layerscope.formats.coreml.lowering.builder import Builder, Item, Table, Var, constant, op
from layerscope.formats.coreml.lowering.custom import Functions
from layerscope.formats.coreml.lowering.inference import Shape, Type
from layerscope.formats.coreml.lowering.walker import Env, Walker
from layerscope.formats.coreml.lowering.writer import write_model
from layerscope.formats.labels import LABEL, blame
from layerscope.formats.source import Blame, PlainProgram, Skip, TappedProgram

if TYPE_CHECKING:
    from layerscope.formats.coreml.source import CoreMLSource

LOWERED_NAME = re.compile(rf"(?P<label>{LABEL.pattern}(guard \d+;)?)\d+")


def programs_for(source: "CoreMLSource", feed: Feed) -> tuple["Lowered", Feed]:
    types: list[tuple[str, tuple[Type, ...]]] = []
    own_feed: Feed = {}
    for name, value in feed.items():
        declared = source.part.inputs[name]
        arrays = features.columns(declared, value)
        own_feed |= {_port("in", name, at): array for at, array in enumerate(arrays)}
        # One program serves dictionaries of every length.
        shapes = [(None,) if declared.kind == "map" else array.shape for array in arrays]
        types.append((name, tuple((a.dtype, s) for a, s in zip(arrays, shapes, strict=True))))
    return Lowered(source, tuple(types)), own_feed


def fixed_shapes(source: "CoreMLSource") -> dict[Value, Shape]:
    """Those that follow from the inputs which have only one shape."""
    inputs = []
    for name, declared in source.part.inputs.items():
        if declared.dtype and declared.shape is not None and None not in declared.shape:
            inputs.append((name, ((declared.dtype, cast(Shape, declared.shape)),)))
    skip = reduce(or_, (defect.skip for defect in source.defects), Skip())
    return Lowered(source, tuple(inputs)).walk(skip).walker.shapes


def _port(side: str, name: str, at: int) -> str:
    return f"{side} {at} {name}"


@dataclass(frozen=True)
class _Walk:
    builder: Builder
    walker: Walker
    functions: Functions
    ports: dict[Var, str]
    results: Env

    def program(self, outputs: Mapping[str, Var]) -> Program:
        with self.builder.active() as main:
            main.outputs = [op("Identity", var, gives=var.type) for var in outputs.values()]
        names = self.ports | dict(zip(main.outputs, outputs, strict=True))
        # Older runtimes fold zero padding into a max pool, which then ignores those zeros.
        unwanted = ["Pad_Fusion"]
        return Program(
            *write_model(main, names), self.functions.calls, unwanted_optimisers=unwanted
        )


@dataclass(frozen=True)
class Lowered:
    source: "CoreMLSource"
    inputs: tuple[tuple[str, tuple[Type, ...]], ...]

    def plain_program(self) -> PlainProgram:
        if defects := [d for d in self.source.defects if d.finding.severity == "error"]:
            raise ModelError(defects[0].finding)
        walk = self.walk(None)
        if walk.walker.refusals:
            raise ModelError(next(iter(walk.walker.refusals.values())))
        outputs = {
            _port("out", name, at): var
            for name, item in walk.results.items()
            for at, var in enumerate(_columns(item))
            if var.value is None or var.dtype != object  # Labels need not travel at each run.
        }
        outputs = outputs or {DONE: constant(False)}
        results = partial(_results, self.source.part.outputs, walk.results)
        return PlainProgram(walk.program(outputs), list(outputs), results, self._blame(walk))

    def tapped_program(self, skip: Skip, output: Value | None = None) -> TappedProgram:
        walk = self.walk(skip)
        walker = walk.walker
        return TappedProgram(
            walk.program({DONE: constant(False)}),
            skip,
            DONE,
            list(walker.steps),
            walker.stand_ins,
            (),
            self._blame(walk),
            refusals=list(walker.refusals.values()),
        )

    def walk(self, skip: Skip | None) -> _Walk:
        source, builder = self.source, Builder()
        functions = Functions(source.custom, source.details)
        walker = Walker(source.graph, source.details, functions, skip)
        ports: dict[Var, str] = {}
        given: Env = {}
        with builder.active() as main:
            for name, types in self.inputs:
                columns = [main.input(*kind) for kind in types]
                ports |= {var: _port("in", name, at) for at, var in enumerate(columns)}
                given[name] = Table(*columns) if len(columns) == 2 else columns[0]
            results = walker.model(source.part, source.graph.main, given)
        return _Walk(builder, walker, functions, ports, results)

    def _blame(self, walk: _Walk) -> "partial[Blame]":
        return partial(
            _blame, self.source.graph, list(walk.walker.steps), walk.builder.guard_causes
        )


def _columns(item: Item) -> list[Var]:
    return [item.keys, item.values] if isinstance(item, Table) else [item]


def _results(declared: Mapping[str, Any], items: Env, outputs: dict[str, Any]) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for name, item in items.items():
        arrays: list[Any] = [
            outputs.get(_port("out", name, at), v.value) for at, v in enumerate(_columns(item))
        ]
        if isinstance(item, Table):
            results[name] = features.entries(*arrays)
        else:
            results[name] = (
                features.presented(declared[name], *arrays) if name in declared else arrays[0]
            )
    return results


def _blame(graph: Graph, steps: Sequence[Node], causes: Mapping[str, str], message: str) -> Blame:
    found = blame(graph, steps, LOWERED_NAME.sub(r"\g<label>", message))
    labels = (match["label"] for match in LOWERED_NAME.finditer(message))
    cause = next((causes[label] for label in labels if label in causes), None)
    return replace(found, message=cause) if cause else found
