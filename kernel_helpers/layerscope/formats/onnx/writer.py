"""Writing part of a `Graph` back as ONNX: sorted, with functions inlined and names made unique."""

from collections.abc import Iterable
from typing import cast

from layerscope.core.graph import Body, Graph, Node, Value
from layerscope.core.names import NamePool
from layerscope.formats.onnx.details import OnnxDetails
from layerscope.formats.onnx.proto import pb, subgraphs


class Writer:
    """Subclasses choose the nodes, name them, and say what the main graph puts out."""

    def __init__(self, original: pb.ModelProto, graph: Graph, details: OnnxDetails) -> None:
        self.original = original
        self.graph = graph
        self.details = details
        self.names = NamePool(value.name for value in graph.values)
        self.used: set[Value | None] = set()
        self._renamed: dict[Value, str] = {}
        for body in graph.bodies:
            self._rename(body)

    def _rename(self, body: Body) -> None:
        # Only where it must: BeamSearch and its kin find a subgraph's inputs by name.
        inlined = any(outer.kind == "function" for outer in body.lineage())
        keeper = {value.name: value for value in [*body.values, *body.inputs]}
        if inlined or len(keeper) < len(body.values):
            for value in body.values:
                if inlined or keeper[value.name] is not value:
                    self._renamed[value] = self.names.claim(value.id)

    def name_of(self, value: Value | None) -> str:
        return self._renamed.get(value, value.name) if value else ""

    def keeps(self, node: Node) -> bool:
        raise NotImplementedError

    def node_name(self, node: Node) -> str:
        raise NotImplementedError

    def bodies(self, node: Node) -> tuple[Body, ...]:
        return node.bodies

    def start_model(self) -> pb.ModelProto:
        original = self.original
        model = pb.ModelProto(ir_version=original.ir_version, opset_import=original.opset_import)
        imported = {opset.domain for opset in original.opset_import}
        for function in original.functions:
            for opset in function.opset_import:
                if opset.domain not in imported:
                    imported.add(opset.domain)
                    model.opset_import.append(opset)
        return model

    def write_steps(self, target: pb.GraphProto, body: Body) -> list[Node]:
        target.name = self.details.bodies[body].name or "graph"
        steps = list(filter(self.keeps, body.steps()))
        for node in steps:
            self.write_node(target, node)
        return steps

    def write_node(self, target: pb.GraphProto, node: Node) -> pb.NodeProto:
        proto = target.node.add()
        proto.CopyFrom(self.details.nodes[node])
        proto.name = self.node_name(node)
        if self._renamed or node.body.kind == "function":
            proto.input[:] = map(self.name_of, node.reads)
            proto.output[:] = map(self.name_of, node.writes)
        self.used.update(node.reads)
        if node.bodies:
            for (_, inner), body in zip(subgraphs(proto), self.bodies(node), strict=True):
                inner.Clear()
                self.write_subgraph(inner, body)
        return proto

    def write_subgraph(self, target: pb.GraphProto, body: Body) -> None:
        self.write_steps(target, body)
        for at in range(len(body.outputs)):
            self.write_output(target, body, at)
        self.write_inputs(target, body, body.inputs)
        # An older runtime gives the subgraphs of BeamSearch and its kin no types from outside.
        reads = (value for node in body.walk() for value in node.reads if value)
        outer = {value.name: value for value in reads if body not in value.body.lineage()}
        for info in self._graph_proto(body).value_info:
            if info.name in outer and (code := info.type.tensor_type.elem_type):
                declared = target.value_info.add(name=self.name_of(outer[info.name])).type
                declared.tensor_type.elem_type = code

    def write_output(self, target: pb.GraphProto, body: Body, at: int) -> None:
        ports = [port for port in self._graph_proto(body).output if port.name]
        target.output.append(ports[at])
        target.output[-1].name = self.name_of(body.outputs[at])
        self.used.add(body.outputs[at])

    def write_inputs(self, target: pb.GraphProto, body: Body, inputs: Iterable[Value]) -> None:
        """These inputs, and the weights that what was written so far uses."""
        weights = [v for v in body.values if v in self.used and v in self.details.initializers]
        for value in weights:
            stored = self.details.initializers[value]
            if isinstance(stored, pb.TensorProto):
                target.initializer.append(stored)
                target.initializer[-1].name = self.name_of(value)
            else:
                target.sparse_initializer.append(stored)
                target.sparse_initializer[-1].values.name = self.name_of(value)
        # Old models list their weights among the inputs.
        wanted = {value.name: value for value in (*weights, *inputs)}
        for port in self._graph_proto(body).input:
            if port.name in wanted:
                target.input.append(port)
                target.input[-1].name = self.name_of(wanted[port.name])

    def write_types(self, target: pb.GraphProto, values: Iterable[Value]) -> None:
        """Their declared types, which a custom operator may need, without the shapes.

        A stored shape may be stale, and the runtime would plan its memory by it.
        """
        for value in values:
            info = self.details.info(value) if value.body.kind != "function" else None
            if info and info.type.tensor_type.elem_type:
                declared = target.value_info.add(name=self.name_of(value)).type
                declared.tensor_type.elem_type = info.type.tensor_type.elem_type

    def _graph_proto(self, body: Body) -> pb.GraphProto:
        return cast(pb.GraphProto, self.details.bodies[body])
