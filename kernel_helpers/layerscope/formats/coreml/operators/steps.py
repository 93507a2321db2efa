"""Before and after the layers: image preprocessing, and naming the class."""

from collections.abc import Mapping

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
)
from layerscope.formats.coreml.lowering.registry import operator, step
from layerscope.formats.coreml.lowering.tensors import along, pick, product, require, reshape, same
from layerscope.formats.coreml.operators.reduction import position_of
from layerscope.formats.coreml.part import Part
from layerscope.formats.coreml.settings import Settings


@step("scaler")
def image_scaler(x: Var, settings: Settings, part: Part, features: Mapping[str, Var]) -> Var:
    colours = part.inputs[next(iter(features))].colours or ""
    names = {"RGB": ["red", "green", "blue"], "BGR": ["blue", "green", "red"]}.get(
        colours, ["gray"]
    )
    biases = constant([getattr(settings, f"{name}Bias") for name in names], FLOAT)
    return x * (settings.channelScale or 1) + along(biases, 0, 3)


@step("meanImage")
def subtract_mean_image(x: Var, mean_image: Var) -> Var:
    return x - reshape(mean_image, x.sizes[-3:])


def class_labels(settings: Settings) -> Var:
    _, labels = settings.choice("ClassLabels")
    require(
        bool(labels and labels.vector), "it has no class labels", "Give it a label for each class."
    )
    return constant(labels.vector)


def label_and_table(labels: Var, scores: Var) -> tuple[Var, Table]:
    count = labels.sizes[0]
    fix = "Give it one label for each score."
    require(
        same(product(scores.sizes), count), f"it has {count_text(int(count), 'class label')}", fix
    )
    scores = cast(reshape(scores, [count]), DOUBLE)
    return pick(labels, position_of("ArgMax", scores, 0)), Table(labels, scores)


def classified(part: Part, labels: Var, scores: Var) -> dict[str, Item]:
    label, table = label_and_table(labels, scores)
    return {
        name: table if declared.kind == "map" else label for name, declared in part.outputs.items()
    }


@step("classifier")
def classifier(scores: Var, settings: Settings, part: Part) -> dict[str, Item]:
    return classified(part, class_labels(settings), scores)


@operator("classify")
def classify(probabilities: Var, classes: Array) -> tuple[Var, Table]:
    return label_and_table(constant(classes), probabilities)
