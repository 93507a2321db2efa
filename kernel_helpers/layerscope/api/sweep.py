"""`ls.sweep`: a check or a comparison over many inputs, with the worst first."""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from layerscope.analyses.releases.table import release_at
from layerscope.api.loading import load_for
from layerscope.api.model import Model
from layerscope.api.parcel import Parcel
from layerscope.api.progress import bar, progress
from layerscope.api.sweep_task import HELD, Job, SentFile, Verdict, run_task
from layerscope.api.tables import Report, Table, Tabular
from layerscope.api.tensor import json_safe
from layerscope.api.twin_runs import load_both
from layerscope.core.errors import UsageError
from layerscope.core.files import existing_file, local_path
from layerscope.core.text import count_text, number_text, share_text, shortened
from layerscope.inputs.arrays import ARRAY_SUFFIXES
from layerscope.inputs.feed import is_picture
from layerscope.inputs.image import ImageInput, image
from layerscope.runtime.pool import PULSE_SECONDS, Pulse

MOST_IN_FLIGHT = 128
SHOWN_ROWS = 10
SUFFIXES = (
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm",
    ".tif", ".tiff", ".webp", *ARRAY_SUFFIXES,
)  # fmt: skip


class Sweep(Tabular):
    """`rows` has a verdict for each input, the worst first and the unreadable last."""

    def __init__(self, title: str, rows: list[Verdict], compares: bool) -> None:
        self.rows = sorted(rows, key=lambda row: row.badness, reverse=True)
        self.failed = [row for row in self.rows if row.badness[1]]
        self.unreadable = [row for row in self.rows if row.problem]
        self._compares = compares
        self._title = title

    def records(self) -> list[dict[str, Any]]:
        def record(row: Verdict) -> dict[str, Any]:
            first = next(iter(row.findings), None)
            told = {
                name: getattr(first, name, None) for name in ("severity", "code", "node", "message")
            }
            return {"input": row.input, "score": row.score, **told, "problem": row.problem}

        return list(map(record, self.rows))

    def to_json(self) -> dict[str, Any]:
        return {"rows": [{k: json_safe(v) for k, v in row.items()} for row in self.records()]}

    def report(self) -> Report:
        def line(row: Verdict) -> list[str]:
            score = (
                ""
                if row.score is None
                else (share_text if self._compares else number_text)(row.score)
            )
            first = next((f for f in row.findings if f.severity != "info"), None)
            told = f"{first.code}{f' at {first.node}' * bool(first.node)}" if first else "fine"
            return [shortened(row.input, 48), score, row.problem or told]

        usable = self.rows[: len(self.rows) - len(self.unreadable)]
        title = (
            f"{self._title} on {count_text(len(self.rows), 'input')}: {len(self.failed):,} with "
            f"errors, {len(self.unreadable):,} unreadable"
        )
        titles = ["input", "output error" if self._compares else "largest value", ""]
        table = Table(titles, usable[:SHOWN_ROWS] + self.unreadable[:SHOWN_ROWS], line, [1])
        return Report(title, table, findings=self.rows[0].findings[:1])


