"""Gathering and scattering. Both come down to positions along one axis."""

from collections.abc import Callable

from layerscope.formats.coreml.lowering.builder import INT64, Operand, Var, cast, each, op, where
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import (
    along,
    axis_of,
    count_up,
    expand,
    move_axis,
    pick,
    product,
    reduce,
    require,
    reshape,
    size_of,
    transpose,
    truth,
    unsqueeze,
    vector,
)
from layerscope.formats.coreml.operators.unary import identity

# ONNX's reduction, and what to do to the updates first.
SCATTER_MODES: dict[str, tuple[str, Callable[[Var], Var]]] = {
    "update": ("none", identity),
    "add": ("add", identity),
    "sub": ("add", lambda x: -x),
    "mul": ("mul", identity),
    "div": ("mul", lambda x: 1 / x),
    "max": ("max", identity),
    "min": ("min", identity),
}
OUT_OF_BOUNDS = "an index is negative or out of bounds"


def _positions(indices: Var, sizes: Operand, validate: bool) -> Var:
    """Counted from the start. `sizes` broadcasts against the indices."""
    indices = cast(indices, INT64)
    least = 0 if validate else -sizes
    require(
        (indices >= least) & (indices < sizes),
        OUT_OF_BOUNDS if validate else "an index is out of bounds",
    )
    return where(indices < 0, indices + sizes, indices)


def _rows(x: Var, indices: Var, batch_dims: int, validate: bool) -> tuple[Var, Var]:
    """`x` with its batch and indexed axes merged, and the row that each tuple of indices means."""
    depth = batch_dims + int(indices.sizes[-1])
    require(depth <= x.rank, f"its indices have {depth - batch_dims} coordinates")
    indexed = x.sizes[batch_dims:depth]
    steps = vector([product(indexed[at + 1 :]) for at in range(len(indexed))])
    rows = reduce("ReduceSum", _positions(indices, vector(indexed), validate) * steps, [-1])
    if batch_dims:
        batches = x.sizes[:batch_dims]
        firsts = count_up(product(batches)) * product(indexed)
        rows += reshape(firsts, [*batches, *[1] * (rows.rank - batch_dims)])
    return reshape(x, [product(x.sizes[:depth]), *x.sizes[depth:]]), rows


@layer("gather")
@operator("gather")
def gather(
    x: Var, indices: Var, axis: int = 0, batch_dims: int = 0, validate_indices: bool = False
) -> Var:
    axis = axis_of(axis, x.rank)
    if not batch_dims:
        return pick(x, _positions(indices, x.sizes[axis], validate_indices), axis)
    table, rows = _rows(
        move_axis(x, axis, batch_dims), unsqueeze(indices, [-1]), batch_dims, validate_indices
    )
    between = range(indices.rank, indices.rank + axis - batch_dims)
    order = [*range(batch_dims), *between, *range(batch_dims, indices.rank)]
    picked = pick(table, rows)
    return transpose(picked, [*order, *range(len(order), picked.rank)])


@layer("gatherND")
@operator("gather_nd")
def gather_nd(x: Var, indices: Var, batch_dims: int = 0, validate_indices: bool = False) -> Var:
    return pick(*_rows(x, indices, batch_dims, validate_indices))


@layer("gatherAlongAxis")
@operator("gather_along_axis")
def gather_along_axis(x: Var, indices: Var, axis: int = 0, validate_indices: bool = False) -> Var:
    axis = axis_of(axis, x.rank)
    require(indices.rank == x.rank, "the indices must have the tensor's rank")
    positions = _positions(indices, x.sizes[axis], validate_indices)
    return op("GatherElements", x, positions, axis=axis, gives=(x.dtype, indices.shape))


@layer("scatterAlongAxis")
@operator("scatter_along_axis")
def scatter_along_axis(
    data: Var,
    indices: Var,
    updates: Var,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Var:
    axis = axis_of(axis, data.rank)
    reduction, prepare = SCATTER_MODES[mode.lower().removeprefix("scatter_")]
    positions = _positions(indices, data.sizes[axis], validate_indices)
    return op(
        "ScatterElements",
        data,
        positions,
        prepare(updates),
        axis=axis,
        reduction=reduction,
        gives=data.type,
    )


@layer("scatter")
@operator("scatter")
def scatter(
    data: Var,
    indices: Var,
    updates: Var,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Var:
    axis, sizes = axis_of(axis, data.rank), data.sizes
    sizes[axis] = product(indices.sizes)
    positions = expand(along(indices, axis, data.rank), sizes)
    return scatter_along_axis(
        data, positions, reshape(updates, sizes), axis, mode, validate_indices
    )


@layer("scatterND")
@operator("scatter_nd")
def scatter_nd(
    data: Var, indices: Var, updates: Var, mode: str = "add", validate_indices: bool = False
) -> Var:
    return reshape(
        scatter(*_rows(data, indices, 0, validate_indices), updates, 0, mode), data.sizes
    )


@layer("whereNonZero")
@operator("non_zero")
def non_zero(x: Var) -> Var:
    return transpose(op("NonZero", truth(x), gives=(INT64, (x.rank, None))), [1, 0])


@layer("oneHot")
@operator("one_hot")
def one_hot(
    indices: Var,
    one_hot_vector_size: Var,
    axis: int = -1,
    on_value: float = 1,
    off_value: float = 0,
) -> Var:
    choices = along(count_up(size_of(one_hot_vector_size)), axis, indices.rank + 1)
    hot = each("Equal", unsqueeze(cast(indices, INT64), [axis]), choices)
    return where(hot, on_value, off_value)
