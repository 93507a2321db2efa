"""Non-maximum suppression, as a layer, an operator and a stage."""

from collections.abc import Mapping

import numpy as np

from layerscope.core.graph import ValueType
from layerscope.core.text import shape_text
from layerscope.formats.coreml.lowering.builder import (
    FLOAT,
    INT64,
    Operand,
    Size,
    Var,
    cast,
    constant,
    each,
    op,
    where,
)
from layerscope.formats.coreml.lowering.refusal import RefusalError
from layerscope.formats.coreml.lowering.registry import layer, operator, stage
from layerscope.formats.coreml.lowering.tensors import (
    END,
    along,
    count_up,
    cut,
    keep_where,
    larger,
    move_axis,
    padded,
    pick,
    reduce,
    require,
    reshape,
    same,
    scalar,
    size_of,
    smaller,
    unsqueeze,
    vector,
)
from layerscope.formats.coreml.operators.joining import stack
from layerscope.formats.coreml.operators.reduction import argsort, position_of, ranked
from layerscope.formats.coreml.operators.windows import Pads
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.settings import Settings

FIRST_AXIS = "Permute the tensor so that the boxes are on its first axis."


def _survivors(boxes: Var, scores: Var, overlap: Operand, least: Operand, per_class: bool) -> Var:
    """The rows to keep, best first. A box has one score, and one class: its highest."""
    best = reduce("ReduceMax", scores, [1])
    passing = keep_where(count_up(best.sizes[0]), best >= scalar(least, best.dtype))
    rows = pick(passing, argsort(pick(best, passing)))
    # ONNX suppresses each class by itself, so a box scores only in its own, and by its place.
    merits = unsqueeze(cast(rows.sizes[0] - count_up(rows.sizes[0]), FLOAT), [0])
    if per_class:
        classes = pick(position_of("ArgMax", scores, 1), rows)
        merits = where(each("Equal", along(count_up(scores.sizes[1]), 0, 2), classes), merits, 0)
    inputs = [unsqueeze(x, [0]) for x in (cast(pick(boxes, rows), FLOAT), merits)]
    limits = [vector([rows.sizes[0]]), *(reshape(scalar(n, FLOAT), [1]) for n in (overlap, 0))]
    found = op("NonMaxSuppression", *inputs, *limits, center_point_box=1, gives=(INT64, (None, 3)))
    places = pick(found, 2, 1)
    return pick(rows, ranked(places, places.sizes[0], 0, ascending=True)[0])


def _with_rows(x: Var, count: Size, value: float = 0) -> Var:
    amounts: Pads = [(0, count - x.sizes[0]), *[(0, 0)] * (x.rank - 1)]
    return reshape(padded(x, amounts, value), [count, *x.sizes[1:]])


@layer("NonMaximumSuppression", rank=3)
@operator("non_maximum_suppression")
def non_maximum_suppression(
    boxes: Var,
    scores: Var,
    iou_threshold: Var,
    score_threshold: Var,
    max_boxes: Var,
    per_class_suppression: bool = False,
) -> list[Var]:
    fits = boxes.rank == scores.rank == 3 and boxes.shape[2] == 4
    require(fits and same(boxes.sizes[1], scores.sizes[1]), "it takes B×N×4 boxes and B×N×C scores")
    most, results = size_of(max_boxes), []
    for at in range(boxes.sizes[0]):
        own_boxes, own_scores = pick(boxes, at), pick(scores, at)
        # If no box passes, the best one comes out all the same.
        best, least = reduce("ReduceMax", own_scores, [0, 1]), scalar(score_threshold, FLOAT)
        rows = _survivors(
            own_boxes, own_scores, iou_threshold, each("Min", least, best), per_class_suppression
        )
        rows = cut(rows, 0, 0, where(best >= least, scalar(most, INT64), 1))
        chosen = [_with_rows(pick(x, rows), most) for x in (own_boxes, own_scores)]
        results.append([*chosen, _with_rows(rows, most, -1), scalar(rows.sizes[0], INT64)])
    return [stack(list(parts), 0) for parts in zip(*results, strict=True)]


@operator("non_maximum_suppression", since=17)
def suppression_with_boxes_last(
    boxes: Var, scores: Var, iou_threshold: Var, max_boxes: Var, per_class_suppression: bool = False
) -> list[Var]:
    boxes, scores = (move_axis(x, -1, -2) for x in (boxes, scores))
    limits = (iou_threshold, constant(-np.inf, FLOAT), max_boxes, per_class_suppression)
    boxes, scores, rows, _ = non_maximum_suppression(boxes, scores, *limits)
    return [move_axis(boxes, -1, -2), move_axis(scores, -1, -2), rows]


def _check_columns(name: str, x: Var, columns: int | None, meaning: str) -> None:
    if x.rank == 2 and (columns is None or x.shape[1] in (columns, None)):
        return
    sizes = [size for size in x.shape if size != 1]
    fix = "Make the stage before it give that shape, and declare it."
    raise RefusalError(
        f"`{name}` is {shape_text(x.shape)}, and must be N×{columns or 'C'}: {meaning}",
        FIRST_AXIS if len(sizes) == 2 and sizes[0] == columns != sizes[1] else fix,
    )


@stage("nonMaximumSuppression")
def suppression_stage(
    features: Mapping[str, Var], settings: Settings, part: Part
) -> dict[str, Var]:
    names = settings.confidenceInputFeatureName, settings.coordinatesInputFeatureName
    scores, boxes = (features[name] for name in names)
    _, labels = settings.choice("ClassLabels")
    classes = len(labels.vector) if labels else 0
    _check_columns(
        names[0], scores, classes or None, "a row for each box, and a column for each class"
    )
    _check_columns(names[1], boxes, 4, "the centre, width and height of each box")
    require(
        same(scores.sizes[0], boxes.sizes[0]),
        f"`{names[0]}` and `{names[1]}` differ in their count of boxes",
    )
    overlap = features.get(settings.iouThresholdInputFeatureName, settings.iouThreshold)
    least = features.get(settings.confidenceThresholdInputFeatureName, settings.confidenceThreshold)
    per_class = bool(settings.pickTop and settings.pickTop.perClass)
    rows = _survivors(boxes, scores, overlap, least, per_class)
    results = {
        settings.confidenceOutputFeatureName: scores,
        settings.coordinatesOutputFeatureName: boxes,
    }
    return {name: _as_many_as(part.outputs[name], pick(x, rows)) for name, x in results.items()}


def _as_many_as(declared: ValueType, x: Var) -> Var:
    feature = declared.feature
    if not (feature and feature.usual):
        return x
    least, most = feature.ranges[0] if feature.ranges else (feature.usual[0],) * 2
    count = least if least == most else larger(smaller(x.sizes[0], most or END), least)
    return _with_rows(x, count)
