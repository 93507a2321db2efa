"""Repairs and edits give valid models, which compute what plain onnxruntime or NumPy does."""

import numpy as np
import onnx
import pytest
from builders import counting_loop, noise, parse, plain_run, small_cnn
from coreml_builders import (
    classifier,
    detector,
    network,
    pipeline,
    suppression,
    two_layers,
)
from numpy.testing import assert_allclose
from onnx import helper
from PIL import Image

import layerscope as ls

X = noise(1, 3, 8, 8)


def saved(model, tmp_path):
    onnx.checker.check_model(path := model.save(tmp_path / "new.onnx"), full_check=True)
    return path


def test_several_faults_are_repaired_in_turn(tmp_path):
    model = small_cnn()
    nodes = model.graph.node
    nodes[2].name = nodes[0].name
    nodes[3].output[0] = nodes[4].input[0] = "stem"
    nodes.insert(5, nodes.pop(7))
    model.opset_import[0].domain = "com.microsoft"
    model.opset_import[0].version = 1
    found = ls.check(model, X)
    codes = {"duplicate-node-name", "duplicate-tensor-name", "unsorted", "no-opset"}
    assert {finding.code for finding in found} == codes
    mended = found.repaired()
    assert (list(mended), len(mended.repairs)) == ([], 4)
    expected = plain_run(small_cnn(), {"image": X})["logits"]
    assert_allclose(plain_run(saved(mended.model, tmp_path), {"image": X})["logits"], expected)
    assert len(ls.check(found.model, X)) == 4


def test_a_subgraph_is_sorted_too(tmp_path):
    model = counting_loop()
    body = model.graph.node[0].attribute[0].g
    body.node[1].input[0] = "copy"
    body.node.append(helper.make_node("Identity", ["x"], ["copy"]))
    given = {"count": 2, "start": [0, 0]}
    [finding] = ls.check(model, given)
    assert saved(ls.load(model).repair(finding), tmp_path)


def test_a_frozen_batch_is_freed_for_its_node_alone(tmp_path):
    text = """g (float[n,2,3] x, float[6] k) => (float[1,6] y, float[1,6] z) {
        a = Reshape(x, target)  y = Neg(a)  z = Reshape(k, target) }"""
    model = parse(text, target=np.int64([1, 6]))
    model.graph.value_info.append(helper.make_tensor_value_info("a", 1, [1, 6]))
    given = {"x": noise(4, 2, 3), "k": noise(6)}
    mended = ls.check(model, given).repaired()
    out = plain_run(saved(mended.model, tmp_path), given)
    assert (list(mended), out["z"].shape) == ([], (1, 6))
    assert_allclose(out["y"], -given["x"].reshape(4, 6))


def test_a_stale_shape_that_breaks_only_the_application(tmp_path):
    model = parse("""g (float[n,4] x) => (float[n,4] y) {
        a = Neg(x)  s = Shape(a)  b = Abs(x)  ["again"] y = Reshape(b, s) }""")
    model.graph.value_info.append(helper.make_tensor_value_info("a", 1, [1, 4]))
    [finding] = found = ls.check(model, noise(3, 4))
    assert (finding.code, finding.node, finding.severity) == ("stale-shape", "again", "error")
    assert plain_run(saved(found.repaired().model, tmp_path), {"x": noise(3, 4)})["y"].shape == (
        3,
        4,
    )


def test_a_finding_without_a_repair_says_so(cnn_path):
    [finding] = ls.check(cnn_path, noise(1, 3, 7, 8))
    with pytest.raises(ls.UsageError, match=r"no mechanical repair\. Pad"):
        ls.load(cnn_path).repair(finding)


def test_edits_of_an_onnx_model(cnn_path, tmp_path):
    model, before = ls.load(cnn_path), cnn_path.read_bytes()
    trace = model.trace(X)
    edited = (
        model.set_input_shape("image", [1, "h", None, 3])
        .insert_transpose("image", [0, 3, 1, 2])
        .insert_transpose("logits", [1, 0])
        .rename("image", "pixels")
        .rename("w1", "filters")
        .rename("logits", "scores")
        .add_output("low")
    )
    out = plain_run(saved(edited, tmp_path), {"pixels": X.transpose(0, 2, 3, 1)})
    assert_allclose(out["scores"], trace["logits"].numpy().T, atol=1e-4)
    assert_allclose(out["low"], trace["low"].numpy(), atol=1e-4)
    part = saved(model.extract(["skip"], ["low"]), tmp_path)
    assert [node.op_type for node in onnx.load(part).graph.node] == ["Conv", "Relu"]
    assert_allclose(plain_run(part, {"skip": trace["skip"].numpy()})["low"], out["low"], atol=1e-4)
    assert cnn_path.read_bytes() == before
    for edit, words in [
        (lambda: model.rename("low", "skip"), "already has"),
        (lambda: model.insert_transpose("low", [0, 0]), "no order"),
        (lambda: model.set_input_shape("low", [1]), "one of `image`"),
    ]:
        with pytest.raises(ls.UsageError, match=words):
            edit()


