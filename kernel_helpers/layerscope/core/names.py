"""Unique ids for nodes and tensors, and finding either by what a user types."""

from collections.abc import Container, Iterable, Sequence
from difflib import get_close_matches
from itertools import count

from layerscope.core.errors import UnknownNameError
from layerscope.core.graph import Body, Graph, Node, Value
from layerscope.core.text import names_text


class NamePool:
    """Hands out names, each once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._numbers: dict[str, count[int]] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            name = f"{wanted}#{next(self._numbers.setdefault(wanted, count(2)))}"
        self.taken.add(name)
        return name


def identify(main: Body, defaults: list[Value]) -> Graph:
    """Name the unnamed nodes, give everything its id and index, and return the graph.

    Ids are paths, in one namespace. Among equal names the plain one goes to what a lookup by that
    name should find: the last tensor written, else the first node.
    """
    nodes = list(main.walk())
    bodies = [main, *(body for node in nodes for body in node.bodies)]
    values = [value for body in bodies for value in body.values]
    tensor_names = {value.name for value in values}
    names = NamePool([*tensor_names, *(node.name for node in nodes)])
    for index, node in enumerate(nodes):
        node.index = index
        node.name = node.name or names.claim(f"{node.op}_{index}")
    for index, value in enumerate(values):
        value.index = index

    ids = NamePool()
    for body in bodies:
        if body.owner:
            inline = body.kind == "function"
            body.id = body.owner.id if inline else ids.claim(f"{body.owner.id}/{body.name}")
        prefix = f"{body.id}/" if body.owner else ""
        _claim_ids([(value, prefix + value.name) for value in reversed(body.values)], ids)
        _claim_ids([(node, _node_id(prefix + node.name, tensor_names)) for node in body.nodes], ids)
    return Graph(main, bodies, nodes, values, defaults)


def _node_id(path: str, tensor_names: Container[str]) -> str:
    return f"{path}#node" if path in tensor_names else path


def _claim_ids(wishes: Sequence[tuple[Node | Value, str]], ids: NamePool) -> None:
    # Repeats go last, so that a made-up "x#2" cannot take the id of a real one.
    repeats = []
    for item, wanted in wishes:
        if wanted in ids.taken:
            repeats.append((item, wanted))
        else:
            item.id = wanted
            ids.taken.add(wanted)
    for item, wanted in repeats:
        item.id = ids.claim(wanted)


class Directory:
    """Looks up an id, then a tensor name (its last writer), then a node name."""

    def __init__(self, graph: Graph) -> None:
        self._by_id: dict[str, Node | Value] = {node.id: node for node in graph.nodes}
        self._by_id.update((value.id, value) for value in graph.values)
        self._tensors: dict[str, list[Value]] = {}
        for value in graph.values:
            self._tensors.setdefault(value.name, []).append(value)
        self._nodes: dict[str, list[Node]] = {}
        for node in graph.nodes:
            self._nodes.setdefault(node.name, []).append(node)

    def candidates(self, key: str) -> list[Node | Value]:
        """All that `key` may mean, best first. A trace takes the first that ran."""
        if not isinstance(key, str):
            raise UnknownNameError(f"A tensor or node is looked up by one name, not by {key!r}.")
        if key in self._by_id:
            return [self._by_id[key]]
        return [*reversed(self._tensors.get(key, ())), *self._nodes.get(key, ())]

    def find(self, key: str) -> Node | Value:
        if found := self.candidates(key):
            return found[0]
        raise self.miss(key)

    def miss(self, key: str) -> UnknownNameError:
        names = list(dict.fromkeys([*self._tensors, *self._nodes]))
        containing = [name for name in names if key.lower() in name.lower()]
        near = sorted(containing, key=len)[:3] or get_close_matches(key, names)
        hint = f" Near names: {names_text(near)}." if near else ""
        return UnknownNameError(f"No tensor or node is called `{key}`.{hint}")


def scope_in(name: str) -> tuple[str, ...]:
    """The modules in a name such as "encoder/block1/conv"."""
    return tuple(filter(None, name.split("/")[:-1]))


def values_of(item: Node | Value) -> list[Value]:
    """The tensors that a lookup stands for: a node's are its outputs."""
    return [item] if isinstance(item, Value) else [value for value in item.writes if value]
