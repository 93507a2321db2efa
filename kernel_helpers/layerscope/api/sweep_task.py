"""One input of a sweep, as it runs wherever an executor puts it."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from layerscope.api.check import check
from layerscope.api.comparison import compare
from layerscope.api.model import Model
from layerscope.api.parcel import Parcel
from layerscope.api.progress import silenced
from layerscope.core.errors import LayerscopeError, StoppedError
from layerscope.core.finding import Finding
from layerscope.inputs.image import ImageInput

KEPT_JOBS = 2


@dataclass(frozen=True)
class Verdict:
    """`score` is the largest relative error of an output; in a check, the largest magnitude."""

    input: str
    score: float | None = None
    findings: Sequence[Finding] = ()
    #: Why the input could not be used.
    problem: str | None = None

    @property
    def badness(self) -> tuple[bool, bool, bool, float]:
        severities = {finding.severity for finding in self.findings}
        return not self.problem, "error" in severities, "warning" in severities, self.score or 0


@dataclass(frozen=True)
class SentFile:
    name: str
    content: bytes = field(repr=False)


@dataclass(frozen=True)
class Job:
    """`key` stands for the models, so that they travel only to a process that lacks them."""

    key: str
    runtime: str | None
    tolerance: float | None


#: By a job's key: its models, and the folder that they were unpacked in.
HELD: dict[str, tuple[Sequence[Model], Any]] = {}
_unpacking = threading.Lock()


def run_task(job: Job, label: str, item: Any, parcels: Sequence[Parcel] = ()) -> Verdict | None:
    """`None` asks for the models."""
    with _unpacking:
        if job.key not in HELD and parcels:
            folder = TemporaryDirectory(prefix="layerscope-", ignore_cleanup_errors=True)
            own = {id(p): p.unpacked(Path(folder.name, str(at))) for at, p in enumerate(parcels)}
            HELD[job.key] = [own[id(parcel)] for parcel in parcels], folder
            for old in [key for key, (_, home) in HELD.items() if home][:-KEPT_JOBS]:
                del HELD[old]
        held = HELD.get(job.key)
    if held is None:
        return None
    with TemporaryDirectory(prefix="layerscope-") as scratch, silenced():
        try:
            return _judge(job, held[0], label, _received(item, Path(scratch)))
        except StoppedError:
            raise
        except LayerscopeError as error:
            return Verdict(label, problem=str(error))


def _received(item: Any, folder: Path) -> Any:
    if isinstance(item, dict):
        return {
            name: _received(own, folder / str(at)) for at, (name, own) in enumerate(item.items())
        }
    if isinstance(item, ImageInput):
        return replace(item, source=_received(item.source, folder))
    if not isinstance(item, SentFile):
        return item
    folder.mkdir(exist_ok=True)
    (folder / item.name).write_bytes(item.content)
    return folder / item.name


def _judge(job: Job, models: Sequence[Model], label: str, item: Any) -> Verdict:
    if len(models) == 2:
        found = compare(models[0], models[1], item, tolerance=job.tolerance)
        errors = [row.relative for row in found.outputs]
        return Verdict(label, max(errors, default=inf), found.findings)
    checked = check(models[0], item, job.runtime)
    peaks = checked.trace.overlay("range").values.values() if checked.trace else ()
    return Verdict(label, max(peaks, default=None), list(checked))
