"""What Apple's own tests leave out, against the formulas in Core ML's specification and torch."""

import re
from itertools import permutations

import coremltools as ct
import numpy as np
import pytest
import torch
from coreml_builders import IMAGE, mb, network, noise, program, run
from coremltools.models.neural_network import flexible_shape_utils, quantization_utils
from numpy.testing import assert_allclose
from PIL import Image
from torch.nn import functional

import layerscope as ls

X = noise(4, 5, 6)
CLOSE = {"atol": 1e-5, "rtol": 1e-5}


def one_layer(add, x=X, declared=None):
    net = network({"x": declared or x.shape[-3:]})
    add(net)
    return run(net, x=x)


@pytest.mark.parametrize(
    ("declared", "given", "inside"),
    [
        ((7,), (7,), (1, 1, 7, 1, 1)),
        ((7,), (2, 7), (1, 2, 7, 1, 1)),
        ((7,), (3, 2, 7), (3, 2, 7, 1, 1)),
        ((4, 5, 6), (4, 5, 6), (1, 1, 4, 5, 6)),
        ((4, 5, 6), (2, 4, 5, 6), (1, 2, 4, 5, 6)),
        ((4, 5, 6), (3, 2, 4, 5, 6), (3, 2, 4, 5, 6)),
    ],
)
def test_rank_5_is_sequence_batch_channels_height_width(declared, given, inside):
    x = noise(*given)
    y = one_layer(lambda net: net.add_activation("relu", "RELU", "x", "y"), x, declared)
    assert_allclose(y, np.maximum(x, 0).reshape(inside))


@pytest.mark.parametrize("exact", [False, True])
def test_an_output_takes_its_declared_shape(exact):
    net = network({"x": X.shape}, {"y": (120,)}, exact)
    net.add_flatten("flat", 0, "x", "y")
    assert run(net, x=X).shape == (120,)


def test_a_transpose_may_leave_out_a_leading_one():
    net = network({"x": (1, *X.shape)}, exact=True)
    net.add_transpose("last", [1, 2, 0], "x", "y")
    assert_allclose(run(net, x=X[None]), X.transpose(1, 2, 0))


@pytest.mark.parametrize(("mode", "order"), [(0, (0, 1, 2)), (1, (1, 2, 0))])
def test_flatten(mode, order):
    y = one_layer(lambda net: net.add_flatten("flat", mode, "x", "y"))
    assert_allclose(y, X.transpose(order).reshape(1, 1, 120, 1, 1))


def test_a_channel_last_reshape_transposes_there_and_back():
    y = one_layer(lambda net: net.add_reshape("reshape", "x", "y", (1, 2, 10, 6), 1))
    assert_allclose(y[0, 0], X.transpose(1, 2, 0).reshape(10, 6, 2).transpose(2, 0, 1))


@pytest.mark.parametrize("order", list(permutations(range(4)))[1::4])
def test_permute_leaves_the_batch_where_it_is(order):
    x = noise(3, 2, 4, 5, 6)
    y = one_layer(lambda net: net.add_permute("permute", order, "x", "y"), x)
    assert_allclose(y, np.stack([x[:, item].transpose(order) for item in range(2)], 1))


def test_softmax_is_over_the_channels():
    y = one_layer(lambda net: net.add_softmax("softmax", "x", "y"))
    assert_allclose(y[0, 0], torch.tensor(X).softmax(0), **CLOSE)


def test_embedding_weights_are_output_by_vocabulary():
    weights, bias, ids = noise(3, 10), noise(3), np.float32([7, 0, 9, 7])
    y = one_layer(
        lambda net: net.add_embedding("embed", weights, bias, 10, 3, True, "x", "y"),
        ids.reshape(4, 1, 1),
        (1,),
    )
    assert_allclose(y, (weights.T[[7, 0, 9, 7]] + bias).reshape(4, 1, 3, 1, 1), **CLOSE)


