"""Naming an export's tensors after the submodules that give them."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import onnx

from layerscope.core.names import NamePool
from layerscope.formats.onnx.details import TORCH_SCOPES
from layerscope.formats.onnx.proto import subgraphs

OWN_SCOPE = re.compile(r"^/module(?=/)|(?<=/)module\.(?=\d)")  # that of the `Caller`


def name_after_modules(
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
    # What only a mark needed would not be in the user's own export.
    needed = {port.name for port in graph.output}
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(_reads(node))
    _keep(graph.node, lambda node: not needed.isdisjoint(node.output))
    _keep(graph.initializer, lambda tensor: tensor.name in needed)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for _, inner in subgraphs(node):
        yield from (name for own in inner.node for name in _reads(own))


def _keep(items: Any, wanted: Callable[[Any], bool]) -> None:
    for at in reversed(range(len(items))):
        if not wanted(items[at]):
            del items[at]


def _rename(graph: onnx.GraphProto, renamed: Callable[[str], str]) -> None:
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
