"""`Model.cost`: parameters, operations and memory, for each node, each scope and the model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from layerscope.analyses.cost.counting import NodeCost, node_costs, peak_memory
from layerscope.analyses.overlays import COST_OVERLAYS
from layerscope.api.tables import Report, Table, Tabular
from layerscope.core.finding import Finding
from layerscope.core.graph import Node
from layerscope.core.overlay import Overlay
from layerscope.core.text import amount_text, count_text, list_text

if TYPE_CHECKING:
    from layerscope.api.trace import Trace

MEASURES = ("macs", "flops", "params", "memory")
SHOWN_ROWS = 20


@dataclass(frozen=True)
class Total:
    macs: int
    flops: int
    params: int
    memory: int

    @classmethod
    def of(cls, costs: Iterable[NodeCost]) -> "Total":
        listed = list(costs)
        return cls(*(sum(getattr(cost, name) or 0 for cost in listed) for name in MEASURES))


class Cost(Tabular):
    """`macs`, `flops`, `params` and `memory` are totals. `cost[name]` is a node's or scope's."""

    def __init__(self, trace: "Trace") -> None:
        self.trace, model = trace, trace.model
        parameters = set(model.original.parameters) if model.original else None
        #: In run order.
        self.nodes = list(
            node_costs(model.source.graph, trace.of, model.source.constant, parameters)
        )
        self.macs, self.flops, self.params, self.memory = vars(Total.of(self.nodes)).values()
        #: The nodes whose operations are not in the totals, for want of a rule.
        self.uncounted = [cost.node for cost in self.nodes if cost.macs is None]

    @cached_property
    def peak_memory(self) -> int:
        return peak_memory(self.trace.model.source.graph, self.trace.tensors)

    @cached_property
    def scopes(self) -> Mapping[str, Total]:
        """By path, such as "encoder/layer.0". Each includes those inside it."""
        members = defaultdict(list)
        for cost in self.nodes:
            path = _path(cost.node)
            for depth in range(len(path)):
                members["/".join(path[: depth + 1])].append(cost)
        return {path: Total.of(costs) for path, costs in members.items()}

    def __getitem__(self, name: str) -> NodeCost | Total:
        if name in self.scopes:
            return self.scopes[name]
        item = self.trace.model.directory.find(name)
        node = item if isinstance(item, Node) else item.producer
        return next((cost for cost in self.nodes if cost.node is node), Total(0, 0, 0, 0))

    def overlay(self, name: str) -> Overlay:
        numbers = {cost.node: n for cost in self.nodes if (n := getattr(cost, name)) is not None}
        return Overlay(COST_OVERLAYS[name], numbers, "count", "sum", logarithmic=True)

    @property
    def findings(self) -> list[Finding]:
        def told(code: str, nodes: list[Node], text: str) -> Iterator[Finding]:
            kinds = list_text(f"{n} × {op}" for op, n in Counter(n.op for n in nodes).items())
            if nodes:
                first = nodes[0]
                yield Finding(code, text.format(kinds), "", "warning", first.name, first.id)

        guessed = [cost.node for cost in self.nodes if cost.estimated]
        return [
            *told("uncounted", self.uncounted, "The totals leave out {}, which no rule counts."),
            *told("estimated", guessed, "The shapes of {} change in a long loop: an estimate."),
        ]

    def records(self) -> list[dict[str, Any]]:
        return [
            {"node": cost.node.name, "op": cost.node.op, "scope": "/".join(_path(cost.node))}
            | {name: getattr(cost, name) for name in (*MEASURES, "runs")}
            for cost in self.nodes
        ]

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*MEASURES, "peak_memory")} | {
            "scopes": {path: vars(total) for path, total in self.scopes.items()},
            "nodes": self.records(),
            "findings": [finding.to_json() for finding in self.findings],
        }

    def report(self, by: str | None = None) -> Report:
        """`by` "scope", "op" or "node" lists them all. Otherwise, it picks what fits a screen."""
        groups = self._groups(by) if by else self._outline()
        rows = [(name, Total.of(costs), costs) for name, costs in groups.items()]
        rows = [row for row in rows if by or row[1].flops or row[1].params]

        def line(row: tuple[str, Total, list[NodeCost]]) -> list[str]:
            name, total, costs = row
            mark = "+?" * any(cost.macs is None for cost in costs)
            share = f"{total.flops / self.flops:.1%}" if self.flops else ""
            operations = [amount_text(total.macs) + mark, amount_text(total.flops) + mark, share]
            return [name, *operations, amount_text(total.params), amount_text(total.memory, "B")]

        title = (
            f"{self.trace.model.name}: {amount_text(self.macs, 'MACs')}, "
            f"{amount_text(self.flops, 'FLOPs')}, {count_text(self.params, 'parameter')}, "
            f"{amount_text(self.memory, 'B')} of activations "
            f"({amount_text(self.peak_memory, 'B')} at once)"
        )
        table = Table(["", "MACs", "FLOPs", "share", "params", "memory"], rows, line, range(1, 6))
        return Report(title, table, self.trace.inputs.values(), self.findings)

    def _groups(self, by: str, depth: int = 99) -> dict[str, list[NodeCost]]:
        groups = defaultdict(list)
        for cost in self.nodes:
            node = cost.node
            scope = "/".join(_path(node)[:depth]) or node.op
            groups[{"scope": scope, "op": node.op}.get(by, node.id)].append(cost)
        return groups

    def _outline(self) -> dict[str, list[NodeCost]]:
        """Scopes as deep as fit, or else operators."""
        deepest = max((len(_path(cost.node)) for cost in self.nodes), default=0)
        levels = (self._groups("scope", depth) for depth in range(deepest, 0, -1))
        fitting = (groups for groups in levels if 1 < len(groups) <= SHOWN_ROWS)
        return next(fitting, None) or self._groups("op")


def _path(node: Node) -> tuple[str, ...]:
    owner = node.body.owner
    return (*_path(owner), owner.name, *node.scope) if owner and owner.is_call else node.scope
