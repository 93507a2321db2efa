"""States, functions, Python in the place of a node, and Apple's runtime."""

import coremltools as ct
import numpy as np
import pytest
from apple_suite import stand_in
from builders import needs
from coreml_builders import (
    accumulator,
    classifier,
    declare,
    detector,
    network,
    noise,
    pipeline,
    two_layers,
    two_layers_by_formula,
)
from coremltools.proto import Model_pb2, NeuralNetwork_pb2
from numpy.testing import assert_allclose
from PIL import Image

import layerscope as ls
from layerscope.formats.coreml import apple


def test_state_carries_on_only_where_it_is_given():
    model, x = ls.load(accumulator()), [1.0, 2, 3]
    state = model.make_state()
    assert [model.predict(x, state=state)["y"][2] for _ in range(3)] == [6, 12, 18]
    assert model.trace(x, state=state)["sum"].values == [4, 8, 12]
    assert state["total"].tolist() == [3, 6, 9]
    assert model.predict(x)["y"][2] == 6
    with pytest.raises(ls.UsageError, match="total"):
        model.predict(x, state={"totl": x})


def test_each_function_of_a_package_runs_and_truncates(tmp_path):
    parts, x = ct.utils.MultiFunctionDescriptor(), noise(2, 40)
    for seed, name in enumerate(("first", "second")):
        two_layers(seed=seed, target=ct.target.iOS18).save(str(tmp_path / f"{name}.mlpackage"))
        parts.add_function(str(tmp_path / f"{name}.mlpackage"), "main", name)
    parts.default_function_name = "second"
    ct.utils.save_multifunction(parts, path := str(tmp_path / "both.mlpackage"))
    assert ls.load(path).functions == ["first", "second"]
    for function, seed in (("first", 0), (None, 1)):
        model = ls.load(path, function=function)
        assert_allclose(model.predict(x)["y"], two_layers_by_formula(x, seed), atol=1e-4)
        head = ls.load(model.truncate("hidden").save(tmp_path / "head.mlpackage"))
        assert_allclose(head.predict(x)["hidden"], x @ noise(40, 40, seed=seed).T, atol=1e-4)
    with pytest.raises(ls.UsageError, match="only `first` and `second`"):
        ls.load(path, function="third")


def with_custom_layer():
    net = network({"x": (2, 3)}, exact=True)
    net.add_activation("before", "RELU", "x", "positive")
    custom = NeuralNetwork_pb2.CustomLayerParams(className="Power")
    custom.parameters["exponent"].intValue = 3
    custom.weights.add().floatValue.extend([10, 20, 30])
    net.add_custom("power", ["positive"], ["raised"], custom)
    net.add_reduce_sum("after", "raised", "y", axes=[0], keepdims=False)
    return net.spec


def test_a_custom_layer_stops_the_trace_and_says_how_to_go_on():
    trace = ls.load(with_custom_layer()).trace()
    assert (trace.failure.code, trace.failure.node) == ("cannot-run-here", "power")
    assert "custom={'Power': function}" in trace.failure.fix
    assert list(trace) == ["x", "positive"]


@pytest.mark.parametrize("key", ["Power", "power", "custom"])
def test_a_python_function_stands_in_for_a_custom_layer(key):
    def power(x, node):
        return x ** node.attributes["parameters"]["exponent"] + node.attributes["weights"][0]

    model, x = ls.load(with_custom_layer(), custom={key: power}), noise(2, 3)
    expected = x.clip(0) ** 3 + [10, 20, 30]
    assert_allclose(model.predict(x)["y"], expected.sum(0), rtol=1e-6)
    assert_allclose(model.trace(x)["raised"].numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x: None, "returned 0 values"),
        (lambda x: {}["late"] if x.any() else x, "KeyError"),
        (lambda x: x[: 1 + x.any()], "returned 2×3, after 1×3"),
    ],
)
def test_a_fault_in_that_function_is_a_finding_at_its_node(function, words):
    model = ls.load(with_custom_layer(), custom={"Power": function})
    failure = model.trace(np.ones((2, 3))).failure
    assert failure.node == "power"
    assert words in failure.message
    with pytest.raises(ls.ModelError, match=words):
        model.predict(np.ones((2, 3)))


def test_a_function_for_no_node_is_misuse():
    with pytest.raises(ls.UsageError, match="`Powr`"):
        ls.load(with_custom_layer(), custom={"Powr": abs})


def test_a_python_function_stands_in_for_a_built_in_model():
    scene = Model_pb2.Model(specificationVersion=3)
    scene.visionFeaturePrint.scene.version = 1
    image = scene.description.input.add(name="image").type.imageType
    image.width, image.height, image.colorSpace = 8, 8, image.BGR
    declare(scene.description.output, "x", (4,))
    spec, photo = pipeline(scene, classifier()), Image.new("RGB", (8, 8), (3, 0, 1))
    assert "part of Apple's operating systems" in ls.load(spec).trace(photo).failure.message
    model = ls.load(spec, custom={"model0": lambda image: [*image.getpixel((0, 0))[:3], 2]})
    expected = ls.load(classifier()).predict([3, 0, 1, 2])["chances"]
    assert model.predict(photo)["chances"] == pytest.approx(expected, 1e-5)


@pytest.fixture
def asked_of_apple(monkeypatch):
    """Stands in for the native part of coremltools. Lists the outputs of each model it is given."""
    asked = []

    def predict(model, inputs, state):
        asked.append([port.name for port in model.outputs])
        return dict(model.predict(inputs, state=state))

    monkeypatch.setattr(apple, "IS_MAC", True)
    stand_in(monkeypatch, predict)
    return asked


@pytest.mark.parametrize("make", [classifier, detector, two_layers, accumulator])
@needs("coremltools", "9.0")
def test_apples_runtime_is_asked_for_every_tensor(make, asked_of_apple):
    model = ls.load(make())
    here, there = model.trace(), model.trace(runtime="apple")
    assert there.failure is None
    computed = {t.name for t in here.tensors if t.node and t.name != "total"}
    assert list(map(set, asked_of_apple)) == [computed]
    for name in computed:
        assert there[name].mean == pytest.approx(here[name].mean, abs=1e-5)
    np.testing.assert_equal(dict(model.predict(runtime="apple")), dict(model.predict()))
    assert asked_of_apple[1] == [port.name for port in model.outputs]


@needs("coremltools", "9.0")
def test_state_goes_through_apples_runtime(asked_of_apple):
    model = ls.load(accumulator())
    state = model.make_state()
    ys = [model.predict([1.0, 2, 3], state=state, runtime="apple")["y"][2] for _ in range(2)]
    assert (ys, len(asked_of_apple)) == ([6, 12], 2)


def test_a_refusal_by_apples_runtime_is_a_finding(asked_of_apple):
    assert "Apple's runtime" in ls.load(detector(False)).trace(runtime="apple").failure.message


def test_apples_runtime_needs_a_mac_and_a_core_ml_model(monkeypatch, cnn_path):
    monkeypatch.setattr(apple, "IS_MAC", False)
    with pytest.raises(ls.UsageError, match="only on macOS"):
        ls.load(classifier()).predict(runtime="apple")
    with pytest.raises(ls.UsageError, match="Core ML"):
        ls.load(cnn_path).trace(runtime="apple")
