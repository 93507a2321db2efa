"""Why a node cannot be lowered."""

from collections.abc import Sequence

from layerscope.core.text import list_text, shape_text

UPSTREAM = "Follow these inputs upstream to where a shape or value first goes wrong."


class RefusalError(Exception):
    """Core ML would reject the node. `cause` completes "... fails: "."""

    code, outcome = "node-failed", "fails"

    def __init__(self, cause: str, fix: str = UPSTREAM) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix


class UnsupportedError(RefusalError):
    """Core ML may run the node, but layerscope cannot."""

    code, outcome = "cannot-run-here", "cannot run here"

    def __init__(self, cause: str, fix: str = "Truncate the model before it.") -> None:
        super().__init__(cause, fix)


def shapes_text(shapes: Sequence[Sequence[int | None]]) -> str:
    return list_text(map(shape_text, shapes))
