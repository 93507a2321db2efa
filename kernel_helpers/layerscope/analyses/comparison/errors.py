"""How far apart two arrays are."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations
from math import inf, log10, prod, sqrt
from typing import Any

import numpy as np

from layerscope.core.dtypes import Array

BLOCK = 1 << 16
SAMPLE = 512
MOST_AXES = 6
MASKED = -9000  # Below this, a score before a softmax only says "leave me out".
# A channel counts if it reaches this share of the tensor's size, or this size.
CHANNEL_SHARE, CHANNEL_SIZE, CHANNEL_VALUES = 0.01, 0.01, 8


@dataclass(frozen=True)
class Errors:
    #: The largest difference of one value.
    absolute: float
    #: The norm of the difference, over that of the reference.
    relative: float
    cosine: float
    worst_channel: int | None = None
    #: The relative error within that channel.
    channel_error: float = 0.0

    @property
    def snr(self) -> float:
        """In decibels."""
        return -20 * log10(self.relative) if self.relative else inf


APART = Errors(inf, inf, 0.0)


def as_arrays(ours: Any, theirs: Any) -> tuple[Array, Array] | None:
    """Sequences and maps as numbers, and texts as 1 where they agree. `None` if they cannot be."""
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        if ours.size != theirs.size:
            return None
        if "O" in (ours.dtype.kind, theirs.dtype.kind) or "c" in (
            ours.dtype.kind,
            theirs.dtype.kind,
        ):
            same = ours.ravel() == theirs.ravel()
            return np.ones(same.shape), same.astype(float)
        return ours, theirs
    if isinstance(ours, dict) and isinstance(theirs, dict):
        if ours.keys() != theirs.keys():
            return None
        return as_arrays(*(_column([own[key] for key in ours]) for own in (ours, theirs)))
    members = [
        own if isinstance(own, list) else [own] * (own is not None) for own in (ours, theirs)
    ]
    if len(members[0]) != len(members[1]) or not any(
        isinstance(x, list | None) for x in (ours, theirs)
    ):
        return None
    parts = list(map(as_arrays, *members))
    if not all(parts):
        return None
    a, b = (np.concatenate([[], *(part[at].ravel() for part in parts if part)]) for at in (0, 1))
    return a, b


def _column(items: list[Any]) -> Array:
    return np.array(items, object if items and isinstance(items[0], str) else float)


def in_layout_of(ours: Array, theirs: Array, may_turn: bool) -> tuple[Array, bool]:
    """The candidate with its axes as the reference has them, and whether they had to be turned."""
    plain, sides = theirs.reshape(ours.shape), ours.squeeze().shape
    bare = theirs.squeeze()
    if not may_turn or sorted(sides) != sorted(bare.shape) or not 1 < bare.ndim <= MOST_AXES:
        return plain, False
    turns = [bare.transpose(order) for order in permutations(range(bare.ndim))][1:]
    options = [plain.squeeze(), *(turn for turn in turns if turn.shape == sides)]
    if len(options) == 1:
        return plain, False
    places = _sample_places(sides)
    with np.errstate(all="ignore"):
        wanted = ours.squeeze()[places].astype(float)
        gaps = [
            np.nan_to_num(abs(option[places] - wanted)).clip(max=1e30).sum() for option in options
        ]
    best = int(np.argmin(gaps))
    # A turn has to be clearly better, unless the shapes call for one.
    if gaps[best] > gaps[0] / 2:
        best = 0 if bare.shape == sides else 1 + int(np.argmin(gaps[1:]))
    return options[best].reshape(ours.shape), best > 0


@lru_cache(maxsize=64)
def _sample_places(shape: tuple[int, ...]) -> tuple[Array, ...]:
    return np.unravel_index(np.random.default_rng(0).integers(0, prod(shape), SAMPLE), shape)


def measure_errors(ours: Array, theirs: Array, axis: int | None, masks: bool = False) -> Errors:
    """Of arrays in one shape. NaN, infinities and `masks` that agree are left out."""
    if not ours.size:
        return Errors(0.0, 0.0, 1.0)
    shape = ours.shape
    blocks = (1, 1, -1) if axis is None else (prod(shape[:axis]), shape[axis], -1)
    a, b = ours.reshape(blocks), theirs.reshape(blocks)
    sums, absolute = np.zeros((3, a.shape[1])), 0.0
    rows, channels = max(BLOCK // a[0].size, 1), max(BLOCK // a.shape[2], 1)
    for row in range(0, len(a), rows):
        for channel in range(0, a.shape[1], channels):
            part = np.s_[row : row + rows, channel : channel + channels]
            own, largest = _sums(a[part], b[part], masks)
            sums[:, part[1]] += own
            absolute = max(absolute, largest)
    if absolute == inf:
        return APART
    power, noise, shared = map(float, sums.sum(1))
    other = max(power + 2 * shared + noise, 0)
    relative = sqrt(noise / power) if power else float(noise > 0)
    cosine = (power + shared) / sqrt(power) / sqrt(other) if power and other else float(not noise)
    errors = Errors(absolute, relative, max(min(cosine, 1), -1))
    count = a.size // a.shape[1]
    if a.shape[1] < 2 or count < CHANNEL_VALUES or not noise or not power:
        return errors
    floor = count * min(CHANNEL_SHARE**2 * power / a.size, CHANNEL_SIZE**2)
    within = np.sqrt(sums[1] / np.maximum(sums[0], floor))
    return Errors(absolute, relative, errors.cosine, int(within.argmax()), float(within.max()))


def _sums(a: Array, b: Array, masks: bool) -> tuple[Array, float]:
    """For each channel: of a², of (b − a)² and of a(b − a). Then the largest difference."""
    with np.errstate(all="ignore"):
        # float32 holds small integers exactly.
        if (a.dtype.kind in "iu" and a.itemsize > 2) or 8 in (a.itemsize, b.itemsize):
            return _careful_sums(a.astype(float), b.astype(float), masks)
        a, b = a.astype(np.float32, copy=False), b.astype(np.float32, copy=False)
        gap = b - a
        largest, power = float(max(gap.max(), -gap.min())), _products(a, a)
        is_plain = (
            largest < 1e15 and 1e-20 < power.max() < 1e30 and not (masks and a.min() < MASKED)
        )
        if not is_plain or 0 < largest < 1e-15:
            return _careful_sums(a.astype(float), b.astype(float), masks)
        if not largest:
            return np.outer([1, 0, 0], power), 0.0
        return np.stack([power, _products(gap, gap), _products(a, gap)]), largest


def _careful_sums(a: Array, b: Array, masks: bool) -> tuple[Array, float]:
    agree = (np.isnan(a) & np.isnan(b)) | (np.isinf(a) & (a == b))
    if masks:
        agree |= (a < MASKED) & (b < MASKED)
    a[agree] = b[agree] = 0
    gap = b - a
    sums = np.stack([_products(a, a), _products(gap, gap), _products(a, gap)])
    return sums, float(abs(gap).max()) if np.isfinite(gap).all() else inf


def _products(a: Array, b: Array) -> Array:
    sums: Array = np.einsum("ijk,ijk->j", a, b)
    return sums
