"""The verbs that operators are written in. Each takes known sizes and sizes from the run alike."""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

from layerscope.core.dtypes import DType
from layerscope.core.text import count_text, shape_text
from layerscope.formats.coreml.lowering.builder import (
    BOOL,
    BUILDER,
    INT64,
    Operand,
    Size,
    Table,
    Var,
    broadcast,
    cast,
    constant,
    each,
    op,
)
from layerscope.formats.coreml.lowering.inference import Shape
from layerscope.formats.coreml.lowering.refusal import UPSTREAM, RefusalError, shapes_text

END = 2**62  # past the end of any axis
Sizes = Var | Sequence[Size]


def require(holds: bool | Var, cause: str, fix: str = UPSTREAM) -> None:
    """Refuse the node now, or, if only the run can tell, make it fail there."""
    if isinstance(holds, Var) and holds.value is None:
        builder = BUILDER.get()
        broken = reduce("ReduceMax", cast(~reshape(holds, [-1]), INT64), [0])
        own, builder.label = builder.label, f"{builder.label}guard {len(builder.guard_causes)};"
        builder.guard_causes[builder.label] = cause
        builder.guards.append(pick(constant([0], INT64), each("Max", broken, 0)))
        builder.label = own
    elif not (holds.known().all() if isinstance(holds, Var) else holds):
        raise RefusalError(cause, fix)


def after_guards(results: Sequence[Any]) -> list[Any]:
    """The same values, held back until the checks made since the last call have passed."""
    builder = BUILDER.get()
    if not (builder.guards and results):
        return list(results)
    zero, builder.guards = sum(builder.guards), []

    def held_back(x: Any) -> Any:
        if isinstance(x, Table):
            return Table(x.keys, held_back(x.values))
        if x is None:
            return None
        return op("Reshape", x, vector(x.sizes) + zero, allowzero=1, gives=x.type)

    return list(map(held_back, results))


def same(first: Size, second: Size) -> bool | Var:
    if isinstance(first, Var) or isinstance(second, Var):
        return each("Equal", first, second)
    return first == second


def larger(first: Size, second: Size) -> Size:
    return size_of(each("Max", first, second))


def smaller(first: Size, second: Size) -> Size:
    return size_of(each("Min", first, second))


def product(sizes: Iterable[Size]) -> Size:
    return prod(sizes)


def size_of(number: Size) -> Size:
    """A tensor of one number as a size."""
    if not isinstance(number, Var):
        return number
    number = cast(reshape(number, []), INT64)
    return number if number.value is None else int(number)


def sizes_in(sizes: Sizes) -> list[Size]:
    if not isinstance(sizes, Var):
        return list(sizes)
    flat = cast(reshape(sizes, [-1]), INT64)
    if flat.value is not None:
        return list(flat.value.tolist())
    return [pick(flat, at) for at in range(flat.sizes[0])]


def vector(sizes: Sequence[Size]) -> Var:
    if not any(isinstance(size, Var) for size in sizes):
        return constant(sizes, INT64)
    return join([reshape(scalar(size, INT64), [1]) for size in sizes], 0)


def scalar(number: Operand, dtype: DType) -> Var:
    return cast(reshape(number, []), dtype) if isinstance(number, Var) else constant(number, dtype)


def shape_from(sizes: Iterable[Size]) -> Shape:
    return tuple(None if isinstance(size, Var) else size for size in sizes)


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"it has no axis {axis} at rank {rank}")
    return axis % rank


def reshape(x: Var, sizes: Sequence[Size]) -> Var:
    """One size may be -1."""
    target = [size_of(size) for size in sizes]
    shape = shape_from(target)
    if None not in x.shape and None not in shape:
        target = _fitted(prod(x.shape), shape)  # type: ignore[arg-type]
        shape = shape_from(target)
        # So that rank-5 layers leave a plain chain of convolutions, which the runtime can fuse.
        while x.step and x.step.kind == "Reshape" and _is_plain_reshape(x.step.inputs):
            x = x.step.inputs[0]  # type: ignore[assignment]
        if x.shape == shape:
            return x
    shape = tuple(None if size == -1 else size for size in shape)
    return op("Reshape", x, vector(target), allowzero=1, gives=(x.dtype, shape))


def _is_plain_reshape(inputs: Sequence[Any]) -> bool:
    return None not in inputs[0].shape and inputs[1].value is not None


