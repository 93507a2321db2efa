"""Linear models, support vector machines and nearest neighbours."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from layerscope.core.dtypes import Array
from layerscope.core.text import count_text
from layerscope.formats.coreml.lowering.builder import (
    DOUBLE,
    FLOAT,
    Item,
    Table,
    Var,
    cast,
    constant,
    each,
)
from layerscope.formats.coreml.lowering.registry import stage
from layerscope.formats.coreml.lowering.tensors import (
    clamp,
    full,
    join,
    keep_where,
    padded,
    pick,
    reduce,
    require,
    reshape,
    same,
    transpose,
    unsqueeze,
)
from layerscope.formats.coreml.operators.activations import softmax
from layerscope.formats.coreml.operators.indexing import scatter
from layerscope.formats.coreml.operators.preparation import dense
from layerscope.formats.coreml.operators.products import matmul
from layerscope.formats.coreml.operators.reduction import ranked
from layerscope.formats.coreml.operators.steps import class_labels, classified
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.settings import Settings

LEAST_CHANCE = 1e-7  # as in libsvm


def feature_vector(inputs: Sequence[Item], size: int, exact: bool = True) -> Var:
    """A model that does not use its last features does not know how many there are."""
    parts = [item if exact or isinstance(item, Var) else _keys_below(item, size) for item in inputs]
    x = join([dense(item, size) for item in parts], 0)
    fits = same(x.sizes[0], size) if exact else x.sizes[0] >= size
    require(fits, f"it takes {'' if exact else 'at least '}{count_text(size, 'feature')}")
    return x


def _keys_below(table: Table, size: int) -> Table:
    return Table(*(keep_where(column, table.keys < size) for column in (table.keys, table.values)))


def _numbers(rows: Any) -> Var:
    return constant(rows, DOUBLE)


def _linear_scores(inputs: Sequence[Item], settings: Settings) -> Var:
    weights = _numbers([row.value for row in settings.weights])
    return matmul(weights, feature_vector(inputs, int(weights.sizes[1]))) + _numbers(
        settings.offset or [0]
    )


def _linked(scores: Var, link: str) -> Var:
    if link == "Probit":
        return cast(each("Erf", cast(scores / 2**0.5, FLOAT)) + 1, DOUBLE) / 2
    return each("Sigmoid", scores) if link == "Logit" else scores


def with_reference_class(scores: Var) -> Var:
    return softmax(padded(scores, [(1, 0)]))


def both_classes(chance: Var) -> Var:
    return join([1 - chance, chance], 0)


@stage("glmRegressor")
def glm_regressor(inputs: list[Item], settings: Settings) -> Var:
    return _linked(_linear_scores(inputs, settings), settings.postEvaluationTransform)


@stage("glmClassifier")
def glm_classifier(inputs: list[Item], settings: Settings, part: Part) -> dict[str, Item]:
    scores = _linear_scores(inputs, settings)
    chances = _linked(scores, settings.postEvaluationTransform)
    if scores.shape == (1,):
        chances = both_classes(chances)
    elif settings.classEncoding == "ReferenceClass":
        chances = with_reference_class(scores)
    else:
        chances /= reduce("ReduceSum", chances, [0])
    return classified(part, class_labels(settings), chances)


def _support_vectors(settings: Settings) -> Array:
    kind, stored = settings.choice("supportVectors")
    vectors = stored.message.vectors
    if kind == "denseSupportVectors":
        return np.array([vector.values for vector in vectors])
    width = max((node.index for vector in vectors for node in vector.nodes), default=1)
    matrix = np.zeros((len(vectors), width))
    for row, vector in zip(matrix, vectors, strict=True):
        row[[node.index - 1 for node in vector.nodes]] = [node.value for node in vector.nodes]
    return matrix


def _kernel_values(inputs: Sequence[Item], settings: Settings) -> Var:
    vectors = _numbers(_support_vectors(settings))
    width = int(vectors.sizes[1])
    x = feature_vector(inputs, width, exact=settings.denseSupportVectors is not None)
    vectors = padded(vectors, [(0, x.sizes[0] - width)])
    kind, kernel = settings.kernel.choice("kernel")
    if kind == "rbfKernel":
        return each("Exp", reduce("ReduceSumSquare", vectors - x, [1]) * -kernel.gamma)
    products = matmul(vectors, x)
    if kind == "linearKernel":
        return products
    scaled = products * kernel.gamma + kernel.c
    return scaled**kernel.degree if kind == "polyKernel" else each("Tanh", scaled)


@stage("supportVectorRegressor")
def support_vector_regressor(inputs: list[Item], settings: Settings, rho: float) -> Var:
    return matmul(_numbers([settings.coefficients.alpha]), _kernel_values(inputs, settings)) - rho


@stage("supportVectorClassifier")
def support_vector_classifier(
    inputs: list[Item], settings: Settings, part: Part
) -> dict[str, Item]:
    counts = settings.numberOfSupportVectorsPerClass
    owners = np.repeat(range(len(counts)), counts)
    alphas = np.array([row.alpha for row in settings.coefficients])
    pairs = list(combinations(range(len(counts)), 2))
    weights = [alphas[j - 1] * (owners == i) + alphas[i] * (owners == j) for i, j in pairs]
    decisions = matmul(_numbers(weights), _kernel_values(inputs, settings)) - _numbers(settings.rho)
    if settings.probA:
        wins = each("Sigmoid", -(decisions * _numbers(settings.probA) + _numbers(settings.probB)))
        scores = _coupled(_duels(clamp(wins, LEAST_CHANCE, 1 - LEAST_CHANCE), pairs, len(counts)))
    else:
        scores = reduce("ReduceSum", _duels(cast(decisions > 0, DOUBLE), pairs, len(counts)), [1])
    return classified(part, class_labels(settings), scores)


def _duels(wins: Var, pairs: Sequence[tuple[int, int]], count: int) -> Var:
    """At row i and column j: how likely class i is to beat class j."""
    places = [i * count + j for i, j in pairs] + [j * count + i for i, j in pairs]
    flat = scatter(full([count * count], 0, DOUBLE), constant(places), join([wins, 1 - wins], 0))
    return reshape(flat, [count, count])


def _coupled(duels: Var) -> Var:
    """The probabilities that fit the duels best (Wu, Lin and Weng, 2004, second method)."""
    count = int(duels.sizes[0])
    eye = _numbers(np.eye(count))
    system = eye * reduce("ReduceSumSquare", duels, [0]) - duels * transpose(duels, [1, 0])
    # Adding 1 keeps the solution's direction, and makes the matrix safe to eliminate in order.
    rows = padded(system + 1, [(0, 1)], 1)
    for at in range(count):
        pivot = pick(rows, at) / pick(pick(rows, at), at)
        rows -= unsqueeze(pick(rows, at, 1) - pick(eye, at), [1]) * pivot
    solution = pick(rows, count, 1)
    return solution / reduce("ReduceSum", solution, [0])


@stage("kNearestNeighborsClassifier")
def nearest_neighbours(inputs: list[Item], settings: Settings, part: Part) -> dict[str, Item]:
    index = settings.nearestNeighborsIndex
    x = feature_vector(inputs, index.numberOfDimensions)
    if not index.floatSamples:
        return classified(part, constant([settings.choice("DefaultClassLabel")[1]]), _numbers([1]))
    labels, owners = np.unique(class_labels(settings).known(), return_inverse=True)
    distances = reduce("ReduceSumSquare", _numbers([s.vector for s in index.floatSamples]) - x, [1])
    count = min(settings.numberOfNeighbors.defaultValue, owners.size)
    nearest, samples = ranked(distances, count, 0, ascending=True)
    weights = (
        1 / (nearest + 1e-12) if settings.inverseDistanceWeighting else full([count], 1, DOUBLE)
    )
    votes = scatter(full([labels.size], 0, DOUBLE), pick(constant(owners), samples), weights)
    return classified(part, constant(labels), votes / reduce("ReduceSum", votes, [0]))
