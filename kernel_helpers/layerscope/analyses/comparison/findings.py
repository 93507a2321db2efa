"""Where two runs part, in the order that they do."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from math import inf

from layerscope.analyses.comparison.causes import explain
from layerscope.analyses.comparison.rows import SPIKE, Row
from layerscope.analyses.comparison.side import Side
from layerscope.analyses.comparison.stretch import Stretch, Why
from layerscope.core.finding import Finding, Severity
from layerscope.core.text import count_text, names_text, shape_text, share_text

ROLES = ("reference", "candidate")
MOST_CAUSES = 3
MOST_EXPLAINED = 6  # Each may take a run.


class Judge:
    def __init__(
        self,
        rows: Sequence[Row],
        sides: tuple[Side, Side],
        opsets: tuple[Mapping[str, int], Mapping[str, int]],
        tolerance: float,
    ) -> None:
        self._rows, self._sides, self._opsets, self._tolerance = rows, sides, opsets, tolerance
        self._paired = {row.pair.reference for row in rows}, {row.pair.candidate for row in rows}
        ends = [row for row in rows if row.paired_by == "output"]
        # Where a run failed or was cut short, its last tensors stand for its outputs.
        self._ends = ends or [row for row in rows if not row.after]
        self._spoilt = [row for row in self._ends if not row.close]

    def findings(self) -> Iterator[Finding]:
        causes = list(self._causes())
        yield from causes
        yield from self._outputs()
        apart = [row for row in self._rows if not row.close]
        if apart and not causes:
            message = (
                f"The outputs agree, though {count_text(len(apart), 'tensor')} on the way "
                f"{'is' if len(apart) == 1 else 'are'} apart, first `{apart[0].candidate}` by "
                f"{share_text(apart[0].relative)}."
            )
            yield _at(apart[0], Finding("passing-difference", message, "", "info"))

    def _causes(self) -> Iterator[Finding]:
        upstream = self._back_from(self._spoilt, through_close=True)
        found = sorted(islice(self._explained(), MOST_CAUSES), key=lambda pair: pair[1].is_rounding)
        for at, (row, why) in enumerate(found):
            message = f"The runs {'also ' * bool(at)}part at {self._place(row)}. {why.text}"
            severity: Severity = "error" if row in upstream else "warning"
            yield Finding(why.code, message, why.fix, severity).at(why.node, row.pair.candidate.id)

    def _explained(self) -> Iterator[tuple[Row, Why]]:
        """In run order. A doubtful cause counts only if its error lasts to an output."""
        reaching = self._back_from(self._spoilt, through_close=False)
        starts = [row for row in self._rows if self._is_start(row)]
        lasting = {self._root(row) for row in starts if row in reaching}
        lasting = lasting or {self._root(row) for row in self._spoilt[:1]}
        passing = {self._root(row) for row in starts} - lasting
        chosen = {
            row
            for roots in (lasting, passing)
            for row in islice(filter(roots.__contains__, self._rows), MOST_EXPLAINED)
        }
        told: list[Why] = []
        for row in filter(chosen.__contains__, self._rows):
            # A large error may grow by leaps, for no reason of the node's own.
            may_leap = bool(told) and row.inherited > self._tolerance
            why = explain(self._stretch(row), row in lasting and not may_leap)
            # Rounding is everywhere, so only its first place is a finding.
            is_echo = any(own.code == why.code or why.is_rounding for own in told)
            is_echo |= may_leap and why.code == "values-differ"
            if why not in told and (why.is_certain or (row in lasting and not is_echo)):
                told.append(why)
                yield row, why

    def _is_start(self, row: Row) -> bool:
        jumps = row.added > self._tolerance and row.relative > SPIKE * row.inherited
        return not row.close and (jumps or all(earlier.close for earlier in row.before))

    def _root(self, row: Row) -> Row:
        """An error that creeps over the tolerance began where it first stood out."""
        while row.before and row.relative < SPIKE * row.inherited:
            worst = max(earlier.channel_error for earlier in row.before)
            if (
                not row.close
                and row.relative <= self._tolerance
                and row.channel_error > SPIKE * worst
            ):
                break
            row = max(row.before, key=lambda earlier: earlier.relative)
        return row

    @staticmethod
    def _back_from(rows: Sequence[Row], through_close: bool) -> set[Row]:
        found, pending = set(rows), list(rows)
        while pending:
            new = [
                r for r in pending.pop().before if r not in found and (through_close or not r.close)
            ]
            found.update(new)
            pending += new
        return found

    def _stretch(self, row: Row) -> Stretch:
        ours = self._sides[0].between(row.pair.reference, self._paired[0])
        theirs = self._sides[1].between(row.pair.candidate, self._paired[1])
        if any(earlier.pair.reference is row.pair.reference for earlier in row.before):
            ours = []  # The candidate rounds a tensor that was paired already.
        return Stretch(row, self._sides, ours, theirs, self._opsets, self._tolerance)

    def _place(self, row: Row) -> str:
        text = f"{'the input ' * (row.paired_by == 'input')}`{row.candidate}`"
        text += f" (`{row.reference}` in the reference)" * (row.reference != row.candidate)
        text += f", by {share_text(row.relative)}" * (row.errors.relative < inf)
        if not row.close and row.relative <= self._tolerance and row.worst_channel is not None:
            text += f", and channel {row.worst_channel} by {share_text(row.channel_error)}"
        return text

    def _outputs(self) -> Iterator[Finding]:
        for row in self._ends:
            if row.transposed and row.paired_by == "output":
                was = shape_text(self._sides[0].tensors[row.pair.reference].shape)
                now = shape_text(self._sides[1].tensors[row.pair.candidate].shape)
                message = (
                    f"The output `{row.candidate}` is {now}, and {was} in the reference. It was "
                    "compared with its axes turned."
                )
                yield _at(row, Finding("shape-differs", message, "Read it that way.", "warning"))
        for role, side, paired in zip(ROLES, self._sides, self._paired, strict=True):
            lone = [
                v.name for v in side.graph.main.outputs if v in side.tensors and v not in paired
            ]
            if lone:
                message = f"No partner was found for the {role}'s output {names_text(lone)}."
                fix = "Give the same name to outputs that belong together."
                yield Finding("unpaired-output", message, fix, "warning")


def _at(row: Row, finding: Finding) -> Finding:
    return finding.at(row.pair.candidate.producer, row.pair.candidate.id)
