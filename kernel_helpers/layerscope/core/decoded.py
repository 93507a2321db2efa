"""What a model's outputs mean."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from layerscope.core.dtypes import Array

Box = tuple[float, float, float, float]


class Detection(NamedTuple):
    label: str
    score: float
    box: Box  # x1, y1, x2, y2 in the photo's own pixels


class Class(NamedTuple):
    """In a mask, the score is its share of the picture."""

    label: str
    score: float


@dataclass(frozen=True)
class Decoded:
    kind: Literal["detections", "classes", "mask"]
    decoder: str
    confidence: float  # the best score, however low
    detections: list[Detection] = field(default_factory=list)
    classes: list[Class] = field(default_factory=list)
    mask: Array | None = None  # a class for each pixel of the model's input, at any resolution
    mask_labels: dict[int, str] = field(default_factory=dict)
    labels_from: str = ""

    @property
    def ranked(self) -> Sequence[Detection | Class]:
        return self.detections if self.kind == "detections" else self.classes

    @property
    def best(self) -> Detection | Class | None:
        return next(iter(self.ranked), None)
