"""Pooling."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from layerscope.formats.coreml.lowering.builder import Var, each, op
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import (
    full,
    larger,
    padded,
    reduce,
    shape_from,
    smaller,
)
from layerscope.formats.coreml.operators.windows import (
    Pads,
    flat_pads,
    layer_padding,
    volume_padding,
    volume_settings,
    window_counts,
    window_pads,
)
from layerscope.formats.coreml.settings import Settings


def _pool(
    kind: str,
    x: Var,
    kernel: Sequence[int],
    strides: Sequence[int],
    pad_type: str,
    pad: Sequence[int],
    ceil_mode: bool = False,
    exclude_padding: bool = False,
) -> Var:
    kernel, strides = list(kernel), list(strides or [1] * len(kernel))
    pads = window_pads(x, kernel, strides, pad_type, pad)
    overhangs: Pads = _overhangs(x, kernel, strides, pads) if ceil_mode else [(0, 0)] * len(kernel)
    whole = [
        (before, after + more) for (before, after), (_, more) in zip(pads, overhangs, strict=True)
    ]
    sizes = shape_from(window_counts(x, kernel, strides, whole))

    def slide(kind: str, x: Var, pads: Pads, fill: float, **more: int) -> Var:
        fixed = flat_pads(pads)
        if not fixed or any(not 0 <= p < k for p, k in zip(fixed, kernel * 2, strict=True)):
            x, fixed = padded(x, pads, fill), [0, 0] * len(kernel)
        gives = (x.dtype, (*x.shape[:2], *sizes))
        return op(kind, x, kernel_shape=kernel, strides=strides, pads=fixed, **more, gives=gives)

    def mean(x: Var, pads: Pads = whole) -> Var:
        return slide("AveragePool", x, pads, 0, count_include_pad=1)

    if kind == "MAX":
        return slide("MaxPool", x, whole, -np.inf)
    if kind == "L2":
        return each("Sqrt", mean(x * x) * prod(kernel))
    uncounted = whole if exclude_padding else overhangs
    if _are_zero(uncounted):
        return mean(x)
    ones = full([1, 1, *x.sizes[2:]], 1, x.dtype)
    return mean(x) / mean(ones if exclude_padding else padded(ones, pads, 1), uncounted)


def _are_zero(pads: Pads) -> bool:
    return all(shape_from(pair) == (0, 0) for pair in pads)


def _overhangs(x: Var, kernel: Sequence[int], strides: Sequence[int], pads: Pads) -> Pads:
    """How far a last, partial window reaches. With any padding, it must start in the input."""
    overhangs: Pads = []
    for size, span, stride, (before, after) in zip(x.sizes[2:], kernel, strides, pads, strict=True):
        last = (size + before + after - span + stride - 1) // stride
        if not _are_zero(pads):
            last = smaller(last, larger(last - 1, (size + before - 1) // stride))
        overhangs.append((0, last * stride + span - size - before - after))
    return overhangs


def _pool_operator(kind: str) -> Callable[..., Var]:
    def lower(
        x: Var,
        kernel_sizes: Sequence[int],
        pad_type: str,
        strides: Sequence[int] = (),
        pad: Sequence[int] = (),
        ceil_mode: bool = False,
        exclude_padding_from_average: bool = False,
    ) -> Var:
        return _pool(
            kind, x, kernel_sizes, strides, pad_type, pad, ceil_mode, exclude_padding_from_average
        )

    return lower


for _name, _kind in {"avg_pool": "AVERAGE", "l2_pool": "L2", "max_pool": "MAX"}.items():
    operator(_name)(_pool_operator(_kind))


@layer("globalPooling3d", rank=5, kind="type")
def global_pooling(x: Var, kind: str) -> Var:
    reduction = {"MAX": "ReduceMax", "AVERAGE": "ReduceMean", "L2": "ReduceL2"}[kind]
    return reduce(reduction, x, range(2, x.rank), keep=True)


@layer("pooling", rank=4, images=True, kind="type")
def pooling(x: Var, kind: str, settings: Settings) -> Var:
    if settings.globalPooling:
        return global_pooling(x, kind)
    pad_type, pad = layer_padding(settings.valid, settings.same)
    if last := settings.includeLastPixel:
        pad = [amount for amount in last.paddingAmounts for _ in range(2)]
    window = (settings.kernelSize or [3, 3], settings.stride)
    return _pool(kind, x, *window, pad_type, pad, bool(last), settings.avgPoolExcludePadding)


@layer("pooling3d", rank=5, kind="type")
def pooling_3d(x: Var, kind: str, settings: Settings, count_exclude_padding: bool) -> Var:
    kernel, strides = (volume_settings(settings, name) for name in ("kernel", "stride"))
    return _pool(kind, x, kernel, strides, *volume_padding(settings), False, count_exclude_padding)
