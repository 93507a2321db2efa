"""The node or tensor that is selected in a model, for all its views and for Python."""

import weakref
from collections.abc import Callable

from layerscope.core.graph import Node, Value


class Selection:
    def __init__(self) -> None:
        self.item: Node | Value | None = None
        #: Told who changed it, for as long as something else keeps them alive.
        self.listeners: weakref.WeakSet[Callable[[str], None]] = weakref.WeakSet()

    def set(self, item: Node | Value | None, by: str = "") -> None:
        self.item = item
        for listener in list(self.listeners):
            listener(by)
