"""From a module to ONNX in which tensors are named after the submodules that give them."""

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
from layerscope.core.names import NamePool
from layerscope.formats.onnx.details import TORCH_SCOPES
from layerscope.formats.onnx.proto import subgraphs
from layerscope.formats.torch.calling import Caller, submodules

OPSET = 20
OWN_SCOPE = re.compile(r"^/module(?=/)|(?<=/)module\.(?=\d)")  # that of the `Caller`
TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def export(caller: Caller) -> onnx.ModelProto:
    try:
        model, outputs, marks = _export(caller)
    except Exception as error:
        raise ModelError(_blame(caller, error)) from None
    _name_after_modules(model.graph, list(caller.inputs), outputs, marks)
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


def _name_after_modules(
    graph: onnx.GraphProto, inputs: list[str], outputs: list[str], marks: list[str]
) -> None:
    """The marks left the exporter as extra outputs. Here they become names, and stop being that."""
    ports, stored = [port.name for port in graph.output], {t.name for t in graph.initializer}
    copies = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Identity"}

    def origin(name: str) -> str:
        while name in copies:
            name = copies[name]
        return name

    names = {name: name for name in inputs}
    pool = NamePool([*inputs, *outputs])
    names |= {name: pool.claim(name.removeprefix("module.")) for name in sorted(stored)}
    for port, name in zip(ports, outputs, strict=False):
        names[port if origin(port) in names else origin(port)] = name
    for port, name in zip(ports[len(outputs) :], marks, strict=True):
        if origin(port) not in names and name not in pool.taken:
            names[origin(port)] = pool.claim(name)
    kept = {name for name in outputs if name in names.values()}
    gone = {copy: origin(copy) for copy in copies if names.get(copy) not in kept}

    def renamed(name: str) -> str:
        name = gone.get(name, name)
        if name and name not in names:
            names[name] = pool.claim(OWN_SCOPE.sub("", name))
        return names.get(name, name)

    del graph.output[len(outputs) :], graph.value_info[:]
    _keep(graph.input, lambda port: port.name not in stored)
    _keep(graph.node, lambda node: not (node.op_type == "Identity" and node.output[0] in gone))
    _rename(graph, renamed)


def _keep(items: Any, wanted: Any) -> None:
    for at in reversed(range(len(items))):
        if not wanted(items[at]):
            del items[at]


def _rename(graph: onnx.GraphProto, renamed: Any) -> None:
    items: list[Any] = [*graph.input, *graph.output, *graph.initializer, *graph.value_info]
    for item in items:
        item.name = renamed(item.name)
    for node in graph.node:
        node.name = OWN_SCOPE.sub("", node.name)
        node.input[:], node.output[:] = map(renamed, list(node.input)), map(renamed, node.output[:])
        for entry in node.metadata_props:
            if entry.key == TORCH_SCOPES:
                entry.value = entry.value.replace("'module', ", "").replace("'module.", "'")
        for _, inner in subgraphs(node):
            _rename(inner, renamed)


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
