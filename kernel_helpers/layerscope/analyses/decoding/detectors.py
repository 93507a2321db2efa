"""The output layouts of detectors. Each function gives `None` unless it recognises its own."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from layerscope.analyses.decoding.boxes import Candidates, best_classes, corners_of, in_pixels
from layerscope.analyses.decoding.outputs import Outputs, are_chances, sum_to_one
from layerscope.core.dtypes import Array
from layerscope.inputs.labels import Labels

STRIDES = [(8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32)]
ANCHORS = 3


def _tables(outputs: Outputs) -> Iterator[Array]:
    """Each output that has rows and columns, for the first picture of a batch."""
    floats = (x for _, x in outputs.arrays(2, 3) if x.dtype.kind == "f")
    return (x[0] if x.ndim == 3 else x for x in floats if x.ndim == 2 or len(x))


def _cells(outputs: Outputs, count: float) -> Array | None:
    """The column, row and stride of each cell, if a YOLO head has this many for the picture."""
    assert outputs.placement
    width, height = outputs.placement.size
    for strides in STRIDES:
        grids = [(-(-height // stride), -(-width // stride), stride) for stride in strides]
        if sum(rows * columns for rows, columns, _ in grids) == count:
            levels = [(*np.indices((r, c))[::-1], np.full((r, c), s)) for r, c, s in grids]
            return np.vstack([np.dstack(level).reshape(-1, 3) for level in levels])
    return None


def _class_count(outputs: Outputs, scores: Array) -> int:
    """Mask coefficients or key points may follow the scores. 0 if these are no scores."""
    coefficients = [x.shape[1] for _, x in outputs.arrays(4)]
    counts = [scores.shape[1] - extra for extra in (0, *coefficients)]
    counts += [len(labels.names) for labels in outputs.labels]
    possible = (count for count in counts if 0 < count <= scores.shape[1])
    return next((count for count in possible if are_chances(scores[:, :count])), 0)


def _with_objectness(outputs: Outputs, rows: Array, centred: Array) -> Candidates | None:
    count = _class_count(outputs, rows[:, 5:])
    if not (count and are_chances(rows[:, 4])):
        return None
    scores = rows[:, 4:5] * rows[:, 5 : 5 + count]
    return best_classes(corners_of(centred), scores, outputs.labels_for(count, coco=True))


def _has_objectness(outputs: Outputs, rows: Array) -> bool | None:
    """With one box a cell, only the count of classes tells YOLOX from a transposed YOLOv8."""
    for known in (outputs.has_labels_for, lambda count: count == 80):
        with_it, without = known(rows.shape[1] - 5), known(rows.shape[1] - 4)
        if with_it != without:
            return with_it
    return None


def suppression_stage(outputs: Outputs) -> Candidates | None:
    for node in reversed(outputs.graph.nodes):
        if node.op == "nonMaximumSuppression":
            stage = node.attributes
            names = (stage[f"{side}OutputFeatureName"] for side in ("confidence", "coordinates"))
            scores, boxes = map(outputs.values.get, names)
            if scores is None or boxes is None or boxes.shape != (len(scores), 4):
                return None
            own = stage.get("stringClassLabels") or stage.get("int64ClassLabels")
            is_given = any(not labels.source for labels in outputs.labels)
            labels = outputs.labels_for(scores.shape[1])
            labels = Labels(list(map(str, own)), "the model") if own and not is_given else labels
            used = scores.any(1)  # The rest are padding.
            corners = in_pixels(corners_of(boxes[used]), outputs)
            return best_classes(corners, scores[used], labels)._replace(suppressed=True)
    return None


def yolov5(outputs: Outputs) -> Candidates | None:
    for rows in _tables(outputs):
        fits = outputs.insisted or _cells(outputs, len(rows) / ANCHORS) is not None
        if fits and rows.shape[1] > 5:
            return _with_objectness(outputs, rows, in_pixels(rows[:, :4], outputs))
    return None


def yolox(outputs: Outputs) -> Candidates | None:
    for rows in _tables(outputs):
        if rows.shape[1] <= 5 or (cells := _cells(outputs, len(rows))) is None:
            continue
        # Offsets within a cell do not grow along the grid. Finished positions do.
        late = cells[:, 0] > np.median(cells[:, 0])
        first, last = (rows[part, 0] for part in (~late, late))
        if not last.size or np.median(last) <= np.percentile(first, 90):
            sizes = np.exp(rows[:, 2:4].clip(max=20))
            centred = np.hstack([rows[:, :2] + cells[:, :2], sizes]) * cells[:, 2:]
            return _with_objectness(outputs, rows, centred)
        if outputs.insisted or _has_objectness(outputs, rows):
            return _with_objectness(outputs, rows, in_pixels(rows[:, :4], outputs))
    return None


def yolov8(outputs: Outputs) -> Candidates | None:
    for table in _tables(outputs):
        if _cells(outputs, len(table)) is not None and table.shape[1] < len(table):
            rows, fits = table, _has_objectness(outputs, table) is False
        else:
            rows, fits = table.T, _cells(outputs, table.shape[1]) is not None
        if (fits or outputs.insisted) and (count := _class_count(outputs, rows[:, 4:])):
            corners = corners_of(in_pixels(rows[:, :4], outputs))
            return best_classes(
                corners, rows[:, 4 : 4 + count], outputs.labels_for(count, coco=True)
            )
    return None


def _are_corners(boxes: Array) -> bool:
    return not boxes.size or (boxes[:, 2:] >= boxes[:, :2]).all(1).mean() > 0.95


def end_to_end(outputs: Outputs) -> Candidates | None:
    for rows in (table for table in _tables(outputs) if table.shape[1] == 6):
        boxes, scores, classes = rows[:, :4], rows[:, 4], rows[:, 5]
        fits = (
            are_chances(scores) and (classes % 1 == 0).all() and _are_corners(boxes[scores > 0.1])
        )
        if outputs.insisted or fits:
            corners = in_pixels(boxes[scores > 0], outputs)
            labels = outputs.labels_for(None)
            return Candidates(corners, scores[scores > 0], classes[scores > 0], labels, True)
    return None


def scores_and_boxes(outputs: Outputs) -> Candidates | None:
    named = [
        (name.lower(), x[0]) for name, x in outputs.arrays(3) if x.size and x.dtype.kind == "f"
    ]
    # With four classes both have the same shape, and the name decides.
    named.sort(key=lambda pair: "box" not in pair[0])
    for (_, boxes), (_, scores) in permutations(named, 2):
        if boxes.shape != (len(scores), 4) or not are_chances(scores):
            continue
        if outputs.insisted or (len(named) == 2 and _are_corners(boxes)):
            background = sum_to_one(scores, 1)
            labels = outputs.labels_for(scores.shape[1], background)
            return best_classes(in_pixels(boxes, outputs), scores, labels, int(background))
    return None
