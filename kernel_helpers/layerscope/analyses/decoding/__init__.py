"""From raw outputs to classes, boxes or a mask. When no decoder is sure, there is no result."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from layerscope.analyses.decoding import classes, detectors
from layerscope.analyses.decoding.boxes import Candidates, detections
from layerscope.analyses.decoding.outputs import Outputs, name_of
from layerscope.core.decoded import Decoded
from layerscope.core.errors import UsageError
from layerscope.core.text import names_text
from layerscope.inputs.labels import Labels

# From the outputs to (label or class number, score, box in the pixels of the model's input).
OwnDecoder = Callable[[Mapping[str, Any]], Iterable[tuple[Any, float, Any]]]


def _detector(
    title: str, find: Callable[[Outputs], Candidates | None], outputs: Outputs
) -> Decoded | None:
    found = find(outputs) if outputs.placement else None
    return found and detections(title, found, outputs)


DECODERS: dict[str, Callable[[Outputs], Decoded | None]] = {
    "nms": partial(_detector, "Core ML suppression stage", detectors.suppression_stage),
    "yolov5": partial(_detector, "YOLOv5", detectors.yolov5),
    "yolox": partial(_detector, "YOLOX", detectors.yolox),
    "yolov8": partial(_detector, "YOLOv8/11", detectors.yolov8),
    "end-to-end": partial(_detector, "end-to-end N×6", detectors.end_to_end),
    "ssd": partial(_detector, "SSD-style scores and boxes", detectors.scores_and_boxes),
    "classes": classes.classes,
    "mask": classes.mask,
}


def check_decoder(decoder: object) -> None:
    if not (decoder is None or callable(decoder) or decoder in list(DECODERS)):
        raise UsageError(f"`decoder` is a function or one of {names_text(DECODERS)}.")


def decode(outputs: Outputs, decoder: str | OwnDecoder | None) -> Decoded | None:
    with np.errstate(all="ignore"):  # A broken model's outputs hold anything.
        if decoder is None:
            return next(filter(None, (each(outputs) for each in DECODERS.values())), None)
        if isinstance(decoder, str):
            name, decoded = decoder, DECODERS[decoder](replace(outputs, insisted=True))
        else:
            name = getattr(decoder, "__name__", "your decoder")
            decoded = _detector(name, partial(_own_candidates, decoder), outputs)
    if decoded is None:
        needs = "" if outputs.placement else ", or the input is no picture"
        raise UsageError(f"The outputs do not have the layout that `{name}` reads{needs}.")
    return decoded


def _own_candidates(decoder: OwnDecoder, outputs: Outputs) -> Candidates:
    known, returned = outputs.labels_for(None), decoder(outputs.values)
    try:
        rows = [(label, float(score), np.reshape(box, 4)) for label, score, box in returned]
    except (TypeError, ValueError) as error:
        raise UsageError(f"A decoder returns (label, score, box) for each box: {error}.") from None
    names = [label if isinstance(label, str) else name_of(known, int(label)) for label, *_ in rows]
    unique, numbers = np.unique(np.array(names, str), return_inverse=True)
    corners = np.array([box for *_, box in rows], float).reshape(-1, 4)
    scores = np.array([score for _, score, _ in rows])
    return Candidates(corners, scores, numbers, Labels(unique.tolist(), known.source))
