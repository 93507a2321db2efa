"""From two aligned outlines to findings, one for each change."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np

from layerscope.analyses.comparison.errors import measure_errors
from layerscope.analyses.diff.alignment import COMMUTATIVE, PORTS, Alignment, sources
from layerscope.analyses.diff.attributes import changed_attributes, setting_text
from layerscope.analyses.diff.outline import ARGUMENT, Link, Outline, Part, Weight
from layerscope.core.finding import Finding, Severity
from layerscope.core.text import count_text, list_text, number_text, share_text

ROUNDING = 1e-6  # Weights that move by less than this share only went through other arithmetic.
SHOWN_PARTS = 4


@dataclass(frozen=True)
class Change:
    finding: Finding
    before: list[Part] = field(default_factory=list)
    after: list[Part] = field(default_factory=list)


def change_at(
    code: str, message: str, before: list[Part], after: list[Part], severity: Severity = "warning"
) -> Change:
    message = f"{message[0].upper()}{message[1:]}."
    node = next((part for part in after if part.op not in (*PORTS, ARGUMENT)), None)
    port = after[0].id.removesuffix("#output") if after and not node else None
    return Change(Finding(code, message, "", severity).at(node, port), before, after)


class Changes:
    def __init__(self, before: Outline, after: Outline) -> None:
        self.before, self.after = before, after
        self.alignment = Alignment(before, after)
        self.partners = self.alignment.partners
        self._told: set[tuple[Weight, Weight]] = set()
        self._rounded: list[Part] = []
        self.renamed = sum(
            part.name != self.partners[part].name for part in after.parts if part in self.partners
        )

    def all(self) -> list[Change]:
        """Those of nodes in run order, then versions, and last what changes no result."""
        places = {part: at for at, part in enumerate(self.after.parts)}
        found = [*self._unpaired()]
        for part in self.after.parts:
            found += self._of_pair(self.partners[part], part) if part in self.partners else ()
        found.sort(key=lambda change: self._place(change, places))
        for name, was, now in changed_entries(self.before.versions, self.after.versions):
            found.append(
                change_at("version-changed", f"The {name} is {now}, and was {was}", [], [])
            )
        if self._rounded:
            message = f"Rounding moved {count_text(len(self._rounded), 'weight')}"
            found.append(change_at("weight-rounded", message, [], self._rounded[:1], "info"))
        found += self._descriptions()
        if self.renamed and not found:
            found.append(
                change_at(
                    "renamed",
                    f"Only the names of {count_text(self.renamed, 'node')} differ",
                    [],
                    [],
                    "info",
                )
            )
        return sorted(found, key=lambda change: change.finding.severity == "info")

    def _place(self, change: Change, places: Mapping[Part, int]) -> float:
        if change.after:
            return places[change.after[0]]
        readers = (reader for part in change.before for reader, _ in self.alignment.readers[part])
        return min(
            (places[self.partners[r]] - 0.5 for r in readers if r in self.partners),
            default=len(places),
        )

    def _descriptions(self) -> Iterator[Change]:
        if made := [
            f"{name} {now} (was {was})"
            for name, was, now in changed_entries(self.before.producers, self.after.producers)
        ]:
            yield change_at("producer-changed", f"It was made by {list_text(made)}", [], [], "info")
        stamps = {*self.before.producers.values(), *self.after.producers.values()}
        keys = [
            f"`{key}`"
            for key, _, now in changed_entries(self.before.metadata, self.after.metadata)
            if now.rpartition("==")[2] not in stamps
        ]
        if keys:
            yield change_at(
                "metadata-changed", f"The metadata differs in {list_text(keys)}", [], [], "info"
            )

    def _of_pair(self, ours: Part, theirs: Part) -> Iterator[Change]:
        """One finding for all that changed about a node."""
        if theirs.op in PORTS and ours.name != theirs.name:
            message = f"{ours.title} is now called `{theirs.name}`"
            yield change_at("renamed", message, [ours], [theirs], "info")
        found: list[tuple[str, str]] = []
        settings = ours.settings, theirs.settings
        opsets = self.before.opset(ours.domain), self.after.opset(theirs.domain)
        if settings[0] != settings[1]:
            for name, was, now in changed_attributes(ours.op, ours.domain, settings, opsets):
                text = f"`{name}` is {setting_text(now)}, and was {setting_text(was)}"
                if theirs.op in PORTS:
                    found.append(("interface-changed", f"it is {now}, and was {was}"))
                else:
                    found.append(("attribute-changed", text))
        for name in dict.fromkeys([*ours.weights, *theirs.weights]):
            found += self._of_reads(
                ours.weights.get(name), theirs.weights.get(name), f"`{name}`", theirs
            )
        reads = theirs.reads
        if (
            theirs.op in COMMUTATIVE
            and len(reads) == 2
            and self._fit(ours, reads[::-1]) > self._fit(ours, reads)
        ):
            reads = reads[::-1]
        for at, (a, b) in enumerate(zip_longest(ours.reads, reads)):
            found += self._of_reads(a, b, f"input {at}", theirs)
        if found:
            texts = [text for _, text in found]
            texts[SHOWN_PARTS:] = [f"and {len(texts) - SHOWN_PARTS} more"] * (
                len(texts) > SHOWN_PARTS
            )
            yield change_at(found[0][0], f"{theirs.title}: {'; '.join(texts)}", [ours], [theirs])

    def _fit(self, ours: Part, reads: list[Link | Weight | None]) -> int:
        return sum(
            self._same(a, b) + (type(a) is type(b)) for a, b in zip(ours.reads, reads, strict=False)
        )

    def _same(self, ours: Link | Weight | None, theirs: Link | Weight | None) -> bool:
        if isinstance(ours, Link) and isinstance(theirs, Link):
            lineage = self.alignment.lineage
            is_twin = lineage[ours.part] == lineage[theirs.part]
            return ours.slot == theirs.slot and (
                self.partners.get(ours.part) is theirs.part or is_twin
            )
        if isinstance(ours, Weight) and isinstance(theirs, Weight):
            return ours.key == theirs.key
        return ours is theirs

    def _of_reads(
        self, ours: Link | Weight | None, theirs: Link | Weight | None, place: str, reader: Part
    ) -> Iterator[tuple[str, str]]:
        # An added or removed node has a finding of its own, which this would repeat.
        links = (read for read in (ours, theirs) if isinstance(read, Link))
        if self._same(ours, theirs) or any(link.part not in self.partners for link in links):
            return
        if isinstance(ours, Weight) and isinstance(theirs, Weight):
            if (ours, theirs) not in self._told:
                self._told.add((ours, theirs))
                if text := _weight_change(ours, theirs):
                    yield "weight-changed", text
                else:
                    self._rounded.append(reader)
        else:
            yield "rewired", f"{place} is {_read_text(theirs)}, and was {_read_text(ours)}"

    def _unpaired(self) -> Iterator[Change]:
        """Those that touch make one change, and so do removed and added ones in one place."""
        groups = _Groups()
        lone = [p for p in (*self.before.parts, *self.after.parts) if p not in self.partners]
        for part in lone:
            for _, link in sources(part):
                if link.part not in self.partners:
                    groups.join(part, link.part)
            for reader, at in self.alignment.readers[part]:
                if reader in self.partners:
                    groups.join(part, (frozenset([reader, self.partners[reader]]), at))
        new = set(self.after.parts)
        members: defaultdict[Any, tuple[list[Part], list[Part]]] = defaultdict(lambda: ([], []))
        for part in lone:
            members[groups.find(part)][part in new].append(part)
        for gone, come in members.values():
            yield self._swap(gone, come)

    def _swap(self, gone: list[Part], come: list[Part]) -> Change:
        was, now = (
            list_text((part.title for part in parts), SHOWN_PARTS) for parts in (gone, come)
        )
        first = next(
            (
                link.part
                for part in come or gone
                for _, link in sources(part)
                if link.part in self.partners
            ),
            None,
        )
        where = f", after {(first if come else self.partners[first]).title}" if first else ""
        verb = "is" if len(come or gone) == 1 else "are"
        if gone and come:
            code, message = "node-replaced", f"{now} {verb} in the place of {was}"
        else:
            code = "node-added" if come else "node-removed"
            message = f"{now or was} {verb} {code.removeprefix('node-')}{where}"
        is_interface = any(part.op in PORTS for part in (*gone, *come))
        return change_at("interface-changed" if is_interface else code, message, gone, come)


class _Groups:
    def __init__(self) -> None:
        self._leaders: dict[Any, Any] = {}

    def find(self, item: Any) -> Any:
        while (leader := self._leaders.get(item, item)) != item:
            self._leaders[item] = self._leaders.get(leader, leader)
            item = leader
        return item

    def join(self, one: Any, other: Any) -> None:
        self._leaders[self.find(one)] = self.find(other)


def changed_entries(
    before: Mapping[str, Any], after: Mapping[str, Any]
) -> Iterator[tuple[str, str, str]]:
    for name in dict.fromkeys([*before, *after]):
        if before.get(name) != after.get(name):
            yield name, setting_text(before.get(name)), setting_text(after.get(name))


def _read_text(read: Link | Weight | None) -> str:
    if isinstance(read, Link):
        return f"{f'output {read.slot} of ' * bool(read.slot)}{read.part.title}"
    return "left out" if read is None else f"the constant `{read.name}`"


def _weight_change(ours: Weight, theirs: Weight) -> str:
    """Empty if it is only rounding."""
    name = f"`{theirs.name}`"
    if ours.type != theirs.type and not (
        ours.values and theirs.values and ours.type.split()[0] == theirs.type.split()[0]
    ):
        return f"{name} is {theirs.type}, and was {ours.type}"
    if not theirs.digest:
        return f"{name} is {setting_text(theirs.values)}, and was {setting_text(ours.values)}"
    if ours.read and theirs.read:
        a, b = ours.read(), theirs.read()
        count = f"{np.count_nonzero(a != b):,} of {a.size:,} values"
        if a.dtype.kind in "Oc":
            return f"{name} differs in {count}"
        errors = measure_errors(a, b, None)
        if errors.absolute < ROUNDING * float(
            abs(np.nan_to_num(a.astype(float), posinf=0, neginf=0)).max()
        ):
            return ""
        how = f"by {share_text(errors.relative)} in all and up to {number_text(errors.absolute)}"
        return f"{name} differs in {count}, {how}"
    was, now = ours.summary, theirs.summary
    if not (was and now):
        return f"{name} has other values"
    if max(abs(a - b) for a, b in zip(was, now, strict=True)) < ROUNDING * max(map(abs, was)):
        return ""
    moved = [
        f"{word} {b:.6g} against {a:.6g}"
        for word, a, b in zip(("mean", "std"), was, now, strict=False)
        if f"{a:.6g}" != f"{b:.6g}"
    ]
    return f"{name} has other values" + f" ({', '.join(moved)})" * bool(moved)
