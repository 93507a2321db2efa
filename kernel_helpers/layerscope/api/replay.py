"""Getting a traced tensor's value back, by running again as far as its tap."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from layerscope.analyses.failure import model_failure
from layerscope.analyses.seen import Seen, Stream, size_of
from layerscope.api.progress import progress
from layerscope.core.errors import ModelError, UsageError
from layerscope.core.graph import Value
from layerscope.core.order import upstream
from layerscope.core.program import Feed, Tape
from layerscope.formats.source import Skip, Source, TappedProgram, keys_slot
from layerscope.runtime import engine

CACHE_BYTES = 256 << 20


class Replay:
    """Holds what it takes to repeat one run: its inputs, and what its random operators gave."""

    def __init__(self, source: Source, feed: Feed) -> None:
        self._source = source
        self.programs, self.feed = source.programs(feed)
        self.tape: Tape = {}
        self._lock = threading.Lock()
        self._fetched: dict[tuple[Value, int], Any] = {}  # least recently used first

    def fetch(self, tapped: TappedProgram, value: Value, occurrence: int) -> Any:
        key = (value, occurrence)
        with self._lock:
            fetched = self._fetched
            if key in fetched:
                content = fetched.pop(key)
            else:
                with self._repeating(value):
                    content = self._run(tapped, value, occurrence)
            room = CACHE_BYTES - _size(content) - sum(map(_size, fetched.values()))
            while room < 0 and fetched:
                room += _size(fetched.pop(next(iter(fetched))))
            fetched[key] = content
        return content

    def stream(self, tapped: TappedProgram, tensors: Sequence[Seen]) -> Stream:
        values = self._source.graph.values
        sizes = {
            tensor.value.index: size_of((tensor.iterations or [tensor])[0]) for tensor in tensors
        }
        try:
            with (
                self._repeating(tensors[0].value),
                progress(lambda: f"reading the tensors of {self._source.name}") as pulse,
            ):
                for slot, array in engine.stream(
                    tapped.program, self.feed, self.tape, sizes, pulse
                ):
                    yield values[slot], array
        except engine.Fault as fault:
            if fault.crashed:  # Any other is the one that ended the trace.
                raise ModelError(model_failure(fault, str(fault))) from None

    @contextmanager
    def _repeating(self, value: Value) -> Iterator[None]:
        self._source.verify_unchanged()
        if any(drawn is None for drawn in self.tape.values()):
            raise UsageError(
                f"`{value.name}` cannot be fetched: the run drew more random numbers than a trace "
                "keeps, so it cannot be repeated. Trace a smaller input."
            )
        try:
            yield
        except (engine.Fault, ModelError):
            self._source.verify_unchanged()
            raise
        self._source.verify_unchanged()

    def _run(self, tapped: TappedProgram, value: Value, occurrence: int) -> Any:
        try:
            with progress(lambda: f"fetching {value.name}") as pulse:
                run = (self.feed, self.tape)
                at_tap = partial(engine.fetch, tapped.program, *run, occurrence=occurrence)
                if value not in tapped.stand_ins:
                    return at_tap(value.index, pulse=pulse)
                if tapped.stand_ins[value] == "entries":
                    slots = (keys_slot(self._source.graph, value), value.index)
                    keys, entries = (at_tap(slot, pulse=pulse).tolist() for slot in slots)
                    return dict(zip(keys, entries, strict=True))
                own = self._putting_out(tapped, value)
                return engine.fetch_outputs(own.program, *run, [own.output], pulse)[own.output]
        except engine.Fault as fault:
            raise ModelError(model_failure(fault, tapped.blame(str(fault)).message)) from None

    def _putting_out(self, tapped: TappedProgram, value: Value) -> TappedProgram:
        """A program whose output is this sequence or optional, and which does nothing else."""
        graph = self._source.graph
        if value.body.level is not graph.main:
            raise UsageError(
                f"`{value.name}` is no tensor and lives in a subgraph, from which the runtime "
                "hands out only tensors. Fetch a tensor that is put in or taken out of it."
            )
        needed = upstream([value])
        others = frozenset(n for n in graph.main.steps() if needed.isdisjoint(n.writes))
        return self.programs.tapped_program(tapped.skip | Skip(others), value)


def _size(content: Any) -> int:
    return sum(map(_size, content)) if isinstance(content, list) else getattr(content, "nbytes", 0)
