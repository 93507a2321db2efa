"""A trace that torch itself fills, at the places of the module's export."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

from layerscope.analyses.seen import Look, Stream
from layerscope.api.tensor import TappedTensor, Tensor
from layerscope.api.trace import Trace
from layerscope.api.tracer import Tracer
from layerscope.core.dtypes import CODES, Array, to_stored
from layerscope.core.errors import ModelError, StoppedError
from layerscope.core.graph import Value
from layerscope.core.program import TINY, Feed, Reading
from layerscope.formats.source import Original
from layerscope.runtime.statistics import measure


def trace_in_torch(trace: Trace, original: Original) -> Trace:
    """It has what goes into and out of each submodule."""
    graph, feed = trace.model.source.graph, trace.prepared.feed
    values = {value.name: value for value in graph.main.values if value.role == "computed"}

    def record(name: str, array: Array) -> None:
        if value := values.get(name):
            content = to_stored(array).tobytes() if array.size <= TINY else None
            about = (CODES[array.dtype.name], array.shape, measure(array), content)
            reading = Reading(value.index, 0, True, *about, 0.0)
            trace.put(TappedTensor(value, reading, None, partial(_fetch, original, feed)))

    trace.findings = list(trace.prepared.mismatches.values())
    try:
        if not trace.findings:
            original.run(feed, record)
    except ModelError as error:
        trace.findings = [error.finding]
    trace.failure = next(iter(trace.findings), None)
    trace.state = "failed" if trace.failure else "traced"
    trace.runtime = "torch"
    trace.repeat = partial(_stream, original, feed)
    return trace


def look_of(trace: Trace) -> Look:
    """What torch does not show, such as a rearranged weight, comes from a run of the export."""
    if trace.runtime != "torch":
        return trace.of
    export = cache(lambda: Tracer(Trace(trace.model, trace.prepared), ()).run())
    return lambda value: trace.of(value) or export().of(value)


def _fetch(original: Original, feed: Feed, value: Value, _: int) -> Any:
    caught = []
    with suppress(ModelError):  # The trace has that failure, which came later.
        original.run(feed, lambda name, a: caught.append(a.copy()) if name == value.name else None)
    return caught[0]


def _stream(original: Original, feed: Feed, tensors: Sequence[Tensor]) -> Stream:
    """torch runs on a thread, and waits in a hook until its tensor has been used."""
    wanted = {tensor.name: tensor.value for tensor in tensors}
    offered: SimpleQueue[tuple[Value, Array] | None] = SimpleQueue()
    goes_on: SimpleQueue[bool] = SimpleQueue()

    def offer(name: str, array: Array) -> None:
        if name in wanted:
            offered.put((wanted[name], array))
            if not goes_on.get():
                raise StoppedError("The run was stopped.")

    def run() -> None:
        try:
            with suppress(ModelError):
                original.run(feed, offer)
        finally:
            offered.put(None)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        while item := offered.get():
            yield item
            goes_on.put(True)
    finally:
        goes_on.put(False)
        thread.join()
