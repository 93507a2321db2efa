"""A tensor's statistics, in one pass over blocks that fit the processor's cache."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from layerscope.core.dtypes import Array, is_float
from layerscope.core.program import Statistics

FLOAT32 = np.dtype(np.float32)
BLOCK = 1 << 18
THREADS = min(os.cpu_count() or 1, 4)
WORTH_SHARING = 3 * BLOCK
# Between these magnitudes a block's squares neither overflow nor vanish in float32.
SAFE_LOW, SAFE_HIGH = 1e-12, 1e15
EXACT_INTEGERS = 1 << 24  # in float32
# With less variance than this share of the mean square, subtracting the two loses digits.
CANCELS = 0.05


class _Summary(NamedTuple):
    """Of the finite values in part of a tensor, and counts of the rest."""

    finite: int = 0
    low: Any = math.inf
    high: Any = -math.inf
    mean: float = 0.0
    std: float = 0.0
    nans: int = 0
    infs: int = 0
    zeros: int = 0


def measure(array: Array) -> Statistics | None:
    """`None` for what has no order: strings and complex numbers."""
    if array.dtype.kind in "OUSc":
        return None
    flat = array.reshape(-1)
    if 0 < flat.size <= BLOCK:
        total = _summarise_block(flat)
    elif flat.size >= WORTH_SHARING and THREADS > 1:
        first, *others = np.array_split(flat, THREADS)
        jobs = [_helpers().submit(_summarise, part) for part in others]
        total = reduce(_merge, (job.result() for job in jobs), _summarise(first))
    else:
        total = _summarise(flat)
    if not total.finite:
        return Statistics(None, None, None, None, total.nans, total.infs, 0)
    return Statistics._make(total[1:])


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS - 1)


@cache
def _ones(dtype: Any) -> Array:
    return np.ones(BLOCK, dtype)


def _summarise(flat: Array) -> _Summary:
    blocks = (flat[start : start + BLOCK] for start in range(0, flat.size, BLOCK))
    return reduce(_merge, map(_summarise_block, blocks), _Summary())


def _summarise_block(block: Array) -> _Summary:
    if block.dtype is not FLOAT32 and block.dtype.kind not in "iu" and block.itemsize < 4:
        block = block.astype(np.float32 if is_float(block.dtype) else np.int8)
    # These stop at a NaN as the reductions do, and take less to call.
    low, high = block.item(block.argmin()), block.item(block.argmax())
    if not (math.isfinite(low) and math.isfinite(high)):
        finite, nans = block[np.isfinite(block)], int(np.count_nonzero(np.isnan(block)))
        return _summarise(finite)._replace(nans=nans, infs=block.size - finite.size - nans)
    if low == high:
        return _Summary(block.size, low, high, float(low), zeros=0 if low else block.size)
    zeros = int(np.count_nonzero(block == 0)) if low <= 0 <= high else 0
    peak, unit = max(-low, high), 1.0
    if not SAFE_LOW < peak < SAFE_HIGH:
        unit = 2.0 ** (math.frexp(peak)[1] - 1)
        block = block.astype(np.float64) / unit
    elif block.dtype.kind != "f":
        block = block.astype(np.float32 if peak < EXACT_INTEGERS else np.float64)
    mean, variance = _moments(block)
    if variance < CANCELS * mean * mean:
        centre = block.dtype.type(mean)
        shift, variance = _moments(block - centre)
        mean = float(centre) + shift
    std = math.sqrt(max(variance, 0.0))
    return _Summary(block.size, low, high, mean * unit, std * unit, 0, 0, zeros)


def _moments(block: Array) -> tuple[float, float]:
    mean = float(block.dot(_ones(block.dtype)[: block.size])) / block.size
    return mean, float(block.dot(block)) / block.size - mean * mean


def _merge(a: _Summary, b: _Summary) -> _Summary:
    """Chan's formula, on standard deviations so that huge values do not overflow."""
    finite = a.finite + b.finite
    share_b = b.finite / finite if finite else 0.0
    share_a = 1 - share_b
    weight = math.sqrt(share_a * share_b)
    return _Summary(
        finite,
        min(a.low, b.low),
        max(a.high, b.high),
        a.mean if a.finite and a.mean == b.mean else a.mean * share_a + b.mean * share_b,
        math.hypot(
            a.std * math.sqrt(share_a),
            b.std * math.sqrt(share_b),
            a.mean * weight - b.mean * weight,
        ),
        a.nans + b.nans,
        a.infs + b.infs,
        a.zeros + b.zeros,
    )
