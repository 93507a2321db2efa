"""`ls.view`: the viewer as a notebook widget."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, overload

import traitlets
from IPython.display import DisplayHandle, display

from layerscope.analyses.overlays import overlay_name
from layerscope.api.check import Check
from layerscope.api.comparison import Comparison
from layerscope.api.diff import ModelDiff
from layerscope.api.drawing import Svg, draw_graph
from layerscope.api.loading import load_for
from layerscope.api.model import Model
from layerscope.api.prediction import Decoding
from layerscope.api.tables import SHOWN_FINDINGS
from layerscope.api.trace import Trace
from layerscope.core.errors import ModelError, UsageError
from layerscope.core.files import PathLike
from layerscope.core.graph import Node, Value
from layerscope.core.overlay import Overlay
from layerscope.jupyter import hub
from layerscope.jupyter.catalogue import VIEWS
from layerscope.jupyter.page import HEIGHT, Page
from layerscope.jupyter.pair_widget import PairView
from layerscope.jupyter.protocol import Json, pack, structure
from layerscope.jupyter.requests import answer
from layerscope.jupyter.session import Session

STILL_ROWS, STILL_SECONDS = 24, 0.5


class View(Page):
    """The graph with its live shapes, beside Netron. Get one from `ls.view`."""

    # What a page draws before the kernel answers. Emptied then, so that saved notebooks stay small.
    _structure = traitlets.Bytes().tag(sync=True)
    _run = traitlets.Bytes().tag(sync=True)

    def __init__(self, subject: Model | Trace, decoding: Decoding, **traits: Any) -> None:
        model = subject.model if isinstance(subject, Trace) else subject
        super().__init__(_structure=pack(structure(model)), **traits)
        self._session = Session(subject, self._greet, decoding)
        self._drawing = threading.Lock()
        VIEWS[self] = (self._session, False)
        self.on_msg(lambda _widget, request, buffers: self._receive(request, buffers))

    def _receive(self, request: Any, buffers: Sequence[Any]) -> None:
        session = self._session
        was_shown = self._deliver in session.pages
        answer(lambda: session, self._deliver, request, buffers)
        if (is_shown := self._deliver in session.pages) != was_shown:
            session.end_greeting()
            VIEWS[self] = (session, is_shown)
            hub.announce()

    def _ipython_display_(self) -> None:
        """The widget, then a picture for readers without a kernel, which a live page hides."""
        VIEWS[self] = (self._session, True)
        data, metadata = self._repr_mimebundle_() or ({}, {})
        display(data, metadata=metadata, raw=True)
        # Without a page, as under nbconvert, an update after the cell has ended would be lost.
        self._session.wait(STILL_SECONDS)
        handle = DisplayHandle()
        with self._drawing:
            self._session.on_settled = lambda: self._redraw(handle)
            handle.display(self._still(), raw=True)

    def _redraw(self, handle: Any) -> None:
        with self._drawing:
            handle.update(self._still(), raw=True)

    def _still(self) -> dict[str, str]:
        trace = self._session.trace
        findings = map(repr, trace.findings[:SHOWN_FINDINGS] if trace is not None else ())
        picture = draw_graph(self.model, trace, STILL_ROWS)
        return {
            "image/svg+xml": picture._repr_svg_(),
            "text/plain": "\n".join([repr(self), *findings]),
        }

    def _greet(self, run: Json | None) -> None:
        self._run = pack(run) if run else b""
        if run is None:
            self._structure = b""

    @property
    def model(self) -> Model:
        return self._session.model

    @property
    def trace(self) -> Trace | None:
        """The trace on show, once its run has ended or waits at a breakpoint."""
        self._session.wait()
        return self._session.trace

    @property
    def selected(self) -> Node | Value | None:
        return self.model.selected

    def select(self, name: str | None) -> None:
        """Go to a node or tensor."""
        self.model.select(name)

    def run(self, inputs: Any = None) -> None:
        """Trace other inputs in the background, for this view alone."""
        self._session.start(inputs)

    def break_at(self, *names: str, nan: bool = False) -> None:
        """Have its own runs wait after these nodes, and with `nan` where a NaN or Inf arises."""
        self._session.break_at(list(map(self.model.breakpoint_at, names)), nan)

    def colour_by(self, overlay: str | Mapping[str, float] | None, title: str = "Value") -> None:
        """An overlay's name, as for `Trace.overlay`, or your own number for each node's name."""
        if isinstance(overlay, Mapping):
            values = {self.model.breakpoint_at(name): float(n) for name, n in overlay.items()}
            self._session.colour_by(Overlay(title, values))
        else:
            self._session.colour_by(overlay and overlay_name(overlay))

    def svg(self, path: PathLike | None = None, rows: int | None = None) -> Svg:
        """As `Trace.svg`."""
        return draw_graph(self.model, self.trace, rows).saved(path)

    def stop(self) -> None:
        self._session.stop()

    def close(self) -> None:
        if hasattr(self, "_session"):  # A widget that failed to start is closed too.
            self._session.close()
            VIEWS.pop(self, None)
        super().close()

    def __repr__(self) -> str:
        inputs = self._session.trace.inputs.values() if self._session.trace is not None else ()
        return "\n".join([repr(self.model), *map(repr, inputs)])


@overload
def view(source: Comparison | ModelDiff, *, height: int = HEIGHT) -> PairView: ...
@overload
def view(source: Any, inputs: Any = None, *, height: int = HEIGHT, **reading: Any) -> View: ...
def view(source: Any, inputs: Any = None, *, height: int = HEIGHT, **reading: Any) -> Page:
    """Draw a model, and run it on `inputs` to fill in the shapes.

    `source` is whatever `ls.load` takes, a `Model`, a `Trace`, a check, a comparison or a diff.
    The view of a model follows its later calls of `trace`. The view of a trace stays on that trace.
    `labels`, `decoder`, `threshold` and `overlap` are as for `predict`.
    """
    decoding = Decoding.of(**reading)
    if isinstance(source, Comparison | ModelDiff):
        if inputs is not None:
            raise UsageError("Give the inputs to `ls.compare`, and view what that returns.")
        return PairView(source, height=height)
    if isinstance(source, Check):
        if source.trace is None:
            raise ModelError(source[0])
        source = source.trace
    if isinstance(source, Trace):
        if inputs is not None:
            raise UsageError("A trace has its inputs already. View its `model` with the new ones.")
        return View(source, decoding, height=height)
    widget = View(load_for(source, inputs), decoding, height=height)
    try:
        widget.run(inputs)
    except BaseException:
        widget.close()
        raise
    return widget


def find_view(name: str | None = None) -> View:
    """The newest view, or the newest of the model with this name."""
    views: list[View] = [view for view in list(VIEWS) if name in (None, view.model.name)]
    if not views:
        raise UsageError("There is no view" + (f" of `{name}`." if name else " yet."))
    return views[-1]
