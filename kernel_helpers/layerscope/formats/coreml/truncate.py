"""A model cut down to what some tensors need."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from layerscope.core.errors import UsageError
from layerscope.core.graph import Body, Node, Value
from layerscope.core.names import NamePool
from layerscope.formats.coreml.details import CoreMLDetails
from layerscope.formats.coreml.features import ARRAY_DTYPES
from layerscope.formats.coreml.lowering.inference import Shape
from layerscope.formats.coreml.mil import add_cast, mil_type, operations
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.proto import Message, copy_of, keep_only, set_enum

FIRST_WITH_FLOAT16_OUTPUTS = 16  # of iOS
NETWORK_FIELDS = ("layers", "preprocessing", "arrayInputShapeMapping", "imageInputShapeMapping")


def can_be_output(value: Value, details: CoreMLDetails) -> bool:
    """Of those outside branches and loops."""
    if value.producer is None or value.producer.op == "write_state":
        return False
    own = details.mil_types.get(value)
    is_numeric = own is None or (own.HasField("tensorType") and mil_type(own).dtype != object)
    return is_numeric or value in details.ports


class Truncator:
    """`shape_of` gives a layer's output shape, if it is the same for all inputs."""

    def __init__(self, details: CoreMLDetails, shape_of: Callable[[Value], Shape | None]) -> None:
        self._details = details
        self._shape_of = shape_of

    def build(self, part: Part, main: Body, outputs: Sequence[Value]) -> Message:
        for value in outputs:
            if not can_be_output(value, self._details):
                raise UsageError(f"`{value.name}` cannot be the output of a Core ML model.")
        copy = Part(copy_of(part.spec), part.function if part.functions else None)
        if part.has_nodes:
            self._cut(copy, main, list(outputs))
        return copy.spec

    def _cut(self, part: Part, body: Body, wanted: list[Value]) -> None:
        """Edits the part."""
        labelled = (
            v.producer for v in wanted if v.producer and v.producer.op.startswith("classif")
        )
        if not part.is_pipeline:  # A classifier must put out its label.
            wanted = list(dict.fromkeys([*wanted, *(v for n in labelled for v in n.writes if v)]))
        named = {port.name: copy_of(port) for port in part.interface.output}
        ports = dict(zip(body.outputs, named.values(), strict=True))
        if part.is_pipeline:
            read = self._cut_pipeline(part, body, wanted, ports)
        else:
            kept = self._needed_nodes(body, wanted)
            _check_names(wanted, [value for node in kept for value in node.writes if value])
            read = {
                value.name
                for node in kept
                for value in self._sources(node)
                if value.body is not body or not value.producer
            }
            cut = self._cut_network if part.is_network else self._cut_program
            cut(part, kept, [value for value in wanted if value not in ports], ports)
        _declare(part, read, [ports[value] for value in wanted])

    def _sources(self, node: Node) -> list[Value]:
        """With the constants that are its options."""
        inner = [node, *(n for body in node.bodies for n in body.walk())]
        arguments = (self._details.entries[n].arguments.values() for n in inner)
        named = (
            a for groups in arguments for given in groups for a in given if isinstance(a, Value)
        )
        return [*node.needs(), *named]

    def _needed_nodes(self, body: Body, wanted: Sequence[Value]) -> list[Node]:
        needed, kept = set(wanted), set()
        for node in reversed(body.nodes):
            if not needed.isdisjoint(node.writes):
                kept.add(node)
                needed.update(self._sources(node))
        # A state goes on being updated, if what is written to it is still computed.
        states = {value.name for value in needed}
        for node in body.nodes:
            if (
                node.op == "write_state"
                and not states.isdisjoint(node.inputs[:1])
                and needed.issuperset(node.reads[1:])
            ):
                kept.add(node)
        return [node for node in body.nodes if node in kept]

    def _positions(self, nodes: Sequence[Node], family: str) -> set[int]:
        entries = (self._details.entries[node] for node in nodes)
        return {entry.position for entry in entries if entry.family == family}

    def _cut_pipeline(
        self, part: Part, body: Body, wanted: Sequence[Value], ports: dict[Value, Message]
    ) -> set[str]:
        live: set[Value] = set()
        later_names: set[str] = set()
        kept = set()
        for at, node in reversed(list(enumerate(body.nodes))):
            stage = part.stages[at][1]
            inside = {node, *(n for inner in node.bodies for n in inner.walk())}
            own = [value for value in wanted if value.producer in inside]
            exports = list(dict.fromkeys([*(v for v in node.writes if v in live), *own]))
            if not exports:
                continue
            for value in own:
                if value.name in later_names or any(
                    v.name == value.name and v is not value for v in live
                ):
                    raise _ambiguous(value)
            if stage.has_nodes and set(exports) != set(node.bodies[0].outputs):
                self._cut(stage, node.bodies[0], exports)
            declared = {port.name: port for port in stage.interface.output}
            ports |= {value: copy_of(declared[value.name]) for value in own}
            taken = {port.name for port in stage.interface.input}
            taken.update(name for inner in Part(stage.spec).walk() for name in inner.thresholds)
            live = (live - set(exports)) | {v for v in node.reads if v and v.name in taken}
            later_names.update(declared)
            kept.add(at)
        # The stages keep their names, also those that came from their places.
        part.pipeline.names[:] = [name for at, (name, _) in enumerate(part.stages) if at in kept]
        keep_only(part.pipeline.models, lambda at, _: at in kept)
        return {value.name for value in live}

    def _cut_network(
        self, part: Part, kept: Sequence[Node], new: Sequence[Value], ports: dict[Value, Message]
    ) -> None:
        network, layers, steps = (
            part.content,
            self._positions(kept, "layer"),
            self._positions(kept, "step"),
        )
        keep_only(network.layers, lambda at, _: at in layers)
        keep_only(network.preprocessing, lambda at, _: at in steps)
        for value in new:
            assert value.producer
            if self._details.entries[value.producer].family == "step":
                layer = network.layers.add(
                    name=value.producer.name, input=value.producer.inputs, output=[value.name]
                )
                layer.activation.linear.alpha = 1
            shape = self._shape_of(value)
            is_rank_5 = shape and len(shape) == 5 and part.maps_arrays_to_rank_5
            ports[value] = _array_port(
                part, value.name, "float32", shape[2:] if shape and is_rank_5 else shape
            )

    def _cut_program(
        self, part: Part, kept: Sequence[Node], new: Sequence[Value], ports: dict[Value, Message]
    ) -> None:
        block, positions = part.block, self._positions(kept, "operator")
        names = NamePool(port.name for op in operations(block) for port in op.outputs)
        keep_only(block.operations, lambda at, _: at in positions)
        for value in new:
            own = mil_type(self._details.mil_types[value])
            dtype = own.dtype.name if own.dtype else ""
            halves = ("float16",) if part.release >= FIRST_WITH_FLOAT16_OUTPUTS else ()
            if dtype not in ("float32", "int32", *halves):
                dtype = "float32" if "float" in dtype else "int32"
                add_cast(block, value.name, dtype, names.claim(f"{value.name}_uncast"))
            ports[value] = _array_port(
                part, value.name, dtype, (1,) if own.shape == () else own.shape
            )


