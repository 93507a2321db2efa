"""Part of a tensor as a table of its values."""

import re
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from layerscope.core.dtypes import Array
from layerscope.core.errors import UsageError
from layerscope.core.text import shape_text

INDEX = re.compile(r"(-?\d+)?(?::(-?\d+)?(?::(-?\d+)?)?)?")


@dataclass(frozen=True)
class Window:
    """Some rows and columns of a slice, each under its index in the whole tensor."""

    rows: list[str]
    columns: list[str]
    cells: list[list[Any]]
    size: tuple[int, int]  # of the whole slice, in rows and columns


def parse_index(text: str) -> tuple[Any, ...]:
    """As between NumPy's brackets, without evaluating anything."""
    parts: list[Any] = []
    for word in filter(None, re.sub(r"[\s\[\]]", "", text).split(",")):
        if word == "...":
            parts.append(...)
        elif match := INDEX.fullmatch(word):
            numbers = [None if number is None else int(number) for number in match.groups()]
            parts.append(slice(*numbers) if ":" in word else numbers[0])
        else:
            raise UsageError(f"`{word}` is no index. Write them as in `0, 3, :8, -4:`.")
    return tuple(parts)


def window(array: Array, index: Any, corner: tuple[int, int], size: tuple[int, int]) -> Window:
    """The last axis that is left runs across, and all others down."""
    parts = parse_index(index) if isinstance(index, str) else np.index_exp[index]
    if not all(part is ... or isinstance(part, int | np.integer | slice) for part in parts):
        raise UsageError("A tensor's table takes whole numbers and slices.")
    try:
        chosen = array[parts if ... in parts else (*parts, ...)]
    except (IndexError, ValueError) as error:
        raise UsageError(f"The tensor is {shape_text(array.shape)}: {error}.") from None
    at = parts.index(...) if ... in parts else len(parts)
    rest = parts[at + 1 :]
    whole = (*parts[:at], *[slice(None)] * (array.ndim - at - len(rest)), *rest)
    axes = [
        range(n)[part]
        for n, part in zip(array.shape, whole, strict=True)
        if isinstance(part, slice)
    ]
    while len(axes) > 1 and len(axes[-1]) == 1:  # A column of one would waste the width.
        axes.pop()
    *down, across = axes or [range(1)]
    heights = [len(axis) for axis in down]
    chosen = chosen.reshape(*heights, len(across))
    rows = range(prod(heights))[corner[0] :][: size[0]]
    columns = slice(corner[1], corner[1] + size[1])
    places = [np.unravel_index(row, heights) for row in rows]
    return Window(
        [",".join(str(axis[n]) for axis, n in zip(down, place, strict=True)) for place in places],
        list(map(str, across[columns])),
        [chosen[place][columns].tolist() for place in places],
        (prod(heights), len(across)),
    )
