"""From a `ModelProto`, valid or not, to the neutral `Graph`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from layerscope.core.errors import ModelError
from layerscope.core.finding import Finding
from layerscope.core.graph import Body, BodyKind, Graph, Node, Role, Value
from layerscope.core.names import identify
from layerscope.core.order import sort_nodes
from layerscope.formats.limits import MOST_NODES, NodeCount
from layerscope.formats.onnx.details import OnnxDetails, Stored
from layerscope.formats.onnx.proto import pb, subgraphs

MAX_CALL_DEPTH = 100

FunctionKey = tuple[str, str, str]


@dataclass
class _Scope:
    """The names that a body's nodes can see, while it is read."""

    body: Body
    outer: "_Scope | None"
    arguments: Mapping[str, pb.AttributeProto] | None  # of the call that it is in
    written: dict[str, Value | None] = field(default_factory=dict)  # so far
    anywhere: dict[str, Value] = field(default_factory=dict)

    def chain(self) -> Iterator["_Scope"]:
        scope: _Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def define(self, name: str, role: Role) -> Value:
        value = Value(name, role, self.body)
        self.body.values.append(value)
        return value

    def resolve(self, name: str) -> Value | None:
        if name in self.written or not name:
            return self.written.get(name)
        for scope in self.chain():
            if name in scope.written:
                return scope.written[name]
        for scope in self.chain():
            if name in scope.anywhere:
                scope.body.early = scope.body.early or scope.anywhere[name]
                return scope.anywhere[name]
        self.written[name] = self.define(name, "missing")
        return self.written[name]


def read_graph(model: pb.ModelProto, details: OnnxDetails) -> Graph:
    reader = _Reader(model, details)
    main = reader.graph(model.graph, model.graph.name, "main", None, None)
    listed = {port.name for port in model.graph.input} if model.ir_version >= 4 else set()
    defaults = [value for value in details.initializers if value.body is main]
    return identify(main, [value for value in defaults if value.name in listed])


class _Reader:
    def __init__(self, model: pb.ModelProto, details: OnnxDetails) -> None:
        self._details = details
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._sizes: dict[FunctionKey, int] = {}
        if self._functions:
            NodeCount().add(self._count(model.graph.node, ()), " with its functions expanded")
        elif model.ByteSize() > 2 * MOST_NODES:  # Even an empty node takes two bytes.
            NodeCount().add(self._count(model.graph.node, ()))

    def _count(self, nodes: Sequence[pb.NodeProto], calls: tuple[FunctionKey, ...]) -> int:
        total = len(nodes)
        for node in nodes:
            total += sum(self._count(graph.node, calls) for _, graph in subgraphs(node))
            key = (node.domain, node.op_type, node.overload)
            if key in calls or len(calls) > MAX_CALL_DEPTH:
                how = "calls itself" if key in calls else f"is over {MAX_CALL_DEPTH} calls deep"
                message = f"The function `{node.op_type}` {how}, so it cannot be expanded."
                raise ModelError(Finding("recursive-function", message))
            if key in self._functions:
                if key not in self._sizes:
                    self._sizes[key] = self._count(self._functions[key].node, (*calls, key))
                total += self._sizes[key]
        return total

    def graph(
        self,
        proto: pb.GraphProto,
        name: str,
        kind: BodyKind,
        owner: Node | None,
        outer: _Scope | None,
    ) -> Body:
        body = Body(name, kind, owner, self._details)
        self._details.bodies[body] = proto
        scope = _Scope(body, outer, outer.arguments if outer else None)
        stored: dict[str, Stored] = {tensor.name: tensor for tensor in proto.initializer}
        stored |= {sparse.values.name: sparse for sparse in proto.sparse_initializer}
        for port in proto.input:
            if port.name not in stored:
                scope.written[port.name] = value = scope.define(port.name, "input")
                body.inputs.append(value)
        for weight, tensor in stored.items():
            scope.written[weight] = value = scope.define(weight, "constant")
            self._details.initializers[value] = tensor
        self._nodes(proto.node, scope, {})
        body.outputs = list(filter(None, (scope.resolve(port.name) for port in proto.output)))
        return body

    def _call(self, node: Node, call: pb.NodeProto, function: pb.FunctionProto) -> Body:
        """One call's own copy of a function. It reads and writes the caller's very values."""
        body = Body(function.name, "function", node, self._details)
        self._details.bodies[body] = function
        arguments = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
        scope = _Scope(body, None, arguments)
        scope.written.update(dict.fromkeys(function.input))
        scope.written.update(zip(function.input, node.reads, strict=False))
        protos = list(function.node)
        computed = {name for proto in protos for name in proto.output}
        results: dict[str, Value] = {}
        for name, value in zip(function.output, node.writes, strict=False):
            if value and name in computed and name not in results:
                results[name] = value
            elif value:  # An input handed back, or one result given twice.
                alias = f"{name}\0{len(results)}"
                protos.append(pb.NodeProto(op_type="Identity", input=[name], output=[alias]))
                results[alias] = value
        self._nodes(protos, scope, results)
        return body

    def _nodes(
        self, protos: Sequence[pb.NodeProto], scope: _Scope, results: dict[str, Value]
    ) -> None:
        body = scope.body
        # Outputs first: an unsorted graph reads a name before the node that writes it.
        for proto in protos:
            domain = "" if proto.domain == "ai.onnx" else proto.domain
            node = Node(proto.name, proto.op_type, domain, body)
            role: Role = "constant" if node.op == "Constant" and not domain else "computed"
            for name in proto.output:
                value = None
                if name:
                    value = results.pop(name, None) or scope.define(name, role)
                    value.role, value.producer = role, node
                    scope.anywhere.setdefault(name, value)
                node.writes.append(value)
            body.nodes.append(node)
            self._details.nodes[node] = _bound(proto, scope.arguments)
        for node in body.nodes:
            proto = self._details.nodes[node]
            node.reads = [scope.resolve(name) for name in proto.input]
            if function := self._functions.get((proto.domain, node.op, proto.overload)):
                node.bodies = (self._call(node, proto, function),)
            elif node.op != "Constant":
                for name, graph in subgraphs(proto):
                    kind: BodyKind = "branch" if node.op == "If" else "loop"
                    node.bodies += (self.graph(graph, name, kind, node, scope),)
            scope.written.update(zip(proto.output, node.writes, strict=True))
        if body.early:
            sort_nodes(body)


def _bound(proto: pb.NodeProto, arguments: Mapping[str, pb.AttributeProto] | None) -> pb.NodeProto:
    """The node, with references to its function's attributes filled in from the call."""
    if arguments is None or not any(attribute.ref_attr_name for attribute in proto.attribute):
        return proto
    bound = pb.NodeProto()
    bound.CopyFrom(proto)
    del bound.attribute[:]
    for attribute in proto.attribute:
        given = arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if given is not None:
            bound.attribute.append(given)
            bound.attribute[-1].name = attribute.name
    return bound
