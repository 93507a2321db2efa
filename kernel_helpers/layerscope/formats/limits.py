"""How large a graph may be. Far more than any real model has, and refused before it is built."""

from layerscope.core.errors import ModelError
from layerscope.core.finding import Finding

MOST_NODES = 2_000_000
MOST_DEPTH = 100  # of messages. It is protobuf's own limit, and allows 32 levels of subgraphs.


class NodeCount:
    def __init__(self) -> None:
        self._total = 0

    def add(self, count: int, how: str = "") -> None:
        self._total += count
        if self._total > MOST_NODES:
            message = f"The model has over {MOST_NODES:,} nodes{how}."
            raise ModelError(Finding("too-large", message, "Open one part of it."))
