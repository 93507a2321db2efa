"""A comparison or a diff as a notebook widget."""

from typing import Any

import traitlets
from IPython.display import display

from layerscope.core.text import printable
from layerscope.jupyter.page import Page
from layerscope.jupyter.pairs import PairSession, Subject


class PairView(Page):
    """Both graphs, with one selection. Get one from `ls.view`. `result` is what it shows."""

    _is_pair = traitlets.Bool(True).tag(sync=True)

    def __init__(self, result: Subject, **traits: Any) -> None:
        super().__init__(**traits)
        self.result = result
        self._pair = PairSession(result, self._deliver)
        self.on_msg(lambda _widget, request, buffers: self._pair.receive(request, buffers))

    def select(self, name: str | None) -> None:
        """Go to a node or tensor of the second model, and to its partner."""
        self._pair.sessions[1].model.select(name)

    def _ipython_display_(self) -> None:
        """The widget, then the report for readers without a kernel, which a live page hides."""
        data, metadata = self._repr_mimebundle_() or ({}, {})
        display(data, metadata=metadata, raw=True)
        display(self.result)

    def close(self) -> None:
        if hasattr(self, "_pair"):
            self._pair.close()
        super().close()

    def __repr__(self) -> str:
        return printable(self.result.title)
