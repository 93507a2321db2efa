"""What can still run when some nodes and values are left out."""

from layerscope.core.graph import Body, Graph, Node, Value
from layerscope.formats.source import Skip


class Reach:
    """An If or Loop whose body is damaged stays in, cut down, so that the rest of it is seen.

    Such an If keeps the outputs that both branches can still give. Such a Loop runs once and
    gives nothing, since its later iterations would start from lost values.
    """

    def __init__(self, graph: Graph, skip: Skip) -> None:
        self.dropped: set[Node] = set(skip.nodes)
        self.lost: set[Value] = set(skip.values)
        self.cut_down: dict[Node, list[int]] = {}  # to the positions of the outputs it keeps
        if skip.nodes or skip.values:
            self._survey(graph.main)

    def _survey(self, body: Body) -> None:
        for node in body.steps():
            kept = self._outputs_kept(node)
            if kept is None:
                self.dropped.add(node)
            self.lost.update(
                value for at, value in enumerate(node.writes) if value and at not in (kept or ())
            )

    def _outputs_kept(self, node: Node) -> list[int] | None:
        if node in self.dropped or not self.lost.isdisjoint(node.reads):
            return None
        for body in node.bodies:
            self._survey(body)
        broken = {at for body in node.bodies for at, v in enumerate(body.outputs) if v in self.lost}
        kept = [at for at in range(len(node.writes)) if at not in broken]
        if not broken:
            return kept
        if node.op == "If" and all(len(b.outputs) == len(node.writes) for b in node.bodies):
            return self.cut_down.setdefault(node, kept)
        return self.cut_down.setdefault(node, []) if node.op == "Loop" else None
