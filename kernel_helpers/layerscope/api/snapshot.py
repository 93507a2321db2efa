"""`ls.snapshot`: a small record of a model and one run, to check later versions against."""

import os
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from math import hypot
from pathlib import Path
from typing import Any

from layerscope.analyses.comparison.side import TOLERANCES, precision_of
from layerscope.analyses.diff.changes import Change, Changes, change_at, changed_entries
from layerscope.analyses.diff.outline import INPUT, Outline, outline_of
from layerscope.analyses.diff.stored import parsed, written
from layerscope.analyses.flow import Flow
from layerscope.api.diff import Diff
from layerscope.api.loading import load_for
from layerscope.api.tables import Report, Reported
from layerscope.api.tensor import Tensor
from layerscope.core.files import (
    PathLike,
    existing_file,
    file_to_write,
    local_path,
    written_atomically,
)
from layerscope.core.text import count_text, list_text

PACKAGES = (
    "coremltools",
    "layerscope",
    "numpy",
    "onnx",
    "onnxruntime",
    "onnxscript",
    "pillow",
    "torch",
)
UPDATE = "LAYERSCOPE_UPDATE_SNAPSHOTS"
STATISTICS = ("mean", "std", "min", "max", "count of NaN and Inf")
LEAST_TOLERANCE = 1e-3  # Processors round differently, and the file keeps five digits.


class Snapshot(Reported):
    """Get one from `ls.snapshot`."""

    def __init__(self, outline: Outline, packages: dict[str, str], tolerance: float) -> None:
        self._outline, self.packages, self.tolerance = outline, packages, tolerance

    def save(self, path: PathLike) -> Path:
        file = file_to_write(path)
        about = {"packages": self.packages, "tolerance": self.tolerance}
        with written_atomically(file) as stream:
            stream.write(written(self._outline, about).encode())
        return file

    def against(self, path: PathLike) -> Diff:
        """What has changed since the snapshot in that file."""
        outline, stored = parsed(existing_file(path).read_bytes(), os.fspath(path))
        changes = Changes(outline, self._outline)
        found = changes.all()
        real = [change for change in found if change.finding.severity != "info"]
        moved = next(_moved_results(changes, max(self.tolerance, stored["tolerance"])), None)
        # A change of structure explains the values that follow from it.
        if moved and not any(change.before or change.after for change in real):
            found.insert(0, moved)
        packages = [
            f"{name} {was} → {now}"
            for name, was, now in changed_entries(stored["packages"], self.packages)
        ]
        return SnapshotDiff(f"{self._outline.name} against {Path(path).name}", found, packages)

    def report(self) -> Report:
        nodes = count_text(sum(part.op[0] != "<" for part in self._outline.parts), "node")
        return Report(f"Snapshot of {self._outline.name}: {nodes}", None)


class SnapshotDiff(Diff):
    def __init__(self, title: str, changes: list[Change], packages: list[str]) -> None:
        super().__init__(title, changes)
        #: Those whose version changed, as in "onnx 1.19.0 → 1.20.0".
        self.packages = packages
        self.title += (
            f" Packages changed: {list_text(packages)}." if packages else " No package changed."
        )

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"packages": self.packages}

    def report(self) -> Report:
        return Report(self.title, None, findings=self.findings, most_findings=1)


def snapshot(source: Any, inputs: Any = None) -> Snapshot:
    """Record a model's structure, the shapes and statistics of a run, and the packages."""
    model = load_for(source, inputs)
    trace = model.working_trace(inputs)
    outline, random = outline_of(model.source), Flow(model.source.graph).random
    for part in outline.parts:
        tensors = (
            trace.of(value) if value and value not in random else None for value in part.writes
        )
        part.results = [_result(tensor) if tensor else [] for tensor in tensors]
    packages = {}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    precision = precision_of(model.source.graph, trace.tensors)
    return Snapshot(outline, packages, max(TOLERANCES[precision], LEAST_TOLERANCE))


def assert_snapshot(source: Any, path: PathLike, inputs: Any = None) -> None:
    """For tests: fail, in a few lines, if the model has changed since the snapshot at `path`.

    A missing snapshot is written, and fails once. `LAYERSCOPE_UPDATE_SNAPSHOTS=1` rewrites it.
    """
    __tracebackhide__ = True
    now = snapshot(source, inputs)
    if os.environ.get(UPDATE) == "1":
        now.save(path)
    elif not os.path.lexists(local_path(path)):
        raise AssertionError(
            f"There was no snapshot, so `{now.save(path)}` was written. Commit it."
        )
    elif not (found := now.against(path)).same:
        raise AssertionError(f"{found!r}\nIf that is intended, run again with {UPDATE}=1.")


def _result(tensor: Tensor) -> list[Any]:
    own = tensor.statistics
    if own is None:
        return [tensor.summary]
    numbers = (float(f"{n or 0:.5g}") for n in (own.mean, own.std, own.min, own.max))
    return [
        tensor.summary,
        *(int(n) if n.is_integer() and abs(n) < 1e6 else n for n in numbers),
        own.nans + own.infs,
    ]


def _moved_results(changes: Changes, tolerance: float) -> Iterator[Change]:
    for part in changes.after.parts:
        ours = changes.partners.get(part)
        for was, now in zip(ours.results if ours else (), part.results, strict=False):
            if ours and was and now and (text := _result_change(was, now, tolerance)):
                code = "inputs-differ" if part.op == INPUT else "values-changed"
                yield change_at(code, f"{part.title} {text}", [ours], [part])


def _result_change(was: list[Any], now: list[Any], tolerance: float) -> str:
    if was[0] != now[0]:
        return f"gives {now[0]}, and gave {was[0]}"
    if not (was[1:] and now[1:]):
        return ""
    spread, peak = max(hypot(*was[1:3]), 1e-6), max(abs(was[3]), abs(was[4]), 1e-6)
    limits = [tolerance * spread] * 2 + [5 * tolerance * peak] * 2 + [0]
    for word, a, b, limit in zip(STATISTICS, was[1:], now[1:], limits, strict=True):
        if abs(a - b) > limit:
            return f"gives values whose {word} is {b:g}, and was {a:g}"
    return ""
