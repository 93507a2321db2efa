"""`ls.load`: recognise the source and open it with its format."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layerscope.core.errors import UsageError
from layerscope.core.files import PathLike, existing_file, existing_model
from layerscope.runtime.pool import POOL

if TYPE_CHECKING:
    from layerscope.api.model import Model
    from layerscope.formats.source import Source

ONNX_MESSAGE, COREML_MESSAGE = "onnx.ModelProto", "CoreML.Specification.Model"


def load(
    source: Any,
    example: Any = None,
    *,
    function: str | None = None,
    custom: Mapping[str, Callable[..., Any]] | None = None,
    libraries: PathLike | Iterable[PathLike] = (),
) -> "Model":
    """Open a model from a path, bytes, a `ModelProto`, an `MLModel` or a Core ML spec.

    A PyTorch module is exported on `example`: a tensor, or a tuple or dict of its arguments.
    For Core ML, `function` chooses among those of an ML Program, and `custom` gives Python
    functions for nodes, by class name, node name or operator. For ONNX, `libraries` are shared
    libraries of custom operators, which the runtime loads and runs.
    """
    # Before the imports below, so that the worker starts while they and the file are read.
    POOL.warm()
    from layerscope.api.model import Model

    if is_module(source):
        from layerscope.formats.torch.original import Original

        original = Original(source, example)
        source = Model(original.exported(), original)
    elif example is not None:
        raise UsageError("An example is for a PyTorch module. Give inputs to `predict` or `trace`.")
    model = source if isinstance(source, Model) else Model(_open(source))
    paths = [libraries] if isinstance(libraries, str | os.PathLike) else libraries
    if files := list(map(existing_file, paths)):
        model = Model(model.source.with_libraries(files))
    if function is None and not custom:
        return model
    return Model(model.source.reopened(function, custom or {}))


def is_module(source: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module)


def load_for(source: Any, inputs: Any) -> "Model":
    """For a call that takes a model and its inputs, which serve a module as its example."""
    return load(source, inputs if is_module(source) else None)


def _open(source: Any) -> "Source":
    from layerscope.formats.recognise import holds_coreml, is_coreml

    message = getattr(getattr(source, "DESCRIPTOR", None), "full_name", None)
    if isinstance(source, str | os.PathLike):
        source = existing_model(source)
        coreml = is_coreml(source)
    elif isinstance(source, bytes | bytearray | memoryview):
        source = bytes(source)
        coreml = bool(holds_coreml(source))
    elif message in (ONNX_MESSAGE, COREML_MESSAGE) or hasattr(source, "get_spec"):
        coreml = message != ONNX_MESSAGE
    else:
        raise UsageError(
            "A model is a path, bytes, an ONNX ModelProto, an MLModel, a Core ML spec or a "
            f"PyTorch module, not a {type(source).__name__}."
        )
    opening: Any = import_module(f"layerscope.formats.{'coreml' if coreml else 'onnx'}.opening")
    if isinstance(source, Path | bytes):
        opener = opening.open_file if isinstance(source, Path) else opening.open_bytes
    else:
        opener = opening.open_proto if message else opening.open_model
    return opener(source)  # type: ignore[no-any-return]
