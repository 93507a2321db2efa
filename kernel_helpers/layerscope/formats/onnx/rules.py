"""Faults in an ONNX file that a traced program would hide, or could not be written around."""

from collections.abc import Iterator

from layerscope.core.finding import Finding
from layerscope.core.graph import Body, Graph, Node, Value
from layerscope.core.order import find_cycle
from layerscope.core.text import names_text
from layerscope.formats.onnx.details import OnnxDetails
from layerscope.formats.onnx.proto import node_tensors, pb
from layerscope.formats.rules import dangling_names, finding_at
from layerscope.formats.source import Defect, Skip


def find_defects(model: pb.ModelProto, graph: Graph, details: OnnxDetails) -> list[Defect]:
    defects = [*_missing_opset(model), *_unreadable_weights(graph, details)]
    for body in graph.bodies:
        for rule in (dangling_names, _cycles, _repeated_tensors, _repeated_nodes):
            defects += rule(body)
    return defects


def _missing_opset(model: pb.ModelProto) -> Iterator[Defect]:
    if not model.opset_import:
        message = (
            "The model imports no opset, so the runtime refuses it. The trace used the newest."
        )
        yield Defect(Finding("no-opset", message, "Add the opset that it was exported with."))


def _unreadable_weights(graph: Graph, details: OnnxDetails) -> Iterator[Defect]:
    weights = details.weights
    if not any(map(weights.fault, weights.external)):
        return
    holders: list[tuple[pb.TensorProto, Node | Value]] = []
    for value, stored in details.initializers.items():
        dense = isinstance(stored, pb.TensorProto)
        parts = [stored] if dense else [stored.values, stored.indices]  # type: ignore[union-attr]
        holders += [(part, value) for part in parts]  # type: ignore[misc]
    for node in graph.nodes:
        holders += [(tensor, node) for tensor in node_tensors(details.nodes[node].attribute)]
    by_file: dict[tuple[str, ...], tuple[Finding, list[Node | Value]]] = {}
    for tensor, holder in holders:
        if finding := weights.fault(tensor):
            location = [entry.value for entry in tensor.external_data if entry.key == "location"]
            by_file.setdefault(tuple(location), (finding, []))[1].append(holder)
    for finding, lost in by_file.values():
        nodes = frozenset(item for item in lost if isinstance(item, Node))
        yield Defect(finding, Skip(nodes, frozenset(v for v in lost if isinstance(v, Value))))


def _cycles(body: Body) -> Iterator[Defect]:
    if body.stuck:
        first, *others = find_cycle(body.stuck)
        through = f", through {names_text(node.name for node in others)}" if others else ""
        message = f"depends on its own output{through}."
        finding = finding_at(first, "cycle", message, "Give one of these nodes another input.")
        stuck = [inner for node in body.stuck for b in node.bodies for inner in b.walk()]
        yield Defect(finding, Skip(nodes=frozenset([*body.stuck, *stuck])))


def _repeated_tensors(body: Body) -> Iterator[Defect]:
    first: dict[str, Value] = {}
    for value in body.values:
        earlier = first.setdefault(value.name, value)
        if earlier is not value and value.producer:
            other = f"`{earlier.producer.name}`" if earlier.producer else "an input or weight"
            message = (
                f"writes `{value.name}`, a name that {other} already has, so the runtime refuses "
                "the model. In the trace, each reader gets the one written last before it."
            )
            fix = "Rename one of the two, and its readers with it."
            yield Defect(finding_at(value.producer, "duplicate-tensor-name", message, fix))


def _repeated_nodes(body: Body) -> Iterator[Defect]:
    if body.kind == "function":
        return  # The runtime renames these as it inlines them.
    seen: set[str] = set()
    reported: set[str] = set()
    for node in body.nodes:
        if node.op == "Constant":
            continue  # The runtime turns these into weights.
        if node.name in seen and node.name not in reported:
            reported.add(node.name)
            message = "has the name of an earlier node, so the runtime refuses the model."
            finding = finding_at(
                node, "duplicate-node-name", message, "Give each node its own name."
            )
            yield Defect(finding, fails_trace=False)
        seen.add(node.name)
