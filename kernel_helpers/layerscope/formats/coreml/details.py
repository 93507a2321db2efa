"""What each node and value is in the file, and what is worked out from that on request."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np

from layerscope.core.dtypes import Array
from layerscope.core.errors import ModelError
from layerscope.core.finding import Finding
from layerscope.core.graph import Node, Value, ValueType
from layerscope.core.names import scope_in
from layerscope.formats.coreml.blobs import Store, Stored
from layerscope.formats.coreml.lowering.binding import MALFORMED, call_operator
from layerscope.formats.coreml.lowering.builder import constant
from layerscope.formats.coreml.lowering.refusal import RefusalError
from layerscope.formats.coreml.mil import decode, mil_type
from layerscope.formats.coreml.operators import find_operator
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.proto import Message
from layerscope.formats.coreml.settings import Settings, stored_precision, weight_shape
from layerscope.formats.weight_files import UnreadableError

# A "step" is what a network does outside its layers: preprocessing, and naming the class.
Family = Literal["layer", "step", "operator", "stage"]
Argument = Value | Message  # by name, or stored in place
# A view shows subgraphs by itself, and a tree's nodes are too many to read.
UNSHOWN = {
    "ifBranch", "elseBranch", "conditionNetwork", "bodyNetwork", "treeEnsemble",
    "denseSupportVectors", "sparseSupportVectors", "nearestNeighborsIndex", "modelParameterData",
}  # fmt: skip


@dataclass(slots=True)
class Entry:
    family: Family
    part: Part  # the model that holds the node; for a stage, the stage itself
    proto: Message
    position: int = -1  # among the layers, operations or stages around it
    arguments: dict[str, list[Argument]] = field(default_factory=dict)  # of an operator


class CoreMLDetails:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.entries: dict[Node, Entry] = {}
        self.ports: dict[Value, ValueType] = {}  # what a model's interface says
        self.mil_types: dict[Value, Message] = {}

    def settings(self, node: Node) -> Settings:
        entry = self.entries[node]
        whole = entry.family == "step" and node.op == "classifier"
        return Settings(entry.proto if whole else getattr(entry.proto, node.op), self.store)

    def attributes(self, node: Node) -> Mapping[str, Any]:
        entry = self.entries[node]
        if node.is_call or node.op == "unknown":
            return {}
        if entry.family == "operator":
            options = (
                name
                for name, given in entry.arguments.items()
                if not any(a in node.reads for a in given if isinstance(a, Value))
            )
            return {name: _shown(partial(self._option, entry.arguments[name])) for name in options}
        settings = self.settings(node)
        names = [name for name in settings.fields if name not in UNSHOWN]
        if node.op == "classifier":
            names = [name for name in names if name.endswith("ClassLabels")]
        values = ((name, _shown(partial(settings.plain_field, name))) for name in names)
        return {name: value for name, value in values if value is not None}

    def _option(self, given: list[Argument]) -> Any:
        arrays = [_array(self.held(argument)) for argument in given]
        values = [a.tolist() if a.ndim < 2 and a.size <= 16 else a for a in arrays]
        return values[0] if len(values) == 1 else values

    def stored_precision(self, node: Node) -> str:
        is_layer = self.entries[node].family == "layer" and node.op != "unknown"
        return stored_precision(self.settings(node).message) if is_layer else ""

    def scope(self, node: Node) -> tuple[str, ...]:
        return scope_in(node.name)

    def declared(self, value: Value) -> ValueType:
        if value.role == "constant" and value.producer and value not in self.mil_types:
            shape = weight_shape(self.settings(value.producer).message, "data")
            return ValueType(dtype=np.dtype(np.float32), shape=shape)
        if value in self.ports and value.role != "constant":
            return self.ports[value]
        return mil_type(self.mil_types[value]) if value in self.mil_types else ValueType()

    def constant(self, value: Value) -> Array:
        assert value.producer
        try:
            if value in self.mil_types:
                return _array(self.held(value))
            return _array(self.settings(value.producer).data).astype(np.float32)
        except UnreadableError as error:
            raise ModelError(Finding(*error.args)) from None
        except (*MALFORMED, RefusalError) as error:
            message = f"The constant `{value.name}` cannot be read: {error}."
            raise ModelError(Finding("bad-tensor", message)) from None

    def held(self, argument: Argument) -> Array | Stored:
        """A constant of an ML Program."""
        if not isinstance(argument, Value):
            return decode(argument, self.store)
        node = argument.producer
        assert node
        entry = self.entries[node]
        if node.op == "const":
            return self.held(entry.arguments["val"][0])

        def expanded() -> Any:
            given = {
                name: [constant(self.held(member)) for member in members]
                for name, members in entry.arguments.items()
            }
            return call_operator(
                find_operator(node.op, entry.part.release), given, len(node.writes)
            )

        at, dtype = node.writes.index(argument), self.declared(argument).dtype
        return self.store.keep(argument, lambda: expanded()[at].astype(dtype))


def _array(held: Array | Stored) -> Array:
    return held.read() if isinstance(held, Stored) else held


def _shown(read: Any) -> Any:
    try:
        return read()
    except (*MALFORMED, RefusalError, UnreadableError):
        return "unreadable"