@pytest.mark.parametrize(
    ("mode", "formula"),
    [
        ("AVE", lambda a, b: (a + b) / 2),
        ("DOT", lambda a, b: a @ b),
        ("COS", lambda a, b: a @ b / np.linalg.norm(a) / np.linalg.norm(b)),
        ("CONCAT", lambda a, b: np.r_[a, b]),
    ],
)
def test_layers_of_two_vectors(mode, formula):
    a, b = noise(6), noise(6, seed=1)
    net = network({"a": (6,), "b": (6,)})
    net.add_elementwise("both", ["a", "b"], "y", mode)
    assert_allclose(run(net, a=a, b=b), np.reshape(formula(a, b), (1, 1, -1, 1, 1)), **CLOSE)


def test_sequence_repeat():
    x = noise(2, 1, 4, 5, 6)
    y = one_layer(lambda net: net.add_sequence_repeat("repeat", 3, "x", "y"), x)
    assert_allclose(y, np.tile(x, (3, 1, 1, 1, 1)))


# Where output pixel `at` of `new` is sampled, along an axis of `old` pixels.
GRIDS = {
    "STRICT_ALIGN_ENDPOINTS_MODE": lambda at, old, new: at * (old - 1) / (new - 1),
    "ALIGN_ENDPOINTS_MODE": lambda at, old, new: at * (old - 1) / (new - 1),
    "UPSAMPLE_MODE": lambda at, old, new: at * old / new,
    "ROI_ALIGN_MODE": lambda at, old, new: (at + 0.5) * (old - 1) / new,
}


@pytest.mark.parametrize("mode", GRIDS)
def test_resize_bilinear(mode):
    y = one_layer(lambda net: net.add_resize_bilinear("resize", "x", "y", 8, 4, mode))
    expected = X
    for axis, new in ((1, 8), (2, 4)):
        old = X.shape[axis]
        places = GRIDS[mode](np.arange(new), old, new)
        weights = np.array([np.interp(places, range(old), row) for row in np.eye(old)])
        expected = np.moveaxis(np.tensordot(expected, weights, (axis, 0)), -1, axis)
    assert_allclose(y[0, 0], expected, **CLOSE)


@pytest.mark.parametrize("kind", ["MAX", "AVERAGE"])
@pytest.mark.parametrize(("size", "stride", "pad"), [(3, 2, 0), (3, 2, 1), (2, 2, 1), (3, 3, 1)])
def test_pooling_that_includes_the_last_pixel(kind, size, stride, pad):
    def add(net):
        window = (size, size, stride, stride, kind, "INCLUDE_LAST_PIXEL", "x", "y")
        sides = dict.fromkeys(
            ("padding_top", "padding_bottom", "padding_left", "padding_right"), pad
        )
        net.add_pooling("pool", *window, exclude_pad_area=False, **sides)

    pool = functional.max_pool2d if kind == "MAX" else functional.avg_pool2d
    expected = pool(torch.tensor(X), size, stride, pad, ceil_mode=True)
    assert_allclose(one_layer(add)[0, 0], expected, **CLOSE)


def test_zeros_padded_before_a_max_pool_count():
    def add(net):
        net.add_padding("pad", 1, 1, 1, 1, input_name="x", output_name="padded")
        net.add_pooling("pool", 3, 3, 2, 2, "MAX", "VALID", "padded", "y")

    x = -abs(X)
    expected = functional.max_pool2d(functional.pad(torch.tensor(x), [1] * 4), 3, 2)
    assert_allclose(one_layer(add, x)[0, 0], expected)

    def operators(x):
        padded = mb.pad(x=x, pad=[1] * 4)
        return mb.max_pool(
            x=padded, kernel_sizes=[3, 3], strides=[2, 2], pad_type="valid", name="y"
        )

    assert_allclose(ls.load(program(operators, (1, *x.shape))).predict(x[None])["y"][0], expected)


@pytest.mark.parametrize("bgr", [False, True])
def test_the_image_scaler_is_applied_once_and_by_colour(bgr):
    net = network({"image": (3, 2, 2)})
    net.add_activation("copy", "LINEAR", "image", "y", [1, 0])
    biases = {"red_bias": 1, "green_bias": 2, "blue_bias": 3}
    net.set_pre_processing_parameters(["image"], is_bgr=bgr, image_scale=0.5, **biases)
    y = run(net, image=Image.new("RGB", (2, 2), (10, 20, 40)))
    assert y[0, 0, :, 0, 0].tolist() == [6, 12, 23][:: -1 if bgr else 1]


