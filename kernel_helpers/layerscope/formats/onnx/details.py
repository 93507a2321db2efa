"""The protos behind a `Graph`, and what is read from them on request."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from layerscope.core.dtypes import NAMES, Array, DType, dtype_of
from layerscope.core.errors import ModelError
from layerscope.core.finding import Finding
from layerscope.core.graph import Body, Node, Value, ValueType
from layerscope.core.names import scope_in
from layerscope.formats.onnx.proto import pb
from layerscope.formats.onnx.weights import Weights

Stored = pb.TensorProto | pb.SparseTensorProto
Attribute = pb.AttributeProto

CONSTANT_DTYPES = {
    "value_float": np.float32, "value_floats": np.float32, "value_int": np.int64,
    "value_ints": np.int64, "value_string": object, "value_strings": object,
}  # fmt: skip
TORCH_SCOPES = "pkg.torch.onnx.name_scopes"


class OnnxDetails:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.nodes: dict[Node, pb.NodeProto] = {}  # with a function's attributes filled in
        self.bodies: dict[Body, pb.GraphProto | pb.FunctionProto] = {}
        self.initializers: dict[Value, Stored] = {}
        self._infos: dict[Body, dict[str, pb.ValueInfoProto]] = {}

    def info(self, value: Value) -> pb.ValueInfoProto | None:
        if value.body not in self._infos:
            proto = self.bodies[value.body]
            infos: Iterable[pb.ValueInfoProto] = proto.value_info
            if isinstance(proto, pb.GraphProto):
                infos = [*infos, *proto.output, *proto.input]
            self._infos[value.body] = {info.name: info for info in infos}
        return self._infos[value.body].get(value.name)

    def declared(self, value: Value) -> ValueType:
        if value.role == "constant":
            stored = self.stored(value)
            if isinstance(stored, np.ndarray):
                return ValueType("tensor", stored.dtype, stored.shape)
            if stored is not None:
                dense = stored if isinstance(stored, pb.TensorProto) else stored.values
                return ValueType("tensor", _dtype(dense.data_type), tuple(stored.dims))
        info = self.info(value)
        return read_type(info.type) if info else ValueType()

    def stored(self, value: Value) -> Stored | Array | None:
        """What an initializer or a Constant node holds."""
        if value.producer is None:
            return self.initializers.get(value)
        for attribute in self.nodes[value.producer].attribute:
            if attribute.name in CONSTANT_DTYPES:
                with suppress(TypeError, ValueError):  # It is not of the type that it is named.
                    return np.array(self._attribute(attribute), CONSTANT_DTYPES[attribute.name])
            if attribute.name in ("value", "sparse_value"):
                return attribute.t if attribute.name == "value" else attribute.sparse_tensor
        return None

    def constant(self, value: Value) -> Array:
        stored = self.stored(value)
        if stored is None:
            message = f"The constant `{value.name}` has no value."
            raise ModelError(Finding("bad-tensor", message, "Export the model again."))
        return stored if isinstance(stored, np.ndarray) else self.weights.array(stored)

    def attributes(self, node: Node) -> Mapping[str, Any]:
        plain = {a.name: self._attribute(a) for a in self.nodes[node].attribute}
        return plain | {body.name: body for body in node.bodies if not node.is_call}

    def _attribute(self, attribute: Attribute) -> Any:
        match attribute.type:
            case Attribute.FLOAT:
                return attribute.f
            case Attribute.INT:
                return attribute.i
            case Attribute.STRING:
                return attribute.s.decode(errors="replace")
            case Attribute.FLOATS:
                return list(attribute.floats)
            case Attribute.INTS:
                return list(attribute.ints)
            case Attribute.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
            case Attribute.TENSOR:
                return self.weights.array(attribute.t)
            case Attribute.SPARSE_TENSOR:
                return self.weights.array(attribute.sparse_tensor)
            case Attribute.TENSORS:
                return [self.weights.array(tensor) for tensor in attribute.tensors]
            case Attribute.TYPE_PROTO:
                return read_type(attribute.tp)
        return None

    def stored_precision(self, node: Node) -> str:
        return ""

    def scope(self, node: Node) -> tuple[str, ...]:
        proto = self.nodes[node]
        for entry in proto.metadata_props:
            if entry.key == TORCH_SCOPES:
                # ['', 'encoder', 'encoder.layers.0', 'conv2d']: the last is the operator.
                paths = re.findall(r"'([^']*)'", entry.value)[:-1]
                pairs = zip(["", *paths], paths, strict=False)
                return tuple(path.removeprefix(f"{outer}.") for outer, path in pairs if path)
        # TensorFlow's converters join the names of fused operators with semicolons.
        return scope_in((proto.name or next(iter(proto.output), "")).partition(";")[0])


def _dtype(code: int) -> DType | None:
    return dtype_of(code) if code in NAMES else None


def read_type(proto: pb.TypeProto) -> ValueType:
    match proto.WhichOneof("value"):
        case "sequence_type":
            return ValueType("sequence", element=read_type(proto.sequence_type.elem_type))
        case "optional_type":
            return ValueType("optional", element=read_type(proto.optional_type.elem_type))
        case "map_type":
            keys, values = _dtype(proto.map_type.key_type), read_type(proto.map_type.value_type)
            return ValueType("map", keys, element=values)
    tensor = proto.tensor_type
    # Some exporters write -1, or an empty name, for a size that they leave open.
    shape = tuple(
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param or None
        for size in tensor.shape.dim
    )
    return ValueType(
        "tensor", _dtype(tensor.elem_type), shape if tensor.HasField("shape") else None
    )