def test_a_permute_is_added_before_a_suppression_stage():
    photo = Image.effect_noise((32, 32), 60)
    mended = ls.check(detector(permuted=False), photo).repaired()
    expected = ls.load(detector()).predict(photo)["confidence"]
    assert (list(mended), len(expected) > 0) == ([], True)
    assert_allclose(mended.model.predict(photo)["confidence"], expected)


def test_a_transpose_is_added_in_an_exact_rank_network():
    net = network({"s": (3, 40, 1), "b": (4, 40)}, {"scores": (3, 40, 1), "boxes": (4, 40)}, True)
    for given, name in (("s", "scores"), ("b", "boxes")):
        net.add_activation(name, "SIGMOID", given, name)
    stage = suppression(40, "abc")
    del stage.description.input[:]
    stage.description.input.extend(net.spec.description.output)
    mended = ls.check(pipeline(net.spec, stage)).repaired()
    assert (list(mended), mended.trace["scores"].shape) == ([], (40, 3))
    assert_allclose(
        mended.trace["boxes"].numpy(), 1 / (1 + np.exp(-mended.trace["b"].numpy().T)), 1e-6
    )


def test_an_operand_is_tiled_and_a_duplicate_renamed():
    net = network({"a": (2, 5, 7), "b": (1, 5, 1)})
    net.add_activation("first", "RELU", "a", "t")
    net.add_activation("second", "LINEAR", "t", "t", [2, 0])
    net.add_elementwise("times", ["t", "b"], "y", "MULTIPLY")
    given = {"a": noise(2, 5, 7), "b": noise(1, 5, 1)}
    found = ls.check(net.spec, given)
    assert ([finding.node for finding in found], found.oldest) == (
        ["second", "times"],
        "iOS 11 or macOS 10.13",
    )
    y = found.repaired().model.predict(given)["y"]
    assert_allclose(y[0, 0], 2 * given["a"].clip(0) * given["b"])


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (detector, ["image", "scores", "confidence"]),
        (classifier, ["x", "label", "chances"]),
        (two_layers, ["x", "hidden", "y"]),
    ],
)
def test_a_core_ml_feature_is_renamed_everywhere(make, names):
    model = ls.load(make())
    before, given = model.predict(), model.predict().inputs[names[0]].value
    for name in names:
        model = model.rename(name, f"new_{name}")
    after = model.predict({f"new_{names[0]}": given})
    np.testing.assert_equal(
        {name.removeprefix("new_"): value for name, value in after.items()}, dict(before)
    )
    assert f"new_{names[-1]}" in after


def test_a_networks_input_is_made_flexible_and_a_tensor_an_output():
    net = network({"x": (2, 4)}, exact=True)
    net.add_activation("relu", "RELU", "x", "t")
    net.add_reduce_sum("sum", "t", "y", axes=[0], keepdims=False)
    out = ls.load(net.spec).set_input_shape("x", [None, 4]).add_output("t").predict(np.ones((9, 4)))
    assert (out["y"].tolist(), out["t"].shape) == ([9] * 4, (9, 4))


def array_of(spec, stage, side, at=0):
    return getattr(spec.pipeline.models[stage].description, side)[at].type.multiArrayType


BAD_DECLARATIONS = {
    "as float32 16×3 in `model0`": lambda s: setattr(array_of(s, 0, "output"), "dataType", 65568),
    "16×3×1 in `model0`": lambda s: array_of(s, 0, "output").shape.append(1),
    "1 names for 2 stages": lambda s: s.pipeline.names.append("only"),
    "several stages called": lambda s: s.pipeline.names.extend("aa"),
    "updatable in some parts": lambda s: setattr(s, "isUpdatable", True),
    "1.5 for IoU": lambda s: setattr(
        s.pipeline.models[1].nonMaximumSuppression, "iouThreshold", 1.5
    ),
    "float32 and float64": lambda s: setattr(array_of(s, 1, "output"), "dataType", 65568),
    "outside 0–any × 3": lambda s: array_of(s, 1, "output").shape.extend([5, 9]),
    "needs specification version 7": lambda s: setattr(array_of(s, 0, "output"), "dataType", 65552),
}


@pytest.mark.parametrize("words", BAD_DECLARATIONS)
def test_declarations_that_xcode_refuses(words):
    spec = detector()
    assert not ls.check(spec)
    BAD_DECLARATIONS[words](spec)
    assert any(
        words in finding.message for finding in ls.check(spec) if finding.code == "bad-declaration"
    )
    with pytest.raises(ls.ModelError, match="Xcode refuses"):
        ls.load(spec).predict()


def test_a_picture_that_the_app_must_resize(photo_path):
    [finding] = ls.check(detector(), photo_path)
    assert (finding.severity, "90×60, and `image` takes 32×32" in finding.message) == (
        "warning",
        True,
    )


def test_a_classifier_follows_its_renamed_scores():
    sound, spec = classifier(), classifier()
    network = spec.neuralNetworkClassifier
    first, last = network.layers
    first.output[0] = last.input[0] = network.labelProbabilityLayerName = last.output[0]
    found = ls.check(spec)
    assert found[0].code == "duplicate-tensor-name"
    x = [1, 2, 3, 4]
    assert found.repaired().model.predict(x)["chances"] == ls.load(sound).predict(x)["chances"]
