"""What can still run when some nodes and values are left out."""

from collections.abc import Callable
from typing import Any

from layerscope.core.graph import Body, Graph, Node, Value
from layerscope.formats.source import Skip


class Reach:
    """A node whose subgraph is damaged stays in, with placeholders for the results it has lost.

    Some of what can run shows only after a run, so `widened` asks for another attempt.
    """

    def __init__(self, graph: Graph, skip: Skip) -> None:
        self._skip = skip
        self.dropped: set[Node] = set(skip.nodes)
        self.lost: set[Value] = set(skip.values)
        self.patched: dict[Node, set[int]] = {}  # to the positions of its bodies' lost outputs
        self._tainted: set[Value] = set()  # body inputs that a lost output would feed
        if skip.nodes or skip.values:
            self._survey(graph.main)

    def bodies(self, node: Node) -> tuple[Body, ...]:
        """The branch that an If is known to take stands in for the other too."""
        taken = [body for body in node.bodies if body in self._skip.taken]
        return (taken[0],) * len(node.bodies) if taken else node.bodies

    def widened(self, value_of: Callable[[Value], Any]) -> Skip:
        """A loop can run on without its lost state, and an If without a branch it does not take."""
        taken = set()
        for node in self.patched:
            condition = node.reads[0] if node.op == "If" and not node.body.repeats else None
            if condition and (truth := value_of(condition)) is not None:
                name = "then_branch" if truth.all() else "else_branch"
                spoilt = (b for b in node.bodies if not self.lost.isdisjoint(b.outputs))
                if any(body.name != name for body in spoilt):
                    taken |= {body for body in node.bodies if body.name == name}
        return Skip(values=frozenset(self._tainted), taken=frozenset(taken))

    def _survey(self, body: Body) -> None:
        for node in body.steps():
            runs = node not in self.dropped and self.lost.isdisjoint(node.reads)
            lost = self._lost_outputs(node) if runs else None
            if lost is None:
                self.dropped.add(node)
            self.lost.update(filter(None, node.writes if lost is None else lost))

    def _lost_outputs(self, node: Node) -> list[Value | None] | None:
        """`None` if the node cannot run at all."""
        bodies = self.bodies(node)
        for body in dict.fromkeys(bodies):
            self._survey(body)
        broken = {at for body in bodies for at, v in enumerate(body.outputs) if v in self.lost}
        aborted = node in self._skip.aborted
        if not (broken or aborted):
            return []
        if node.op not in ("If", "Loop", "Scan", "SequenceMap"):
            return None
        first = int(node.op == "Loop")  # A Loop's body gives its condition first.
        ends_early = aborted or (first and 0 in broken)
        tainted = {value for at, value in carried(node).items() if at in broken} - self.lost
        if not ends_early:
            self._tainted |= tainted
        if not (ends_early or tainted):
            self.patched[node] = broken
            return [value for at, value in enumerate(node.writes, first) if at in broken]
        if node.op != "Loop":
            return None
        self.patched[node] = broken | {0}  # A placeholder is false, so the Loop runs once.
        return node.writes


def carried(node: Node) -> dict[int, Value]:
    """For each output of a loop's body that the next iteration starts from, the input it feeds."""
    inputs = node.bodies[0].inputs
    if node.op == "Loop":
        return dict(enumerate(inputs[2:], 1))
    scanned = node.attributes.get("num_scan_inputs") if node.op == "Scan" else None
    return dict(enumerate(inputs[:-scanned])) if scanned else {}
