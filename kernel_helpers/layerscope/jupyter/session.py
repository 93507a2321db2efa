"""The kernel's side of one viewer: it follows a model's runs and answers the page.

It knows nothing of widgets, only how to send a message. Runs, requests and user code come in on
different threads.
"""

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from layerscope.api.model import Model
from layerscope.api.tensor import Tensor
from layerscope.api.trace import Trace
from layerscope.api.tracer import Tracer
from layerscope.core.errors import LayerscopeError, ModelError, StoppedError, UsageError
from layerscope.core.graph import Node, Value
from layerscope.formats.source import ViewerCopy
from layerscope.jupyter import netron, protocol
from layerscope.jupyter.protocol import Json

Send = Callable[[Json, Sequence[bytes]], None]
Greet = Callable[[Json | None], None]

GREETING_SECONDS = 0.5


class Session:
    def __init__(self, subject: Model | Trace, send: Send, greet: Greet | None = None) -> None:
        """Given a model, it shows each new trace of it. Given a trace, it stays on that one.

        A busy kernel hears no page. So until one has spoken, `greet` gets the whole state of the
        run now and then, to leave where a page will find it; and after that, `None`.
        """
        self.model = subject.model if isinstance(subject, Trace) else subject
        self.trace = subject if isinstance(subject, Trace) else None
        self.selected: Node | Value | None = None
        self._send = send
        self._greet = greet
        self._next_greeting = 0.0
        self._lock = threading.RLock()
        self._pages = 0
        self._shown: weakref.WeakSet[Trace] = weakref.WeakSet()
        self._run_number = 0
        self._error: str | None = None
        self._background: tuple[Trace, threading.Thread] | None = None
        self._listener = self._follow  # The model holds it weakly.
        if self.trace is None:
            self.model.listeners.add(self._listener)
        else:
            self._leave_greeting(self.trace)

    def start(self, inputs: Any) -> None:
        """Trace in the background, so that the kernel is free to serve the page meanwhile."""
        ready = self.model.tracer(inputs, [self._listener])
        with self._lock:
            self._adopt(ready.trace)
            thread = threading.Thread(target=self._run, args=(ready,), daemon=True)
            self._background = (ready.trace, thread)
            thread.start()

    def wait(self) -> None:
        while self._background and (thread := self._background[1]).is_alive():
            thread.join(0.1)  # In steps, so that Ctrl-C gets through on Windows too.

    def stop(self) -> None:
        if self.trace is not None:
            self.trace.stop()

    def close(self) -> None:
        self._stop_background()
        self.model.listeners.discard(self._listener)
        self._pages, self._greet = 0, None

    def _stop_background(self) -> None:
        """For when nobody would see the rest of our own run."""
        if self._background:
            self._background[0].stop()

    def select(self, item: Node | Value | None) -> None:
        self.selected = item
        self._emit("select", target=item and item.id)

    def _run(self, tracer: Tracer) -> None:
        try:
            with suppress(StoppedError):
                tracer.run()
        except Exception as error:  # Nobody else is there to see it.
            with self._lock:
                if tracer.trace is self.trace:
                    self._error = _error_text(error)
                    self._follow(tracer.trace, [])

    def _adopt(self, trace: Trace) -> None:
        self._stop_background()
        self._shown.add(trace)
        self.trace, self._error = trace, None
        self._run_number += 1
        if self._pages:
            self._emit("run", **self._snapshot(trace))
        self._next_greeting = 0
        self._leave_greeting(trace)

    def _follow(self, trace: Trace, news: list[Tensor]) -> None:
        with self._lock:
            if trace not in self._shown:
                self._adopt(trace)
            elif trace is self.trace:
                if self._pages:
                    self._emit("run", **self._progress(trace, news))
                self._leave_greeting(trace)

    def _leave_greeting(self, trace: Trace) -> None:
        started = time.monotonic()
        if self._greet and (started >= self._next_greeting or trace.state != "tracing"):
            self._greet({"event": "run", **self._snapshot(trace)})
            now = time.monotonic()  # A huge graph is greeted less often, so that its run goes on.
            self._next_greeting = now + max(GREETING_SECONDS, 4 * (now - started))

    def _progress(self, trace: Trace, tensors: list[Tensor]) -> Json:
        run = protocol.run(trace, self._run_number, self._error)
        return {"run": run, "tensors": list(map(protocol.live, tensors))}

    def _snapshot(self, trace: Trace) -> Json:
        inputs = list(map(protocol.prepared_input, trace.inputs.values()))
        return self._progress(trace, trace.tensors) | {"inputs": inputs}

    def _emit(self, event: str, **content: Any) -> None:
        if self._pages:
            self._send({"event": event, **content}, ())

    def handle(self, request: Any) -> None:
        """Answer one request from the page. Every request gets a reply."""
        request = request if isinstance(request, dict) else {}
        reply = {"reply": request.get("id")}
        try:
            handler = HANDLERS.get(request.get("type", ""))
            if handler is None:
                raise UsageError(f"The protocol has no request `{request.get('type')}`.")
            result = handler(self, str(request.get("target", "")))
        except Exception as error:
            self._send(reply | {"error": _error_text(error)}, ())
            return
        if isinstance(result, bytes):
            self._send(reply, [result])
        else:
            self._send(reply | {"result": result}, ())

    def _structure(self, _: str) -> Json:
        return protocol.structure(self.model)

    def _watch(self, _: str) -> None:
        """The state so far, as events, so that it is in order with those that follow."""
        with self._lock:
            self._pages += 1
            if self.trace is not None:
                self._emit("run", **self._snapshot(self.trace))
            if self.selected:
                self._emit("select", target=self.selected.id)
            if self._greet:
                self._greet(None)
                self._greet = None

    def _leave(self, _: str) -> None:
        with self._lock:
            self._pages = max(self._pages - 1, 0)
            if not self._pages:
                self._stop_background()

    def _inspect(self, target: str) -> Json:
        item = self.model.directory.find(target)
        values = [*item.reads, *item.writes] if isinstance(item, Node) else [item]
        details: Json = {"attributes": [], "constants": [], "problem": None}
        try:
            if isinstance(item, Node):
                named = item.attributes.items()
                details["attributes"] = [[k, protocol.attribute_text(v)] for k, v in named]
            for value in values:
                if value and value.role == "constant" and self.trace is not None:
                    details["constants"] += map(protocol.live, filter(None, [self.trace.of(value)]))
        except ModelError as error:
            details["problem"] = error.finding.message
        return details

    def _select(self, target: str) -> None:
        self.selected = self.model.directory.find(target) if target else None

    def _run_again(self, _: str) -> None:
        if self.trace is not None:
            self.start(self.trace.prepared)

    @cached_property
    def _viewer_copy(self) -> ViewerCopy:
        return self.model.source.viewer_copy()

    def _weight(self, location: str) -> bytes:
        if location not in self._viewer_copy.weights:
            raise UsageError(f"The model has no weight at `{location}`.")
        return self._viewer_copy.weights[location](protocol.WEIGHT_BYTES)


HANDLERS: dict[str, Callable[[Session, str], Json | str | bytes | None]] = {
    "structure": Session._structure,
    "watch": Session._watch,
    "leave": Session._leave,
    "inspect": Session._inspect,
    "select": Session._select,
    "stop": lambda session, _: session.stop(),
    "run-again": Session._run_again,
    "netron-file": lambda _, name: netron.read_file(name),
    "netron-model-name": lambda session, _: session._viewer_copy.file_name,
    "netron-model": lambda session, _: session._viewer_copy.content,
    "netron-weight": Session._weight,
}


def _error_text(error: Exception) -> str:
    return str(error) if isinstance(error, LayerscopeError) else f"{type(error).__name__}: {error}"
