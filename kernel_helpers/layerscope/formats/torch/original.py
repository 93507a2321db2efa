"""The module behind an export, which torch itself can run."""

from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np
import torch

from layerscope.core.errors import ModelError, UsageError
from layerscope.core.finding import Finding
from layerscope.core.program import Feed
from layerscope.formats.onnx.opening import open_proto
from layerscope.formats.onnx.source import OnnxSource
from layerscope.formats.torch.calling import Caller, as_tensor, private_copy
from layerscope.formats.torch.export import export
from layerscope.inputs.arrays import from_torch


def _arguments(example: Any) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
    if isinstance(example, Mapping):
        return (), example
    return example if isinstance(example, tuple) else (example,), {}


class Original:
    @torch.inference_mode(False)
    def __init__(self, module: torch.nn.Module, example: Any) -> None:
        self._caller = Caller(private_copy(module), *_arguments(example))
        if not self._caller.inputs:
            raise UsageError(
                "A PyTorch module needs an example to run on: a tensor, a tuple of arguments or a "
                "dict of them by name, as in `ls.load(module, torch.rand(1, 3, 224, 224))`."
            )

    def named(self, inputs: Any, ports: Container[str]) -> Any:
        if inputs is None:
            tensors = self._caller.inputs
        elif isinstance(inputs, tuple) or (
            isinstance(inputs, Mapping) and not all(name in ports for name in inputs)
        ):
            tensors = Caller(self._caller.module, *_arguments(inputs)).inputs
        else:
            return inputs
        return {name: tensor for name, tensor in tensors.items() if name in ports}

    @property
    def parameters(self) -> list[str]:
        return [name for name, _ in self._caller.module.named_parameters(remove_duplicate=False)]

    @torch.inference_mode(False)
    def exported(self) -> OnnxSource:
        model = export(self._caller)
        model.graph.name = type(self._caller.module).__name__
        return open_proto(model)

    def run(self, feed: Feed, seen: Callable[[str, Any], None]) -> None:
        """`seen` gets each tensor by its name in the export. It must copy what it keeps."""
        caller = self._caller.fresh()
        # The exporter drops an input that nothing reads.
        given = [as_tensor(feed.get(name, unread)) for name, unread in caller.inputs.items()]
        try:
            with torch.no_grad():
                outputs = caller.call(given, lambda name, tensor: seen(name, from_torch(tensor)))
        except Exception as error:
            message = f"{type(caller.module).__name__} fails in torch itself: {error}"
            raise ModelError(Finding("run-failed", message, "Check the inputs.")) from None
        for name, tensor in outputs.items():
            seen(name, np.asarray(from_torch(tensor)))
