"""A program's nodes are named by number, so that the runtime's messages point at exactly one."""

import re
from collections.abc import Sequence

from layerscope.core.graph import Graph, Node, Value
from layerscope.formats.source import Blame

LABEL = re.compile(r"<layerscope (node|tap) (\d+)>")
UNKNOWN_OPERATOR = re.compile(r"(\S*):(\S+)\(-?\d+\) is not a registered")


def label(item: Node | Value) -> str:
    return f"<layerscope {'node' if isinstance(item, Node) else 'tap'} {item.index}>"


def blame(graph: Graph, steps: Sequence[Node], message: str) -> Blame:
    named: list[Node | Value] = []

    def restore(match: re.Match[str]) -> str:
        items: list[Node] | list[Value] = graph.nodes if match[1] == "node" else graph.values
        if int(match[2]) >= len(items):
            return match[0]
        named.append(items[int(match[2])])
        return named[-1].name

    readable = LABEL.sub(restore, message)
    unknown = UNKNOWN_OPERATOR.search(message)
    if unknown and (users := tuple(n for n in steps if (n.domain, n.op) == unknown.groups())):
        return Blame(readable, users)
    if named:  # A subgraph's error names the outer node first.
        last = named[-1]
        return (
            Blame(readable, nodes=(last,)) if isinstance(last, Node) else Blame(readable, tap=last)
        )
    return Blame(readable)
