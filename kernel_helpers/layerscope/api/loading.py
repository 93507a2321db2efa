"""`ls.load`: recognise the source and open it with its format."""

import os
from typing import TYPE_CHECKING, Any

from layerscope.core.errors import UsageError
from layerscope.core.files import existing_file
from layerscope.runtime.pool import POOL

if TYPE_CHECKING:
    from layerscope.api.model import Model


def load(source: Any) -> "Model":
    """Open an ONNX model from a path, bytes or a `ModelProto`, without reading its weights."""
    # Before the imports below, so that the worker starts while they and the file are read.
    POOL.warm()
    from layerscope.api.model import Model
    from layerscope.formats.onnx import opening, proto

    if isinstance(source, Model):
        return source
    if isinstance(source, str | os.PathLike):
        return Model(opening.open_file(existing_file(source)))
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(opening.open_bytes(bytes(source)))
    if isinstance(source, proto.pb.ModelProto):
        return Model(opening.open_proto(source))
    raise UsageError(
        f"A model is a path, bytes or an ONNX ModelProto, not a {type(source).__name__}."
    )
