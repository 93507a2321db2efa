"""Which tensor of the candidate stands for which of the reference.

Statistics do not depend on layout, so they find a tensor that a converter has transposed.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from math import hypot, inf
from typing import Literal

import numpy as np

from layerscope.analyses.comparison.side import Side
from layerscope.analyses.families import family, is_unscaled, plain_name
from layerscope.analyses.seen import Seen
from layerscope.core.dtypes import Array, is_float
from layerscope.core.graph import Node, Value

How = Literal["input", "output", "name", "values", "structure"]

EQUAL = {"float32": 1e-4, "float16": 3e-3, "bfloat16": 1e-2, "quantised": 1e-3}
NEAR = 0.1
SEARCH_REACH = 200  # tensors past the last pairs
LOOKAHEAD = 12
SHIFTED_NAMES = 0.2  # If values contradict this share of the names, those are generated numbers.
AFFINE = ("batch norm", "arithmetic")


@dataclass(frozen=True)
class Pair:
    reference: Value
    candidate: Value
    how: How


def pair_ports(
    ours: Sequence[Value], theirs: Sequence[Value], fits: Callable[[Value, Value], float]
) -> dict[Value, Value]:
    """For each of `theirs`, one of `ours`: by name, and then the best fit in order."""
    named = {_spelling(port.name): port for port in ours}
    found = {port: named[name] for port in theirs if (name := _spelling(port.name)) in named}
    left = [port for port in ours if port not in found.values()]
    options = [(fits(a, b), a, b) for b in theirs if b not in found for a in left]
    for misfit, own, port in sorted(options, key=lambda option: option[0]):
        if port not in found and own in left and (misfit < inf or len(options) == 1):
            found[port] = own
            left.remove(own)
    return found


def _spelling(name: str) -> str:
    """Core ML turns what an identifier cannot hold into underscores."""
    return re.sub(r"\W", "_", name)


def _summary(tensor: Seen) -> tuple[float, ...] | None:
    own = tensor.statistics
    if own is None or own.mean is None or own.std is None or own.min is None or own.max is None:
        return None
    return own.mean, own.std, own.min, own.max


def distances(ours: object, theirs: object) -> Array:
    """Between summaries, relative to their spread. Extremes weigh less, as they move more."""
    a, b = np.asarray(ours, float), np.asarray(theirs, float)
    with np.errstate(all="ignore"):
        gap, size = abs(a - b), np.maximum(abs(a), abs(b))
        moments = gap[..., :2].max(-1) / np.hypot(size[..., 0], size[..., 1])
        extremes = gap[..., 2:].max(-1) / size[..., 2:].max(-1)
        return np.asarray(np.nan_to_num(np.maximum(moments, extremes / 3)))


def _sides(shape: Sequence[int]) -> list[int]:
    return sorted(size for size in shape if size != 1)


class Pairing:
    def __init__(self, reference: Side, candidate: Side, inputs: Mapping[Value, Value]) -> None:
        """`inputs` gives the reference's for each of the candidate's."""
        self._reference, self._candidate = reference, candidate
        self._partners: dict[Value, Value] = {}  # by the candidate's
        self._taken: set[Value] = set()
        self._hows: dict[Value, How] = {}
        for theirs, ours in inputs.items():
            self._pair_input(ours, theirs)
        own, other = (
            [v for v in s.graph.main.outputs if v in s.tensors] for s in (reference, candidate)
        )
        for theirs, ours in pair_ports(own, other, self._misfit).items():
            self._add(ours, theirs, "output")
        self._by_names_and_values()
        for value in candidate.tensors:
            if value not in self._partners:
                self._by_structure(value)

    @property
    def pairs(self) -> list[Pair]:
        """In the candidate's run order."""
        paired = (value for value in self._candidate.tensors if value in self._partners)
        return [Pair(self._partners[value], value, self._hows[value]) for value in paired]

    def _add(self, ours: Value, theirs: Value, how: How) -> None:
        if theirs not in self._partners:
            self._partners[theirs], self._hows[theirs] = ours, how
            self._taken.add(ours)

    def _distance(self, ours: Value, theirs: Value) -> float:
        a, b = _summary(self._reference.tensors[ours]), _summary(self._candidate.tensors[theirs])
        return float(distances(a, b)) if a and b else 1.0

    def _misfit(self, ours: Value, theirs: Value) -> float:
        a, b = self._reference.tensors[ours], self._candidate.tensors[theirs]
        if a.kind != "tensor" or b.kind != "tensor":
            return 1.0 if "tensor" not in (a.kind, b.kind) else inf
        return self._distance(ours, theirs) if self._fits(ours, theirs) else inf

    def _fits(self, ours: Value, theirs: Value) -> bool:
        a, b = self._reference.tensors[ours], self._candidate.tensors[theirs]
        if a.dtype is None or b.dtype is None or (a.dtype == object) != (b.dtype == object):
            return False
        # Codes of 8 bits are no stand-in for the numbers that they were made from.
        coded = is_float(a.dtype) != is_float(b.dtype) and "quantise" in (
            family(a.node),
            family(b.node),
        )
        return not coded and self._reference.size(ours) == self._candidate.size(theirs)

    def _pair_input(self, ours: Value, theirs: Value) -> None:
        """A Core ML image is scaled inside the model, and stands for a tensor only after that."""
        if ours not in self._reference.tensors or theirs not in self._candidate.tensors:
            return
        options = [(ours, theirs)]
        if ours.type.colours and not theirs.type.colours:
            options = [(own, theirs) for own in _scalings(self._reference, ours)]
        elif theirs.type.colours and not ours.type.colours:
            options = [(ours, own) for own in _scalings(self._candidate, theirs)]
        best = min(reversed(options), key=lambda option: self._distance(*option))
        self._add(*(best if self._distance(*best) < NEAR else options[-1]), "input")

    def _by_names_and_values(self) -> None:
        reference, candidate = self._reference, self._candidate
        ids = {_spelling(value.id): value for value in reference.tensors}
        ids |= {value.id: value for value in reference.tensors}
        named = {
            value: ours
            for value in candidate.tensors
            if (ours := ids.get(value.id) or ids.get(_spelling(value.id)))
            and self._may_be(ours, value)
        }
        equals = dict(self._equal_values())
        judged = [named[value] in equals[value] for value in named if value in equals]
        if judged.count(False) > SHIFTED_NAMES * len(judged):
            named = {value: ours for value, ours in named.items() if ours in equals.get(value, ())}
        for value, ours in named.items():
            if ours in equals.get(value, [ours]) or self._kind(ours, value):
                self._add(ours, value, "name")
        # Those that fit best go first, so that a reshaped copy does not take the original's place.
        options = (
            (self._unlike(ours, value), ours, value)
            for value, group in equals.items()
            if value not in self._partners
            for ours in group
            if ours not in self._taken and self._fits(ours, value)
        )
        for _, ours, value in sorted(options, key=lambda option: option[0]):
            if ours not in self._taken:
                self._add(ours, value, "values")

    def _may_be(self, ours: Value, theirs: Value) -> bool:
        """Whether a shared name is to be believed."""
        if not self._fits(ours, theirs):
            return False
        if self._kind(ours, theirs):
            return True
        # A quantiser takes over a ReLU's work, and the tensor before it takes the ReLU's name.
        after = self._candidate.next_alone(theirs), self._reference.next_alone(ours)
        is_clipped = any(value and family(value.producer) == "quantise" for value in after)
        lows = (
            _summary(t) for t in (self._reference.tensors[ours], self._candidate.tensors[theirs])
        )
        if is_clipped and len({low and low[2] < 0 for low in lows}) > 1:
            return False
        return self._distance(ours, theirs) < 3 * NEAR or self._is_worded(theirs.name)

    @staticmethod
    def _is_worded(name: str) -> bool:
        return not re.fullmatch(r"(input|x|var|val|tensor|blob|onnx::\w+)?[\d._]*", name)

    @staticmethod
    def _kind(ours: Value, theirs: Value) -> bool:
        a, b = ours.producer, theirs.producer
        if a is None or b is None:
            return a is b
        return plain_name(a.op) == plain_name(b.op) or family(a) == family(b) != ""

    def _unlike(self, ours: Value, theirs: Value) -> tuple[bool, ...]:
        a, b = self._reference.tensors[ours].shape, self._candidate.tensors[theirs].shape
        return _sides(a) != _sides(b), not self._kind(ours, theirs), a != b

    def _equal_values(self) -> Iterator[tuple[Value, list[Value]]]:
        """For each tensor of the candidate, those of the reference with its very statistics."""
        limit = max(EQUAL[self._reference.precision], EQUAL[self._candidate.precision])
        groups = defaultdict(list)
        for value, tensor in self._reference.tensors.items():
            if (summary := _summary(tensor)) and summary[1]:
                groups[self._reference.size(value)].append((summary[1], value, summary))
        tables = {}
        for size, group in groups.items():
            spreads, values, summaries = zip(*sorted(group, key=lambda e: e[0]), strict=True)
            tables[size] = np.array(spreads), values, np.array(summaries)
        for value, tensor in self._candidate.tensors.items():
            if (summary := _summary(tensor)) and (table := tables.get(self._candidate.size(value))):
                reach = 2 * limit * hypot(*summary[:2])
                start, end = table[0].searchsorted([summary[1] - reach, summary[1] + reach])
                apart = distances(table[2][start:end][:SEARCH_REACH], summary)
                if apart.size and apart.min() < limit:
                    best = np.flatnonzero(apart <= apart.min() + 1e-6)
                    found = [table[1][start + at] for at in best]
                    yield value, sorted(found, key=self._reference.order.__getitem__)

    def _by_structure(self, value: Value) -> None:
        """Among what follows the latest pair before it, by as many convolutions and products."""
        reference, candidate = self._reference, self._candidate
        before = candidate.nearest(value, self._partners) if value in candidate.depths else []
        nodes = candidate.between(value, self._partners)
        if not before or len(nodes) > SEARCH_REACH:
            return
        anchor = max(before, key=lambda own: (candidate.depths[own], candidate.order[own]))
        start, kinds = self._partners[anchor], [family(node) for node in nodes]
        if kinds == ["quantise", "dequantise"] and self._fits(start, value):
            self._add(self._clipped(start, value), value, "structure")  # It is that one, rounded.
            return
        if _is_unfinished(candidate, value):
            return
        depth = reference.depths[start] + candidate.depths[value] - candidate.depths[anchor]
        options: list[tuple[float, Value]] = []
        for ours in _following(reference, start, self._taken, depth + 1):
            if self._fits(ours, value) and not _is_unfinished(reference, ours):
                distance = self._distance(ours, value)
                is_level = reference.depths[ours] == depth
                role = _role(reference.between(ours, self._taken)) if is_level else None
                alike = role == _role(nodes) and not self._unlike(ours, value)[0]
                if alike or distance < (NEAR if is_level else NEAR / 10):
                    options.append((min(distance, NEAR) + NEAR / 10 * (not alike), ours))
        if options:
            best = min(options, key=lambda option: option[0])[1]
            if not self._has_better(best, value):
                self._add(best, value, "structure")

    def _has_better(self, ours: Value, theirs: Value) -> bool:
        """Whether a later tensor of the candidate is far more like it, or only better shaped."""
        side, distance = self._candidate, self._distance(ours, theirs)
        is_misshapen = self._unlike(ours, theirs)[0]
        for own in islice(_following(side, theirs, self._partners, side.depths[theirs]), LOOKAHEAD):
            is_reshaped = is_misshapen and not self._unlike(ours, own)[0]
            limit = distance + 1e-6 if is_reshaped else min(distance / 2, NEAR)
            if self._fits(ours, own) and self._distance(ours, own) < limit:
                return True
        return False

    def _clipped(self, ours: Value, theirs: Value) -> Value:
        """The ReLU after it, if the quantiser does that one's work."""
        after = self._reference.next_alone(ours)
        if after in self._reference.tensors and after and after not in self._taken:
            is_activation = family(after.producer) == "pointwise" and self._fits(after, theirs)
            if is_activation and self._distance(after, theirs) < self._distance(ours, theirs):
                return after
        return ours


