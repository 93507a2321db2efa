"""Python functions that stand in for nodes which cannot run here."""

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from layerscope.core.dtypes import Array, DType
from layerscope.core.graph import Node, ValueType
from layerscope.core.program import CALL, TAP_DOMAIN
from layerscope.core.text import count_text, shape_text
from layerscope.formats.coreml import features
from layerscope.formats.coreml.details import CoreMLDetails
from layerscope.formats.coreml.lowering.binding import widened
from layerscope.formats.coreml.lowering.builder import (
    FLOAT,
    INT64,
    Item,
    Table,
    Var,
    add_step,
    constant,
    op,
)
from layerscope.formats.coreml.lowering.inference import Type
from layerscope.formats.coreml.lowering.refusal import RefusalError
from layerscope.formats.coreml.lowering.tensors import pick
from layerscope.formats.coreml.operators import custom_name

Custom = Mapping[str, Callable[..., Any]]


def keys_for(node: Node) -> list[str]:
    """The names under which a function may be given for a node."""
    return [node.id, node.name, custom_name(node), node.op]


class Functions:
    """The user's functions in one program. The runtime hands over one tensor in each call."""

    def __init__(self, custom: Custom, details: CoreMLDetails) -> None:
        self.calls: list[Callable[[Array], Array]] = []
        self._custom = custom
        self._details = details

    def find(self, node: Node) -> Callable[[Sequence[Item]], list[Item]] | None:
        keys = keys_for(node) if self._custom else ()
        function = next((self._custom[key] for key in keys if key in self._custom), None)
        return partial(self._lower, node, function) if function else None

    def _lower(
        self, node: Node, function: Callable[..., Any], inputs: Sequence[Item]
    ) -> list[Item]:
        entry = self._details.entries[node]
        if entry.family == "stage":
            takes = [entry.part.inputs.get(name, ValueType()) for name in node.inputs]
            gives = list(entry.part.outputs.values())
        else:
            inputs = [widened(x) for x in inputs if isinstance(x, Var)]
            takes, gives = [ValueType()] * len(inputs), [ValueType(dtype=FLOAT)] * len(node.writes)
        given = [v for x in inputs for v in ((x.keys, x.values) if isinstance(x, Table) else (x,))]
        apply = partial(_apply, node, function, takes, gives)
        # As Core ML asks a custom layer for its output shapes, a first call on zeros tells ours.
        samples = apply([_blank(var.dtype, [size or 1 for size in var.shape]) for var in given])
        fixed = all(None not in var.shape for var in given)
        lengths = [fixed and not _may_vary(t) for t in gives for _ in range(1 + (t.kind == "map"))]
        types = [
            (sample.dtype, sample.shape if known else (None,) * sample.ndim)
            for sample, known in zip(samples, lengths, strict=True)
        ]
        results = iter(self._exchange(apply, given, types))
        return [
            Table(next(results), next(results)) if t.kind == "map" else next(results) for t in gives
        ]

    def _exchange(
        self,
        apply: Callable[[list[Array]], list[Array]],
        given: Sequence[Var],
        types: Sequence[Type],
    ) -> list[Var]:
        """Each call waits for a zero that is worked out from the calls before it."""
        run = threading.local()  # Several threads may run one program.

        def receive(at: int, array: Array) -> Array:
            vars(run)[str(at)] = array
            return array.reshape(-1)[:0]

        def compute(zero: Array) -> Array:
            run.results = apply([vars(run).pop(str(at)) for at in range(len(given))])
            return zero

        def hand_back(at: int, _: Array) -> Array:
            result: Array = run.results[at]
            shape = types[at][1]
            if result.ndim != len(shape) or (None not in shape and result.shape != shape):
                raise ValueError(
                    f"the function given for it returned {shape_text(result.shape)}, after "
                    f"{shape_text(shape)} for inputs of the same shapes"
                )
            return result

        empties = [
            self._call(partial(receive, at), x, (x.dtype, (0,))) for at, x in enumerate(given)
        ]
        zero = sum((op("Size", x, gives=(INT64, ())) for x in empties), constant(0, INT64))
        done = self._call(compute, zero, zero.type)
        return [
            self._call(partial(hand_back, at), pick(constant(_blank(kind[0], [1])), done), kind)
            for at, kind in enumerate(types)
        ]

    def _call(self, answer: Callable[[Array], Array], x: Var, gives: Type) -> Var:
        self.calls.append(answer)
        return add_step(CALL, [x], [gives], {"slot": len(self.calls) - 1}, TAP_DOMAIN)[0]


def _may_vary(declared: ValueType) -> bool:
    return declared.kind == "map" or (None in (declared.shape or ()) and not declared.colours)


def _blank(dtype: DType, shape: Sequence[int]) -> Array:
    return np.full(shape, "" if dtype.kind == "O" else 0, dtype)


def _apply(
    node: Node,
    function: Callable[..., Any],
    takes: Sequence[ValueType],
    gives: Sequence[ValueType],
    arrays: list[Array],
) -> list[Array]:
    given = iter(arrays)
    inputs = [
        features.entries(next(given), next(given))
        if t.kind == "map"
        else features.presented(t, next(given))
        for t in takes
    ]
    fix = f"It should return {count_text(len(gives), 'value')}, and work on zeros too."
    try:
        results = function(*inputs, **{"node": node} if _takes_node(function) else {})
        results = results if isinstance(results, tuple) else (results,)
        if len(results) != len(gives) or any(result is None for result in results):
            raise ValueError(
                f"it returned {count_text(sum(r is not None for r in results), 'value')}"
            )
        held = map(features.held, gives, results)
        return [a for t, value in zip(gives, held, strict=True) for a in features.columns(t, value)]
    except Exception as error:
        raise RefusalError(f"the function given for it failed with {error!r}", fix) from error


def _takes_node(function: Callable[..., Any]) -> bool:
    return inspect.isfunction(function) and "node" in inspect.signature(function).parameters
