"""Faults that show in the neutral graph of any format."""

from collections.abc import Iterator
from dataclasses import replace

from layerscope.core.finding import Finding
from layerscope.core.graph import Body, Node
from layerscope.formats.source import Defect, Skip


def finding_at(node: Node, code: str, message: str, fix: str) -> Finding:
    return Finding(code, f"{node.op} `{node.name}` {message}", fix, node=node.name, node_id=node.id)


def dangling_names(body: Body) -> Iterator[Defect]:
    for value in body.values:
        if value.role != "missing":
            continue
        fix = "Restore the node that wrote it, or use a name that exists."
        if reader := next((node for node in body.walk() if value in node.reads), None):
            message = f"reads `{value.name}`, which is no input, weight or output of a node."
            finding = finding_at(reader, "dangling-input", message, fix)
        else:
            finding = Finding("dangling-output", f"Nothing writes the output `{value.name}`.", fix)
        yield Defect(replace(finding, tensor_id=value.id), Skip(values=frozenset([value])))
