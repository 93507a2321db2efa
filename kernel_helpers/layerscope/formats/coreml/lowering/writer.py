"""From the builder's steps to a serialised ONNX model, without the steps that nothing needs."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from layerscope.core.dtypes import CODES
from layerscope.core.program import TAP_DOMAIN
from layerscope.formats.coreml.lowering.builder import Scope, Step, Var
from layerscope.formats.coreml.lowering.inference import (
    IR_VERSION,
    OPSETS,
    tensor_proto,
    type_proto,
)
from layerscope.formats.onnx.proto import pb
from layerscope.formats.onnx.skeleton import point_to

Attribute = pb.AttributeProto
SINGLE = {int: (Attribute.INT, "i"), float: (Attribute.FLOAT, "f"), str: (Attribute.STRING, "s")}
LISTED = {
    int: (Attribute.INTS, "ints"),
    float: (Attribute.FLOATS, "floats"),
    str: (Attribute.STRINGS, "strings"),
}


def write_model(main: Scope, port_names: Mapping[Var, str]) -> tuple[bytes, str | None]:
    """The model, and the folder that holds its weights' files."""
    model = pb.ModelProto(ir_version=IR_VERSION)
    for domain, version in {**OPSETS, TAP_DOMAIN: 1}.items():
        model.opset_import.add(domain=domain, version=version)
    writer = _Writer(port_names)
    writer.graph(main, model.graph)
    return writer.finish(model)


class _Writer:
    def __init__(self, port_names: Mapping[Var, str]) -> None:
        self._names = dict(port_names)
        self._constants: dict[object, Var] = {}
        self._needed: set[Var | None] = set()
        self._nodes = 0

    def graph(self, scope: Scope, target: pb.GraphProto) -> None:
        target.name = "graph"
        self._needed.update(scope.outputs)
        taps = list(map(self._node, scope.taps))
        nodes = [
            self._node(step)
            for step in reversed(scope.steps)
            if not self._needed.isdisjoint(step.outputs) or _holds_taps(step)
        ]
        # Listed last and in reverse, each tap runs right after its producer.
        target.node.extend([*reversed(nodes), *reversed(taps)])
        for var in scope.inputs:
            target.input.add(name=self._name(var), type=type_proto(*var.type))
        for var in scope.outputs:
            port = target.output.add(name=self._name(var))
            port.type.tensor_type.elem_type = CODES[var.dtype.name]

    def _node(self, step: Step) -> pb.NodeProto:
        self._nodes += 1
        self._needed.update(step.inputs)
        node = pb.NodeProto(
            name=f"{step.label}{self._nodes}",
            op_type=step.kind,
            domain=step.domain,
            input=["" if var is None else self._name(var) for var in step.inputs],
            output=map(self._name, step.outputs),
        )
        for name, value in step.attributes.items():
            if isinstance(value, Scope):
                self.graph(value, node.attribute.add(name=name, type=Attribute.GRAPH).g)
            else:
                node.attribute.append(_attribute(name, value))
        return node

    def _name(self, var: Var) -> str:
        if var not in self._names:
            first = self._constants.setdefault(key, var) if (key := _content_key(var)) else var
            self._names[var] = self._names.get(first) or f"t{len(self._names)}"
        return self._names[var]

    def finish(self, model: pb.ModelProto) -> tuple[bytes, str | None]:
        spans = [var.stored for var in self._constants.values() if var.stored]
        # The runtime takes one folder, and on Windows no folder holds two drives.
        drives: Counter[str] = Counter()
        for span in spans:
            drives[span.file.drive] += span.length
        files = {span.file for span in spans if span.file.drive == drives.most_common(1)[0][0]}
        folder = os.path.commonpath([file.parent for file in files]) if files else None
        locations = {file: file.relative_to(Path(folder or "")).as_posix() for file in files}
        for var in self._constants.values():
            name = self._names[var]
            if (stored := var.stored) and stored.file in files:
                code = CODES[var.dtype.name]
                tensor = model.graph.initializer.add(name=name, dims=stored.shape, data_type=code)
                point_to(tensor, locations[stored.file], stored.offset, stored.length)
            else:
                model.graph.initializer.append(tensor_proto(name, var.known()))
        return model.SerializeToString(), folder


def _content_key(var: Var) -> object:
    """Equal constants are written once."""
    if var.value is None:
        return var.stored
    return id(var) if var.dtype == object else (var.type, var.value.tobytes())


def _holds_taps(step: Step) -> bool:
    scopes = [value for value in step.attributes.values() if isinstance(value, Scope)]
    return any(scope.taps or any(map(_holds_taps, scope.steps)) for scope in scopes)


def _attribute(name: str, value: Any) -> pb.AttributeProto:
    def stored(item: Any) -> Any:
        return item.encode() if isinstance(item, str) else item

    if isinstance(value, list):
        kind, field = LISTED[type(value[0])]
        return Attribute(name=name, type=kind, **{field: map(stored, value)})  # type: ignore[arg-type]
    kind, field = SINGLE[type(value)]
    return Attribute(name=name, type=kind, **{field: stored(value)})
