"""Tree ensembles. All trees take one step down at a time, by looking it up in a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from layerscope.core.dtypes import Array
from layerscope.formats.coreml.lowering.builder import (
    DOUBLE,
    INT64,
    Item,
    Var,
    cast,
    constant,
    each,
    where,
)
from layerscope.formats.coreml.lowering.registry import stage
from layerscope.formats.coreml.lowering.subgraphs import Turn, repeat
from layerscope.formats.coreml.lowering.tensors import pick, reduce
from layerscope.formats.coreml.operators.activations import softmax
from layerscope.formats.coreml.operators.predictors import (
    both_classes,
    feature_vector,
    with_reference_class,
)
from layerscope.formats.coreml.operators.steps import class_labels, classified
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.proto import Message
from layerscope.formats.coreml.settings import Settings

# For each kind of branch: whether it holds for a value below, at and above its threshold.
HOLDS = np.array(
    [(1, 1, 0), (1, 0, 0), (0, 1, 1), (0, 0, 1), (0, 1, 0), (1, 0, 1), (0, 0, 0)], bool
)
LEAF = 6


class _Forest(NamedTuple):
    roots: Array
    features: Array
    thresholds: Array
    children: Array  # for a value below, at and above the threshold, and for a missing one
    values: Array


def _forest(ensemble: Message) -> _Forest:
    nodes = ensemble.nodes
    places = {(node.treeId, node.nodeId): at for at, node in enumerate(nodes)}
    values = np.zeros((len(nodes), ensemble.numPredictionDimensions or 1))
    rows = []
    for at, node in enumerate(nodes):
        if node.nodeBehavior == LEAF:
            rows.append((at, at, LEAF, 0, 0))
            for result in node.evaluationInfo:
                values[at, result.evaluationIndex] += result.evaluationValue
        else:
            yes, no = (
                places[node.treeId, node.trueChildNodeId],
                places[node.treeId, node.falseChildNodeId],
            )
            rows.append(
                (
                    yes,
                    no,
                    node.nodeBehavior,
                    node.missingValueTracksTrueChild,
                    node.branchFeatureIndex,
                )
            )
    yes, no, kinds, missing, features = np.array(rows, np.int64).T
    children = np.where(np.column_stack([HOLDS[kinds], missing]), yes[:, None], no[:, None])
    roots = np.setdiff1d(np.arange(len(nodes)), np.union1d(yes[kinds != LEAF], no[kinds != LEAF]))
    thresholds = np.array([node.branchFeatureValue for node in nodes])
    return _Forest(roots, features, thresholds, children.ravel(), values)


def _scores(inputs: Sequence[Item], settings: Settings) -> Var:
    ensemble = settings.message.treeEnsemble
    forest = _forest(ensemble)
    roots, features, thresholds, children, values = map(constant, forest)
    x = feature_vector(inputs, int(forest.features.max()) + 1, exact=False)

    def descend(_: Var, state: Any) -> Turn:
        (nodes,) = state
        value, threshold = pick(x, pick(features, nodes)), pick(thresholds, nodes)
        side = cast(value >= threshold, INT64) + cast(value > threshold, INT64)
        below = pick(children, nodes * 4 + where(each("Equal", value, value), side, 3))
        return Turn([below], reduce("ReduceMax", each("Abs", below - nodes), [0]) > 0)

    leaves: Any = repeat(descend, [roots], len(ensemble.nodes))[0]
    base = constant(list(ensemble.basePredictionValue) or [0], DOUBLE)
    scores = reduce("ReduceSum", pick(values, leaves), [0]) + base
    match settings.postEvaluationTransform:
        case "Regression_Logistic":
            return each("Sigmoid", scores)
        case "Classification_SoftMax":
            return softmax(scores)
        case "Classification_SoftMaxWithZeroClassReference":
            return with_reference_class(scores)
    return scores


@stage("treeEnsembleRegressor")
def tree_ensemble_regressor(inputs: list[Item], settings: Settings) -> Var:
    return _scores(inputs, settings)


@stage("treeEnsembleClassifier")
def tree_ensemble_classifier(inputs: list[Item], settings: Settings, part: Part) -> dict[str, Item]:
    scores, labels = _scores(inputs, settings), class_labels(settings)
    is_binary = (scores.shape, labels.shape) == ((1,), (2,))
    return classified(part, labels, both_classes(scores) if is_binary else scores)
