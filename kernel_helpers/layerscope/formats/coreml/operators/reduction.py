"""Reductions, running sums and sorting."""

from collections.abc import Callable, Sequence

from layerscope.formats.coreml.lowering.builder import INT64, Size, Var, add_step, constant, op
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import (
    axis_of,
    reduce,
    require,
    scalar,
    shape_from,
    size_of,
    vector,
)
from layerscope.formats.coreml.operators.unary import EPSILON, log

# By the names of the operator and the layer.
REDUCTIONS = {
    ("reduce_l1_norm", "reduceL1"): "ReduceL1",
    ("reduce_l2_norm", "reduceL2"): "ReduceL2",
    ("reduce_log_sum", "reduceLogSum"): "ReduceLogSum",
    ("reduce_log_sum_exp", "reduceLogSumExp"): "ReduceLogSumExp",
    ("reduce_max", "reduceMax"): "ReduceMax",
    ("reduce_mean", "reduceMean"): "ReduceMean",
    ("reduce_min", "reduceMin"): "ReduceMin",
    ("reduce_prod", "reduceProd"): "ReduceProd",
    ("reduce_sum", "reduceSum"): "ReduceSum",
    ("reduce_sum_square", "reduceSumSquare"): "ReduceSumSquare",
}
MODES = {
    "SUM": "ReduceSum", "AVG": "ReduceMean", "PROD": "ReduceProd", "SUMSQUARE": "ReduceSumSquare",
    "L1": "ReduceL1", "L2": "ReduceL2", "MAX": "ReduceMax", "MIN": "ReduceMin",
}  # fmt: skip


def _reduction(kind: str) -> Callable[..., Var]:
    def lower(
        x: Var, axes: Sequence[int] = (), keep_dims: bool = False, reduce_all: bool = False
    ) -> Var:
        return reduce(kind, x, axes if axes and not reduce_all else range(x.rank), keep_dims)

    return lower


for (_operator, _layer), _kind in REDUCTIONS.items():
    layer(_layer)(operator(_operator)(_reduction(_kind)))


def position_of(kind: str, x: Var, axis: int, keep: bool = False) -> Var:
    axis = axis_of(axis, x.rank)
    shape = (*x.shape[:axis], *[1] * keep, *x.shape[axis + 1 :])
    return op(kind, x, axis=axis, keepdims=int(keep), gives=(INT64, shape))


@operator("reduce_argmax")
def reduce_argmax(x: Var, axis: int = -1, keep_dims: bool = False, output_dtype: str = "") -> Var:
    return position_of("ArgMax", x, axis, keep_dims)


@operator("reduce_argmin")
def reduce_argmin(x: Var, axis: int = -1, keep_dims: bool = False, output_dtype: str = "") -> Var:
    return position_of("ArgMin", x, axis, keep_dims)


@layer("argMax")
def arg_max(x: Var, axis: int, remove_dim: bool) -> Var:
    return position_of("ArgMax", x, axis, not remove_dim)


@layer("argMin")
def arg_min(x: Var, axis: int, remove_dim: bool) -> Var:
    return position_of("ArgMin", x, axis, not remove_dim)


@layer("reduce")
def reduce_layer(x: Var, mode: str, axis: str, epsilon: float) -> Var:
    axes = ["CHW".index(letter) - 3 for letter in axis]
    if mode == "ARGMAX":
        require(len(axes) == 1, "ARGMAX takes one axis")
        return position_of("ArgMax", x, axes[0], keep=True)
    if mode == "LOGSUM":
        x, mode = log(x, epsilon or EPSILON), "SUM"
    return reduce(MODES[mode], x, axes, keep=True)


@layer("cumSum", exclusive="excludeFinalSum")
def cumulative_sum(x: Var, axis: Var, exclusive: bool, reverse: bool) -> Var:
    flags = {"exclusive": int(exclusive), "reverse": int(reverse)}
    return op("CumSum", x, scalar(axis, INT64), **flags, gives=x.type)


@operator("cumsum")
def cumsum(x: Var, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Var:
    return cumulative_sum(x, constant(axis_of(axis, x.rank)), exclusive, reverse)


def ranked(x: Var, count: Size, axis: int, ascending: bool = False) -> list[Var]:
    """The first values in order, and their positions."""
    axis = axis_of(axis, x.rank)
    require(count <= x.sizes[axis], f"it takes more values than axis {axis} has")
    shape = (*x.shape[:axis], *shape_from([count]), *x.shape[axis + 1 :])
    settings = {"axis": axis, "largest": int(not ascending)}
    return add_step("TopK", [x, vector([count])], [(x.dtype, shape), (INT64, shape)], settings)


@layer("topK", ascending="useBottomK")
@operator("topk")
def topk(
    x: Var,
    k: Var | int = 1,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: str = "",
) -> list[Var]:
    count = size_of(k)
    return ranked(x, x.sizes[axis] if shape_from([count]) == (-1,) else count, axis, ascending)


@operator("argsort")
def argsort(x: Var, axis: int = -1, ascending: bool = False) -> Var:
    return ranked(x, x.sizes[axis_of(axis, x.rank)], axis, ascending)[1]


@layer("argSort")
def arg_sort(x: Var, axis: int, descending: bool) -> Var:
    return argsort(x, axis, not descending)
