"""Running programs: the calls that the layers above make on a worker."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np

from layerscope.core.dtypes import Array, from_stored, stored_size
from layerscope.core.program import Feed, Pace, PlainReading, Program, Reading, Tape, aligned_size
from layerscope.core.scratch import PREFIX, writing_scratch
from layerscope.runtime.pool import POOL, Pulse, RuntimeRefusedError, Worker, WorkerDiedError

# A session keeps the memory of its largest run. Two let `trace` and `predict` take turns.
SESSIONS_PER_WORKER = 2
TRAY_BYTES = 4 << 20  # Small tensors cross together.


class Fault(Exception):  # noqa: N818
    """A program did not load or did not finish."""

    def __init__(self, cause: Exception, loading: bool) -> None:
        super().__init__(str(cause))
        self.loading = loading
        self.crashed = isinstance(cause, WorkerDiedError)
        self.killed = isinstance(cause, WorkerDiedError) and cause.killed


@contextmanager
def _loaded(program: Program, loader: str, pulse: Pulse | None) -> Iterator[Callable[..., Any]]:
    """Gives a function that calls a method of the worker on this program."""
    with _holding(program, loader, pulse) as worker:
        call = partial(worker.call, pulse=pulse, on_call=partial(_answer, program))
        yield lambda method, *rest, **named: call(method, program.key, *rest, **named)


@contextmanager
def _holding(program: Program, loader: str, pulse: Pulse | None) -> Iterator[Worker]:
    loading = True
    try:
        with POOL.lease(program.key) as worker:
            if program.key in worker.loaded:
                worker.loaded.remove(program.key)
            else:
                worker.unload(worker.loaded[: 1 - SESSIONS_PER_WORKER])
                worker.call(loader, replace(program, calls=()), pulse=pulse)
                weakref.finalize(program, POOL.forget, program.key).atexit = False
            worker.loaded.append(program.key)
            loading = False
            yield worker
    except (RuntimeRefusedError, WorkerDiedError) as error:
        raise Fault(error, loading) from None


def _answer(program: Program, slot: int, array: Array) -> Array | str:
    try:
        return program.calls[slot](array)
    except Exception as error:
        return str(error)


def predict(program: Program, feed: Feed, pulse: Pulse | None) -> dict[str, Any]:
    """Run as an application would: onnxruntime's Python API at its default settings."""
    with _loaded(program, "load_plain", pulse) as call:
        outputs: dict[str, Any] = call("predict", feed)
    return outputs


def load(program: Program, pulse: Pulse | None) -> None:
    with _loaded(program, "load_tapped", pulse):
        pass


def record(
    program: Program,
    feed: Feed,
    tape: Tape,
    on_batch: Callable[[list[Reading], Tape], None] | None,
    pulse: Pulse | None,
    pace: Pace = "batched",
) -> None:
    """Run a tapped program to its end."""

    def take(readings: list[PlainReading], drawn: Tape) -> None:
        if on_batch:
            on_batch(list(map(Reading._make, readings)), drawn)

    with _loaded(program, "load_tapped", pulse) as call:
        call("record", feed, tape, pace, on_batch=take)


def fetch(
    program: Program, feed: Feed, tape: Tape, slot: int, occurrence: int, pulse: Pulse | None
) -> Any:
    """Run a tapped program as far as one firing of one tap, and return that tensor."""
    with _loaded(program, "load_tapped", pulse) as call:
        return call("fetch", feed, tape, slot, occurrence)


def stream(
    program: Program, feed: Feed, tape: Tape, sizes: Mapping[int, int], pulse: Pulse | None
) -> Iterator[tuple[int, Array]]:
    """The tensors at these slots, in run order. Each is valid only until the next is taken.

    `sizes` gives their bytes. They cross in a file that both processes map.
    """
    room = aligned_size(max(*sizes.values(), min(sum(sizes.values()), TRAY_BYTES), 1))
    with writing_scratch():
        file = NamedTemporaryFile(prefix=PREFIX)  # noqa: SIM115
    with file:
        with writing_scratch():  # For real: a full disk would crash whoever wrote to the map.
            file.write(bytes(2 * room))
            file.flush()
        tray = np.asarray(np.memmap(file, np.uint8, "r+"))
        with _holding(program, "load_tapped", pulse) as worker:
            request = ("stream", program.key, feed, tape, set(sizes), file.name)
            for laid, _ in worker.replies(*request, pulse=pulse, on_call=partial(_answer, program)):
                for slot, offset, code, shape in laid or ():
                    content = tray[offset : offset + stored_size(code, prod(shape))]
                    yield slot, from_stored(content, code, shape)


def fetch_outputs(
    program: Program, feed: Feed, tape: Tape, names: Sequence[str], pulse: Pulse | None
) -> dict[str, Any]:
    """Run a program with custom operators to its end. Its outputs need not be tensors."""
    with _loaded(program, "load_tapped", pulse) as call:
        outputs: dict[str, Any] = call("fetch_outputs", feed, tape, list(names))
    return outputs


def infer_types(model: bytes) -> bytes:
    """ONNX's static inference, or the model unchanged. It can crash on a broken model."""
    try:
        with POOL.lease() as worker:
            return bytes(worker.call("infer_types", model))
    except (RuntimeRefusedError, WorkerDiedError):
        return model
