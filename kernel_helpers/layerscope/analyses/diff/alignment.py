"""Which part of one outline is which of another.

Parts that are unique by some fingerprint pair first. Pairs then spread along the edges, to equal
neighbours before those that only share an operator.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import product

from layerscope.analyses.diff.outline import INPUT, OUTPUT, Link, Outline, Part, Weight

Key = Callable[[Part], Hashable]
Readers = Mapping[Part, list[tuple[Part, int]]]  # each with the place where it reads
PORTS = (INPUT, OUTPUT)
COMMUTATIVE = {"Add", "Mul", "Max", "Min", "Sum", "And", "Or", "add", "mul", "multiply"}


def sources(part: Part) -> Iterator[tuple[int, Link]]:
    return ((at, read) for at, read in enumerate(part.reads) if isinstance(read, Link))


def _label(part: Part) -> int:
    stored = [read.key if isinstance(read, Weight) else "" for read in part.reads]
    inner = tuple((name, weight.key) for name, weight in part.weights.items())
    return hash((part.op, part.domain, repr(part.settings), inner, *stored))


class Alignment:
    def __init__(self, before: Outline, after: Outline) -> None:
        self._sides = before.parts, after.parts
        everything = [*before.parts, *after.parts]
        self.readers: Readers = {part: [] for part in everything}
        for part in everything:
            for at, link in sources(part):
                self.readers[link.part].append((part, at))
        #: Both ways.
        self.partners: dict[Part, Part] = {}
        self._labels = {part: _label(part) for part in everything}
        self._operator: Key = lambda part: (part.op, part.domain)
        self._pair_ports()
        ports = {p: min(id(p), id(other)) for p, other in self.partners.items()}
        #: Equal for parts that compute the same from the same inputs.
        self.lineage = self._from_inputs(everything, lambda p: ports.get(p) or self._labels[p])
        shape = [
            spread(everything, lambda p: ports.get(p) or p.op)
            for spread in (self._from_inputs, self._from_outputs)
        ]
        self._pair_unique(lambda part: (shape[0][part], shape[1][part]))
        self._pair_unique(self.lineage.__getitem__)
        fate = self._from_outputs(everything, lambda p: ports.get(p) or self._labels[p])
        self._pair_unique(fate.__getitem__)
        self._spread(self._labels.__getitem__)
        self._pair_unique(self._labels.__getitem__)
        self._spread(self._labels.__getitem__)
        self._spread(self._operator)
        self._pair_unique(lambda part: (part.op, part.id))
        self._spread(self._operator)
        self._pair_in_order(self.lineage.__getitem__)

    def _pair(self, ours: Part, theirs: Part) -> None:
        self.partners[ours], self.partners[theirs] = theirs, ours

    def _groups(self, key: Key, ports: bool = False) -> Iterator[tuple[list[Part], list[Part]]]:
        groups: defaultdict[Hashable, tuple[list[Part], list[Part]]] = defaultdict(lambda: ([], []))
        for side, parts in enumerate(self._sides):
            for part in parts:
                if part not in self.partners and (part.op in PORTS) == ports:
                    groups[key(part)][side].append(part)
        yield from groups.values()

    def _pair_unique(self, key: Key) -> None:
        for ours, theirs in self._groups(key):
            if len(ours) == len(theirs) == 1:
                self._pair(ours[0], theirs[0])

    def _pair_in_order(self, key: Key, ports: bool = False) -> None:
        for group in self._groups(key, ports):
            for ours, theirs in zip(*group, strict=False):
                self._pair(ours, theirs)

    def _pair_ports(self) -> None:
        self._pair_in_order(lambda part: (part.op, part.name), ports=True)
        self._pair_in_order(self._labels.__getitem__, ports=True)
        self._pair_in_order(lambda part: part.op, ports=True)

    @staticmethod
    def _from_inputs(parts: list[Part], own: Key) -> dict[Part, int]:
        found: dict[Part, int] = {}
        for part in parts:
            reads = [(found.get(link.part, 0), link.slot) for _, link in sources(part)]
            found[part] = hash((own(part), *(sorted(reads) if part.op in COMMUTATIVE else reads)))
        return found

    def _from_outputs(self, parts: list[Part], own: Key) -> dict[Part, int]:
        found: dict[Part, int] = {}
        for part in reversed(parts):
            uses = ((found.get(reader, 0), at) for reader, at in self.readers[part])
            found[part] = hash((own(part), *sorted(uses)))
        return found

    def _spread(self, key: Key) -> None:
        pending = [part for part in self._sides[0] if part in self.partners]
        while pending:
            ours = pending.pop()
            for a, b in self._neighbours(ours, self.partners[ours], key):
                if a not in self.partners and b not in self.partners and a.op not in PORTS:
                    self._pair(a, b)
                    pending.append(a)

    def _neighbours(self, ours: Part, theirs: Part, key: Key) -> Iterator[tuple[Part, Part]]:
        """Those that are alike and in the same place, where there is no doubt."""

        def matches(
            groups: Iterable[Iterable[tuple[Part, int]]],
        ) -> Iterator[tuple[Part, Part]]:
            found: defaultdict[Hashable, tuple[set[Part], set[Part]]] = defaultdict(
                lambda: (set(), set())
            )
            for side, group in enumerate(groups):
                for part, at in group:
                    if part not in self.partners:
                        found[key(part), at][side].add(part)
            for a, b in found.values():
                yield from product(a, b) if len(a) == len(b) == 1 else ()

        both = (ours, theirs)
        yield from matches([(link.part, at) for at, link in sources(part)] for part in both)
        yield from matches(self.readers[part] for part in both)
