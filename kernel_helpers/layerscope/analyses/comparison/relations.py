"""How the values of one array follow from those of another, where that is simple."""

from typing import NamedTuple

import numpy as np

from layerscope.core.dtypes import Array
from layerscope.core.text import list_text, number_text

FIT = 0.02  # A relation explains the difference if it leaves at most this share of it.
SAMPLE = 1 << 16


class Relation(NamedTuple):
    """`text` completes "the candidate's ...". `code` is that of a finding about inputs."""

    code: str
    text: str
    fix: str


def relation(ours: Array, theirs: Array, axis: int | None) -> Relation | None:
    if not (ours.size > 1 and np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return None
    a, b = (_by_channel(array, axis) for array in (ours, theirs))
    gap, is_colour = np.linalg.norm(b - a), len(a) == 3
    orders = [(a, False)] + [(a[::-1], True)] * is_colour
    for fit in (_as_it_is, _one_scale, _own_scales):
        for own, swapped in orders:
            scale, shift = fit(own, b)
            left = np.linalg.norm(b - own * scale - shift)
            if left <= FIT * min(gap, np.linalg.norm(b - b.mean())) and np.all(scale):
                return _scaled(own, b, scale.ravel(), shift.ravel(), swapped)
    ours, theirs = ours.astype(float), theirs.astype(float)
    allowed = FIT * np.linalg.norm(theirs - ours)
    for at in range(ours.ndim):
        if np.linalg.norm(np.flip(ours, at) - theirs) <= allowed:
            return Relation(
                "inputs-differ", f"values are mirrored along axis {at}", "Do not flip it."
            )
    if np.linalg.norm(np.sort(ours, None) - np.sort(theirs, None)) <= allowed / 100:
        fix = "Look for a reshape where a transpose belongs, or the reverse."
        return Relation("inputs-differ", "values are the same ones in another order", fix)
    return None


def _by_channel(array: Array, axis: int | None) -> Array:
    rows = array.reshape(1, -1) if axis is None else np.moveaxis(array, axis, 0)
    rows = rows.reshape(len(rows), -1)
    return rows[:, :: max(rows.size // SAMPLE, 1) | 1].astype(float)


def _as_it_is(a: Array, b: Array) -> tuple[Array, Array]:
    return np.ones(1), np.zeros(1)


def _one_scale(a: Array, b: Array) -> tuple[Array, Array]:
    return _line(a.reshape(1, -1), b.reshape(1, -1))


def _own_scales(a: Array, b: Array) -> tuple[Array, Array]:
    return _line(a, b) if len(a) <= 4 < a.shape[1] else _as_it_is(a, b)


def _line(a: Array, b: Array) -> tuple[Array, Array]:
    """The least-squares line of each row."""
    centred = a - a.mean(1, keepdims=True)
    spread = (centred**2).sum(1, keepdims=True)
    scale = (centred * b).sum(1, keepdims=True) / np.where(spread, spread, 1)
    return scale, b.mean(1, keepdims=True) - scale * a.mean(1, keepdims=True)


def factor_text(number: float) -> str:
    inverse = 1 / number if number else 0
    is_fraction = inverse > 10 and abs(inverse - round(inverse * 2) / 2) < 1e-4 * inverse
    return f"1/{number_text(inverse)}" if is_fraction else number_text(float(number))


def _scaled(a: Array, b: Array, scale: Array, shift: Array, swapped: bool) -> Relation:
    parts = ["channels are in reverse order (BGR against RGB)"] * swapped
    fixes = [
        "Swap the red and blue channels. OpenCV reads BGR, and most other libraries RGB."
    ] * swapped
    scales, shifts = abs(scale - 1).max() > 1e-4, abs(shift).max() > 1e-3 * b.std()
    if scales or shifts:
        times = f" times {list_text(map(factor_text, scale))}" * bool(scales)
        plus = f" plus {list_text(number_text(float(n)) for n in shift)}" * bool(shifts)
        ranges = [f"{number_text(float(x.min()))} to {number_text(float(x.max()))}" for x in (b, a)]
        parts.append(f"values are the reference's{times}{plus} ({ranges[0]}, against {ranges[1]})")
        fixes.append("Scale both alike.")
    return Relation(
        "channel-order" if swapped else "input-scale", ", and its ".join(parts), " ".join(fixes)
    )
