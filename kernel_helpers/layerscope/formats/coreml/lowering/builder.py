"""Building an ONNX graph from plain Python: `op` adds a node, and a `Var` is one of its results.

Every `Var` knows its dtype and rank, and each size that does not depend on data.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np

from layerscope.core.dtypes import CODES, Array, DType
from layerscope.formats.coreml.blobs import Stored
from layerscope.formats.coreml.lowering.folding import FOLDS
from layerscope.formats.coreml.lowering.inference import Shape, Type, infer
from layerscope.formats.coreml.lowering.refusal import RefusalError, UnsupportedError, shapes_text

BOOL, HALF, FLOAT, DOUBLE = map(np.dtype, ("bool", "float16", "float32", "float64"))
INT32, INT64, TEXT = map(np.dtype, ("int32", "int64", "object"))
MOST_FOLDED = 1024  # elements
# These only move or choose values, so what float16 could hold before, it holds after.
KEEP_VALUES = {
    "Abs", "Concat", "DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "Max",
    "MaxPool", "Min", "Neg", "ReduceMax", "ReduceMin", "Relu", "Reshape", "Slice", "SpaceToDepth",
    "Tile", "Transpose", "Where",
}  # fmt: skip
COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}


@dataclass(eq=False, slots=True, repr=False)
class Var:
    dtype: DType
    shape: Shape
    value: Array | None = None  # if it is known now
    stored: Stored | None = None  # a weight that stays in its file
    step: Step | None = None  # the node that gives it
    fits_half: bool = False  # Rounding it to float16 would change nothing.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> Type:
        return self.dtype, self.shape

    @property
    def sizes(self) -> list[Size]:
        """Its shape, with a scalar `Var` for each size that only the run can tell."""
        if None not in self.shape:
            return list(self.shape)  # type: ignore[arg-type]
        live = op("Shape", self, gives=(INT64, (self.rank,)))
        return [
            op("Gather", live, constant(axis), axis=0, gives=(INT64, ())) if size is None else size
            for axis, size in enumerate(self.shape)
        ]

    def known(self) -> Array:
        if self.stored:
            return self.stored.read()
        if self.value is None:
            raise UnsupportedError("it needs a size or setting that here depends on the data")
        return self.value

    def __bool__(self) -> bool:
        return bool(self.known())

    def __index__(self) -> int:
        return int(self.known().item())

    def __neg__(self) -> Var:
        return each("Neg", self)

    def __invert__(self) -> Var:
        return each("Not", self)

    def __add__(self, other: Operand) -> Var:
        return each("Add", self, other)

    def __sub__(self, other: Operand) -> Var:
        return each("Sub", self, other)

    def __rsub__(self, other: Operand) -> Var:
        return each("Sub", other, self)

    def __mul__(self, other: Operand) -> Var:
        return each("Mul", self, other)

    def __truediv__(self, other: Operand) -> Var:
        return each("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Var:
        return each("Div", other, self)

    def __pow__(self, other: Operand) -> Var:
        return each("Pow", self, other)

    def __floordiv__(self, other: Operand) -> Var:
        if self.dtype.kind == "f":
            return each("Floor", self / other)
        return (self - self % other) / other

    def __mod__(self, other: Operand) -> Var:
        """With the divisor's sign, as in Python."""
        if self.dtype.kind != "f":
            return each("Mod", self, other, fmod=0)
        rest = each("Mod", self, other, fmod=1)
        return where(each("Sign", rest) * other < 0, rest + other, rest)

    def __lt__(self, other: Operand) -> Var:
        return each("Less", self, other)

    def __le__(self, other: Operand) -> Var:
        return each("LessOrEqual", self, other)

    def __gt__(self, other: Operand) -> Var:
        return each("Greater", self, other)

    def __ge__(self, other: Operand) -> Var:
        return each("GreaterOrEqual", self, other)

    def __and__(self, other: Operand) -> Var:
        return each("And", self, other)

    def __or__(self, other: Operand) -> Var:
        return each("Or", self, other)

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True)
class Table:
    """A dictionary, as two vectors."""

    keys: Var
    values: Var


Item = Var | Table
Size = int | Var
Operand = Var | float


@dataclass(eq=False, slots=True)
class Step:
    kind: str
    inputs: Sequence[Var | None]
    attributes: dict[str, Any]
    label: str
    outputs: list[Var] = field(default_factory=list)
    domain: str = ""


@dataclass(eq=False)
class Scope:
    """One graph: the main one, a branch, or the body of a loop."""

    inputs: list[Var] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    taps: list[Step] = field(default_factory=list)
    outputs: list[Var] = field(default_factory=list)

    def input(self, dtype: DType, shape: Shape) -> Var:
        self.inputs.append(Var(dtype, shape))
        return self.inputs[-1]


