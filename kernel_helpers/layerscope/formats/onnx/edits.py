"""Changes to an ONNX model. Each works on a copy, through the graph that was read from it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from layerscope.core.errors import UsageError
from layerscope.core.graph import Body, Graph, Node, Value
from layerscope.core.names import Directory, NamePool
from layerscope.core.text import Dimension
from layerscope.formats.onnx.details import OnnxDetails
from layerscope.formats.onnx.proto import pb

# The newest opset that each IR version came with.
OPSET_OF_IR = {3: 8, 4: 9, 5: 10, 6: 11, 7: 14, 8: 18, 9: 20}
LATER_OPSET = 21


class Editor:
    def __init__(self, model: pb.ModelProto, graph: Graph, details: OnnxDetails) -> None:
        self._model, self._graph, self._details = model, graph, details
        self._directory = Directory(graph)
        self._names = NamePool([*(v.name for v in graph.values), *(n.name for n in graph.nodes)])

    def _value(self, key: str) -> Value:
        value = self._directory.find(key)
        assert isinstance(value, Value)
        if any(body.kind == "function" for body in value.body.lineage()):
            raise UsageError(f"`{key}` is inside a function, which all its calls share.")
        return value

    def _proto(self, body: Body) -> pb.GraphProto:
        proto = self._details.bodies[body]
        if not isinstance(proto, pb.GraphProto):
            raise UsageError(f"`{body.name}` is a function, which all its calls share.")
        return proto

    def _own_nodes(self) -> Iterator[Node]:
        return (node for node in self._graph.nodes if node.body.kind != "function")

    def _redirect(self, value: Value, name: str, readers: Callable[[Node], bool]) -> None:
        for node in filter(readers, self._own_nodes()):
            for at, read in enumerate(node.reads):
                if read is value:
                    self._details.nodes[node].input[at] = name

    def add_opset(self, domain: str) -> None:
        from onnx import checker

        def fits(version: int) -> bool:
            context = checker.C.CheckerContext()
            context.ir_version, context.opset_imports = self._model.ir_version, {"": version}
            with suppress(checker.ValidationError):
                for node in self._own_nodes():
                    if not (node.domain or node.bodies or node.is_constant):
                        checker.check_node(self._details.nodes[node], context)
                return True
            return False

        newest = OPSET_OF_IR.get(self._model.ir_version, LATER_OPSET)
        versions = [*range(newest, 6, -1), *range(newest + 1, LATER_OPSET + 4)]
        version = 1 if domain else next(filter(fits, versions), newest)
        self._model.opset_import.add(domain=domain, version=version)

    def sort(self) -> None:
        for body in reversed(self._graph.bodies):
            if body.early and body.kind != "function":
                order = {id(self._details.nodes[node]): at for at, node in enumerate(body.nodes)}
                self._proto(body).node.sort(key=lambda proto: order[id(proto)])

    def name_nodes(self) -> None:
        seen: set[tuple[Body, str]] = set()
        for node in self._own_nodes():
            if (node.body, node.name) in seen:
                self._details.nodes[node].name = self._names.claim(node.name)
            seen.add((node.body, node.name))

    def rename(self, key: str, name: str | None) -> None:
        value = self._value(key)
        if name in self._names.taken:
            raise UsageError(f"The model already has a `{name}`.")
        new, proto = name or self._names.claim(value.name), self._proto(value.body)
        is_shared = sum(other.name == value.name for other in value.body.values) > 1
        self._redirect(value, new, lambda _: True)
        for node in value.body.nodes:
            for at in (at for at, written in enumerate(node.writes) if written is value):
                self._details.nodes[node].output[at] = new
        for body in (body for body in self._graph.bodies if body.kind != "function"):
            for port, output in zip(self._proto(body).output, body.outputs, strict=False):
                port.name = new if output is value else port.name
        sparse = (tensor.values for tensor in proto.sparse_initializer)
        holders: list[Any] = [*proto.input, *proto.value_info, *proto.initializer, *sparse]
        for holder in holders:
            if holder.name == value.name and not is_shared:
                holder.name = new

    def drop_shapes(self) -> None:
        """An output keeps its rank, which the checker wants."""
        for body in (body for body in self._graph.bodies if body.kind != "function"):
            proto = self._proto(body)
            for info in proto.value_info:
                if info.type.HasField("tensor_type"):
                    info.type.tensor_type.ClearField("shape")
            for port in proto.output:
                for size in port.type.tensor_type.shape.dim:
                    size.ClearField("dim_value")

    def set_target(self, key: str, target: Sequence[int]) -> None:
        """Of one Reshape. Others may share its constant."""
        node = self._directory.find(key)
        assert isinstance(node, Node)
        name = self._names.claim(f"{node.name}_target")
        self._add_before(node.body, "Constant", [], name).attribute.add(
            name="value",
            type=pb.AttributeProto.TENSOR,
            t=pb.TensorProto(dims=[len(target)], data_type=pb.TensorProto.INT64, int64_data=target),
        )
        self._details.nodes[node].input[1] = name
        self.drop_shapes()

    def _add_before(self, body: Body, op: str, inputs: list[str], output: str) -> pb.NodeProto:
        """Right after the last writer of its inputs."""
        nodes = self._proto(body).node
        at = max((at + 1 for at, n in enumerate(nodes) if set(n.output) & set(inputs)), default=0)
        name = self._names.claim(f"{op}_{output}")
        nodes.insert(at, pb.NodeProto(name=name, op_type=op, input=inputs, output=[output]))
        return nodes[at]

    def drop_input(self, key: str) -> None:
        value = self._value(key)
        ports = self._proto(value.body).input
        del ports[[port.name for port in ports].index(value.name)]

    def insert_transpose(self, key: str, order: Sequence[int]) -> None:
        value = self._value(key)
        after = self._names.claim(f"{value.name}_transposed")
        if value.producer:  # The name stays with what the readers and outputs get.
            before, after = self._names.claim(f"{value.name}_untransposed"), value.name
            self._details.nodes[value.producer].output[value.producer.writes.index(value)] = before
        else:
            before = value.name
            self._redirect(value, after, lambda _: True)
        node = self._add_before(value.body, "Transpose", [before], after)
        node.attribute.add(name="perm", type=pb.AttributeProto.INTS, ints=order)
        self.drop_shapes()

    def set_input_shape(self, key: str, shape: Sequence[Dimension]) -> None:
        port = next(port for port in self._model.graph.input if port.name == self._value(key).name)
        _set_shape(port, shape)
        self.drop_shapes()

    def make_input(self, key: str, dtype_code: int, shape: Sequence[Dimension]) -> None:
        """The node that wrote it stays, for a truncation to clear away."""
        value = self._value(key)
        if value.body is not self._graph.main or not value.producer:
            raise UsageError(f"`{key}` is not computed in the main graph.")
        unused = self._names.claim(f"{value.name}_unused")
        self._details.nodes[value.producer].output[value.producer.writes.index(value)] = unused
        port = self._model.graph.input.add(name=value.name)
        port.type.tensor_type.elem_type = dtype_code
        _set_shape(port, shape)


def _set_shape(port: pb.ValueInfoProto, shape: Sequence[Dimension]) -> None:
    port.type.tensor_type.ClearField("shape")
    port.type.tensor_type.shape.SetInParent()
    for size in shape:
        is_name = isinstance(size, str)
        port.type.tensor_type.shape.dim.add(**{"dim_param" if is_name else "dim_value": size})