def sweep(
    source: Any,
    inputs: Any,
    *,
    against: Any = None,
    executor: Executor | None = None,
    runtime: str | None = None,
    tolerance: float | None = None,
    **preparation: Any,
) -> Sweep:
    """Check a model on each input, or compare it with the reference `against`, and rank them.

    `inputs` is a folder of pictures, `.npy` and `.npz` files, or any iterable of inputs. `executor`
    may run on other machines. `preparation` is that of `ls.image`, for each picture.
    """
    image("", **preparation)  # It refuses what it does not know.
    if runtime is not None:
        release_at(runtime)
    listed = _listed(inputs)
    items = iter(listed)
    first = list(islice(items, 1))
    if not first:
        raise UsageError("There are no inputs to sweep. A folder needs pictures, `.npy` or `.npz`.")
    # A module's example must not depend on a file, which may be the unreadable one.
    example = None if is_picture(first[0]) or isinstance(first[0], str | os.PathLike) else first[0]
    models = (
        [load_for(source, example)] if against is None else [*load_both(against, source, example)]
    )
    job, rows = Job(secrets.token_hex(), runtime, tolerance), list[Verdict]()
    total = len(listed) if isinstance(listed, Sized) else None
    tasks = _tasks(chain(first, items), inputs, preparation, rows)
    HELD[job.key] = models, None
    try:
        with progress(lambda: bar(len(rows), total)) as pulse:
            done = (
                _on(executor, job, models, tasks, pulse)
                if executor
                else (run_task(job, *t) for t in tasks)
            )
            for verdict in filter(None, done):
                rows.append(verdict)
                pulse()
    finally:
        del HELD[job.key]
    rows.sort(key=lambda row: (len(row.input), row.input))  # Ties do not depend on the executor.
    return Sweep(" against ".join(model.name for model in reversed(models)), rows, len(models) > 1)


def _listed(inputs: Any) -> Iterable[Any]:
    if isinstance(inputs, str | os.PathLike):
        folder = Path(local_path(inputs))
        if not folder.is_dir():
            raise UsageError(f"`{inputs}` is no folder. Give one, or a list of inputs.")
        return [
            path
            for path in sorted(folder.rglob("*"))
            if path.suffix.lower() in SUFFIXES
            and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        ]
    if isinstance(inputs, Mapping) or not isinstance(inputs, Iterable):
        raise UsageError(
            f"`inputs` is a folder or an iterable of inputs, not a {type(inputs).__name__}."
        )
    return inputs


def _tasks(
    items: Iterable[Any], inputs: Any, preparation: dict[str, Any], rows: list[Verdict]
) -> Iterator[tuple[str, Any]]:
    """A label and an input. One whose file cannot be read goes straight to `rows`."""
    home = local_path(inputs) if isinstance(inputs, str | os.PathLike) else None
    for at, item in enumerate(items):
        path = item.source if isinstance(item, ImageInput) else item
        label = f"#{at}"
        if isinstance(path, str | os.PathLike):
            label = os.path.relpath(path, home) if home else os.fspath(path)
        try:
            yield label, _sendable(item, preparation)
        except (UsageError, OSError) as error:
            rows.append(Verdict(label, problem=str(error)))


def _sendable(item: Any, preparation: dict[str, Any]) -> Any:
    if isinstance(item, dict):
        return {name: _sendable(own, preparation) for name, own in item.items()}
    if isinstance(item, ImageInput):
        return replace(item, source=_sendable(item.source, {}))
    prepares = bool(preparation) and is_picture(item)
    # Any other text is the value of a string input.
    is_named = isinstance(item, str) and (
        item.lower().endswith(SUFFIXES) or os.path.isfile(local_path(item))
    )
    if is_named or isinstance(item, os.PathLike):
        file = existing_file(item)
        item = SentFile(file.name, file.read_bytes())
    return image(item, **preparation) if prepares else item


def _on(
    executor: Executor,
    job: Job,
    models: Sequence[Model],
    tasks: Iterator[tuple[str, Any]],
    pulse: Pulse,
) -> Iterator[Verdict]:
    """Few tasks are out at first, since each that meets a new process has the models sent."""
    parcel = cache(Parcel.of)
    running: dict[Future[Verdict | None], tuple[str, Any]] = {}
    room = 2
    try:
        while True:
            for task in islice(tasks, max(room - len(running), 0)):
                running[executor.submit(run_task, job, *task)] = task
            if not running:
                return
            for future in wait(running, PULSE_SECONDS, FIRST_COMPLETED).done:
                task = running.pop(future)
                if verdict := future.result():
                    room = min(room + 1, MOST_IN_FLIGHT)
                    yield verdict
                else:
                    running[executor.submit(run_task, job, *task, list(map(parcel, models)))] = task
            pulse()
    finally:
        for future in running:
            future.cancel()
