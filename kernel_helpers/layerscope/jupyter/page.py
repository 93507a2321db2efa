"""What both kinds of widget share."""

from collections.abc import Sequence
from pathlib import Path

import anywidget
import traitlets

from layerscope.jupyter.protocol import Json

STATIC = Path(__file__).with_name("static")
HEIGHT = 780


class Page(anywidget.AnyWidget):
    # As text: given paths, anywidget would watch them for changes from a thread.
    _esm = (STATIC / "widget.js").read_text("utf-8")
    _css = (STATIC / "widget.css").read_text("utf-8")
    height = traitlets.Int(HEIGHT, min=240, help="In pixels.").tag(sync=True)

    def _deliver(self, message: Json, buffers: Sequence[bytes]) -> None:
        self.send(message, list(buffers))
