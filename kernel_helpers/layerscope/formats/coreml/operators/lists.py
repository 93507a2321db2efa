"""Lists and states. A list is one tensor, which grows as it is written."""

from collections.abc import Sequence
from typing import Any

from layerscope.formats.coreml.lowering.builder import FLOAT, INT64, Var
from layerscope.formats.coreml.lowering.registry import operator
from layerscope.formats.coreml.lowering.tensors import (
    full,
    larger,
    padded,
    reduce,
    require,
    reshape,
    scalar,
    size_of,
    with_rank,
)
from layerscope.formats.coreml.operators.indexing import gather, scatter


@operator("make_list")
def make_list(
    init_length: Var | int = 1,
    dynamic_length: bool = True,
    elem_shape: Sequence[Any] = (),
    dtype: str = "",
) -> Var:
    sizes = [0 if isinstance(size, str) else size for size in elem_shape]
    return full([size_of(init_length), *sizes], 0, FLOAT)


@operator("list_length")
def list_length(ls: Var) -> Var:
    return scalar(ls.sizes[0], INT64)


@operator("list_read")
def list_read(ls: Var, index: Var) -> Var:
    return gather(ls, reshape(index, []))


@operator("list_gather")
def list_gather(ls: Var, indices: Var) -> Var:
    return gather(ls, indices)


@operator("list_scatter")
def list_scatter(ls: Var, indices: Var, value: Var) -> Var:
    length = larger(ls.sizes[0], size_of(reduce("ReduceMax", indices, [0])) + 1)
    sizes = [length, *value.sizes[1:]]
    grown = padded(ls, [(0, new - old) for old, new in zip(ls.sizes, sizes, strict=True)])
    return scatter(reshape(grown, sizes), indices, value, mode="update")


@operator("list_write")
def list_write(ls: Var, index: Var, value: Var) -> Var:
    return list_scatter(
        ls, reshape(index, [1]), reshape(value, [1, *with_rank(value, ls.rank - 1).sizes])
    )


@operator("read_state")
def read_state(input: Var) -> Var:
    return input


@operator("write_state")
def write_state(input: Var, data: Var) -> Var:
    require(
        data.shape == input.shape or None in data.shape, "the data does not have the state's shape"
    )
    return reshape(data, input.sizes)
