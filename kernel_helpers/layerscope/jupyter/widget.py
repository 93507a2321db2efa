"""`ls.view`: the viewer as a notebook widget."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from layerscope.api.loading import load
from layerscope.api.model import Model
from layerscope.api.trace import Trace
from layerscope.core.errors import UsageError
from layerscope.core.graph import Node, Value
from layerscope.jupyter.protocol import Json, pack, structure
from layerscope.jupyter.session import Session

STATIC = Path(__file__).with_name("static")


class View(anywidget.AnyWidget):
    """The graph with its live shapes, beside Netron. Get one from `ls.view`."""

    # As text: given paths, anywidget would watch them for changes from a thread.
    _esm = (STATIC / "widget.js").read_text("utf-8")
    _css = (STATIC / "widget.css").read_text("utf-8")
    height = traitlets.Int(680, min=240, help="In pixels.").tag(sync=True)
    # What a page draws before the kernel answers. Emptied then, so that saved notebooks stay small.
    _structure = traitlets.Bytes().tag(sync=True)
    _run = traitlets.Bytes().tag(sync=True)

    def __init__(self, subject: Model | Trace, **traits: Any) -> None:
        model = subject.model if isinstance(subject, Trace) else subject
        super().__init__(_structure=pack(structure(model)), **traits)
        self._session = Session(subject, self._deliver, self._greet)
        self.on_msg(lambda _widget, request, _buffers: self._session.handle(request))

    def _greet(self, run: Json | None) -> None:
        self._run = pack(run) if run else b""
        if run is None:
            self._structure = b""

    def _deliver(self, message: Json, buffers: Sequence[bytes]) -> None:
        self.send(message, list(buffers))

    @property
    def model(self) -> Model:
        return self._session.model

    @property
    def trace(self) -> Trace | None:
        """The trace on show, once its run has ended."""
        self._session.wait()
        return self._session.trace

    @property
    def selected(self) -> Node | Value | None:
        return self._session.selected

    def select(self, name: str | None) -> None:
        """Go to a node or tensor."""
        self._session.select(None if name is None else self.model.directory.find(name))

    def run(self, inputs: Any = None) -> None:
        """Trace other inputs in the background, for this view alone."""
        self._session.start(inputs)

    def stop(self) -> None:
        self._session.stop()

    def close(self) -> None:
        if hasattr(self, "_session"):  # A widget that failed to start is closed too.
            self._session.close()
        super().close()

    def __repr__(self) -> str:
        inputs = self._session.trace.inputs.values() if self._session.trace is not None else ()
        return "\n".join([repr(self.model), *map(repr, inputs)])


def view(source: Any, inputs: Any = None, *, height: int = 680) -> View:
    """Draw a model, and run it on `inputs` to fill in the shapes.

    `source` is whatever `ls.load` takes, a `Model` or a `Trace`. The view of a model follows its
    later calls of `trace`. The view of a trace stays on that trace.
    """
    if isinstance(source, Trace):
        if inputs is not None:
            raise UsageError("A trace has its inputs already. View its `model` with the new ones.")
        return View(source, height=height)
    widget = View(load(source), height=height)
    try:
        widget.run(inputs)
    except BaseException:
        widget.close()
        raise
    return widget
