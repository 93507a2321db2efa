"""Small Core ML models, built with Apple's own tools."""

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb  # noqa: N813
from coremltools.converters.mil.mil import types
from coremltools.models import datatypes
from coremltools.models.neural_network import NeuralNetworkBuilder
from coremltools.proto import FeatureTypes_pb2, Model_pb2

import layerscope as ls

ARRAY, IMAGE = FeatureTypes_pb2.ArrayFeatureType, FeatureTypes_pb2.ImageFeatureType


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def network(inputs, outputs=("y",), exact=False, **options):
    """A builder. Each input has a shape, and so may each output."""
    outputs = outputs if isinstance(outputs, dict) else dict.fromkeys(outputs)
    ports = [
        [(name, shape and datatypes.Array(*shape)) for name, shape in side.items()]
        for side in (inputs, outputs)
    ]
    return NeuralNetworkBuilder(*ports, disable_rank5_shape_mapping=exact, **options)


def run(builder, **inputs):
    """The output `y`, which `predict` and `trace` must agree on."""
    model = ls.load(builder.spec)
    y = model.predict(inputs)["y"]
    traced = model.trace(inputs)["y"]
    assert (traced.shape, traced.dtype) == (y.shape, y.dtype)
    np.testing.assert_allclose(traced.numpy(), y, atol=1e-5)
    return y


def declare(ports, name, shape):
    array = ports.add(name=name).type.multiArrayType
    array.dataType = ARRAY.DOUBLE
    array.shape.extend(shape)
    return array


def suppression(boxes, labels, per_class=False, rows=(0, -1)):
    """From `scores` and `boxes` to `confidence` and `coordinates`."""
    spec = Model_pb2.Model(specificationVersion=3)
    columns = len(labels)
    for given, kept, width in (("scores", "confidence", columns), ("boxes", "coordinates", 4)):
        declare(spec.description.input, given, (boxes, width))
        ranges = declare(spec.description.output, kept, ()).shapeRange.sizeRanges
        ranges.add(lowerBound=rows[0], upperBound=rows[1])
        ranges.add(lowerBound=width, upperBound=width)
    stage = spec.nonMaximumSuppression
    stage.confidenceInputFeatureName, stage.coordinatesInputFeatureName = "scores", "boxes"
    stage.confidenceOutputFeatureName = "confidence"
    stage.coordinatesOutputFeatureName = "coordinates"
    stage.iouThresholdInputFeatureName = "iouThreshold"
    stage.confidenceThresholdInputFeatureName = "confidenceThreshold"
    stage.iouThreshold, stage.confidenceThreshold = 0.45, 0.6
    stage.pickTop.perClass = per_class
    stage.stringClassLabels.vector.extend(labels)
    return spec


def pipeline(*stages, names=(), numbers=()):
    """It takes what its first stage does, and `numbers`."""
    spec = Model_pb2.Model(specificationVersion=max(s.specificationVersion for s in stages))
    spec.description.input.extend(stages[0].description.input)
    for name in numbers:
        spec.description.input.add(name=name).type.doubleType.SetInParent()
    spec.description.output.extend(stages[-1].description.output)
    spec.pipeline.models.extend(stages)
    spec.pipeline.names.extend(names)
    return spec


def detector(permuted=True):
    """A 32×32 picture gives 16 boxes of 3 classes. Without the permute, boxes are not first."""
    shapes = {"scores": (16, 3), "boxes": (16, 4)}
    net = network({"image": (3, 32, 32)}, shapes)
    net.set_pre_processing_parameters(["image"], image_scale=1 / 255)
    for name, (count, width) in shapes.items():
        weights = noise(8, 8, 3, width) / 4
        net.add_convolution(
            f"{name}_conv", 3, width, 8, 8, 8, 8, "valid", 1, weights, None, False,
            input_name="image", output_name=f"{name}_raw",
        )  # fmt: skip
        net.add_activation(f"{name}_sigmoid", "SIGMOID", f"{name}_raw", f"{name}_grid")
        last = name if name == "scores" and not permuted else f"{name}_flat"
        net.add_reshape(f"{name}_reshape", f"{name}_grid", last, (1, width, count, 1), 0)
        if last != name:
            net.add_permute(f"{name}_permute", (0, 3, 2, 1), last, name)
    return pipeline(net.spec, suppression(16, ["ant", "bee", "cat"]))


def classifier(labels=("ant", "bee", "cat")):
    net = network({"x": (4,)}, {"chances": (3,)}, mode="classifier")
    net.add_inner_product("dense", noise(3, 4), noise(3), 4, 3, True, "x", "logits")
    net.add_softmax("softmax", "logits", "chances")
    net.set_class_labels(list(labels), predicted_feature_name="label")
    return net.spec


def program(function, *shapes, half=False, target=ct.target.iOS17, **options):
    """An `MLModel` of an ML Program, as written: no operator is fused or dropped."""
    dtype = types.fp16 if half else types.fp32
    specs = [mb.TensorSpec(s, dtype) if isinstance(s, tuple) else s for s in shapes]
    return ct.convert(
        mb.program(specs, opset_version=target)(function),
        minimum_deployment_target=target,
        compute_precision=ct.precision.FLOAT32,
        pass_pipeline=ct.PassPipeline.EMPTY,
        **options,
    )


def two_layers(half=False, seed=0, **options):
    """x (2×40) → `hidden` → `active` → `y`, with weights large enough for a file of their own."""
    first, second = (noise(n, 40, seed=seed).astype("e" if half else "f") for n in (40, 5))

    def layers(x):
        hidden = mb.linear(x=x, weight=first, name="hidden")
        return mb.linear(x=mb.relu(x=hidden, name="active"), weight=second, name="y")

    return program(layers, (2, 40), half=half, **options)


def two_layers_by_formula(x, seed=0):
    return np.maximum(x @ noise(40, 40, seed=seed).T, 0) @ noise(5, 40, seed=seed).T


def accumulator():
    """Adds x to the state `total`, and puts out twice the new total."""

    def add_up(x, total):
        new = mb.add(x=mb.read_state(input=total), y=x, name="sum")
        return mb.mul(x=mb.coreml_update_state(state=total, value=new), y=np.half(2), name="y")

    state = mb.StateTensorSpec((3,), types.fp16)
    return program(add_up, (3,), state, half=True, target=ct.target.iOS18)