def _fitted(count: int, target: Sequence[int]) -> list[Size]:
    fixed = prod(size for size in target if size != -1)
    sizes = [count // max(fixed, 1) if size == -1 else size for size in target]
    require(
        prod(sizes) == count and target.count(-1) < 2 and min(sizes, default=0) >= 0,
        f"{count_text(count, 'value')} cannot take the shape {list(target)}",
        "Change the target shape, or give the model the input size that it was made for.",
    )
    return list(sizes)


def unsqueeze(x: Var, axes: Sequence[int]) -> Var:
    rank, sizes = x.rank + len(axes), iter(x.sizes)
    new = {axis_of(axis, rank) for axis in axes}
    require(len(new) == len(axes), f"its axes {list(axes)} repeat")
    return reshape(x, [1 if axis in new else next(sizes) for axis in range(rank)])


def with_rank(x: Var, rank: int) -> Var:
    return unsqueeze(x, range(rank - x.rank))


def along(x: Var, axis: int, rank: int) -> Var:
    """A vector, shaped to broadcast along one axis."""
    return reshape(x, [-1, *[1] * (rank - 1 - axis_of(axis, rank))])


def per_image(function: Callable[..., Var], *inputs: Var) -> Var:
    """Apply a function of N×C×H×W tensors to tensors with any number of axes before C."""
    require(inputs[0].rank >= 3, "it takes a tensor of rank 3 or more")
    if inputs[0].rank == 4:
        return function(*inputs)
    leading = inputs[0].sizes[:-3]
    result = function(*(reshape(x, [product(leading), *x.sizes[-3:]]) for x in inputs))
    return reshape(result, [*leading, *result.sizes[1:]])


def transpose(x: Var, order: Sequence[int]) -> Var:
    axes = [axis_of(axis, x.rank) for axis in order]
    require(sorted(axes) == list(range(x.rank)), f"{list(order)} is no order of {x.rank} axes")
    if axes == sorted(axes):
        return x
    return op("Transpose", x, perm=axes, gives=(x.dtype, tuple(x.shape[axis] for axis in axes)))


def move_axis(x: Var, source: int, target: int) -> Var:
    order = list(range(x.rank))
    order.insert(axis_of(target, x.rank), order.pop(axis_of(source, x.rank)))
    return transpose(x, order)


def expand(x: Var, sizes: Sequence[Size]) -> Var:
    shape = broadcast(x, Var(x.dtype, shape_from(sizes)))
    if shape == x.shape and None not in shape:
        return x
    return op("Expand", x, vector(sizes), gives=(x.dtype, shape))


def full(sizes: Sequence[Size], value: Operand, dtype: DType) -> Var:
    require(all(size >= 0 for size in shape_from(sizes) if size), "a size is negative")
    return expand(scalar(value, dtype), sizes)


def count_up(count: Size, dtype: DType = INT64) -> Var:
    bounds = (scalar(number, INT64) for number in (0, count, 1))
    return cast(op("Range", *bounds, gives=(INT64, shape_from([count]))), dtype)


def join(parts: Sequence[Var], axis: int) -> Var:
    shapes = [part.shape for part in parts]
    require(len(set(map(len, shapes))) == 1, f"{shapes_text(shapes)} differ in rank")
    axis = axis_of(axis, parts[0].rank)
    shape: list[int | None] = []
    for at, sizes in enumerate(zip(*shapes, strict=True)):
        known = [size for size in sizes if size is not None]
        if at == axis:
            shape.append(None if None in sizes else sum(known))
        else:
            cause = f"they are joined on axis {axis}, but differ on axis {at}"
            require(len(set(known)) < 2, cause)
            shape.append(known[0] if known else None)
    if len(parts) == 1:
        return parts[0]
    return op("Concat", *parts, axis=axis, gives=(parts[0].dtype, tuple(shape)))


def cut(x: Var, axis: int, start: Size = 0, stop: Size = END, step: Size = 1) -> Var:
    """`x[start:stop:step]` on one axis."""
    axis, bounds = axis_of(axis, x.rank), shape_from([start, stop, step])
    require(bounds[2] != 0, "a stride is 0")
    if bounds == (0, END, 1):
        return x
    size = x.shape[axis]
    kept = None if size is None or None in bounds else len(range(size)[slice(*bounds)])
    if kept is not None and kept == size and bounds[2] == 1:
        return x
    inputs = (vector([number]) for number in (start, stop, axis, step))
    return op("Slice", x, *inputs, gives=(x.dtype, (*x.shape[:axis], kept, *x.shape[axis + 1 :])))


def pick(x: Var, indices: Size, axis: int = 0) -> Var:
    """numpy's `take`."""
    axis = axis_of(axis, x.rank)
    at = cast(indices, INT64) if isinstance(indices, Var) else constant(indices, INT64)
    if at.value is not None and (size := x.shape[axis]) is not None:
        inside = bool(((-size <= at.value) & (at.value < size)).all())
        require(inside, f"an index lies outside axis {axis} of {shape_text(x.shape)}")
    shape = (*x.shape[:axis], *at.shape, *x.shape[axis + 1 :])
    return op("Gather", x, at, axis=axis, gives=(x.dtype, shape))


def padded(
    x: Var, amounts: Sequence[Sequence[Size]], value: Operand = 0, mode: str = "constant"
) -> Var:
    """`amounts` has (before, after) for each of the last axes. A negative one crops."""
    require(len(amounts) <= x.rank, f"it pads {len(amounts)} axes")
    pairs = [(0, 0)] * (x.rank - len(amounts)) + [(before, after) for before, after in amounts]
    if all(shape_from(pair) == (0, 0) for pair in pairs):
        return x
    shape = tuple(
        None if None in (parts := (size, *shape_from(pair))) else sum(parts)  # type: ignore[arg-type]
        for size, pair in zip(x.shape, pairs, strict=True)
    )
    require(all(size is None or size >= 0 for size in shape), "it crops more than there is")
    pads = vector([pair[side] for side in (0, 1) for pair in pairs])
    return op("Pad", x, pads, scalar(value, x.dtype), mode=mode, gives=(x.dtype, shape))


def reduce(kind: str, x: Var, axes: Iterable[int], keep: bool = False) -> Var:
    gone = sorted({axis_of(axis, x.rank) for axis in axes})
    if not gone:
        return reduce(kind, unsqueeze(x, [0]), [0])
    shape = tuple(1 if at in gone else n for at, n in enumerate(x.shape) if keep or at not in gone)
    return op(kind, x, vector(gone), keepdims=int(keep), gives=(x.dtype, shape))


def keep_where(x: Var, mask: Var) -> Var:
    """The rows of `x` for which a vector is true."""
    return op("Compress", x, mask, axis=0, gives=(x.dtype, (None, *x.shape[1:])))


def truth(x: Var) -> Var:
    return cast(x, BOOL)


def clamp(x: Var, low: Operand, high: Operand) -> Var:
    return op("Clip", x, scalar(low, x.dtype), scalar(high, x.dtype), gives=x.type)
