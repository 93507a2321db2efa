"""`ls.compare`: two models on the same inputs, or two traces, tensor by tensor."""

from collections import Counter
from dataclasses import replace
from heapq import nlargest
from typing import Any

import numpy as np

from layerscope.analyses.comparison.findings import Judge
from layerscope.analyses.comparison.pairing import Pairing
from layerscope.analyses.comparison.rows import Row, aligned, measured_rows
from layerscope.analyses.comparison.side import PRECISIONS, TOLERANCES, Side
from layerscope.api.in_torch import look_of
from layerscope.api.loading import load
from layerscope.api.tables import Report, Table, Tabular
from layerscope.api.tensor import HeldTensor, Tensor, json_safe
from layerscope.api.trace import Trace
from layerscope.api.twin_runs import load_both, paired_inputs, run_both
from layerscope.core.errors import UnknownNameError, UsageError
from layerscope.core.finding import Finding
from layerscope.core.graph import Node
from layerscope.core.overlay import Overlay
from layerscope.core.text import count_text, list_text, number_text, share_text, shortened

WORST_ROWS, SHOWN_OUTPUTS, LONGEST_NAME = 10, 4, 56


class Comparison(Tabular):
    """`findings` says where the runs part and why. `rows` has the pairs of tensors in run order."""

    def __init__(self, reference: Trace, candidate: Trace, tolerance: float | None) -> None:
        self.reference, self.candidate = traces = reference, candidate
        ours, theirs = (
            Side(t.model.name, t.model.source.graph, t.tensors, look_of(t)) for t in traces
        )
        self.sides = sides = ours, theirs
        #: The coarsest that either model has. It sets the `tolerance` for the relative error.
        self.precision = max(ours.precision, theirs.precision, key=PRECISIONS.index)
        self.tolerance = TOLERANCES[self.precision] if tolerance is None else tolerance
        pairs = Pairing(ours, theirs, paired_inputs(reference.model, candidate.model)).pairs
        self.rows = measured_rows(pairs, sides, [t.stream for t in traces], self.tolerance)
        versions = (trace.model.source.versions for trace in traces)
        first, second = ({} if isinstance(own, str) else own.opsets for own in versions)
        self.findings = list(Judge(self.rows, sides, (first, second), self.tolerance).findings())
        if failures := self._failures():  # They explain any output that has no partner.
            self.findings = failures + [f for f in self.findings if f.code != "unpaired-output"]

    def _failures(self) -> list[Finding]:
        found = []
        if failure := self.reference.failure:
            message = f"The reference fails. {failure.message}"
            found.append(
                replace(failure, message=message, node_id=None, tensor_id=None, repair=None)
            )
        if failure := self.candidate.failure:
            found.append(replace(failure, message=f"The candidate fails. {failure.message}"))
        if not found and all(row.paired_by == "input" for row in self.rows):
            message = (
                "No computed tensor of the candidate could be paired with one of the reference."
            )
            fix = "Check that these are forms of one model, on inputs of one size."
            found.append(Finding("nothing-paired", message, fix))
        return found

    @property
    def close(self) -> bool:
        """Whether both ran, and their outputs agree."""
        return all(finding.severity != "error" for finding in self.findings)

    @property
    def outputs(self) -> list[Row]:
        return [row for row in self.rows if row.paired_by == "output"]

    def worst(self, count: int = WORST_ROWS) -> list[Row]:
        """The rows that add the most error."""
        return [row for row in nlargest(count, self.rows, key=lambda row: row.added) if row.added]

    def __getitem__(self, name: str) -> Row:
        """By a tensor or node of the candidate, or else of the reference."""
        for trace, side in ((self.candidate, "candidate"), (self.reference, "reference")):
            value = trace[name].value if name in trace else None
            if row := next((row for row in self.rows if getattr(row.pair, side) is value), None):
                return row
        self.candidate.model.directory.find(name)
        raise UnknownNameError(f"`{name}` was not paired.")

    def tensors(self, row: Row | str) -> tuple[Tensor, Tensor, Tensor]:
        """The reference's, the candidate's in the same layout, and the second minus the first."""
        pair = (self[row] if isinstance(row, str) else row).pair
        ours, theirs = (
            self.sides[0].tensors[pair.reference],
            self.sides[1].tensors[pair.candidate],
        )
        if not (both := aligned(pair, ours.borrowed(), theirs.borrowed())):
            raise UsageError(
                f"The two `{pair.candidate.name}` differ in size, so they cannot be subtracted."
            )
        with np.errstate(all="ignore"):
            arrays = (*both[:2], both[1].astype(np.result_type(both[0], np.float32)) - both[0])
        a, b, gap = (HeldTensor(pair.candidate, array.view) for array in arrays)
        a.picture = b.picture = gap.picture = self.reference.prepared.picture
        return a, b, gap

    def difference(self, row: Row | str) -> Tensor:
        """The candidate minus the reference, with all the pictures that a tensor has."""
        return self.tensors(row)[2]

    def overlay(self, measure: str = "added", side: str = "candidate") -> Overlay:
        numbers: dict[Node, float] = {}
        for row in self.rows:
            if node := getattr(row.pair, side).producer:
                numbers[node] = max(100 * min(getattr(row, measure), 10), numbers.get(node, 0))
        return Overlay(
            "Error added" if measure == "added" else "Error", numbers, "%", logarithmic=True
        )

    def records(self) -> list[dict[str, Any]]:
        return [row.record() for row in self.rows]

    def to_json(self) -> dict[str, Any]:
        return {
            "close": self.close,
            "tolerance": self.tolerance,
            "findings": [finding.to_json() for finding in self.findings],
            "rows": [{k: json_safe(v) for k, v in record.items()} for record in self.records()],
        }

    @property
    def title(self) -> str:
        names = [
            trace.model.name + " in torch" * (trace.runtime == "torch")
            for trace in (self.candidate, self.reference)
        ]
        hows = Counter(row.paired_by for row in self.rows)
        how = list_text(
            f"{hows[by]:,} by {by}" for by in ("name", "values", "structure") if hows[by]
        )
        counts = " and ".join(f"{len(side.tensors):,}" for side in reversed(self.sides))
        verdict = "the outputs agree" if self.close else "they differ"
        pairs = f"{count_text(len(self.rows), 'pair')} among {counts} tensors"
        apart = f"{sum(not row.close for row in self.rows):,} apart"
        limit = f"at a tolerance of {share_text(self.tolerance)}"
        pairs += f" ({how})" * bool(how)
        return f"{' against '.join(names)}: {verdict}. {pairs}; {apart} {limit}."

    def report(self, rows: list[Row] | None = None) -> Report:
        """By default, the rows that add the most error, and then the outputs."""

        def line(row: Row) -> list[str]:
            node = row.pair.candidate.producer
            errors = map(share_text, (row.added, row.relative))
            channel = (
                ""
                if row.worst_channel is None
                else f"{row.worst_channel}: {share_text(row.channel_error)}"
            )
            return [
                shortened(row.candidate, LONGEST_NAME),
                "output" if row.paired_by == "output" else node.op if node else "input",
                *errors,
                number_text(row.absolute),
                f"{row.snr:.1f}",
                f"{row.cosine:.5f}",
                channel,
                "" if row.close else "apart",
            ]

        if rows is None:
            ends = nlargest(SHOWN_OUTPUTS, self.outputs, key=lambda row: row.relative)
            rows = [*(row for row in self.worst() if row not in ends), *ends]
        titles = [
            "tensor",
            "from",
            "added",
            "error",
            "max abs",
            "SNR dB",
            "cosine",
            "worst channel",
            "",
        ]
        return Report(
            self.title,
            Table(titles, rows, line, range(2, 8)),
            self.reference.inputs.values(),
            self.findings,
        )


def compare(
    reference: Any, candidate: Any, inputs: Any = None, *, tolerance: float | None = None
) -> Comparison:
    """Run two models on the same inputs, and find where they part. Either may be a trace.

    A PyTorch module runs in torch itself; given as both, it is compared with its own export.
    `tolerance` is for the relative error, and by default suits the coarsest dtype.
    """
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise UsageError(f"`tolerance` is a number such as 0.01, not {tolerance!r}.")
    if isinstance(reference, Trace) or isinstance(candidate, Trace):
        first, second = (
            own if isinstance(own, Trace) else load(own) for own in (reference, candidate)
        )
    else:
        first, second = load_both(reference, candidate, inputs)
    return Comparison(*run_both(first, second, inputs), tolerance)
