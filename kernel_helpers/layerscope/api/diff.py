"""`ls.diff`: what changed in a model's structure and weights."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from layerscope.analyses.diff.changes import Change, Changes
from layerscope.analyses.diff.outline import outline_of
from layerscope.api.loading import load
from layerscope.api.model import Model
from layerscope.api.tables import Report, Tabular
from layerscope.core.text import count_text


class Diff(Tabular):
    """`findings` has one for each change, in run order. Those that change no result come last."""

    def __init__(self, title: str, changes: list[Change]) -> None:
        self.changes = changes
        self.findings = [change.finding for change in changes]
        real = sum(finding.severity != "info" for finding in self.findings)
        #: Whether they differ only in names and descriptions.
        self.same = not real
        self.title = f"{title}: {count_text(real, 'change') if real else 'no change that matters'}."

    def records(self) -> list[dict[str, Any]]:
        fields = ("code", "severity", "node", "message")
        return [{name: getattr(finding, name) for name in fields} for finding in self.findings]

    def to_json(self) -> dict[str, Any]:
        return {"same": self.same, "findings": [finding.to_json() for finding in self.findings]}

    def report(self) -> Report:
        return Report(self.title, None, findings=self.findings, most_findings=20)


class ModelDiff(Diff):
    def __init__(self, before: Model, after: Model) -> None:
        self.before, self.after = before, after
        with ThreadPoolExecutor() as threads:  # Most of the work is reading and hashing weights.
            changes = Changes(*threads.map(outline_of, (before.source, after.source)))
        #: The ids of the nodes and inputs that are the same in both, first in `before`.
        self.pairs = [
            (part.id, changes.partners[part].id)
            for part in changes.before.parts
            if part in changes.partners
        ]
        super().__init__(f"{after.name} against {before.name}", changes.all())
        self.title += f" Renamed: {count_text(changes.renamed, 'node')}." * bool(changes.renamed)


def diff(before: Any, after: Any) -> ModelDiff:
    """Align two models, whatever their generated names and node order, and list what changed."""
    return ModelDiff(load(before), load(after))
