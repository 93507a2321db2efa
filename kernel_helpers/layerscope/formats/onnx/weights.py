"""The files that hold a model's large tensors."""

import os
import shutil
import tempfile
import weakref
from functools import cached_property
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layerscope.core.dtypes import NAMES, PACKED_BITS, Array, from_stored, stored_size
from layerscope.core.errors import ModelError, UsageError
from layerscope.core.finding import Finding
from layerscope.formats.onnx.proto import is_external, pb, stored_tensors


class Span(NamedTuple):
    location: str
    offset: int
    length: int


class UnreadableError(Exception):
    """An external tensor cannot be read. Its arguments are a finding's code, message and fix."""


def span_of(tensor: pb.TensorProto) -> Span:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset, length = entries.get("offset", "0"), entries.get("length", "0")
    if not (offset.isdecimal() and length.isdecimal() and tensor.data_type in NAMES):
        raise UnreadableError(
            "external-data-invalid",
            f"The weight `{tensor.name}` has no valid offset, length or type.",
            "Export the model again.",
        )
    size = int(length) or stored_size(tensor.data_type, prod(tensor.dims))
    return Span(entries.get("location", ""), int(offset), size)


def _signature(file: Path) -> tuple[int, ...] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class WeightFiles:
    """Finds the file behind each location, and notices when one changes.

    `own` holds the tensors that the skeleton left behind. The model's other locations are relative
    to `folder`, and may not lead out of it.
    """

    def __init__(self, own: Path, folder: Path | None) -> None:
        self.own = own
        self._folder = folder
        self._files = {own.name: own}
        self._signatures = {own: _signature(own)}

    @classmethod
    def scratch(cls) -> "WeightFiles":
        """For a model that came from memory. Call `written` after filling `own`."""
        folder = tempfile.mkdtemp(prefix="layerscope-")
        files = cls(Path(folder).resolve() / "weights", None)
        weakref.finalize(files, shutil.rmtree, folder, ignore_errors=True)
        return files

    def written(self) -> None:
        self._signatures[self.own] = _signature(self.own)

    def holds(self, path: Path) -> bool:
        return path.resolve() in self._signatures

    def verify_unchanged(self) -> None:
        for file, signature in list(self._signatures.items()):
            if _signature(file) != signature:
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
        file = Path(os.path.realpath(self._folder / location.replace("\0", "")))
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
                f"The weights are in `{location}`, which is not in `{self._folder}`.",
                "Copy that file beside the model, under that name.",
            )
        return file


class Weights:
    """The stored tensors of one model."""

    def __init__(self, model: pb.ModelProto, files: WeightFiles) -> None:
        self._model = model
        self.files = files

    @cached_property
    def external(self) -> list[pb.TensorProto]:
        return [tensor for tensor in stored_tensors(self._model) if is_external(tensor)]

    @cached_property
    def _paths(self) -> dict[str, Path]:
        readable = (span_of(tensor) for tensor in self.external if not self.fault(tensor))
        return {span.location: self.files.locate(span) for span in readable}

    @cached_property
    def folder(self) -> str | None:
        """The runtime takes one folder, and follows no link out of it."""
        folders = {file.parent for file in self._paths.values()}
        return os.path.commonpath(list(folders)) if folders else None

    def relocate(self, model: pb.ModelProto) -> None:
        """Make the locations in a copy of the model relative to `folder`."""
        moved = {old: os.path.relpath(file, self.folder) for old, file in self._paths.items()}
        if any(old != new for old, new in moved.items()):
            for tensor in stored_tensors(model):
                for entry in tensor.external_data:
                    if entry.key == "location":
                        entry.value = moved.get(entry.value, entry.value)

    def fault(self, tensor: pb.TensorProto) -> Finding | None:
        try:
            if is_external(tensor):
                self.files.locate(span_of(tensor))
        except UnreadableError as error:
            return Finding(*error.args)
        return None

    def verify_readable(self) -> None:
        if finding := next(filter(None, map(self.fault, self.external)), None):
            raise ModelError(finding)

    def verify_unchanged(self) -> None:
        if self.external:
            self.files.verify_unchanged()

    def read(self, tensor: pb.TensorProto, most: int | None = None) -> bytes:
        """The bytes of an external tensor."""
        self.files.verify_unchanged()
        if finding := self.fault(tensor):
            raise ModelError(finding)
        span = span_of(tensor)
        if most is not None and span.length > most:
            raise UsageError(f"`{tensor.name}` has over {most:,} bytes. Read it from the trace.")
        with open(self.files.locate(span), "rb") as file:
            file.seek(span.offset)
            return file.read(span.length)

    def array(self, tensor: pb.TensorProto | pb.SparseTensorProto) -> Array:
        try:
            return self._array(tensor)
        except (TypeError, ValueError, KeyError, IndexError) as error:
            name = (tensor if isinstance(tensor, pb.TensorProto) else tensor.values).name
            message = f"The stored tensor `{name}` does not fit its own shape and type: {error}."
            raise ModelError(Finding("bad-tensor", message, "Export the model again.")) from None

    def _array(self, tensor: pb.TensorProto | pb.SparseTensorProto) -> Array:
        if isinstance(tensor, pb.SparseTensorProto):
            values, indices = self._array(tensor.values), self._array(tensor.indices)
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            if indices.ndim == 1:
                dense.flat[indices] = values
            else:
                dense[tuple(indices.T)] = values
            return dense
        if is_external(tensor) or tensor.HasField("raw_data"):
            content = self.read(tensor) if is_external(tensor) else tensor.raw_data
            array = from_stored(content, tensor.data_type, tuple(tensor.dims))
            return array if tensor.data_type in PACKED_BITS else array.copy()
        from onnx.numpy_helper import to_array

        return to_array(tensor)
