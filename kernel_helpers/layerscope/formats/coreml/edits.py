"""Changes to a Core ML model. Each works on a copy, through the graph that was read from it."""

from collections.abc import Sequence

from layerscope.core.errors import UsageError
from layerscope.core.graph import Graph, Node, Value
from layerscope.core.names import Directory, NamePool
from layerscope.core.text import Dimension
from layerscope.formats.coreml.details import CoreMLDetails
from layerscope.formats.coreml.mil import operations
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.proto import Message, copy_of

FLEXIBLE_SHAPES = 3  # the specification version that brought them


class Editor:
    def __init__(self, part: Part, graph: Graph, details: CoreMLDetails) -> None:
        self._part, self._graph, self._details = part, graph, details
        self._directory = Directory(graph)
        self._names = NamePool([*(v.name for v in graph.values), *(n.name for n in graph.nodes)])

    def _fresh(self, name: str) -> str:
        return self._names.claim(name).replace("#", "_")

    def _value(self, key: str) -> Value:
        value = self._directory.find(key)
        assert isinstance(value, Value)
        return value

    def _layer(self, node: Node | None) -> tuple[Part, Message]:
        entry = self._details.entries[node] if node else None
        if not (node and entry and entry.family == "layer") or node.body.kind in ("branch", "loop"):
            raise UsageError("This edit works on the layers at the top level of a neural network.")
        return entry.part, entry.proto

    def _add_layer(self, part: Part, reads: str, writes: str) -> Message:
        """Right after the last writer of its input."""
        layers = part.content.layers
        at = max((at + 1 for at, layer in enumerate(layers) if reads in layer.output), default=0)
        name = self._fresh(f"to_{writes}")
        layers.insert(at, type(layers[0])(name=name, input=[reads], output=[writes]))
        return layers[at]

    def _ports(self, name: str) -> list[Message]:
        sides = (
            (p.interface.input, p.interface.output, p.interface.state) for p in self._part.walk()
        )
        return [port for own in sides for side in own for port in side if port.name == name]

    def rename(self, key: str, name: str | None) -> None:
        """Without a name, only this one of the tensors that share theirs."""
        value = self._value(key)
        if name is None:
            new = self._fresh(value.name)
            for node in value.body.walk():
                entry = self._details.entries[node]
                layer = entry.proto
                if entry.family != "layer":
                    if node.op == "classifier" and node.reads == [value]:
                        layer.labelProbabilityLayerName = new
                    continue
                for names, values in ((layer.input, node.reads), (layer.output, node.writes)):
                    names[:] = [
                        new if v is value else n for n, v in zip(names, values, strict=False)
                    ]
        elif name in self._names.taken:
            raise UsageError(f"The model already has a `{name}`.")
        else:
            self._rename_everywhere(value.name, name)

    def _rename_everywhere(self, old: str, new: str) -> None:
        def in_lists(*lists: Message) -> None:
            for names in lists:
                names[:] = [new if name == old else name for name in names]

        def in_fields(message: Message, *ends: str) -> None:
            for field, text in message.ListFields():
                if field.name.endswith(ends) and text == old:
                    setattr(message, field.name, new)

        named = self._ports(old)
        for entry in self._details.entries.values():
            if entry.family == "layer":
                in_lists(entry.proto.input, entry.proto.output)
                in_fields(entry.proto.loop, "conditionVar")
        for part in self._part.walk():
            in_fields(part.interface, "FeatureName", "ProbabilitiesName")
            in_fields(part.content, "FeatureName", "LayerName")
            for member in getattr(
                part.content, "preprocessing", getattr(part.content, "inputList", ())
            ):
                in_fields(member, "featureName", "inputColumn")
            if part.is_program:
                steps = list(operations(part.block))
                blocks = [part.block, *(block for step in steps for block in step.blocks)]
                in_lists(*(block.outputs for block in blocks))
                named += [*part.code.inputs, *(port for step in steps for port in step.outputs)]
                named += [port for block in blocks for port in block.inputs]
                named += [b for step in steps for a in step.inputs.values() for b in a.arguments]
        for message in named:
            if message.name == old:
                message.name = new

    def insert_transpose(self, key: str, order: Sequence[int], shape: Sequence[int] = ()) -> None:
        """`shape` is what to declare for the result, if it leaves its network."""
        value = self._value(key)
        part, writer = self._layer(value.producer)
        before = self._fresh(f"{value.name}_untransposed")
        writer.output[:] = [before if name == value.name else name for name in writer.output]
        layer = self._add_layer(part, before, value.name)
        if not part.maps_arrays_to_rank_5:
            layer.transpose.axes.extend(order)
        elif len(order) == 5 and order[1] == 1:
            layer.permute.axis.extend(max(axis - 1, 0) for axis in (order[0], *order[2:]))
        else:
            raise UsageError(
                "In a rank-5 network the order has five axes, and the batch stays second."
            )
        for port in self._ports(value.name):
            port.type.multiArrayType.ClearField("ShapeFlexibility")
            port.type.multiArrayType.shape[:] = shape

    def put_boxes_first(self, *tensors: tuple[str, tuple[int, ...], tuple[int, ...]]) -> None:
        """Each is an id, the shape that its layer gives, and the shape that it should have."""
        for key, shape, wanted in tensors:
            first, second = (axis for axis, size in enumerate(shape) if size != 1)
            order = list(range(len(shape)))
            order[first], order[second] = second, first
            self.insert_transpose(key, order, wanted)

    def stretch_inputs(self, key: str, *sizes: tuple[int, int]) -> None:
        """For each of the layer's inputs, how often to repeat it down and across."""
        node = self._directory.find(key)
        assert isinstance(node, Node)
        part, reader = self._layer(node)
        names = list(reader.input)
        stretched = [
            n if times == (1, 1) else self._fresh(f"{n}_tiled")
            for n, times in zip(names, sizes, strict=True)
        ]
        reader.input[:] = stretched
        for name, new, times in zip(names, stretched, sizes, strict=True):
            if new != name:
                self._add_layer(part, name, new).upsample.scalingFactor.extend(times)

    def set_input_shape(self, key: str, shape: Sequence[Dimension]) -> None:
        if any(part.is_program for part in self._part.walk()):
            raise UsageError("An ML Program has a shape on every tensor. Convert it again instead.")
        name = self._value(key).name
        for port in self._ports(name):
            usual = copy_of(port.type)
            if port.type.HasField("imageType") and all(isinstance(n, int) for n in shape[-2:]):
                port.type.imageType.ClearField("SizeFlexibility")
                port.type.imageType.height, port.type.imageType.width = shape[-2:]
            elif port.type.HasField("multiArrayType"):
                array, old = port.type.multiArrayType, dict(enumerate(usual.multiArrayType.shape))
                array.ClearField("ShapeFlexibility")
                array.shape[:] = [
                    n if isinstance(n, int) else old.get(at, 1) for at, n in enumerate(shape)
                ]
                for n in () if list(array.shape) == list(shape) else shape:
                    low, high = (n, n) if isinstance(n, int) else (1, -1)
                    array.shapeRange.sizeRanges.add(lowerBound=low, upperBound=high)
            else:
                raise UsageError(f"`{name}` is no array, and no image of a fixed size.")
        for part in self._part.walk():
            part.spec.specificationVersion = max(part.spec.specificationVersion, FLEXIBLE_SHAPES)

    def make_input(self, *_: object) -> None:
        raise UsageError("A part of a Core ML model starts at its inputs, or is a stage.")
