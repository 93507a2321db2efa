"""Classifiers and segmenters."""

import re
from heapq import nlargest

import numpy as np

from layerscope.analyses.decoding.outputs import Outputs, are_chances, name_of, softmax, sum_to_one
from layerscope.core.decoded import Class, Decoded
from layerscope.core.dtypes import Array

SHOWN_CLASSES = 5
CLASS_NAME = re.compile(r"logit|prob|class|softmax", re.IGNORECASE)
MASK_NAME = re.compile(r"logit|seg|mask", re.IGNORECASE)
IMAGENET_COUNTS = (1000, 1001)
SEGMENTER_COUNTS = (19, 21, 150)  # Cityscapes, Pascal VOC and ADE20K
SMALLEST_MASK = 8


def classes(outputs: Outputs) -> Decoded | None:
    for value in outputs.values.values():
        table = value[0] if isinstance(value, list) and value else value
        if isinstance(table, dict) and table and isinstance(next(iter(table.values())), float):
            best = nlargest(SHOWN_CLASSES, table, key=table.__getitem__)
            numbered = all(isinstance(key, int) for key in table)
            labels = outputs.labels_for(len(table) if numbered else None)
            names = dict(enumerate(labels.names)) if numbered else {}
            found = [Class(names.get(key, str(key)), table[key]) for key in best]
            return Decoded("classes", "class probabilities", found[0].score, classes=found)
    for name, x in outputs.arrays(1, 2, 3, 4, 5):
        scores = (x[:1] if x.ndim > 1 else x).squeeze()
        if (
            scores.ndim != 1
            or not scores.size
            or x.dtype.kind != "f"
            or not np.isfinite(scores).all()
        ):
            continue
        known = outputs.has_labels_for(scores.size) or scores.size in IMAGENET_COUNTS
        if sum_to_one(scores, 0):
            return _ranked("class probabilities", scores, outputs)
        if outputs.insisted or (len(outputs.values) == 1 and (known or CLASS_NAME.search(name))):
            if are_chances(scores) and scores.min() >= 0:
                return _ranked("class scores", scores, outputs)
            return _ranked("softmax of logits", softmax(scores, 0), outputs)
    return None


def _ranked(decoder: str, scores: Array, outputs: Outputs) -> Decoded:
    labels = outputs.labels_for(scores.size, background=True)
    best = np.argsort(-scores, kind="stable")[:SHOWN_CLASSES].tolist()
    found = [Class(name_of(labels, number), float(scores[number])) for number in best]
    return Decoded("classes", decoder, found[0].score, classes=found, labels_from=labels.source)


def mask(outputs: Outputs) -> Decoded | None:
    for name, x in outputs.arrays(2, 3, 4):
        planes = _planes(x, outputs)
        if planes is None or not np.isfinite(planes).all():
            continue
        count, sure = len(planes), outputs.insisted or bool(MASK_NAME.search(name))
        if planes.dtype.kind != "f":
            if count == 1 and (sure or planes.dtype.itemsize > 1):
                return _masked("class map", planes[0].astype(int), None, None, outputs)
        elif count == 1:
            is_decided = are_chances(planes) and np.mean(abs(planes - 0.5) > 0.45) > 0.8
            if sure or is_decided:
                chance = planes[0] if are_chances(planes) else (np.tanh(planes[0] / 2) + 1) / 2
                return _masked("foreground mask", (chance > 0.5).astype(int), chance, 2, outputs)
        else:
            chances = planes if (are_shares := sum_to_one(planes, 0)) else softmax(planes, 0)
            if sure or are_shares or count in SEGMENTER_COUNTS or outputs.has_labels_for(count):
                return _masked(
                    "best class per pixel", planes.argmax(0), chances.max(0), count, outputs
                )
    return None


def _planes(x: Array, outputs: Outputs) -> Array | None:
    """C×H×W, if it has the proportions of the picture that went in."""
    if outputs.placement is None or not x.size:
        return None
    width, height = outputs.placement.size
    x = x[0] if x.ndim == 4 else x if x.ndim == 3 else x[None]
    for planes in sorted((x, x.transpose(2, 0, 1)), key=len):
        rows, columns = planes.shape[1:]
        fits = abs(rows * width / height - columns) <= max(1.5, columns / 50)
        if fits and min(rows, columns) >= SMALLEST_MASK:
            return planes
    return None


def _masked(
    decoder: str, numbers: Array, chances: Array | None, count: int | None, outputs: Outputs
) -> Decoded:
    """Class 0 is taken for the background."""
    labels = outputs.labels_for(count, background=True)
    assert outputs.placement
    shown = numbers[outputs.placement.unpadded(numbers.shape)]
    present, pixels = np.unique(shown, return_counts=True)
    names = {int(number): name_of(labels, number) for number in present if number}
    shares = dict(zip(present.tolist(), (pixels / shown.size).tolist(), strict=True))
    found = sorted((Class(names[n], shares[n]) for n in names), key=lambda c: -c.score)
    sureness = 1.0 if chances is None or not found else float(chances[numbers != 0].mean())
    confidence = sureness * bool(found)
    return Decoded("mask", decoder, confidence, [], found, numbers, names, labels.source)
