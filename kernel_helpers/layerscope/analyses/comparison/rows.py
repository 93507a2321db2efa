"""The measured pairs of a comparison, from one pass over both runs."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from math import inf
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from layerscope.analyses.comparison.errors import (
    APART,
    Errors,
    as_arrays,
    in_layout_of,
    measure_errors,
)
from layerscope.analyses.comparison.pairing import How, Pair
from layerscope.analyses.comparison.side import Side
from layerscope.analyses.families import family
from layerscope.analyses.seen import Stream
from layerscope.core.dtypes import Array
from layerscope.core.graph import Value
from layerscope.core.scratch import writing_scratch
from layerscope.core.text import printable, share_text

WAITING_BYTES = 64 << 20  # Tensors that come early wait in memory up to this, and then on disk.
CHANNEL_ALLOWANCE = 10  # One channel may be this many tolerances off.
SPIKE = 3


@dataclass(eq=False, repr=False)
class Row:
    """One pair of tensors. `added` is the relative error that it has over what it `inherited`."""

    pair: Pair
    errors: Errors
    close: bool
    channel_axis: int | None
    transposed: bool
    before: list["Row"] = field(default_factory=list)
    after: list["Row"] = field(default_factory=list)

    @property
    def reference(self) -> str:
        return self.pair.reference.name

    @property
    def candidate(self) -> str:
        return self.pair.candidate.name

    @property
    def paired_by(self) -> How:
        return self.pair.how

    @property
    def node(self) -> str | None:
        """The candidate's that wrote it."""
        writer = self.pair.candidate.producer
        return writer.name if writer else None

    absolute = property(lambda self: self.errors.absolute)
    relative = property(lambda self: self.errors.relative)
    snr = property(lambda self: self.errors.snr)
    cosine = property(lambda self: self.errors.cosine)
    worst_channel = property(lambda self: self.errors.worst_channel)
    channel_error = property(lambda self: self.errors.channel_error)

    @property
    def inherited(self) -> float:
        return max((row.errors.relative for row in self.before), default=0.0)

    @property
    def added(self) -> float:
        return max(self.errors.relative - self.inherited, 0.0) if self.inherited < inf else 0.0

    def record(self) -> dict[str, Any]:
        names = """reference candidate node paired_by close absolute relative snr cosine inherited
            added worst_channel channel_error transposed"""
        return {name: getattr(self, name) for name in names.split()}

    def __repr__(self) -> str:
        how = "close" if self.close else "apart"
        return printable(f"{self.reference} ~ {self.candidate}: {how}, {share_text(self.relative)}")


def measured_rows(
    pairs: Sequence[Pair],
    sides: tuple[Side, Side],
    streams: Sequence[Callable[[Sequence[Value]], Stream]],
    tolerance: float,
) -> list[Row]:
    """In the candidate's run order, each linked to the nearest rows before and after it."""
    by_candidate = {pair.candidate: pair for pair in pairs}
    uses = Counter(pair.reference for pair in pairs)
    rows = {}
    with ExitStack() as cleanup:
        ours = cleanup.enter_context(closing(streams[0](list(uses))))
        theirs = cleanup.enter_context(closing(streams[1](list(by_candidate))))
        spill = cleanup.enter_context(TemporaryFile())
        waiting = _Waiting(ours, uses, spill)
        for value, content in theirs:
            pair = by_candidate[value]
            for own in waiting.take(pair.reference):
                rows[value] = _row(pair, own, content, sides, tolerance)
        for _ in ours:  # To its end, so that its worker can be used again.
            pass
    found = _linked([rows[pair.candidate] for pair in pairs if pair.candidate in rows], sides[1])
    return _linked([row for row in found if not _is_mispaired(row)], sides[1])


