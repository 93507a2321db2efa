"""What the taps do during a run: record every tensor, or catch one."""

import threading
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from math import prod
from mmap import mmap
from time import perf_counter
from typing import Any

import numpy as np

from layerscope.core.dtypes import STRING, Array, dtype_of, from_stored, is_float
from layerscope.core.program import (
    KEPT_ITERATIONS,
    TINY,
    Laid,
    Pace,
    PlainReading,
    Statistics,
    Tape,
    aligned_size,
)
from layerscope.runtime.statistics import measure
from layerscope.runtime.values import Values

TAPE_BYTES = 256 << 20
TAPE_ENTRY_BYTES = 256  # what even a scalar costs
LATEST = -1
NANS, INFS = map(Statistics._fields.index, ("nans", "infs"))


class Recorder:
    """Takes a reading at each tap, and hands them over in batches.

    Of a tap that fires again and again it keeps the first readings, the first with a NaN or an
    infinity, and the latest.
    """

    def __init__(
        self,
        values: Values,
        send: Callable[[list[PlainReading], Tape], None],
        pace: Pace,
        copies: Mapping[int, int],
    ) -> None:
        self._copies = copies
        self._measured: dict[int, tuple[int, Any]] = {}
        self._values = values
        self._send = send
        self._pace = pace
        self._lock = threading.Lock()
        self._readings: dict[tuple[int, int], PlainReading] = {}
        self._tape: Tape = {}
        self._tape_room = TAPE_BYTES
        self._gone_bad: set[int] = set()
        self._seconds: defaultdict[int, float] = defaultdict(float)
        self._resumed = perf_counter()

    def tapped(self, slot: int, occurrence: int, value: int) -> None:
        seconds = self._seconds[slot] = self._seconds[slot] + perf_counter() - self._resumed
        values = self._values
        code, shape = values.header(value)
        count = prod(shape)
        content: bytes | list[str] | None = None
        statistics, bad = None, False
        if code == STRING:
            content = values.strings(value, min(count, TINY))
        elif count <= TINY:
            content = bytes(values.memory(value, code, count))
            if occurrence >= KEPT_ITERATIONS and is_float(dtype_of(code)):
                bad = not np.isfinite(from_stored(content, code, shape)).all()
        else:
            known, statistics = self._measured.get(self._copies.get(slot, -1), (0, None))
            if known != count:
                own = measure(from_stored(values.memory(value, code, count), code, (count,)))
                statistics = own and tuple(own)
            self._measured[slot] = count, statistics
            bad = bool(statistics and (statistics[NANS] or statistics[INFS]))
        kept = occurrence < KEPT_ITERATIONS or (bad and slot not in self._gone_bad)
        if bad:
            self._gone_bad.add(slot)
        reading = (slot, occurrence, kept, code, shape, statistics, content, seconds)
        with self._lock:
            if occurrence:
                self._readings.pop((slot, LATEST), None)
            self._readings[slot, occurrence if kept else LATEST] = reading
        if self._pace != "batched":
            self.flush()
        self._resumed = perf_counter()

    def drew(self, slot: int, occurrence: int, array: Array) -> None:
        if self._tape_room >= 0:
            self._tape_room -= array.nbytes + TAPE_ENTRY_BYTES
            with self._lock:
                self._tape[slot, occurrence] = array if self._tape_room >= 0 else None

    def flush(self) -> None:
        with self._lock:
            if self._readings or self._tape:
                self._send(list(self._readings.values()), self._tape)
                self._readings, self._tape = {}, {}


class Porter:
    """Lays the first firing of some taps on a tray, and serves it whenever it is full.

    The two halves of `trays` take turns, so that the run goes on while the parent reads.
    """

    def __init__(
        self,
        values: Values,
        slots: Container[int],
        trays: mmap,
        serve: Callable[[list[Laid]], None],
    ) -> None:
        self._values, self._slots, self._trays, self._serve = values, slots, trays, serve
        self._room = len(trays) // 2
        self._laid: list[Laid] = []
        self._start = self._used = 0

    def tapped(self, slot: int, occurrence: int, value: int) -> None:
        if slot in self._slots and not occurrence:
            code, shape = self._values.header(value)
            content = self._values.memory(value, code, prod(shape))
            if self._used + len(content) > self._room:
                self.flush()
            at = self._start + self._used
            self._trays[at : at + len(content)] = content
            self._laid.append((slot, at, code, shape))
            self._used += aligned_size(len(content))
            if 2 * self._used > self._room:
                self.flush()

    def drew(self, slot: int, occurrence: int, array: Array) -> None:
        """The tape has all that the trace drew."""

    def flush(self) -> None:
        if self._laid:
            self._serve(self._laid)
            self._laid, self._start, self._used = [], self._room - self._start, 0


class Catcher:
    """Copies one tensor, then ends the run."""

    def __init__(self, values: Values, slot: int, occurrence: int) -> None:
        self._values = values
        self._target = (slot, occurrence)
        self.caught: Any = None

    def tapped(self, slot: int, occurrence: int, value: int) -> None:
        if (slot, occurrence) == self._target:
            self.caught = self._values.read(value)
            raise StopIteration

    def drew(self, slot: int, occurrence: int, array: Array) -> None:
        """A draw that the trace never made cannot be upstream of what it saw."""