def test_a_picture_is_letterboxed_and_an_image_comes_back_as_one():
    net = network({"image": (3, 8, 8)}, {"y": (3, 8, 8)})
    net.add_activation("invert", "LINEAR", "image", "y", [-1, 255])
    net.set_pre_processing_parameters(["image"], is_bgr=True)
    image = net.spec.description.output[0].type.imageType
    image.width, image.height, image.colorSpace = 8, 8, IMAGE.BGR
    out = ls.load(net.spec).predict(Image.new("RGB", (80, 40), (255, 200, 0)))
    assert [out["y"].getpixel((4, y))[:3] for y in (0, 4)] == [(141,) * 3, (0, 55, 255)]
    assert "letterboxed" in out.inputs["image"].description


@pytest.mark.parametrize("other", [(1, 1, 1), (4, 1, 1), (1, 5, 6), (4, 5, 6)])
def test_the_broadcasts_of_the_older_layers(other):
    net = network({"a": X.shape, "b": other})
    net.add_elementwise("times", ["a", "b"], "y", "MULTIPLY")
    assert_allclose(run(net, a=X, b=noise(*other))[0, 0], X * noise(*other))


@pytest.mark.parametrize("mode", ["MULTIPLY", "ADD"])
def test_a_broadcast_that_only_onnx_would_do_fails_at_its_layer(mode):
    net = network({"a": (1, 507, 80), "b": (1, 507, 1)})
    net.add_activation("before", "RELU", "a", "positive")
    net.add_elementwise("both", ["positive", "b"], "y", mode)
    model = ls.load(net.spec)
    with pytest.raises(ls.ModelError, match=r"1×1×1×507×80 and .*1×1×1×507×1") as raised:
        model.predict()
    trace = model.trace()
    assert raised.value.finding.node == trace.failure.node == "both"
    assert list(trace) == ["a", "b", "positive"]


@pytest.mark.parametrize(
    ("bits", "mode"),
    [*((n, "_linear_quantization") for n in (16, 8, 3)), (5, "_lookup_table_quantization_linear")],
)
def test_small_weights_mean_what_coremltools_says(bits, mode):
    net = network({"x": X.shape})
    net.add_convolution(
        "conv", 4, 8, 3, 3, 1, 1, "same", 1, noise(3, 3, 4, 8), noise(8), True,
        input_name="x", output_name="maps",
    )  # fmt: skip
    net.add_flatten("flat", 0, "maps", "vector")
    net.add_inner_product("dense", noise(7, 240) / 9, noise(7), 240, 7, True, "vector", "y")
    full = run(net, x=X)
    quantization_utils._quantize_spec_weights(net.spec, bits, mode)
    small = run(net, x=X)
    assert not np.array_equal(small, full)
    if bits == 16:
        assert_allclose(small, full, atol=0.02)
    else:
        quantization_utils._dequantize_nn_spec(net.spec.neuralNetwork)
        assert_allclose(small, run(net, x=X), atol=1e-4)


def test_flexible_shapes_are_held_to_their_range():
    net = network({"x": (2, 4)}, exact=True)
    net.add_reduce_sum("sum", "x", "y", axes=[0], keepdims=False)
    flexible_shape_utils.set_multiarray_ndshape_range(net.spec, "x", [1, 4], [5, 4])
    model = ls.load(net.spec)
    for rows in (1, 5, 3):
        assert model.predict(np.ones((rows, 4)))["y"].tolist() == [rows] * 4
    assert model.trace()["x"].shape == (2, 4)
    assert model.trace(np.ones((6, 4))).failure.code == "input-size"


def test_optional_state_starts_at_zero_and_carries_on():
    net = network({"x": (3,)})
    weights = [noise(2, 2), noise(2, 3), noise(2)]
    net.add_simple_rnn("rnn", *weights, 2, 3, "TANH", ["x", "before"], ["y", "after"])
    net.add_optionals([("before", 2)], [("after", 2)])
    model, steps, state = ls.load(net.spec), noise(4, 1, 3), np.zeros(2)
    for x in steps[:, 0]:
        state = np.tanh(weights[0] @ state + weights[1] @ x + weights[2])
    half = model.predict({"x": steps[:2]})["after"]
    assert_allclose(model.predict({"x": steps[2:], "before": half})["after"], state, **CLOSE)