def _check_names(wanted: Sequence[Value], written: Sequence[Value]) -> None:
    last = {value.name: value for value in written}
    if hidden := next((value for value in wanted if last.get(value.name) is not value), None):
        raise _ambiguous(hidden)


def _ambiguous(value: Value) -> UsageError:
    return UsageError(
        f"`{value.id}` cannot be an output, because the rest of the model uses its name for "
        "another tensor. Truncate there alone."
    )


def _array_port(part: Part, name: str, dtype: str, shape: Sequence[Any] | None) -> Message:
    port = part.interface.output.add(name=name)
    array = port.type.multiArrayType
    set_enum(array, "dataType", next(name for name, own in ARRAY_DTYPES.items() if own == dtype))
    array.shape.extend(shape if shape and None not in shape else ())
    return copy_of(port)


def _declare(part: Part, read: Collection[str], outputs: Sequence[Message]) -> None:
    """Make the rest of the model agree with what is left of it."""
    spec, interface = part.spec, part.interface
    # Core ML wants an input, even if nothing reads it.
    unread = not any(port.name in read for port in interface.input)
    keep_only(interface.input, lambda at, port: port.name in read or (unread and not at))
    keep_only(interface.state, lambda _, port: port.name in read)
    del interface.output[:]
    interface.output.extend(outputs)
    names = [port.name for port in outputs]
    if part.is_program:
        taken = {port.name for port in (*interface.input, *interface.state)}
        keep_only(part.code.inputs, lambda _, port: port.name in taken)
        part.block.outputs[:] = names
        _keep_one_function(part)
    _stop_training(part)
    if interface.predictedProbabilitiesName not in names:
        interface.ClearField("predictedProbabilitiesName")
    if interface.predictedFeatureName not in names:
        interface.ClearField("predictedFeatureName")
        interface.ClearField("predictedProbabilitiesName")
        if part.is_pipeline:
            spec.pipeline.CopyFrom(copy_of(part.pipeline))
        elif part.is_network:
            fields = {name: getattr(part.content, name) for name in NETWORK_FIELDS}
            spec.neuralNetwork.CopyFrom(type(spec.neuralNetwork)(**fields))


def _keep_one_function(part: Part) -> None:
    for name in set(part.content.functions) - {part.function}:
        del part.content.functions[name]
    if part.functions:
        part.spec.description.defaultFunctionName = part.function
        keep_only(part.spec.description.functions, lambda _, entry: entry.name == part.function)


def _stop_training(part: Part) -> None:
    """Its loss may need what was cut off."""
    part.spec.isUpdatable = False
    del part.spec.description.trainingInput[:]
    if part.is_network:
        part.content.ClearField("updateParams")
        for layer in part.content.layers:
            layer.isUpdatable = False
    for stage in Part(part.spec).stages:
        _stop_training(stage[1])
