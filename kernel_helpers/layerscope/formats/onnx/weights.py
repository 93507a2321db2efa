"""Reading an ONNX model's stored tensors, wherever they lie."""

import os
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np

from layerscope.core.dtypes import NAMES, PACKED_BITS, Array, dtype_of, from_stored, stored_size
from layerscope.core.errors import ModelError, UsageError
from layerscope.core.finding import Finding
from layerscope.formats.onnx.proto import is_external, pb, stored_tensors
from layerscope.formats.weight_files import Span, UnreadableError, WeightFiles

MOST_DENSE = 1 << 29
# The types whose values a tensor may list as they are.
PLAIN_FIELDS = {"float32": "float_data", "float64": "double_data", "int64": "int64_data"}
PLAIN_FIELDS |= dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16", "int32"), "int32_data")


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
        self.files.verify_unchanged(may_be_gone=not self.external)

    @property
    def are_as_named(self) -> bool:
        """Whether the runtime would find each file by its location alone."""
        own = self.files.own
        return all(file in (own, own.parent / name) for name, file in self._paths.items())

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
            if prod(tensor.dims) > MOST_DENSE:
                raise ValueError(f"in full it would have over {MOST_DENSE:,} values")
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
        if field := PLAIN_FIELDS.get(NAMES[tensor.data_type]):
            values = np.asarray(getattr(tensor, field))
            return values.astype(dtype_of(tensor.data_type)).reshape(tuple(tensor.dims))
        from onnx.numpy_helper import to_array  # Importing it takes half a second.

        return to_array(tensor)
