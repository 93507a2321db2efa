"""The repairs for layers and stages that Core ML refuses."""

from collections.abc import Mapping

from layerscope.core.finding import Repair
from layerscope.core.graph import Node, Value
from layerscope.formats.coreml.details import CoreMLDetails
from layerscope.formats.coreml.lowering.inference import Shape

OLDER_ELEMENTWISE = ("add", "multiply", "average", "max", "min")


def repair_for(node: Node, details: CoreMLDetails, shapes: Mapping[Value, Shape]) -> Repair | None:
    """`shapes` are those of the layers' results. An input's is as declared."""
    entry = details.entries[node]
    given = [(value, shapes.get(value) or value.shape or ()) for value in node.reads if value]
    if not all(isinstance(size, int) for _, shape in given for size in shape):
        return None
    if node.op in OLDER_ELEMENTWISE and entry.family == "layer":
        planes = [(1, 1, *shape)[-2:] for _, shape in given]
        whole = [max(sizes) for sizes in zip(*planes, strict=True)]
        if all(n in (1, full) for plane in planes for n, full in zip(plane, whole, strict=True)):
            times = [
                tuple(f if n == 1 else 1 for n, f in zip(p, whole, strict=True)) for p in planes
            ]
            if set(times) != {(1, 1)}:
                return Repair("Repeat the smaller input", "stretch_inputs", (node.id, *times))
    if node.op == "nonMaximumSuppression":
        stage = entry.part.content
        classes = len(stage.stringClassLabels.vector or stage.int64ClassLabels.vector)
        columns = {stage.confidenceInputFeatureName: classes, stage.coordinatesInputFeatureName: 4}
        swaps = []
        for value, shape in given:
            sizes = [size for size in shape if size != 1]
            by_layer = value.producer and details.entries[value.producer].family == "layer"
            if by_layer and len(sizes) == 2 and sizes[0] == columns.get(value.name) != sizes[1]:
                swaps.append((value.id, shape, tuple(sizes[::-1])))
        if swaps:
            return Repair("Add a permute before the stage", "put_boxes_first", tuple(swaps))
    return None
