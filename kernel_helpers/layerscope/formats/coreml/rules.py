"""Faults for which Core ML refuses a file, and which show without lowering it."""

from collections.abc import Iterator

from layerscope.core.finding import Finding, Repair
from layerscope.core.graph import Body, Graph, Node, Value
from layerscope.core.order import upstream
from layerscope.formats.coreml.details import CoreMLDetails
from layerscope.formats.coreml.interfaces import problems_of
from layerscope.formats.coreml.part import Part
from layerscope.formats.rules import dangling_names, finding_at
from layerscope.formats.source import Defect, Skip
from layerscope.formats.weight_files import UnreadableError

FIRST_EXACT_RANK_LAYER = 600  # iOS 13 and later number their layers from here.


def find_defects(part: Part, graph: Graph, details: CoreMLDetails) -> list[Defect]:
    defects = [*_unreadable_weights(graph, details), *_wrong_mapping(part, graph.main, details)]
    for body in graph.bodies:
        defects += [*dangling_names(body), *_repeated_tensors(body, details)]
        if body.kind == "function" and body.owner:
            defects += _wrong_mapping(details.entries[body.owner].part, body, details)
    stages = {
        entry.part: node for node, entry in details.entries.items() if entry.family == "stage"
    }
    for inner in part.walk():
        for message, fix in problems_of(inner):
            message += ", so Xcode refuses the model."
            finding = Finding("bad-declaration", f"The model {message}", fix)
            if inner in stages:
                finding = finding_at(stages[inner], "bad-declaration", message, fix)
            defects.append(Defect(finding, fails_trace=False))
    return defects


def _unreadable_weights(graph: Graph, details: CoreMLDetails) -> Iterator[Defect]:
    findings: dict[str, Finding] = {}
    holders: set[Node] = set()
    for node, entry in details.entries.items():
        for stored in (a for given in entry.arguments.values() for a in given):
            if not isinstance(stored, Value) and stored.HasField("blobFileValue"):
                reference = stored.blobFileValue
                try:
                    details.store.blob(reference.fileName, reference.offset)
                except UnreadableError as error:
                    findings.setdefault(reference.fileName, Finding(*error.args))
                    holders.add(node)
    if findings:
        constants = (value for value in graph.values if value.role == "constant")
        lost = [c for c in constants if any(v.producer in holders for v in upstream([c]))]
        skip = Skip(frozenset(holders), frozenset(lost))
        yield from (Defect(finding, skip) for finding in findings.values())


def _repeated_tensors(body: Body, details: CoreMLDetails) -> Iterator[Defect]:
    first: dict[str, Node] = {}
    for node in body.nodes:
        may_rewrite = node.op in ("copy", "write_state", "branch", "loop")
        if may_rewrite or details.entries[node].family not in ("layer", "operator"):
            continue
        for name in node.outputs:
            if (earlier := first.setdefault(name, node)) is not node:
                message = (
                    f"writes `{name}`, which `{earlier.name}` already writes, so Core ML refuses "
                    "the model. In the trace, each reader gets the one written last before it."
                )
                fix = "Rename one of the two, and its readers with it."
                value = next(value for value in node.writes if value and value.name == name)
                repair = Repair("Rename the later one", "rename", (value.id, None))
                is_layer = details.entries[node].family == "layer"
                yield Defect(
                    finding_at(
                        node,
                        "duplicate-tensor-name",
                        message,
                        fix,
                        repair=repair if is_layer else None,
                    )
                )


def _wrong_mapping(part: Part, body: Body, details: CoreMLDetails) -> Iterator[Defect]:
    if not part.maps_arrays_to_rank_5:
        return
    arrays = [port for port in part.interface.input if port.type.HasField("multiArrayType")]
    fix = "Set `arrayInputShapeMapping` to `EXACT_ARRAY_MAPPING`, and declare the full shapes."
    newer = next((node for node in body.nodes if _needs_exact_ranks(node, details)), None)
    if arrays and newer:
        message = "came with iOS 13 or later, and Core ML refuses it in a rank-5 network."
        yield Defect(finding_at(newer, "rank-5-mapping", message, fix))
    for port in arrays:
        declared = part.inputs[port.name]
        if declared.shape and len(declared.shape) not in (1, 3):
            message = (
                f"Input `{port.name}` is {declared}, and Core ML refuses that in a rank-5 "
                "network, whose inputs are C or C×H×W."
            )
            yield Defect(Finding("rank-5-mapping", message, fix))


def _needs_exact_ranks(node: Node, details: CoreMLDetails) -> bool:
    entry = details.entries[node]
    field = entry.proto.DESCRIPTOR.fields_by_name.get(node.op) if entry.family == "layer" else None
    return bool(field and field.number >= FIRST_EXACT_RANK_LAYER)
