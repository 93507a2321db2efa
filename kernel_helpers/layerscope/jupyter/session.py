"""The kernel's side of one viewer: it follows a model's runs and tells its pages.

It knows nothing of widgets, only how to send a message. Runs, requests and user code come in on
different threads.
"""

import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

from layerscope.api.background import BackgroundRun
from layerscope.api.debugger import Debugger, Watch
from layerscope.api.model import Model
from layerscope.api.prediction import Decoding
from layerscope.api.tensor import Tensor
from layerscope.api.trace import Trace
from layerscope.core.errors import UsageError
from layerscope.core.graph import Node
from layerscope.core.overlay import Overlay
from layerscope.formats.source import ViewerCopy
from layerscope.jupyter import protocol
from layerscope.jupyter.protocol import Json

Send = Callable[[Json, Sequence[bytes]], None]
Greet = Callable[[Json | None], None]

GREETING_SECONDS = 0.5


class Session:
    def __init__(
        self, subject: Model | Trace, greet: Greet | None = None, decoding: Decoding | None = None
    ) -> None:
        """Given a model, it shows each new trace of it. Given a trace, it stays on that one.

        A busy kernel hears no page. So until one has spoken, `greet` gets the whole state of the
        run now and then, to leave where a page will find it; and after that, `None`.
        """
        self.model = subject.model if isinstance(subject, Trace) else subject
        self.trace = subject if isinstance(subject, Trace) else None
        self.decoding = decoding or Decoding()
        self.pages: Counter[Send] = Counter()
        self.breakpoints: frozenset[Node] = frozenset()
        self.stops_at_nan = False
        self.overlay: str | Overlay | None = None
        self.upload = bytearray()
        self.on_settled: Callable[[], None] = lambda: None
        self._greet = greet
        self._next_greeting = 0.0
        self._lock = threading.RLock()
        self._shown: weakref.WeakSet[Trace] = weakref.WeakSet()
        self._run_number = 0
        self._background: BackgroundRun | None = None
        self._debugger: Debugger | None = None
        # The model holds these weakly.
        self._listener, self._selection_listener = self._follow, self._emit_selection
        self.model.selection.listeners.add(self._selection_listener)
        if self.trace is None:
            self.model.listeners.add(self._listener)
        else:
            self._shown.add(self.trace)
            self._leave_greeting(self.trace)

    @cached_property
    def viewer_copy(self) -> ViewerCopy:
        return self.model.source.viewer_copy()

    def start(self, inputs: Any, stepping: bool = False) -> None:
        """Trace in the background, so that the kernel is free to serve the page meanwhile."""
        watches = self._watches()
        debugger = Debugger(watches, stepping) if watches or stepping else None
        tracer = self.model.tracer(inputs, [self._listener], debugger)
        with self._lock:
            self.adopt(tracer.trace)
            self._debugger, self._background = debugger, BackgroundRun(tracer)

    def go_on(self, stepping: bool) -> None:
        """From where the run waits, or else from the start."""
        trace = self.trace
        if trace is None or not (stop := trace.paused):
            self.start(None if trace is None else trace.prepared, stepping)
        elif self._owns(trace):
            stop.wants_next_node = stepping
            stop.release()
        else:
            raise UsageError("This run belongs to `model.step`. Go on from there.")

    def _owns(self, trace: Trace) -> bool:
        return self._background is not None and self._background.trace is trace

    def break_at(self, nodes: Collection[Node], nan: bool) -> None:
        self.breakpoints, self.stops_at_nan = frozenset(nodes), nan
        if self._debugger:
            self._debugger.watches = self._watches()
        self._emit_breakpoints()

    def _watches(self) -> list[Watch]:
        watches = [Watch(self.breakpoints)] if self.breakpoints else []
        return watches + [Watch(when="nan"), Watch(when="inf")] * self.stops_at_nan

    def colour_by(self, overlay: str | Overlay | None) -> None:
        self.overlay = overlay
        self._emit_overlay()

    def wait(self, seconds: float | None = None) -> None:
        """Until its own run ends or pauses."""
        if self._background:
            self._background.wait(seconds)

    def stop(self) -> None:
        if self.trace is not None:
            self.trace.stop()

    def close(self) -> None:
        self._stop_background()
        self.model.listeners.discard(self._listener)
        self.pages.clear()
        self._greet = None

    def _stop_background(self) -> None:
        """For when nobody would see the rest of our own run."""
        if self._background:
            self._background.trace.stop()

    def watch(self, page: Send) -> None:
        """The state so far, as events, so that it is in order with those that follow."""
        with self._lock:
            self.pages[page] += 1
            if self.trace is not None:
                self._emit("run", [page], **self._snapshot(self.trace))
            if self.model.selected:
                self._emit_selection("", [page])
            self._emit_breakpoints([page])
            if self.overlay:
                self._emit_overlay([page])

    def end_greeting(self) -> None:
        with self._lock:
            if self._greet:
                self._greet(None)
                self._greet = None

    def leave(self, page: Send) -> None:
        with self._lock:
            self.pages -= Counter([page])
            if not self.pages:
                self._stop_background()

    def adopt(self, trace: Trace) -> None:
        with self._lock:
            self._stop_background()
            self._shown.add(trace)
            self.trace = trace
            self._run_number += 1
            if self.pages:
                self._emit("run", **self._snapshot(trace))
            self._next_greeting = 0
            self._leave_greeting(trace)

    def _follow(self, trace: Trace, news: list[Tensor]) -> None:
        with self._lock:
            if trace not in self._shown:
                self.adopt(trace)
            elif trace is self.trace:
                if self.pages:
                    self._emit("run", **self._progress(trace, news))
                self._leave_greeting(trace)
        if trace is self.trace and trace.state in ("traced", "failed"):
            self.on_settled()

    def _leave_greeting(self, trace: Trace) -> None:
        started = time.monotonic()
        is_due = started >= self._next_greeting or trace.state != "tracing" or trace.paused
        if self._greet and is_due:
            self._greet({"event": "run", **self._snapshot(trace)})
            now = time.monotonic()  # A huge graph is greeted less often, so that its run goes on.
            self._next_greeting = now + max(GREETING_SECONDS, 4 * (now - started))

    def _progress(self, trace: Trace, tensors: list[Tensor]) -> Json:
        run = protocol.run(trace, self._run_number, self._owns(trace))
        return {"run": run, "tensors": list(map(protocol.live, tensors))}

    def _snapshot(self, trace: Trace) -> Json:
        inputs = [protocol.prepared_input(*pair) for pair in trace.prepared.prepared.items()]
        return self._progress(trace, trace.tensors) | {"inputs": inputs}

    def _emit_selection(self, by: str, pages: Sequence[Send] = ()) -> None:
        item = self.model.selected
        self._emit("select", pages, target=item and item.id, by=by)

    def _emit_breakpoints(self, pages: Sequence[Send] = ()) -> None:
        nodes = [node.id for node in self.breakpoints]
        self._emit("breakpoints", pages, nodes=nodes, nan=self.stops_at_nan)

    def _emit_overlay(self, pages: Sequence[Send] = ()) -> None:
        overlay = self.overlay
        own = protocol.overlay(overlay) if isinstance(overlay, Overlay) else None
        self._emit("overlay", pages, name="" if own else overlay or "", own=own)

    def _emit(self, event: str, pages: Sequence[Send] = (), **content: Any) -> None:
        for send in pages or list(self.pages):
            send({"event": event, **content}, ())
