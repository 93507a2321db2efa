"""Which stored numbers were learned. A file does not say, so their use has to."""

from collections.abc import Callable, Container, Iterator
from math import prod

import numpy as np

from layerscope.analyses.families import family, is_unscaled, plain_name
from layerscope.analyses.flow import Flow, inner_weights
from layerscope.core.dtypes import Array, is_float
from layerscope.core.graph import Node, Value

# The inputs that may be weights, where others are scales, statistics or states.
PLACES: dict[str, Container[int]] = {
    "BatchNormalization": (1, 2), "batch_norm": (3, 4), "Resize": (), "LSTM": (1, 2, 3, 7),
    "GRU": (1, 2, 3), "RNN": (1, 2, 3), "DynamicQuantizeLSTM": (1, 2, 3, 7), "lstm": range(3, 11),
    "gru": range(2, 6), "rnn": range(2, 5), "QLinearConv": (3, 8), "QLinearMatMul": (0, 3),
    "QGemm": (3, 6), "ConvInteger": (1,), "MatMulInteger": (0, 1), "MatMulNBits": (1, 5),
    "DynamicQuantizeMatMul": (1, 4), "MatMulIntegerToFloat": (1, 6), "QAttention": (1, 2),
    "Gather": (0,), "GatherBlockQuantized": (0,), "conv_quantized": (1,), "QLinearAdd": (0, 3),
    "QLinearMul": (0, 3), "scaled_dot_product_attention": range(3),
}  # fmt: skip
WEIGHTED = {"convolution", "product", "einsum", "attention", "recurrent", "batch norm", "norm"}
FILLED = {"linear", "innerProduct", "batchedMatmul"}
UNLEARNED = {"mean", "variance", "meanImage"}


class Weights:
    """Each weight goes to the first node that uses it."""

    def __init__(
        self, flow: Flow, read: Callable[[Value], Array], parameters: Container[str] | None
    ) -> None:
        """A module's own `parameters` leave nothing to guess."""
        self._flow, self._read, self._parameters = flow, read, parameters
        self._counted: set[Value] = set()

    def count(self, node: Node) -> int:
        if node.is_constant or not any(value in self._flow.live for value in node.writes):
            return 0
        new = {v: size for v, size in self._learned(node) if v not in self._counted}
        self._counted.update(new)
        is_layer = family(node) in (*WEIGHTED, "arithmetic", "pointwise", "lookup")
        own = inner_weights(node) if is_layer and self._parameters is None else {}
        kept = (a for name, a in own.items() if name.split(".")[0] not in UNLEARNED)
        return sum(new.values()) + sum(a.size for a in kept if not _is_filler(node, a))

    def _learned(self, node: Node) -> Iterator[tuple[Value, int]]:
        for at, read in enumerate(node.reads):
            if read is None or read in self._flow.live:
                continue
            if self._parameters is not None:
                behind = (v for v in self._flow.upstream([read]) if v.name in self._parameters)
                yield from ((v, _size(v)) for v in behind if v.role == "constant")
            elif at in PLACES.get(node.op, (at,)):
                found = (v for v in self._flow.stored_behind(read) if self._is_learned(node, v))
                for value in found:
                    packs = plain_name(node.op) == "matmulnbits" and at == 1
                    yield (
                        value,
                        node.attributes["K"] * node.attributes["N"] if packs else _size(value),
                    )

    def _is_learned(self, node: Node, value: Value) -> bool:
        kind, dtype, shape = family(node), value.dtype, value.shape or ()
        if dtype is None or dtype.kind in "Ob" or (dtype.itemsize == 8 and not is_float(dtype)):
            return False
        if kind == "recurrent" or (node.op in FILLED and len(shape) == 1):
            return not _is_filler(node, self._read(value))
        if kind == "norm" and node.op == "InstanceNormalization":
            # An exporter makes a group norm from this, with ones and zeros of its own.
            return value.producer is None or np.unique(self._read(value)).size > 1
        if kind in WEIGHTED or plain_name(node.op) == "prelu":
            return True
        if any(is_unscaled(read) for read in node.reads if read and read in self._flow.live):
            return False  # It is a scale.
        joins = kind == "arithmetic" or "concat" in node.op.lower()
        quantised = dtype.itemsize == 1 or any(
            family(follower.producer) == "dequantise" for follower in self._flow.followers[value]
        )
        if _size(value) < 2 or not (joins or kind == "lookup"):
            return False
        return quantised or (is_float(dtype) and not _is_pattern(self._read(value), shape))


def _size(value: Value) -> int:
    return prod(size for size in value.shape or () if isinstance(size, int))


def _is_filler(node: Node, array: Array) -> bool:
    """The zeros that a converter stores for a layer that has no bias."""
    return (family(node) == "recurrent" or node.op in FILLED) and not array.any()


def _is_pattern(array: Array, shape: tuple[object, ...]) -> bool:
    """Masks, grids and anchors are whole or half numbers. So is a vector before training."""
    with np.errstate(all="ignore"):
        doubled = array.astype(np.float32) * 2
    if not (doubled == np.round(doubled)).all():
        return False
    is_vector = sum(size != 1 for size in shape) == 1
    return not (is_vector and array.min() == array.max() and array.max() in (0, 1))