def test_a_loop_shows_each_iteration_and_only_the_branch_taken():
    net = network({"x": (1,)}, exact=True)
    net.add_copy("start", "x", "y")
    body = type(net)(nn_spec=net.add_loop("loop", max_iterations=10).loop.bodyNetwork)
    body.add_activation("double", "LINEAR", "y", "twice", [2, 0])
    body.add_copy("keep", "twice", "y")
    body.add_greater_than("large", ["y"], "is_large", alpha=20)
    type(net)(nn_spec=body.add_branch("if", "is_large").branch.ifBranch).add_loop_break("stop")
    model = ls.load(net.spec)
    assert model.predict([3.0])["y"] == [24]
    assert [t.max for t in model.trace([3.0])["twice"].iterations] == [6, 12, 24]
    assert model.predict([-1.0])["y"] == [-1024]


def test_a_faulty_branch_fails_only_when_it_is_taken():
    net = network({"flag": (1,), "x": (2, 3)}, exact=True)
    paths = net.add_branch("if", "flag").branch
    type(net)(nn_spec=paths.ifBranch).add_reshape_static("wrong", "x", "y", (4, 2))
    type(net)(nn_spec=paths.elseBranch).add_reshape_static("right", "x", "y", (3, 2))
    assert run(net, flag=[0.0], x=noise(2, 3)).shape == (3, 2)
    model, inputs = ls.load(net.spec), {"flag": [1.0], "x": noise(2, 3)}
    assert model.trace(inputs).failure.node == "wrong"
    with pytest.raises(ls.ModelError, match="wrong"):
        model.predict(inputs)


def test_float16_rounds_and_overflows():
    def length(x):
        return mb.sqrt(x=mb.mul(x=x, y=x, name="squared"), name="y")

    model, x = ls.load(program(length, (3,), half=True)), np.float16([300, 45.7, 1e-4])
    with np.errstate(over="ignore"):
        expected = np.sqrt(x * x)
    assert expected[[0, 2]].tolist() == [np.inf, 0]
    assert model.predict(x)["y"].tolist() == expected.tolist()
    squared = model.trace(x)["squared"]
    assert (squared.dtype, squared.infs, squared.zeros) == (np.float16, 1, 1)


def test_a_size_that_depends_on_data_is_checked_in_the_run():
    def pairs(x):
        found = mb.non_zero(x=x, name="found")
        return mb.reshape(x=found, shape=[-1, 2], name="y")

    model = ls.load(program(pairs, (4,)))
    assert model.predict([1.0, 0, 0, 1])["y"].tolist() == [[0, 3]]
    trace = model.trace([1.0, 1, 0, 1])
    assert (trace.failure.node, trace["found"].shape) == ("y", (3, 1))
    assert not re.search(r"Reshape|\bt\d", trace.failure.message)


def test_enumerated_picture_sizes_choose_one_that_suits_the_photo():
    sizes = ct.EnumeratedShapes([(1, 3, 32, 32), (1, 3, 32, 64)])
    traced = torch.jit.trace(torch.nn.ReLU().eval(), torch.zeros(1, 3, 32, 32))
    model = ls.load(ct.convert(traced, inputs=[ct.ImageType("image", sizes)]))
    assert model.trace(Image.new("RGB", (64, 32)))["image"].shape == (1, 3, 32, 64)
    assert model.trace(Image.new("RGB", (500, 500)))["image"].shape == (1, 3, 32, 32)


def test_a_bias_counts_by_its_switch():
    builder, weights, x = network({"x": (4,)}), noise(3, 4), noise(4)
    dense = builder.add_inner_product("dense", weights, noise(3), 4, 3, True, "x", "y").innerProduct
    dense.hasBias = False
    np.testing.assert_allclose(run(builder, x=x).ravel(), weights @ x, 1e-5)
    dense.hasBias = True
    dense.ClearField("bias")
    model = ls.load(builder.spec)
    assert "has a `bias`, and stores none" in model.trace().failure.message
    assert model.nodes[0].attributes["hasBias"]
