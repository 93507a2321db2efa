"""What Core ML says of a model's input or output, beyond its dtype and shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from layerscope.core.text import list_text, shape_text

# An image is held as 1×C×H×W, with its channels in the model's order.
Colours = Literal["RGB", "BGR", "grey", "float16 grey"]


@dataclass(frozen=True, slots=True)
class Feature:
    usual: tuple[int, ...] | None = None  # the shape that it has unless it is given another
    choices: tuple[tuple[int, ...], ...] = ()
    ranges: tuple[tuple[int, int | None], ...] = ()  # for each axis, both ends included
    colours: Colours | None = None
    stacks: bool = False  # A rank-5 network also takes a batch or a sequence of it.
    default: float | None = None  # what fills it when it is left out
    is_state: bool = False
    is_list: bool = False

    def admits(self, shape: Sequence[int | None]) -> bool:
        """`None` is a size that may be anything."""
        if self.stacks and self.usual:
            rank = len(self.usual)
            if rank == 1 and len(shape) == 5 and tuple(shape[3:]) == (1, 1):
                shape = shape[:3]
            shape = shape[-rank:] if len(shape) <= rank + 2 else shape
        shapes = self.choices or ([] if self.usual is None else [self.usual])
        allowed: Sequence[Sequence[tuple[int, int | None]]]
        allowed = [self.ranges] if self.ranges else [[(n, n) for n in s] for s in shapes]
        return not allowed or any(_within(shape, ranges) for ranges in allowed)

    @property
    def flexibility(self) -> str:
        """The shapes that it may have, if there are several."""
        if len(self.choices) > 1:
            return "one of " + list_text(map(shape_text, self.choices))
        spans = (
            str(low) if low == high else f"{low}–{'any' if high is None else high}"
            for low, high in self.ranges
        )
        return " × ".join(spans) if any(low != high for low, high in self.ranges) else ""


def _within(shape: Sequence[int | None], ranges: Sequence[tuple[int, int | None]]) -> bool:
    return len(shape) == len(ranges) and all(
        size is None or (low <= size and (high is None or size <= high))
        for size, (low, high) in zip(shape, ranges, strict=True)
    )
