"""From a detector's candidates to detections on the photo."""

from typing import NamedTuple

import numpy as np

from layerscope.analyses.decoding.outputs import Outputs, name_of
from layerscope.core.decoded import Decoded, Detection
from layerscope.core.dtypes import Array
from layerscope.inputs.labels import Labels

MOST_CANDIDATES, MOST_DETECTIONS = 5000, 300
LARGEST_SHARE = 2.5  # Boxes no larger than this are in shares of the picture, not in pixels.


class Candidates(NamedTuple):
    corners: Array  # N×4, in the pixels of the model's input
    scores: Array
    classes: Array
    labels: Labels
    suppressed: bool = False  # by the model itself


def corners_of(centred: Array) -> Array:
    centres, halves = centred[:, :2], centred[:, 2:4] / 2
    return np.hstack([centres - halves, centres + halves])


def in_pixels(boxes: Array, outputs: Outputs) -> Array:
    assert outputs.placement
    are_shares = boxes.size and np.median(abs(boxes).max(1)) <= LARGEST_SHARE
    return boxes * np.tile(outputs.placement.size, 2) if are_shares else boxes


def best_classes(corners: Array, scores: Array, labels: Labels, first: int = 0) -> Candidates:
    """`scores` has a column for each class, of which those before `first` are the background."""
    return Candidates(
        corners, scores[:, first:].max(1), scores[:, first:].argmax(1) + first, labels
    )


def detections(decoder: str, found: Candidates, outputs: Outputs) -> Decoded:
    assert outputs.placement
    is_finite = np.isfinite(found.corners).all(1) & np.isfinite(found.scores)
    passing = np.flatnonzero(is_finite & (found.scores >= outputs.threshold) & (found.scores > 0))
    rows = passing[np.argsort(-found.scores[passing], kind="stable")]
    rows = rows if found.suppressed else _survivors(found, rows[:MOST_CANDIDATES], outputs.overlap)
    boxes = outputs.placement.to_original(found.corners[rows])
    boxes = boxes.clip(0, np.tile(outputs.placement.original, 2)).tolist()
    results = [
        Detection(name_of(found.labels, int(number)), float(score), tuple(box))
        for number, score, box in zip(found.classes[rows], found.scores[rows], boxes, strict=True)
    ]
    best = float(found.scores[is_finite].max(initial=0))
    return Decoded("detections", decoder, best, results, labels_from=found.labels.source)


def _survivors(found: Candidates, rows: Array, most_overlap: float) -> Array:
    """Non-maximum suppression within each class."""
    areas = (found.corners[:, 2:] - found.corners[:, :2]).prod(1)
    kept: list[int] = []
    while rows.size and len(kept) < MOST_DETECTIONS:
        best, rows = rows[0], rows[1:]
        kept.append(best)
        box, others = found.corners[best], found.corners[rows]
        sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
        shared = sides.clip(0).prod(1)
        overlaps = shared > most_overlap * (areas[best] + areas[rows] - shared)
        rows = rows[~overlaps | (found.classes[rows] != found.classes[best])]
    return np.array(kept, int)
