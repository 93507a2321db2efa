"""Run order, and what depends on what."""

from collections import defaultdict
from collections.abc import Iterable
from heapq import heappop, heappush

from layerscope.core.graph import Body, Node, Value


def sort_nodes(body: Body) -> None:
    """Put producers first, moving as little as it can. What waits on a cycle goes last."""
    nodes = body.nodes
    writer = {value: at for at, node in enumerate(nodes) for value in node.writes if value}
    readers = defaultdict(list)
    waiting = [0] * len(nodes)
    for at, node in enumerate(nodes):
        for source in {writer[value] for value in node.needs() if value in writer}:
            readers[source].append(at)
            waiting[at] += 1
    ready = [at for at, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        at = heappop(ready)
        ordered.append(nodes[at])
        for reader in readers[at]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heappush(ready, reader)
    body.stuck = [node for node, count in zip(nodes, waiting, strict=True) if count]
    body.nodes = ordered + body.stuck


def find_cycle(stuck: list[Node]) -> list[Node]:
    """One cycle among the nodes that `sort_nodes` could not place."""
    writer = {value: node for node in stuck for value in node.writes if value}
    path: dict[Node, int] = {}
    node = stuck[0]
    while node not in path:
        path[node] = len(path)
        node = next(writer[value] for value in node.needs() if value in writer)
    return list(path)[path[node] :]


def upstream(values: Iterable[Value]) -> set[Value]:
    """These values, and all that they are computed from."""
    found = set(values)
    pending = list(found)
    while pending:
        if producer := pending.pop().producer:
            new = set(producer.needs()) - found
            found |= new
            pending += new
    return found