def _following(side: Side, start: Value, paired: Container[Value], deepest: int) -> Iterator[Value]:
    """The unpaired tensors after it, nearest first."""
    pending, seen = deque([start]), {start}
    while pending and len(seen) < SEARCH_REACH:
        for value in side.flow.followers[pending.popleft()]:
            if value not in seen and side.depths.get(value, inf) <= deepest:
                seen.add(value)
                pending.append(value)
                if value in side.tensors and value not in paired:
                    yield value


def _role(nodes: Sequence[Node]) -> str:
    """What a stretch of nodes ends with, not counting what a converter may fold or insert."""
    kinds = [family(node) or node.op for node in nodes]
    passing = (*AFFINE, "layout", "quantise", "dequantise")
    return next(
        (kind for kind in reversed(kinds) if kind not in passing), kinds[-1] if kinds else ""
    )


def _is_affine(side: Side, value: Value) -> bool:
    live = [source for source in side.flow.sources[value] if source in side.flow.live]
    return family(value.producer) in AFFINE and len(live) == 1 and value in side.tensors


def _is_unfinished(side: Side, value: Value) -> bool:
    """A bias or batch norm follows, which the other model may have folded in. Or a scale does."""
    after = side.next_alone(value)
    return is_unscaled(value) or (after is not None and _is_affine(side, after))


def _scalings(side: Side, port: Value) -> list[Value]:
    """An image, then each step that scales it."""
    chain = [port]
    while (after := side.next_alone(chain[-1])) and _is_affine(side, after):
        chain.append(after)
    own = [v for v in chain if v.name.endswith((":preprocessed", "__scaled__", "__biased__"))]
    return chain[: chain.index(own[-1]) + 1] if own else chain[:1]