def aligned(pair: Pair, ours: Any, theirs: Any) -> tuple[Array, Array, bool] | None:
    """Both as numbers in the reference's layout, and whether the candidate's axes were turned."""
    if not (arrays := as_arrays(ours, theirs)):
        return None
    a, b = arrays
    writers = pair.reference.producer, pair.candidate.producer
    # With one shape and a sure pairing, turned axes are a fault and not a layout.
    is_sure = pair.how in ("input", "output") or all(family(node) == "layout" for node in writers)
    return a, *in_layout_of(a, b, a.shape != b.shape or not is_sure)


def _row(pair: Pair, ours: Any, theirs: Any, sides: tuple[Side, Side], tolerance: float) -> Row:
    if not (both := aligned(pair, ours, theirs)):
        return Row(pair, APART, False, None, False)
    a, b, turned = both
    axis = sides[0].channel_axis(pair.reference) if a is ours else None
    after = sides[0].flow.followers[pair.reference]
    masks = any(family(value.producer) == "softmax" for value in after)
    errors = measure_errors(a, b, axis, masks)
    writer = pair.reference.producer
    # Indices and flags are right or wrong. Quantised numbers are neither.
    is_coded = a.dtype.name.endswith("int8") or bool(writer and "Integer" in writer.op)
    limit = 0 if a.dtype.kind in "iub" and not is_coded else tolerance
    # An activation all but silences some channels, and what is left of those is noise.
    by_channel = pair.how == "output" or family(writer) != "pointwise"
    close = max(errors.relative, by_channel * errors.channel_error / CHANNEL_ALLOWANCE) <= limit
    return Row(pair, errors, close, axis, turned)


def _linked(rows: list[Row], side: Side) -> list[Row]:
    by_value = {row.pair.candidate: row for row in rows}
    for row in rows:
        row.after = []
    for row in rows:
        row.before = [by_value[value] for value in side.nearest(row.pair.candidate, by_value)]
        for earlier in row.before:
            earlier.after.append(row)
    return rows


def _is_mispaired(row: Row) -> bool:
    """A guessed pair that is far worse than all around it, and has no effect on them."""
    around = max((other.errors.relative for other in (*row.before, *row.after)), default=0)
    stands_out = not row.close and bool(row.after) and row.errors.relative > SPIKE * around
    is_idle = all(
        later.close or later.errors.relative < SPIKE * row.inherited for later in row.after
    )
    return row.paired_by in ("values", "structure") and stands_out and is_idle


class _Waiting:
    """The reference's values, in the order that the candidate wants them."""

    def __init__(self, stream: Stream, uses: Counter[Value], file: IO[bytes]) -> None:
        self._stream, self._uses, self._file = stream, uses.copy(), file
        self._current: tuple[Value, Any] | None = None
        self._kept: dict[Value, Callable[[], Any]] = {}
        self._sizes: dict[Value, int] = {}

    def take(self, value: Value) -> Iterator[Any]:
        """Gives it, unless the run never gets there."""
        while value not in self._kept and not (self._current and self._current[0] is value):
            if self._current and self._uses[self._current[0]]:
                self._keep(*self._current)
            self._current = next(self._stream, None)
            if self._current is None:
                return
        self._uses[value] -= 1
        yield self._kept[value]() if value in self._kept else self._current and self._current[1]
        if not self._uses[value]:
            self._kept.pop(value, None)
            self._sizes.pop(value, None)

    def _keep(self, value: Value, content: Any) -> None:
        if not isinstance(content, np.ndarray) or content.dtype == object:
            self._kept[value] = lambda: content
        elif sum(self._sizes.values()) + content.nbytes <= WAITING_BYTES:
            copy, self._sizes[value] = content.copy(), content.nbytes
            self._kept[value] = lambda: copy
        else:
            file, dtype, shape, size = self._file, content.dtype, content.shape, content.nbytes
            with writing_scratch():
                start = file.seek(0, os.SEEK_END)
                file.write(np.ascontiguousarray(content).reshape(-1).view(np.uint8).data)

            def read() -> Array:
                file.seek(start)
                return np.frombuffer(file.read(size), dtype).reshape(shape)

            self._kept[value] = read
