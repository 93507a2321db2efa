"""Faults that show in the neutral graph of any format."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from layerscope.core.finding import Finding
from layerscope.core.graph import Body, Node
from layerscope.core.text import names_text
from layerscope.formats.source import Defect, Skip


def finding_at(node: Node, code: str, message: str, fix: str, **more: Any) -> Finding:
    """Its message begins with the node, and with the branches and loops around that."""
    places = [f"`{b.name}` of {b.owner.op} `{b.owner.name}`" for b in node.body.lineage()
              if b.owner and b.kind != "function"]  # fmt: skip
    subject = f"{node.op} `{node.name}`" + (f" (in {', in '.join(places)})" if places else "")
    gap = "" if message.startswith(",") else " "
    return Finding(code, subject + gap + message, fix, node=node.name, node_id=node.id, **more)


def dangling_names(body: Body) -> Iterator[Defect]:
    for value in body.values:
        if value.role != "missing":
            continue
        fix = "Restore the node that wrote it, or use a name that exists."
        used = {*body.outputs, *(read for node in body.walk() for read in node.reads)}
        if spare := [v.name for v in body.values if v.role == "computed" and v not in used]:
            fix += f" Nothing reads {names_text(spare)}."
        if reader := next((node for node in body.walk() if value in node.reads), None):
            message = f"reads `{value.name}`, which is no input, weight or output of a node."
            finding = finding_at(reader, "dangling-input", message, fix)
        else:
            finding = Finding("dangling-output", f"Nothing writes the output `{value.name}`.", fix)
        yield Defect(replace(finding, tensor_id=value.id), Skip(values=frozenset([value])))
