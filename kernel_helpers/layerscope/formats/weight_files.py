"""The files that hold a model's large tensors."""

import os
from pathlib import Path
from typing import NamedTuple

from layerscope.core.errors import ModelError
from layerscope.core.files import local_path
from layerscope.core.finding import Finding
from layerscope.core.scratch import TemporaryFolder


class Span(NamedTuple):
    location: str
    offset: int
    length: int


class UnreadableError(Exception):
    """An external tensor cannot be read. Its arguments are a finding's code, message and fix."""


def _signature(file: Path) -> tuple[int, ...] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class WeightFiles:
    """Finds the file behind each location, and notices when one changes.

    `path` leads to the model's file. Its other locations are relative to `folder`, and may not lead
    out of it. `keeper` is whatever would delete the files once it is collected.
    """

    def __init__(self, path: Path, folder: Path | None, keeper: object = None) -> None:
        self.own = own = path.resolve()
        self._keeper = keeper
        self._folder = folder
        self._files = {own.name: own}
        # Under both names, as a link may be turned to another file.
        self._signatures = {name: _signature(own) for name in (path, own)}

    @classmethod
    def scratch(cls) -> "WeightFiles":
        """For a model that came from memory. Call `written` after filling `own`."""
        folder = TemporaryFolder()
        return cls(folder.path / "weights", None, folder)

    def written(self) -> None:
        self._signatures[self.own] = _signature(self.own)

    def holds(self, path: Path) -> bool:
        """Whether writing there would destroy one of the files."""
        return any(file.is_relative_to(path.resolve()) for file in self._signatures)

    def verify_unchanged(self, may_be_gone: bool = False) -> None:
        for file, signature in list(self._signatures.items()):
            if (now := _signature(file)) != signature and (now or not may_be_gone):
                message = f"`{file}` has changed or gone since the model was loaded."
                raise ModelError(Finding("file-changed", message, "Load the model again."))

    def locate(self, span: Span) -> Path:
        if span.location not in self._files:
            file = self._find(span.location)
            self._signatures.setdefault(file, _signature(file))
            self._files[span.location] = file
        file = self._files[span.location]
        signature, end = self._signatures[file], span.offset + span.length
        if signature and signature[1] < end:
            raise UnreadableError(
                "external-data-short",
                f"`{span.location}` has {signature[1]:,} bytes, but the model's weights reach to "
                f"byte {end:,} or beyond.",
                "Copy or download that file again.",
            )
        return file

    def _find(self, location: str) -> Path:
        if self._folder is None:
            raise UnreadableError(
                "external-data-missing",
                f"The weights are in `{location}`, and a model from memory has no folder.",
                "Load the model by its path.",
            )
        file = Path(os.path.realpath(local_path(self._folder / location.replace("\0", ""))))
        # A Hugging Face cache links the model and its data to one other folder.
        homes = [self._folder.resolve(), self.own.parent]
        if "\0" in location or not any(map(file.is_relative_to, homes)):
            raise UnreadableError(
                "external-data-outside",
                f"The model asks for weights from `{location}`, which is outside its folder.",
                "Keep the weights beside the model, under a relative path.",
            )
        if not os.path.isfile(file):
            raise UnreadableError(
                "external-data-missing",
                f"The weights are in the external file `{location}`, which is not in "
                f"`{self._folder}`.",
                "Copy that file beside the model, under that name.",
            )
        if not os.access(file, os.R_OK):
            raise UnreadableError(
                "external-data-missing",
                f"You have no permission to read the weights in `{location}`.",
                "Change that file's permissions.",
            )
        return file
