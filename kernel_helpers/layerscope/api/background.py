"""A trace that runs on a thread of its own, and `Model.step`, which walks through its stops."""

import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from typing import Self

from layerscope.api.debugger import Debugger, Stop
from layerscope.api.progress import progress
from layerscope.api.trace import Trace
from layerscope.api.tracer import Tracer
from layerscope.core.errors import StoppedError
from layerscope.core.graph import Node
from layerscope.runtime.pool import PULSE_SECONDS


class BackgroundRun:
    def __init__(self, tracer: Tracer) -> None:
        self.trace = tracer.trace
        self.ended = False
        self._status = weakref.WeakMethod(tracer.status)
        self._changed = changed = threading.Event()
        tracer.listeners.append(lambda trace, _: changed.set() if trace.paused else None)
        threading.Thread(target=self._run, args=(tracer,), daemon=True).start()

    def _run(self, tracer: Tracer) -> None:
        with suppress(Exception):  # The trace has it as its `error`.
            tracer.run()
        self.ended = True
        self._changed.set()

    def wait(self, seconds: float | None = None) -> None:
        """Until it ends or pauses."""
        trace, deadline = self.trace, time.monotonic() + (inf if seconds is None else seconds)
        with progress(lambda: status() if (status := self._status()) else "done") as pulse:
            while not (self.ended or trace.paused) and time.monotonic() < deadline:
                self._changed.wait(PULSE_SECONDS)  # In steps, so that Ctrl-C works on Windows too.
                self._changed.clear()
                pulse()


class Stepper:
    """The stops of one run. Loop over it, or call `next` on it; `trace` grows as the run goes.

    The run ends when a loop over it is left, or on `close`.
    """

    def __init__(self, tracer: Tracer, debugger: Debugger) -> None:
        self.trace: Trace = tracer.trace
        self._stops = _stops(tracer, debugger)

    def __next__(self) -> Stop:
        return next(self._stops)

    def __iter__(self) -> Iterator[Stop]:
        yield from self._stops  # Closing this generator, as `break` does, closes that one.

    def close(self) -> None:
        self._stops.close()  # type: ignore[attr-defined]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return repr(self.trace.paused or self.trace)


def _stops(tracer: Tracer, debugger: Debugger) -> Iterator[Stop]:
    run, trace = BackgroundRun(tracer), tracer.trace
    try:
        run.wait()
        while stop := trace.paused:
            yield stop
            stop.release()
            run.wait()
    finally:
        trace.stop()
    if trace.state == "stopped":
        raise trace.error or StoppedError("The run was stopped.")
    for finding in trace.findings:
        node = finding.node_id and trace.model.directory.find(finding.node_id)
        failed = isinstance(node, Node) and not all(trace.of(v) for v in node.writes if v)
        if isinstance(node, Node) and failed and debugger.stops_at_failure_of(node):
            yield Stop(trace, node, finding)
