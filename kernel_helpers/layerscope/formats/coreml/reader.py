"""From a Core ML model to the neutral graph."""

from collections.abc import Iterable, Sequence

from layerscope.core.graph import Body, BodyKind, Graph, Node, Role, Value
from layerscope.core.names import identify
from layerscope.formats.coreml.details import Argument, CoreMLDetails, Entry
from layerscope.formats.coreml.operators import option_names
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.proto import Message
from layerscope.formats.limits import NodeCount

NETWORKS: dict[str, tuple[BodyKind, tuple[str, ...]]] = {
    "branch": ("branch", ("ifBranch", "elseBranch")),
    "loop": ("loop", ("conditionNetwork", "bodyNetwork")),
}
BLOCKS: dict[str, tuple[BodyKind, tuple[str, ...]]] = {
    "cond": ("branch", ("true", "false")),
    "while_loop": ("loop", ("condition", "body")),
}


class _Scope:
    """What each name stands for at one point of a body."""

    def __init__(self, body: Body, outer: "_Scope | None" = None) -> None:
        self.body, self.outer = body, outer
        self.written: dict[str, Value] = {}
        # Names last written inside a branch or loop. Reading one makes it an output of that layer.
        self.nested: dict[str, tuple[Node, list[_Scope], Value | None]] = {}

    def define(self, name: str, role: Role, producer: Node | None = None) -> Value:
        self.nested.pop(name, None)
        self.written[name] = value = Value(name, role, self.body, producer)
        self.body.values.append(value)
        if producer:
            producer.writes.append(value)
        return value

    def find(self, name: str) -> Value | None:
        if name in self.nested:
            node, inner, before = self.nested[name]
            for scope in inner:
                if name in scope.names:
                    scope.body.outputs.append(scope.read(name))
            if before and before not in node.reads:
                node.reads.append(before)
            return self.define(name, "computed", node)
        return self.written.get(name) or (self.outer.find(name) if self.outer else None)

    def read(self, name: str) -> Value:
        return self.find(name) or self.define(name, "missing")

    @property
    def names(self) -> set[str]:
        return {*self.written, *self.nested}


def read_graph(part: Part, details: CoreMLDetails) -> Graph:
    scope = _Scope(Body("main", "main", None, details))
    for name, declared in part.inputs.items():
        scope.body.inputs.append(port := scope.define(name, "input"))
        details.ports[port] = declared
    reader = _Reader(details)
    if part.has_nodes:
        reader.model(part, scope)
    else:
        reader.stage(part.kind, part, 0, scope)
        reader.end(part, scope)
    return identify(scope.body, [])


