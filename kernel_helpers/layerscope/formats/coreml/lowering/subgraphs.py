"""ONNX's If and Loop, built from Python functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from layerscope.formats.coreml.lowering.builder import (
    BOOL,
    INT64,
    Scope,
    Size,
    Var,
    add_step,
    constant,
    inner_scope,
    op,
)
from layerscope.formats.coreml.lowering.inference import Type
from layerscope.formats.coreml.lowering.refusal import shapes_text
from layerscope.formats.coreml.lowering.tensors import END, full, require, scalar, shape_from


@dataclass
class Turn:
    """What one iteration gives. `None` in the state is not known yet, or no longer."""

    state: Sequence[Var | None]
    again: Var | bool = True
    kept: Sequence[Var] = ()  # stacked over all iterations


def placeholder(kind: Type) -> Var:
    """For a path on which a tensor is never written."""
    dtype, shape = kind
    return full([size or 0 for size in shape], 0, dtype)


def common_type(first: Type, second: Type) -> Type:
    shapes = [first[1], second[1]]
    require(
        first[0] == second[0] and len(first[1]) == len(second[1]),
        f"one tensor is {shapes_text(shapes)} on different paths, and must keep its rank and dtype",
    )
    return first[0], tuple(a if a == b else None for a, b in zip(*shapes, strict=True))


def finish(scope: Scope, outputs: Sequence[Var]) -> None:
    """Called inside the scope: a subgraph may put out only what it computes itself."""
    scope.outputs = [op("Identity", var, gives=var.type) for var in outputs]


def either(condition: Var, then: Scope, otherwise: Scope) -> list[Var]:
    pairs = zip(then.outputs, otherwise.outputs, strict=True)
    types = [common_type(first.type, second.type) for first, second in pairs]
    return add_step("If", [condition], types, {"then_branch": then, "else_branch": otherwise})


def repeat(
    turn: Callable[[Var, list[Var | None]], Turn],
    start: Sequence[Var | None],
    limit: Size = END,
    enter: Var | bool = True,
) -> list[Var | None]:
    """Returns the last state, then what the turns kept.

    `turn` is lowered again until the shapes that it takes cover those that it gives.
    """
    types = [None if var is None else var.type for var in start]
    while True:
        with inner_scope() as body:
            index, _ = body.input(INT64, ()), body.input(BOOL, ())
            state = [kind and body.input(*kind) for kind in types]
            result = turn(index, state)
            carried = [
                old if new is None else new for old, new in zip(state, result.state, strict=True)
            ]
            outputs = [var for var in carried if var is not None]
            finish(body, [_flag(result.again), *outputs, *result.kept])
        widened = [
            None if var is None else common_type(kind or var.type, var.type)
            for kind, var in zip(types, carried, strict=True)
        ]
        if widened == types:
            break
        types = widened
    first = [placeholder(k) if v is None else v for v, k in zip(start, types, strict=True) if k]
    stacked = [(var.dtype, (*shape_from([limit]), *var.shape)) for var in result.kept]
    inputs = [scalar(limit, INT64), _flag(enter), *first]
    results = iter(add_step("Loop", inputs, [*filter(None, types), *stacked], {"body": body}))
    return [*(kind and next(results) for kind in types), *results]


def _flag(truth: Var | bool) -> Var:
    return scalar(truth, BOOL) if isinstance(truth, Var) else constant(truth)