@dataclass
class Builder:
    scope: Scope = field(default_factory=Scope)
    label: str = ""  # for the nodes being added: what the runtime's messages will call them
    replay_slot: int | None = None  # Set in a traced program, for a node's random numbers.
    guards: list[Var] = field(default_factory=list)  # zeros, each there only if its check holds
    guard_causes: dict[str, str] = field(default_factory=dict)  # by label

    @contextmanager
    def active(self) -> Iterator[Scope]:
        token = BUILDER.set(self)
        try:
            yield self.scope
        finally:
            BUILDER.reset(token)


BUILDER: ContextVar[Builder] = ContextVar("builder")


@contextmanager
def inner_scope(begun: Scope | None = None) -> Iterator[Scope]:
    builder = BUILDER.get()
    outer, builder.scope = (builder.scope, builder.guards), begun or Scope()
    builder.guards = []
    try:
        yield builder.scope
    finally:
        builder.scope, builder.guards = outer


def constant(content: Any, dtype: DType | None = None) -> Var:
    if isinstance(content, Stored):
        return Var(content.dtype, content.shape, stored=content)
    array = np.asarray(content, dtype)
    if array.dtype == object and any(item is None for item in array.flat):
        raise ValueError("some of its weights are absent")
    array = array.astype(TEXT) if array.dtype.kind == "U" else array
    return Var(array.dtype, array.shape, array)


def add_step(
    kind: str,
    inputs: Sequence[Var | None],
    types: Sequence[Type],
    attributes: dict[str, Any],
    domain: str = "",
) -> list[Var]:
    builder = BUILDER.get()
    step = Step(kind, inputs, attributes, builder.label, domain=domain)
    step.outputs = [Var(dtype, shape, step=step) for dtype, shape in types]
    builder.scope.steps.append(step)
    return step.outputs


def op(kind: str, *inputs: Var | None, gives: Type | None = None, **attributes: Any) -> Var:
    """An ONNX operator with one result. Unless `gives` states its type, ONNX infers it."""
    dtype, shape = gives or infer(kind, inputs, attributes, 1)[0]
    small = None not in shape and prod(shape) <= MOST_FOLDED  # type: ignore[arg-type]
    values = [var.value for var in inputs if var is not None]
    if small and kind in FOLDS and all(value is not None for value in values):
        with np.errstate(all="ignore"):
            result = constant(FOLDS[kind](*values, **attributes), dtype)
    else:
        (result,) = add_step(kind, inputs, [(dtype, shape)], attributes)
    if kind in KEEP_VALUES:
        result.fits_half = all(v.fits_half for v in inputs if v is not None and v.dtype == dtype)
    return result


def each(kind: str, *operands: Operand, **attributes: Any) -> Var:
    """An elementwise operator. A number takes the dtype of the tensors beside it."""
    inputs = _typed(operands)
    dtype = BOOL if kind in COMPARISONS else inputs[0].dtype
    return op(kind, *inputs, gives=(dtype, broadcast(*inputs)), **attributes)


def where(condition: Var, yes: Operand, no: Operand) -> Var:
    first, second = _typed((yes, no))
    if first.dtype == BOOL:  # The runtime has no such kernel.
        return (condition & first) | (~condition & second)
    shape = broadcast(condition, first, second)
    return op("Where", condition, first, second, gives=(first.dtype, shape))


def _typed(operands: Sequence[Operand]) -> list[Var]:
    dtypes = [operand.dtype for operand in operands if isinstance(operand, Var)]
    if len(set(dtypes)) > 1:
        raise RefusalError(f"it cannot combine {dtypes[0]} with {dtypes[-1]}")
    dtype = dtypes[0] if dtypes else FLOAT if float in map(type, operands) else INT64
    return [item if isinstance(item, Var) else constant(item, dtype) for item in operands]


def broadcast(*inputs: Var) -> Shape:
    shapes = [var.shape for var in inputs]
    result: list[int | None] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        stretched_to = set(sizes) - {1, None}
        if len(stretched_to) > 1:
            raise RefusalError(f"{shapes_text(shapes)} do not broadcast")
        result.append(stretched_to.pop() if stretched_to else None if None in sizes else 1)
    return tuple(reversed(result))


def cast(x: Var, dtype: DType) -> Var:
    if x.dtype == dtype:
        return x
    before = x.step.inputs[0] if x.step and x.step.kind == "Cast" else None
    if before is not None and before.dtype == dtype:
        lossless = before.fits_half if x.dtype == HALF else np.can_cast(dtype, x.dtype)
        if lossless:
            return before
    result = op("Cast", x, to=CODES[dtype.name], gives=(dtype, x.shape))
    result.fits_half = x.dtype == HALF
    return result
