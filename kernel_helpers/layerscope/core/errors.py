"""The exceptions that users meet."""

from layerscope.core.finding import Finding
from layerscope.core.text import printable


class LayerscopeError(Exception):
    """Any error whose message is written for the user."""

    def __str__(self) -> str:
        return printable(str(self.args[0]))

    def _render_traceback_(self) -> list[str]:
        # IPython shows this instead of our stack, which would only bury the message.
        return [f"{type(self).__name__}: {self}"]


class ModelError(LayerscopeError):
    """The model cannot be opened or run. `finding` says why."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding

    def __str__(self) -> str:
        return str(self.finding)


class UsageError(LayerscopeError, ValueError):
    """The request is at fault, not the model."""


class MissingFileError(UsageError, FileNotFoundError):
    """A path that the user gave leads nowhere."""


class UnknownNameError(UsageError, KeyError):
    """No tensor or node answers to this name."""


class StoppedError(LayerscopeError):
    """The run was interrupted before it ended."""
