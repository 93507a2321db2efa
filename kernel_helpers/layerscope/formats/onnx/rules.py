"""Faults in an ONNX file that a traced program would hide, or could not be written around."""

from collections.abc import Iterator
from itertools import islice

from layerscope.core.finding import Finding, Repair
from layerscope.core.graph import Body, Graph, Node, Value
from layerscope.core.order import find_cycle
from layerscope.core.text import names_text
from layerscope.formats.onnx.details import OnnxDetails
from layerscope.formats.onnx.proto import node_tensors, pb
from layerscope.formats.rules import dangling_names, finding_at
from layerscope.formats.source import Defect, Skip

ADD_OPSET = "Add the opset that it was exported with."
OPSET_REPAIR = Repair(
    "Import the newest opset of its IR version that fits its nodes", "add_opset", ("",)
)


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
        yield Defect(Finding("no-opset", message, ADD_OPSET, repair=OPSET_REPAIR))


def find_advice(model: pb.ModelProto, graph: Graph) -> Iterator[Finding]:
    imported = {
        opset.domain.removeprefix("ai.onnx") and opset.domain for opset in model.opset_import
    }
    called = {node.domain for node in graph.nodes if node.body.kind != "function"}
    for domain in sorted(called - imported) if imported else ():
        message = (
            f"The model imports no opset for the domain `{domain or chr(39) * 2}`, which it uses. "
            "The checker refuses that, and the runtime guesses the newest."
        )
        repair = Repair(f"Import an opset for `{domain}`", "add_opset", (domain,))
        yield Finding(
            "no-opset", message, ADD_OPSET, "warning", repair=repair if domain else OPSET_REPAIR
        )
    for body in graph.bodies:
        if body.early and not body.stuck:
            readers = (node for node in body.nodes if body.early in node.needs())
            message = (
                f"is listed before the node that writes its input `{body.early.name}`. The checker "
                "and most other tools need the nodes in topological order."
            )
            repair = Repair("Sort the nodes", "sort")
            # The runtime sorts only the main graph.
            severity = "error" if body.owner else "warning"
            for node in islice(readers, 1):
                yield finding_at(
                    node, "unsorted", message, "Sort them.", severity=severity, repair=repair
                )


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
            repair = Repair("Rename the later one", "rename", (value.id, None))
            yield Defect(
                finding_at(value.producer, "duplicate-tensor-name", message, fix, repair=repair)
            )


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
            fix, repair = "Give each node its own name.", Repair("Rename the repeats", "name_nodes")
            finding = finding_at(node, "duplicate-node-name", message, fix, repair=repair)
            yield Defect(finding, fails_trace=False)
        seen.add(node.name)
