"""One of the two runs of a comparison."""

from collections.abc import Container, Iterable, Sequence
from functools import cache, cached_property
from math import prod

from layerscope.analyses.families import MULTIPLYING, family
from layerscope.analyses.flow import Flow
from layerscope.analyses.seen import Look, Seen
from layerscope.core.graph import Body, Graph, Node, Value

# The relative error that rounding alone stays below, through a whole model.
TOLERANCES = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 5e-2, "quantised": 5e-2}
PRECISIONS = list(TOLERANCES)
COMPRESSED = ("constexpr_", "QLinear", "MatMulNBits", "DynamicQuantize")


class Side:
    def __init__(self, name: str, graph: Graph, tensors: Sequence[Seen], look: Look) -> None:
        self.name, self.graph, self.look = name, graph, look
        self.flow = flow = Flow(graph)
        self.outputs = set(graph.main.outputs)
        #: In run order. In a loop it is the first iteration, before errors have gone round.
        self.tensors = {
            tensor.value: (tensor.iterations or [tensor])[0]
            for tensor in tensors
            if tensor.value in self.outputs or (tensor.value in flow.live and _is_numeric(tensor))
        }
        self.order = {value: at for at, value in enumerate(self.tensors)}
        self.last_product = cache(self._last_product)

    @cached_property
    def precision(self) -> str:
        return precision_of(self.graph, self.tensors.values())

    @cached_property
    def depths(self) -> dict[Value, int]:
        """For each live value, the most convolutions and products on a path to it."""
        depths: dict[Value, int] = {}

        def visit(body: Body) -> None:
            for value in body.inputs:
                note(value)
            for node in body.nodes:
                for inner in node.bodies:
                    visit(inner)
                for value in filter(None, node.writes):
                    note(value)

        def note(value: Value) -> None:
            if value in self.flow.live:
                kind = family(value.producer)
                before = max((depths.get(own, 0) for own in self.flow.sources[value]), default=0)
                depths[value] = before + (kind in MULTIPLYING) + (kind == "attention")

        visit(self.graph.main)
        return depths

    def size(self, value: Value) -> int:
        return prod(self.tensors[value].shape)

    def next_alone(self, value: Value) -> Value | None:
        """The one tensor that is computed from it, if there is only one."""
        after = [v for v in self.flow.followers[value] if family(v.producer) != "shape"]
        return after[0] if len(after) == 1 and value not in self.outputs else None

    def nearest(self, value: Value, known: Container[Value]) -> list[Value]:
        """The first of `known` on each path back from it."""
        return [other for other in self._behind(value, known) if other in known]

    def between(self, value: Value, known: Container[Value]) -> list[Node]:
        """The nodes from those to this value, in run order."""
        inner = [value, *(other for other in self._behind(value, known) if other not in known)]
        return sorted({v.producer for v in inner if v.producer}, key=lambda node: node.index)

    def _behind(self, value: Value, known: Container[Value]) -> list[Value]:
        found, pending = dict[Value, None](), [value]
        while pending:
            for source in self.flow.sources[pending.pop()]:
                if source in self.flow.live and source not in found:
                    found[source] = None
                    if source not in known:
                        pending.append(source)
        return list(found)

    def _last_product(self, value: Value) -> str:
        """The family of the latest convolution or product on its way."""
        own: Value | None = value
        for _ in range(12):
            if own is None or family(own.producer) in MULTIPLYING:
                break
            own = next((v for v in self.flow.sources[own] if v in self.flow.live), None)
        return family(own.producer if own else None)

    def channel_axis(self, value: Value) -> int | None:
        shape = self.tensors[value].shape
        if len(shape) > 3:
            channels_last = shape[-3] == shape[-2] != shape[-1] or shape[-1] <= 4 < min(
                shape[-3:-1]
            )
            return len(shape) - 1 if channels_last else 1 if shape[1] > 1 else len(shape) - 3
        if len(shape) == 3 and value in self.outputs and min(shape[1:]) > 1:
            return 1 if shape[1] < shape[2] else 2  # A detector has more boxes than classes.
        if len(shape) == 3 and self.last_product(value) == "convolution":
            return 1
        return len(shape) - 1 if shape else None


def _is_numeric(tensor: Seen) -> bool:
    is_real = tensor.dtype is not None and tensor.dtype.kind not in "OUSc"
    return tensor.kind == "tensor" and is_real and prod(tensor.shape) > 0


def precision_of(graph: Graph, tensors: Iterable[Seen]) -> str:
    """The coarsest in which it computes or stores."""
    found = {tensor.dtype.name for tensor in tensors if tensor.dtype is not None}
    for node in graph.nodes:
        if family(node) in ("quantise", "dequantise") or node.op.startswith(COMPRESSED):
            found.add("float16" if node.op == "constexpr_cast" else "quantised")
    found |= {graph.main.details.stored_precision(node) for node in graph.nodes}
    return max(found & set(PRECISIONS), key=PRECISIONS.index, default="float32")
