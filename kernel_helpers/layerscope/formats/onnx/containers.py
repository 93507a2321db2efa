"""Which values are sequences, maps or optionals. A tap takes only tensors."""

from dataclasses import dataclass

from layerscope.core.graph import Body, Graph, Kind, Node, Value, ValueType

MAKE_SEQUENCES = {
    "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceMap",
    "SplitToSequence",
}  # fmt: skip


@dataclass(frozen=True)
class Container:
    kind: Kind
    element: "Container | None" = None  # None for tensors
    rows: Value | None = None  # the table that a ZipMap made it from


def find_containers(graph: Graph) -> dict[Value, Container]:
    found: dict[Value | None, Container] = {}

    def note(value: Value | None, container: Container | None) -> None:
        if value and container:
            found[value] = container

    def visit(body: Body) -> None:
        for value in body.inputs:
            note(value, _declared(value.type))
        for node in body.steps():
            if node.op == "Loop" and node.bodies:
                for inner, outer in zip(node.bodies[0].inputs[2:], node.reads[2:], strict=False):
                    note(inner, found.get(outer))
            for subgraph in node.bodies:
                visit(subgraph)
            for output, container in zip(node.writes, _made_by(node, found), strict=False):
                note(output, container)

    visit(graph.main)
    return {value: container for value, container in found.items() if value}


def _made_by(node: Node, found: dict[Value | None, Container]) -> list[Container | None]:
    source = node.reads[0] if node.reads else None
    given = found.get(source)
    match node.op:
        case op if op in MAKE_SEQUENCES:
            return [Container("sequence")] * len(node.writes)
        case "ZipMap":
            return [Container("sequence", Container("map"), rows=source)]
        case "Identity":
            return [given]
        case "Optional":
            held = node.attributes.get("type")
            return [
                Container("optional", _declared(held) if isinstance(held, ValueType) else given)
            ]
        case "OptionalGetElement":
            return [given.element if given and given.kind == "optional" else given]
        case "If" | "Loop" if node.bodies:
            outputs = node.bodies[0].outputs
            return [found.get(value) for value in (outputs if node.op == "If" else outputs[1:])]
    return []


def _declared(declared: ValueType | None) -> Container | None:
    if declared is None or declared.kind == "tensor":
        return None
    return Container(declared.kind, _declared(declared.element))
