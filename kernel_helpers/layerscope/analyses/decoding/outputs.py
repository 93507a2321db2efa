"""What a decoder gets: the outputs, and what else is known about them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerscope.core.dtypes import Array, is_float
from layerscope.core.errors import UsageError
from layerscope.core.graph import Graph
from layerscope.inputs.labels import Labels, coco_labels
from layerscope.inputs.letterbox import Placement

SLACK = 2e-2  # for rounding, in float16 too


@dataclass(frozen=True)
class Outputs:
    values: Mapping[str, Any]
    graph: Graph
    placement: Placement | None  # of the picture that went in
    labels: Sequence[Labels]  # the user's, or else all that the model's files offer
    threshold: float
    overlap: float
    insisted: bool = False  # The user has named the decoder, so it need not be sure.

    def arrays(self, *ranks: int) -> Iterator[tuple[str, Array]]:
        """The numeric outputs of these ranks, with floats in 32 bits."""
        for name, x in self.values.items():
            if isinstance(x, np.ndarray) and x.ndim in ranks and x.dtype.kind not in "OUSc":
                yield name, x.astype(np.float32, copy=False) if is_float(x.dtype) else x

    def has_labels_for(self, count: int) -> bool:
        return any(len(labels.names) == count for labels in self.labels)

    def labels_for(self, count: int | None, background: bool = False, coco: bool = False) -> Labels:
        """`background`: there may be one class more than labels, which comes first."""
        for labels in self.labels:
            if count in (None, len(labels.names)):
                return labels
            if background and count == len(labels.names) + 1:
                return Labels(["background", *labels.names], labels.source)
            if not labels.source:
                raise UsageError(
                    f"There are {len(labels.names):,} labels, and the model has {count:,} classes."
                )
        stock = coco_labels()
        return stock if coco and count == len(stock.names) else Labels([])


def name_of(labels: Labels, number: int) -> str:
    return labels.names[number] if 0 <= number < len(labels.names) else f"class {number}"


def are_chances(x: Array) -> bool:
    return bool(((x >= -SLACK) & (x <= 1 + SLACK)).all())


def sum_to_one(x: Array, axis: int) -> bool:
    return x.shape[axis] > 1 and are_chances(x) and bool((abs(x.sum(axis) - 1) < SLACK).all())


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    chances: Array = powers / powers.sum(axis, keepdims=True)
    return chances
