"""Matrix products, embeddings and attention."""

import numpy as np

from layerscope.formats.coreml.lowering.binding import tensor
from layerscope.formats.coreml.lowering.builder import (
    BOOL,
    FLOAT,
    Var,
    broadcast,
    cast,
    each,
    op,
    where,
)
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import (
    move_axis,
    pick,
    product,
    reduce,
    require,
    reshape,
    same,
    scalar,
    unsqueeze,
    with_rank,
)
from layerscope.formats.coreml.operators.activations import softmax
from layerscope.formats.coreml.settings import Settings


def _flipped(x: Var, flips: bool = True) -> Var:
    return move_axis(x, -1, -2) if flips and x.rank > 1 else x


@operator("matmul")
def matmul(x: Var, y: Var, transpose_x: bool = False, transpose_y: bool = False) -> Var:
    x, y = _flipped(x, transpose_x), _flipped(y, transpose_y)
    if x.dtype != y.dtype:
        x, y = cast(x, FLOAT), cast(y, FLOAT)
    inner = x.shape[-1], y.shape[-min(2, y.rank)]
    cause = f"rows of {inner[0]} values meet columns of {inner[1]}"
    require(None in inner or inner[0] == inner[1], cause)
    batch = broadcast(*(Var(x.dtype, matrix.shape[:-2]) for matrix in (x, y)))
    shape = (*batch, *x.shape[-2:-1], *(y.shape[-1:] if y.rank > 1 else ()))
    return op("MatMul", x, y, gives=(x.dtype, shape))


@operator("linear")
def linear(x: Var, weight: Var, bias: Var | None = None) -> Var:
    outputs, inputs = weight.sizes
    require(same(x.sizes[-1], inputs), f"its weights are for rows of {inputs} values")
    rows = reshape(cast(x, FLOAT), [product(x.sizes[:-1]), inputs])
    weights = (cast(numbers, FLOAT) for numbers in (weight, bias) if numbers is not None)
    y = op("Gemm", rows, *weights, transB=1, gives=(FLOAT, (rows.shape[0], weight.shape[0])))
    return reshape(y, [*x.sizes[:-1], outputs])


@layer("innerProduct")
def inner_product(x: Var, weights: Var, bias: Var | None = None) -> Var:
    if x.rank < 4:
        return linear(x, weights, bias)
    rows = reshape(x, [*x.sizes[:-3], product(x.sizes[-3:])])
    return unsqueeze(linear(rows, weights, bias), [-2, -1])


@layer("batchedMatmul")
def batched_matmul(inputs: list[Var], settings: Settings, bias: Var | None = None) -> Var:
    if len(inputs) == 1:
        return linear(inputs[0], tensor(settings.weights), bias)
    a, b = inputs
    b = unsqueeze(b, [1]) if b.rank == 1 else b
    return matmul(with_rank(a, 2), b, settings.transposeA, settings.transposeB)


@operator("einsum")
def einsum(values: list[Var], equation: str) -> Var:
    """Core ML has one equation, "nchw,nwhu->nchu", with or without n."""
    x, y = (move_axis(value, -2, -3) for value in values)
    return move_axis(matmul(x, y), -3, -2)


@layer("dot", rank=3)
def dot(x: Var, y: Var, cosine_similarity: bool) -> Var:
    alike = x.shape[-3:] == y.shape[-3:] and x.shape[-2:] == (1, 1)
    require(alike, "it takes two vectors of C×1×1")
    total = reduce("ReduceSum", x * y, [-3], keep=True)
    if not cosine_similarity:
        return total
    return total / (reduce("ReduceL2", x, [-3], keep=True) * reduce("ReduceL2", y, [-3], keep=True))


@layer("embeddingND", rank=2)
def embedding_nd(x: Var, weights: Var, bias: Var | None = None) -> Var:
    require(x.shape[-1] == 1, "its last axis must be 1")
    words = reshape(x, x.sizes[:-1])
    count = weights.sizes[1]
    require((words >= 0) & (words < count), f"an index lies outside its {count} words")
    vectors = move_axis(pick(weights, words, 1), 0, -1)
    return vectors if bias is None else vectors + bias


@layer("embedding", rank=4)
def embedding(x: Var, weights: Var, bias: Var | None = None) -> Var:
    require(x.shape[-3:] == (1, 1, 1), "its last three axes must be 1")
    return unsqueeze(embedding_nd(reshape(x, x.sizes[:-2]), weights, bias), [-2, -1])


@operator("scaled_dot_product_attention")
def attention(query: Var, key: Var, value: Var, attn_mask: Var | None = None) -> Var:
    scores = matmul(query, key, transpose_y=True) / each("Sqrt", scalar(query.sizes[-1], FLOAT))
    if attn_mask is not None:
        scores = (
            where(attn_mask, scores, -np.inf) if attn_mask.dtype == BOOL else scores + attn_mask
        )
    return matmul(softmax(scores), value)
