"""A truncated Core ML model is a real one: coremltools opens it, and it gives the traced value."""

import os
import subprocess
import sys

import coremltools as ct
import numpy as np
import pytest
from coreml_builders import (
    accumulator,
    classifier,
    detector,
    mb,
    network,
    noise,
    pipeline,
    program,
    two_layers,
)
from coremltools.converters.mil.frontend.milproto.load import load as checked_program
from numpy.testing import assert_allclose

import layerscope as ls


def saved(model, folder):
    """The spec as coremltools reads it back. For a program, it infers each type again."""
    path = model.save(folder / f"cut{model.source.suffix}")
    opened = ct.models.MLModel(str(path))
    spec = opened.get_spec()
    # Before 9, it cannot read an argument that is written in place.
    if spec.HasField("mlProgram") and not ct.__version__.startswith("8."):
        checked_program(spec, spec.specificationVersion, opened.weights_dir)
    return path, spec


def nested():
    head, suppress = detector().pipeline.models
    return pipeline(pipeline(head), suppress, names=["outer", "suppress"])


def masked(half):
    def layers(x):
        positive = mb.greater(x=x, y=np.half(0) if half else 0.0, name="positive")
        total = mb.reduce_sum(x=mb.cast(x=positive, dtype="int32", name="ones"), name="total")
        return mb.mul(x=x, y=mb.cast(x=total, dtype="fp16" if half else "fp32"), name="y")

    return program(layers, (2, 3), half=half)


MODELS = {
    "classifier": classifier,
    "pipeline": detector,
    "nested pipeline": nested,
    "program": two_layers,
    "program of many dtypes": lambda: masked(half=True),
    "stateful": accumulator,
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_cut_at_any_tensor_gives_that_tensor(kind, tmp_path):
    model = ls.load(MODELS[kind]())
    trace, states = model.trace(), {port.name for port in model.states}
    tensors = [t for t in trace.tensors if t.node and t.name not in states]
    assert len(tensors) > 2
    for tensor in tensors:
        path, spec = saved(model.truncate(tensor.id), tmp_path)
        cut = ls.load(path)
        assert tensor.name in [port.name for port in spec.description.output]
        given = {port.name: trace.inputs[port.name].value for port in cut.inputs}
        found, expected = cut.predict(given)[tensor.name], tensor.numpy()
        if isinstance(found, np.ndarray):
            assert_allclose(found.squeeze(), expected.squeeze(), atol=1e-5)
            assert cut.outputs[0].shape in (found.shape, (None, *found.shape[1:]))
        else:
            assert found == (expected if isinstance(found, str) else pytest.approx(expected, 1e-5))


def test_a_classifier_cut_before_its_labels_is_a_plain_network(tmp_path):
    _, spec = saved(ls.load(classifier()).truncate("dense"), tmp_path)
    assert [layer.name for layer in spec.neuralNetwork.layers] == ["dense"]
    assert spec.description.output[0].type.multiArrayType.shape == [3, 1, 1]
    assert not spec.description.predictedFeatureName


def test_a_pipeline_cut_in_a_stage_keeps_its_preprocessing_and_drops_the_rest(tmp_path):
    model = ls.load(detector())
    _, spec = saved(model.truncate("boxes_sigmoid"), tmp_path)
    (stage,) = spec.pipeline.models
    assert [layer.name for layer in stage.neuralNetwork.layers] == ["boxes_conv", "boxes_sigmoid"]
    assert stage.neuralNetwork.preprocessing[0].scaler.channelScale == pytest.approx(1 / 255)
    assert stage.description.output == spec.description.output
    assert [port.name for port in model.truncate("model0").outputs] == ["scores", "boxes"]


def test_a_program_keeps_only_the_weights_that_it_needs(tmp_path):
    model = ls.load(two_layers())
    sizes = [
        next(m.save(tmp_path / "net.mlpackage").rglob("weight.bin")).stat().st_size
        for m in (model, model.truncate("active"))
    ]
    assert sizes[0] - sizes[1] >= 5 * 40 * 4


def test_a_cut_before_a_fault_runs(photo_path):
    head = ls.load(detector(permuted=False)).truncate("scores_sigmoid")
    assert head.predict(photo_path)["scores_grid"].shape == (3, 4, 4)


def test_a_loop_is_kept_whole_and_cannot_be_cut_inside():
    net = network({"x": (2,), "unused": (1,)}, exact=True)
    net.add_copy("start", "x", "sum")
    body = type(net)(nn_spec=net.add_loop("loop", max_iterations=3).loop.bodyNetwork)
    body.add_add_broadcastable("add", ["sum", "x"], "next")
    body.add_copy("keep", "next", "sum")
    net.add_activation("negate", "LINEAR", "sum", "minus", [-1, 0])
    net.add_add_broadcastable("end", ["minus", "unused"], "y")
    model = ls.load(net.spec)
    assert_allclose(model.truncate("negate").predict(noise(2))["minus"], noise(2) * -4)
    assert_allclose(model.truncate("loop").predict(noise(2))["sum"], noise(2) * 4)
    with pytest.raises(ls.UsageError, match="only inside loop"):
        model.truncate("next")


def test_a_cut_with_protobufs_pure_python_classes():
    """Some packages switch those on for the whole process."""
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "many and dtypes"]
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    assert b"1 passed" in subprocess.run(command, env=environment, capture_output=True).stdout
