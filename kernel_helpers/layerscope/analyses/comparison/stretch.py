"""A row with the nodes that lead to it from the pairs before, which is where its cause lies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from layerscope.analyses.comparison.rows import Row, aligned
from layerscope.analyses.comparison.side import Side
from layerscope.analyses.families import MULTIPLYING, family, plain_name
from layerscope.analyses.seen import Seen
from layerscope.core.dtypes import Array
from layerscope.core.graph import Node

PASSING = ("layout", "quantise", "dequantise", "shape")
CERTAIN = {
    "attribute-differs", "channel-order", "float16-overflow", "image-scale", "input-scale",
    "inputs-differ", "quantisation-clips", "shape-differs", "weight-differs",
}  # fmt: skip


class Why(NamedTuple):
    """`text` is a sentence."""

    code: str
    node: Node | None
    text: str
    fix: str

    @property
    def is_rounding(self) -> bool:
        return self.code in ("quantisation", "rounding")

    @property
    def is_certain(self) -> bool:
        """Otherwise it may be a converter's way to reach the same result."""
        return self.code in CERTAIN


@dataclass
class Stretch:
    row: Row
    sides: tuple[Side, Side]
    ours: Sequence[Node]
    theirs: Sequence[Node]
    opsets: tuple[Mapping[str, int], Mapping[str, int]]  # empty for Core ML
    tolerance: float

    @property
    def tensors(self) -> tuple[Seen, Seen]:
        pair = self.row.pair
        return self.sides[0].tensors[pair.reference], self.sides[1].tensors[pair.candidate]

    @cached_property
    def arrays(self) -> tuple[Array, Array] | None:
        both = aligned(self.row.pair, *(tensor.borrowed() for tensor in self.tensors))
        return both and both[:2]

    @property
    def is_one_format(self) -> bool:
        return bool(self.opsets[0]) == bool(self.opsets[1])

    @cached_property
    def counterparts(self) -> list[tuple[Node, Node]]:
        """Nodes that do the same, in order."""
        left, found = list(self.ours), []
        for node in self.theirs:
            kind = family(node)
            has_kin = kind in (*MULTIPLYING, "batch norm") or (kind and not self.is_one_format)
            same = (own for own in left if plain_name(own.op) == plain_name(node.op))
            kin = (own for own in left if has_kin and family(own) == kind)
            if own := next(same, None) or next(kin, None):
                left.remove(own)
                found.append((own, node))
        return found

    @property
    def writer(self) -> Node | None:
        """The candidate's last node that computes something."""
        computing = (node for node in reversed(self.theirs) if family(node) not in PASSING)
        return next(computing, self.row.pair.candidate.producer)

    def nodes(self) -> Iterator[tuple[Node, Side, Node | None]]:
        """The candidate's first. With each: its side, and the node of the candidate to blame."""
        yield from ((node, self.sides[1], node) for node in self.theirs)
        yield from ((node, self.sides[0], self.writer) for node in self.ours)


def named(node: Node) -> str:
    return f"{node.op} `{node.name}`"
