"""A number for each node, to colour a graph by."""

from collections.abc import Mapping
from dataclasses import dataclass
from heapq import nlargest
from typing import Literal

from layerscope.core.graph import Node
from layerscope.core.text import number_text, printable

SHOWN_NODES = 10


@dataclass(frozen=True, repr=False)
class Overlay:
    title: str
    values: Mapping[Node, float]
    unit: Literal["", "%", "bytes", "seconds", "count"] = ""
    rollup: Literal["max", "sum", "mean"] = "max"  # how a group's number follows from its nodes'
    logarithmic: bool = False

    def __repr__(self) -> str:
        highest = nlargest(SHOWN_NODES, self.values, key=self.values.__getitem__)
        unit = self.unit.removeprefix("count")
        lines = (f"{number_text(self.values[n]):>10} {unit}  {n.op} {n.name}" for n in highest)
        return "\n".join(map(printable, [f"{self.title}, highest first", *lines]))
