"""From a run's tensors to the cost of each node."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass

from layerscope.analyses.cost.operations import FREE, PER_OUTPUT, Run, Shape, count
from layerscope.analyses.cost.weights import Weights
from layerscope.analyses.families import MULTIPLYING, family
from layerscope.analyses.flow import Flow, flat_attributes
from layerscope.analyses.seen import Look, Seen, size_of
from layerscope.core.dtypes import Array
from layerscope.core.graph import Graph, Node, Value


@dataclass(frozen=True)
class NodeCost:
    """`macs` and `flops` are `None` for an operator that has no rule. `memory` is in bytes."""

    node: Node
    macs: int | None
    flops: int | None
    params: int
    memory: int
    runs: int
    #: In a long loop whose shapes change, of which a trace keeps only some iterations.
    estimated: bool = False


def node_costs(
    graph: Graph, look: Look, read: Callable[[Value], Array], parameters: Container[str] | None
) -> Iterator[NodeCost]:
    flow = Flow(graph)
    weights = Weights(flow, read, parameters)
    for node in graph.nodes:
        if node.is_constant or node.is_call:
            continue
        writes = [tensor for value in node.writes if value and (tensor := look(value))]
        runs = (writes[0].iteration or 0) + 1 if writes else 0
        # An application works out once what depends only on weights and shapes.
        matters = family(node) in MULTIPLYING or any(t.value in flow.live for t in writes)
        macs, rest, estimated = (
            _operations(node, look, writes) if runs and matters else (0, 0, False)
        )
        flops = None if macs is None else 2 * macs + rest
        memory = sum(map(size_of, writes)) * matters
        yield NodeCost(node, macs, flops, weights.count(node), memory, runs, estimated)


def _operations(node: Node, look: Look, writes: Sequence[Seen]) -> tuple[int | None, int, bool]:
    plain = family(node) in FREE or family(node) in PER_OUTPUT
    attributes = {} if plain else flat_attributes(node)
    reads = [look(value) if value else None for value in node.reads]
    kept = [each.iteration or 0 for each in writes[0].iterations] or [0]
    counts = []
    for at in kept:
        share = (at, kept[-1] + 1)
        shapes = [_shape_at(tensor, *share) if tensor else None for tensor in reads]
        counted = count(Run(node, attributes, shapes, [_shape_at(t, *share) for t in writes]))
        if counted is None:
            return None, 0, False
        counts.append(counted)
    macs, rest = counts[0]
    estimated = False
    for before, at, earlier, own in zip(kept, kept[1:], counts, counts[1:], strict=False):
        # Across a gap the counts are taken to change evenly, as those of a growing cache do.
        gap = at - before
        macs += (earlier[0] * (gap - 1) + own[0] * (gap + 1)) // 2
        rest += (earlier[1] * (gap - 1) + own[1] * (gap + 1)) // 2
        estimated |= gap > 1 and earlier != own
    return macs, rest, estimated


def _shape_at(tensor: Seen, iteration: int, runs: int) -> Shape:
    """A tensor of an outer loop has fewer iterations than the node that reads it."""
    if not tensor.iterations:
        return tensor.shape
    own = iteration * ((tensor.iteration or 0) + 1) // runs
    at = bisect_right(tensor.iterations, own, key=lambda each: each.iteration or 0)
    return tensor.iterations[max(at - 1, 0)].shape


def peak_memory(graph: Graph, tensors: Sequence[Seen]) -> int:
    """If each tensor, in run order, lived from its writer to its last reader."""
    flow = Flow(graph)
    places = {tensor.value: at for at, tensor in enumerate(tensors) if tensor.value in flow.live}
    changes: Counter[int] = Counter()
    for value, at in places.items():
        last = max((places.get(other, at) for other in flow.followers[value]), default=at)
        changes[at] += size_of(tensors[at])
        changes[len(tensors) if value in graph.main.outputs else max(last, at) + 1] -= size_of(
            tensors[at]
        )
    held = peak = 0
    for at in sorted(changes):
        held += changes[at]
        peak = max(peak, held)
    return peak
