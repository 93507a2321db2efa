"""What the taps do during a run: record every tensor, or catch one."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Container
from math import prod
from mmap import mmap
from typing import Any

import numpy as np

from layerscope.core.dtypes import STRING, Array, dtype_of, from_stored, is_float
from layerscope.core.program import KEPT_ITERATIONS, TINY, Laid, Pace, Reading, Tape
from layerscope.runtime.statistics import measure
from layerscope.runtime.values import Values

TAPE_BYTES = 256 << 20
TAPE_ENTRY_BYTES = 256  # what even a scalar costs
LATEST = -1
ALIGNMENT = 64


class Recorder:
    """Takes a reading at each tap, and hands them over in batches.

    Of a tap that fires again and again it keeps the first readings, the first with a NaN or an
    infinity, and the latest.
    """

    def __init__(
        self, values: Values, send: Callable[[list[Reading], Tape], None], pace: Pace
    ) -> None:
        self._values = values
        self._send = send
        self._pace = pace
        self._lock = threading.Lock()
        self._readings: dict[tuple[int, int], Reading] = {}
        self._tape: Tape = {}
        self._tape_room = TAPE_BYTES
        self._gone_bad: set[int] = set()
        self._seconds: defaultdict[int, float] = defaultdict(float)
        self._resumed = time.perf_counter()

    def tapped(self, slot: int, occurrence: int, value: int) -> None:
        self._seconds[slot] += time.perf_counter() - self._resumed
        code, shape = self._values.header(value)
        count = prod(shape)
        content: bytes | list[str] | None = None
        statistics, bad = None, False
        if code == STRING:
            content = self._values.strings(value, min(count, TINY))
        elif count <= TINY:
            content = bytes(self._values.memory(value, code, count))
            if occurrence >= KEPT_ITERATIONS and is_float(dtype_of(code)):
                bad = not np.isfinite(from_stored(content, code, shape)).all()
        else:
            statistics = measure(from_stored(self._values.memory(value, code, count), code, shape))
            bad = bool(statistics and (statistics.nans or statistics.infs))
        kept = occurrence < KEPT_ITERATIONS or (bad and slot not in self._gone_bad)
        if bad:
            self._gone_bad.add(slot)
        with self._lock:
            self._readings.pop((slot, LATEST), None)
            self._readings[slot, occurrence if kept else LATEST] = Reading(
                slot, occurrence, kept, code, shape, statistics, content, self._seconds[slot]
            )
        if self._pace != "batched":
            self.flush()
        self._resumed = time.perf_counter()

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
    """Lays the first firing of some taps on a tray, and has it emptied whenever it is full."""

    def __init__(
        self, values: Values, slots: Container[int], tray: mmap, serve: Callable[[list[Laid]], None]
    ) -> None:
        self._values, self._slots, self._tray, self._serve = values, slots, tray, serve
        self._laid: list[Laid] = []
        self._end = 0

    def tapped(self, slot: int, occurrence: int, value: int) -> None:
        if slot in self._slots and not occurrence:
            code, shape = self._values.header(value)
            content = self._values.memory(value, code, prod(shape))
            if self._end + len(content) > len(self._tray):
                self.flush()
            self._tray[self._end : self._end + len(content)] = content
            self._laid.append((slot, self._end, code, shape))
            self._end += -(-len(content) // ALIGNMENT) * ALIGNMENT

    def drew(self, slot: int, occurrence: int, array: Array) -> None:
        """The tape has all that the trace drew."""

    def flush(self) -> None:
        if self._laid:
            self._serve(self._laid)
        self._laid, self._end = [], 0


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
