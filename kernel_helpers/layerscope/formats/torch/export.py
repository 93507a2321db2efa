"""From a module to ONNX, or to the submodule that stands in the way."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import onnx
import torch
from torch import nn
from torch.backends import mha

from layerscope.core.errors import ModelError
from layerscope.core.finding import Finding
from layerscope.formats.torch.calling import Caller, submodules
from layerscope.formats.torch.naming import name_after_modules

OPSET = 20
TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def export(caller: Caller) -> onnx.ModelProto:
    try:
        model, outputs, marks = _export(caller)
    except Exception as error:
        raise ModelError(_blame(caller, error)) from None
    name_after_modules(model.graph, list(caller.inputs), outputs, marks)
    return model


def _export(original: Caller) -> tuple[onnx.ModelProto, list[str], list[str]]:
    """The tracing exporter is quick and keeps an LSTM whole. The newer one knows more operators."""
    with suppress(torch.onnx.errors.UnsupportedOperatorError):
        # Unfolded, so that each layer and weight stays as it is in the module.
        options = {"do_constant_folding": False, "keep_initializers_as_inputs": True}
        return _export_with(original, dynamo=False, opset_version=OPSET, **options)
    return _export_with(original, dynamo=True, optimize=False, verbose=False)


def _export_with(original: Caller, **options: Any) -> tuple[onnx.ModelProto, list[str], list[str]]:
    caller, names = original.fresh(), list[list[str]]()
    caller.record = lambda *both: names.extend(both)
    # A folder, since weights of over 2 GB go into files beside the model.
    with TemporaryDirectory() as folder, _quiet(), torch.random.fork_rng(devices=[]):
        file = str(Path(folder, "model.onnx"))
        inputs = tuple(caller.inputs.values())
        scripted = any(isinstance(inner, torch.jit.ScriptModule) for inner in caller.modules())
        # The exporter's own tracer cannot enter TorchScript.
        program = torch.jit.trace(caller, inputs, check_trace=False) if scripted else caller  # type: ignore[no-untyped-call]
        torch.onnx.export(program, inputs, file, input_names=list(caller.inputs), **options)
        return onnx.load(file), names[-2], names[-1]


@contextmanager
def _quiet() -> Iterator[None]:
    """Neither exporter may print, and attention must not take a fused path that they lack."""
    with ExitStack() as undo, warnings.catch_warnings(action="ignore"):
        undo.callback(logging.disable, logging.root.manager.disable)
        # It writes the whole graph to the terminal after a failure, and has no working switch.
        undo.enter_context(patch.object(torch._C, "_jit_onnx_log", create=True))
        undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        logging.disable(logging.CRITICAL)
        mha.set_fastpath_enabled(False)
        with redirect_stdout(io.StringIO()):
            yield


def _blame(caller: Caller, error: Exception) -> Finding:
    """Goes down to the innermost submodule that fails by itself too."""
    path = ""
    while failure := _failing_child(caller):
        name, caller, error = failure
        path = f"{path}.{name}".lstrip(".")
    who = f"{type(caller.module).__name__} `{path}`" if path else type(caller.module).__name__
    code, verb, fix = "export-failed", "cannot be exported", "Rewrite it with other operators."
    try:
        with torch.no_grad():
            (probe := caller.fresh()).call(list(probe.inputs.values()), None)
    except Exception as own:
        error, verb, fix = own, "fails in torch itself", "Check the example's shapes and dtypes."
    while error.__cause__ and isinstance(error.__cause__, Exception):
        error = error.__cause__
    told = TERMINAL_COLOUR.sub("", str(error)).strip() or type(error).__name__
    message = f"{who} {verb}: {told.splitlines()[0].rstrip('.')}."
    return Finding(code, message, fix, node=path or None, runtime_message=told)


def _failing_child(caller: Caller) -> tuple[str, Caller, Exception] | None:
    calls: dict[str, Caller] = {}
    depth = [0]

    def enter(path: str) -> Any:
        def hook(module: nn.Module, positional: Any, named: Any) -> None:
            if not depth[0] and path not in calls:
                calls[path] = Caller(module, positional, named)
            depth[0] += 1

        return hook

    def leave(*_: Any) -> None:
        depth[0] -= 1

    probe = caller.fresh()
    for path, inner in submodules(probe.module):
        inner.register_forward_pre_hook(enter(path), with_kwargs=True)
        inner.register_forward_hook(leave)
    with suppress(Exception), torch.no_grad():
        probe.call(list(probe.inputs.values()), None)
    originals = dict(submodules(caller.module))
    for path, call in calls.items():
        child = Caller(originals[path], *call.arguments)
        try:
            _export(child)
        except Exception as error:
            return path, child, error
    return None