class _Reader:
    def __init__(self, details: CoreMLDetails) -> None:
        self._details = details
        self._read = NodeCount()

    def model(self, part: Part, scope: _Scope) -> None:
        if part.is_network:
            self._network(part, scope)
        elif part.is_program:
            self._operations(part, part.block, scope)
        for at, (name, stage) in enumerate(part.stages):
            self.stage(name, stage, at, scope)
        self.end(part, scope)

    def end(self, part: Part, scope: _Scope) -> None:
        for name, declared in part.outputs.items():
            scope.body.outputs.append(port := scope.read(name))
            if port.role != "input":
                self._details.ports[port] = declared

    def _node(
        self, name: str, op: str, entry: Entry, reads: Iterable[Value], scope: _Scope
    ) -> Node:
        node = Node(name, op, "", scope.body, list(reads))
        scope.body.nodes.append(node)
        self._details.entries[node] = entry
        return node

    def _inner(self, node: Node, name: str, kind: BodyKind, outer: _Scope | None) -> _Scope:
        node.bodies += (Body(name, kind, node, self._details),)
        return _Scope(node.bodies[-1], outer)

    def stage(self, name: str, part: Part, at: int, scope: _Scope) -> None:
        thresholds = {name: scope.find(name) for inner in part.walk() for name in inner.thresholds}
        given = {name: value for name, value in thresholds.items() if value}
        given = {name: scope.read(name) for name in part.inputs if name not in thresholds} | given
        node = self._node(
            name, part.kind, Entry("stage", part, part.spec, at), given.values(), scope
        )
        if not part.has_nodes:
            for output, declared in part.outputs.items():
                self._details.ports[scope.define(output, "computed", node)] = declared
            return
        inner = self._inner(node, name, "function", None)
        inner.written |= given
        self.model(part, inner)
        for output, value in zip(part.outputs, inner.body.outputs, strict=True):
            scope.written[output] = value
            if value.body is inner.body and value.producer:
                inner.body.values.remove(value)
                scope.body.values.append(value)
                value.body = scope.body
                node.writes.append(value)

    def _network(self, part: Part, scope: _Scope) -> None:
        network = part.content
        for at, step in enumerate(network.preprocessing):
            images = (name for name, declared in part.inputs.items() if declared.colours)
            image, kind = step.featureName or next(images, ""), step.WhichOneof("preprocessor")
            if kind and image in part.inputs and part.inputs[image].colours:
                entry = Entry("step", part, step, at)
                node = self._node(f"{image}:{kind}", kind, entry, [scope.read(image)], scope)
                scope.written[image] = scope.define(f"{image}:preprocessed", "computed", node)
        self._layers(part, network.layers, scope)
        if part.kind == "neuralNetworkClassifier":
            names = (part.interface.predictedFeatureName, part.interface.predictedProbabilitiesName)
            last = [name for layer in network.layers[-1:] for name in layer.output]
            likely = network.labelProbabilityLayerName or next(iter(last), names[1])
            entry = Entry("step", part, network)
            node = self._node("classifier", "classifier", entry, [scope.read(likely)], scope)
            for name in part.outputs:
                if name in names:
                    scope.define(name, "computed", node)

    def _layers(self, part: Part, layers: Sequence[Message], scope: _Scope) -> None:
        self._read.add(len(layers))
        for at, layer in enumerate(layers):
            op = layer.WhichOneof("layer") or "unknown"
            entry = Entry("layer", part, layer, at)
            node = self._node(layer.name, op, entry, map(scope.read, layer.input), scope)
            for name in layer.output:
                scope.define(
                    name, "constant" if op.startswith("loadConstant") else "computed", node
                )
            if op in NETWORKS:
                self._inner_networks(part, node, getattr(layer, op), scope)

    def _inner_networks(self, part: Part, node: Node, settings: Message, scope: _Scope) -> None:
        kind, fields = NETWORKS[node.op]
        scopes: list[_Scope] = []
        for name in fields:
            if layers := getattr(settings, name).layers:
                # A loop's body sees what its condition wrote.
                outer = scopes[0] if scopes and kind == "loop" else scope
                scopes.append(inner := self._inner(node, name, kind, outer))
                self._layers(part, layers, inner)
                if name == "conditionNetwork":
                    inner.body.outputs.append(inner.read(settings.conditionVar))
        for name in sorted(set().union(*(inner.names for inner in scopes))):
            scope.nested[name] = (node, scopes, scope.find(name))

    def _operations(self, part: Part, block: Message, scope: _Scope) -> None:
        self._read.add(len(block.operations))
        for at, operation in enumerate(block.operations):
            op, stored = operation.type, operation.attributes
            arguments: dict[str, list[Argument]] = {
                name: [scope.read(b.name) if b.name else b.value for b in given.arguments]
                for name, given in sorted(operation.inputs.items())
            }
            if op.startswith("const") or op == "custom_layer":
                arguments |= {name: [stored[name]] for name in sorted(stored) if name != "name"}
            entry = Entry("operator", part, operation, at, arguments)
            names = stored["name"].immediateValue.tensor.strings.values if "name" in stored else ()
            node = self._node(next(iter(names), ""), op, entry, _reads(op, entry), scope)
            kind, titles = BLOCKS.get(op, ("branch", ()))
            for title, inner_block in zip(titles, operation.blocks, strict=False):
                inner = self._inner(node, title, kind, scope)
                inner.body.inputs = [
                    self._typed(p, "input", None, inner) for p in inner_block.inputs
                ]
                self._operations(part, inner_block, inner)
                inner.body.outputs = list(map(inner.read, inner_block.outputs))
            fixed = op.startswith("const") and all(v and v.role == "constant" for v in node.reads)
            for output in operation.outputs:
                self._typed(output, "constant" if fixed else "computed", node, scope)
            if op == "write_state" and (state := next(iter(node.reads), None)):
                scope.define(state.name, "computed", node)

    def _typed(self, port: Message, role: Role, node: Node | None, scope: _Scope) -> Value:
        value = scope.define(port.name, role, node)
        self._details.mil_types[value] = port.type
        return value


def _reads(op: str, entry: Entry) -> list[Value]:
    """An operator's tensors in their usual order. Its constant options are attributes instead."""
    order, options = option_names(op, entry.part.release)
    return [
        argument
        for name in sorted(entry.arguments, key=lambda name: order.get(name, len(order)))
        for argument in entry.arguments[name]
        if isinstance(argument, Value) and not (name in options and argument.role == "constant")
    ]
