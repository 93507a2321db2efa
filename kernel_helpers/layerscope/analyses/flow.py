"""How values flow through a graph, into and out of subgraphs too."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from layerscope.analyses.families import family
from layerscope.core.dtypes import Array
from layerscope.core.graph import Body, Graph, Node, Value


class Flow:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.sources: dict[Value, list[Value]] = {}
        self.followers: defaultdict[Value, list[Value]] = defaultdict(list)
        for value in graph.values:
            self.sources[value] = sources = list(dict.fromkeys(_sources(value)))
            for source in sources:
                self.followers[source].append(value)
        drawn = (v for node in graph.nodes if family(node) == "random" for v in node.writes if v)
        #: What random operators have a part in.
        self.random = self.downstream(drawn)
        # A loop's counter and state change as it runs, whatever they start from.
        ports = (port for body in graph.bodies for port in body.inputs)
        shapes = {value for value in graph.values if family(value.producer) == "shape"}
        #: What depends on more than weights and shapes.
        self.live = self.downstream([*ports, *self.random - shapes], shapes) - shapes

    def downstream(self, values: Iterable[Value], stops: Container[Value] = ()) -> set[Value]:
        """These and what is computed from them, up to and with `stops`."""
        return _reach(values, self.followers, stops)

    def upstream(self, values: Iterable[Value], stops: Container[Value] = ()) -> set[Value]:
        return _reach(values, self.sources, stops)

    def stored_behind(self, value: Value) -> list[Value]:
        """The constants whose numbers it holds, leaving out shapes, indices and scales."""
        if value.role == "constant":
            return [value]
        node = value.producer
        if node is None or value in self.live or family(node) == "shape":
            return []
        joins = (
            family(node) in ("arithmetic", "product", "pointwise") or "concat" in node.op.lower()
        )
        reads = node.reads if joins else node.reads[:1]
        found = (stored for read in reads if read for stored in self.stored_behind(read))
        return list(dict.fromkeys(found))


def _sources(value: Value) -> Iterator[Value]:
    if node := value.producer:
        yield from filter(None, node.reads)
        yield from (output for body in node.bodies for output in body.outputs)
    elif value.role == "input" and value.body.owner:
        yield from filter(None, value.body.owner.reads)


def _reach(
    values: Iterable[Value], links: Mapping[Value, list[Value]], stops: Container[Value]
) -> set[Value]:
    found = set(values)
    pending = list(found)
    while pending:
        for other in links.get(pending.pop(), ()):
            if other not in found:
                found.add(other)
                if other not in stops:
                    pending.append(other)
    return found


def flat_attributes(node: Node) -> dict[str, Any]:
    """Core ML nests its settings. Here they go by dotted paths, and subgraphs are left out."""

    def flatten(path: str, item: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(item, list) and item and isinstance(item[0], dict | np.ndarray):
            item = dict(enumerate(item))
        if isinstance(item, dict) and item:
            for key, member in item.items():
                yield from flatten(f"{path}.{key}", member)
        elif not isinstance(item, Body):
            yield path, item

    return dict(pair for name, item in node.attributes.items() for pair in flatten(name, item))


def inner_weights(node: Node) -> dict[str, Array]:
    """Those that a Core ML layer holds in itself."""
    return {name: a for name, a in flat_attributes(node).items() if isinstance(a, np.ndarray)}
