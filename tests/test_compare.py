"""Comparisons: the measures against numpy, and planted faults against where they were planted."""

import copy
import json
import tracemalloc

import coremltools as ct
import numpy as np
import onnx
import pytest
import torch
from builders import counting_loop, load, noise, parse, small_cnn
from onnxruntime import quantization
from torch import nn
from torch_builders import MODULES, Net, example, exported, in_form, made

import layerscope as ls
from layerscope.analyses.comparison import rows
from layerscope.cli import main


def problems(comparison):
    return [(f.code, f.node) for f in comparison.findings if f.severity != "info"]


def test_the_measures():
    text = 'g (float[2,5,40,40] x) => (y) { ["scale"] h = Mul(x, w) ["bend"] y = Tanh(h) }'
    w, x = noise(5, 1, 1), noise(2, 5, 40, 40)
    other = w * np.float32([1, 1, 1, 1.5, 1]).reshape(5, 1, 1)
    found = ls.compare(parse(text, w=w), parse(text, w=other), x)
    a, b = np.tanh(x * w).astype(float), np.tanh(x * other).astype(float)
    row, relative = found["y"], np.linalg.norm(b - a) / np.linalg.norm(a)
    cosine = np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)
    expected = [abs(b - a).max(), relative, -20 * np.log10(relative), cosine]
    assert [row.absolute, row.relative, row.snr, row.cosine] == pytest.approx(expected, 1e-4)
    within = np.linalg.norm((b - a)[:, 3]) / np.linalg.norm(a[:, 3])
    assert (row.worst_channel, row.channel_error) == (3, pytest.approx(within, 1e-4))
    assert (row.inherited, found.worst()[0].node) == (found["h"].relative, "scale")
    assert [(r.reference, r.close) for r in found.rows] == [("x", True), ("h", False), ("y", False)]
    assert problems(found) == [("weight-differs", "scale")]
    np.testing.assert_allclose(found.difference("y").numpy(), b - a, atol=1e-6)
    assert found.to_pandas().added.idxmax() == 1


@pytest.mark.parametrize("form", ["torch", "onnx", "network", "program", "float16"])
@pytest.mark.parametrize("name", MODULES)
def test_a_sound_conversion_draws_no_finding_and_a_changed_layer_is_found(name, form):
    make, shape = MODULES[name]
    module, x = made(make), example(*shape)
    original = ls.load(module, x)
    converted = original if form == "torch" else in_form(module, x, form)
    layer = {"cnn": "blocks.1.conv", "lstm": "conv", "attention": "1.key"}[name]
    changed = copy.deepcopy(module)
    changed.get_submodule(layer).weight.data.mul_(-2)
    for reference in (original, in_form(module, x, "onnx")):
        found = ls.compare(reference, converted, x)
        assert problems(found) == []
        assert len(found.rows) >= {"cnn": 12, "lstm": 4, "attention": 12}[name]
    # The batch norm that follows is folded into some forms.
    places = {layer, layer.replace("conv", "norm")}
    found = ls.compare(ls.load(changed, x), converted, x)
    assert not found.close
    assert found[found.findings[0].tensor_id].reference in places, found


def test_an_exporters_mistake_shows():
    class Cheat(nn.Module):
        def forward(self, x):
            return x * (3 if torch.onnx.is_in_onnx_export() else 2)

    module = nn.Sequential(nn.Linear(4, 4), Cheat(), nn.Tanh())
    (finding,) = ls.compare(module, module, example(5, 4)).findings
    assert finding.node == "/1/Mul"
    assert "times 1.5" in finding.message


def anonymous(model):
    names = {}
    for node in model.graph.node:
        for at, name in enumerate(node.output):
            node.output[at] = names[name] = f"t{len(names)}"
        node.input[:] = [names.get(name, name) for name in node.input]
    for port in model.graph.output:
        port.name = names[port.name]
    return model


@pytest.mark.parametrize("seed", range(12))
def test_a_fault_at_a_random_place_is_blamed_whatever_the_names(seed):
    make, shape = MODULES[["cnn", "attention"][seed % 2]]
    good = exported(made(make), example(*shape))
    bad = anonymous(onnx.load_from_string(good))
    stored = {tensor.name: tensor for tensor in bad.graph.initializer}
    options = [n for n in bad.graph.node if n.input[1:] and n.input[1] in stored]
    node = options[np.random.default_rng(seed).integers(len(options))]
    weight = onnx.numpy_helper.to_array(stored[node.input[1]])
    spoilt = weight + noise(*weight.shape) * weight.std() * [0.02, 1, 5][seed % 3]
    stored[node.input[1]].CopyFrom(onnx.numpy_helper.from_array(spoilt, node.input[1]))
    assert problems(ls.compare(good, bad)) == [("weight-differs", node.name)]


def test_an_attribute_an_operator_and_a_second_fault():
    text = """g (float[1,2,4,4] x) => (y) {{
        ["grow"] big = Resize{}(x, , scales) ["bend"] bent = {}(big) y = Mul(bent, bent)
    }}"""
    scales = np.float32([1, 1, 2, 2])

    def compared(*after):
        models = (parse(text.format(*own), scales=scales) for own in (("", "Tanh"), after))
        return ls.compare(*models)

    found = compared('<mode="linear">', "Tanh")
    assert problems(found) == [("attribute-differs", "grow")]
    assert "`mode` linear, where the reference has nearest" in found.findings[0].message
    assert problems(compared('<mode="nearest">', "Sigmoid")) == [("operator-differs", "bend")]
    assert [node for _, node in problems(compared('<mode="linear">', "Exp"))] == ["grow", "bend"]


def test_an_attribute_across_formats():
    module, x = made(Net), example(1, 3, 16, 16) - 0.5
    converted = in_form(module, x, "network")
    module.act.negative_slope = 0.3
    assert "`alpha` 0.1, where the reference has 0.3" in str(
        ls.compare(module, converted, x).findings[0]
    )


def test_layouts_are_undone_but_a_wrong_transpose_is_not():
    plain = parse("g (float[1,3,5,7] x) => (y) { h = Tanh(x) y = Exp(h) }")
    turned = parse("g (float[1,5,7,3] in) => (out) { a = Tanh(in) out = Exp(a) }")
    found = ls.compare(plain, turned)
    assert [(row.close, row.transposed) for row in found.rows] == [(True, True)] * 3
    assert [code for code, _ in problems(found)] == ["shape-differs"]
    text = 'g (float[4,4,4] x) => (y) {{ ["turn"] h = Transpose<perm={}>(x) y = Exp(h) }}'
    found = ls.compare(parse(text.format([0, 2, 1])), parse(text.format([2, 1, 0])))
    assert problems(found) == [("attribute-differs", "turn")]


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (lambda x: x[:, ::-1], "channel-order", "BGR against RGB"),
        (lambda x: x * 255, "input-scale", "times 255 "),
        (lambda x: x[:, ::-1] / 255, "channel-order", "times 1/255 "),
        (lambda x: x * 2 - 1, "input-scale", "times 2 plus -1"),
        (lambda x: x / np.float32([0.2, 0.25, 0.5])[:, None, None], "input-scale", "5, 4 and 2"),
        (lambda x: x[:, :, ::-1], "inputs-differ", "mirrored along axis 2"),
        (lambda x: x.transpose(0, 2, 3, 1).reshape(x.shape), "inputs-differ", "another order"),
        (lambda x: x**3, "inputs-differ", "different inputs"),
    ],
)
def test_two_traces_whose_inputs_differ(change, code, words):
    model, x = ls.load(small_cnn()), example(1, 3, 16, 16).numpy()
    (finding,) = ls.compare(model.trace(x), model.trace(change(x))).findings
    assert (finding.code, finding.node) == (code, None)
    assert words in finding.message


@pytest.mark.parametrize("form", ["network", "program"])
def test_an_image_input_against_a_tensor(form, photo_path):
    module, x = made(Net), example(1, 3, 16, 16)
    reference = in_form(module, x, "onnx")

    def converted(**options):
        return in_form(module, x, form, ct.ImageType("photo", x.shape, **options))

    right = converted(scale=2 / 255, bias=[-1] * 3)
    wish = ls.image(photo_path, scale=1, mean=127.5, std=127.5)
    assert problems(ls.compare(reference, right, wish)) == []
    assert problems(ls.compare(right, reference, wish)) == []
    assert problems(ls.compare(module, converted(scale=1 / 255))) == []
    assert "times 255 " in ls.compare(reference, converted(), photo_path).findings[0].message
    swapped = converted(scale=1 / 255, color_layout=ct.colorlayout.BGR)
    assert "BGR" in ls.compare(reference, swapped, photo_path).findings[0].message
    with pytest.raises(ls.UsageError, match="Give a picture"):
        ls.compare(reference, right, x)


class Batches(quantization.CalibrationDataReader):
    def __init__(self, arrays):
        self.feeds = iter([{"x": array} for array in arrays])

    def get_next(self):
        return next(self.feeds, None)


def test_real_quantisers(tmp_path):
    x, paths = example(1, 3, 16, 16).numpy(), [tmp_path / f"{n}.onnx" for n in range(4)]
    paths[0].write_bytes(exported(made(Net), torch.tensor(x)))
    quantization.quantize_static(paths[0], paths[1], Batches([x]), reduce_range=True)
    quantization.quantize_static(paths[0], paths[2], Batches([x / 10]), reduce_range=True)
    quantization.quantize_dynamic(paths[0], paths[3], weight_type=quantization.QuantType.QUInt8)
    for path in (paths[1], paths[3]):
        found = ls.compare(paths[0], path, x)
        assert (found.precision, problems(found)) == ("quantised", [])
        assert max(row.relative for row in found.rows) < 0.05
        assert len({row.reference for row in found.rows}) >= 11
        first = ls.compare(paths[0], path, x, tolerance=1e-4).findings[0]
        assert first.code == "quantisation"
    assert problems(ls.compare(paths[0], paths[2], x))[0] == (
        "quantisation-clips",
        "x_QuantizeLinear",
    )


def test_a_scale_that_flattens_the_scores_of_a_detector():
    text = (
        "g (float[1,50,4] boxes, float[1,50,2] scores) => (y) {{ all = Concat<axis=2>(b, "
        "scores) {} }}"
    )
    text = text.replace("all =", "b = Mul(boxes, size) all =")
    rounded = '["round"] q = QuantizeLinear(all, step) y = DequantizeLinear(q, step)'
    numbers = {"size": np.float32(700), "step": np.float32(3)}
    found = ls.compare(
        *(parse(text.format(end), **numbers) for end in ("y = Identity(all)", rounded))
    )
    assert problems(found) == [("quantisation-flattens", "round")]
    assert found["y"].cosine > 0.9999


def test_a_float16_overflow_and_masks_that_agree():
    text = 'g ({0}[9,9] x) => (y) {{ ["grow"] h = Mul(x, big) y = Identity(h) }}'
    wide, narrow = (
        parse(text.format(t), big=d(6e4))
        for t, d in (("float", np.float32), ("float16", np.float16))
    )
    assert problems(ls.compare(wide, narrow, noise(9, 9))) == [("float16-overflow", "grow")]
    text = "g (float[9,9] x) => (y) { h = Add(x, mask) y = Softmax(h) }"
    masks = (np.triu(np.full((9, 9), low, np.float32), 1) for low in (-np.inf, -1e4))
    assert ls.compare(*(parse(text, mask=mask) for mask in masks)).findings == []


def test_random_draws_are_shared_and_loops_compared():
    text = "g (float[99] x) => (y) { r = RandomNormalLike(x) y = Add(x, r) }"
    model = load(text)
    assert ls.compare(model, anonymous(parse(text))).findings == []
    assert ls.compare(model.trace(), model).findings == []
    assert ls.compare(model.trace(), model.trace()).findings[0].code == "random-draws"
    other = counting_loop()
    other.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32(2), "one"))
    found = ls.compare(counting_loop(), other, {"count": 300, "start": [1, 2]})
    assert problems(found) == [("weight-differs", "increment")]


def test_labels_indices_and_sequences():
    text = """g (float[3] x) => (best, label, parts) {{
        h = {}(x) best = ArgMax(h) label = Gather(names, best) parts = SplitToSequence(h)
    }}"""
    models = [
        parse(text.format(op), names=np.array(["a", "b", "c"], object)) for op in ("Abs", "Neg")
    ]
    assert [row.close for row in ls.compare(models[0], models[0]).outputs] == [True] * 3
    assert [row.close for row in ls.compare(*models).outputs] == [False] * 3


def test_no_pairs_a_failure_and_misuse_never_pass():
    one = parse("g (float[6] x) => (a, b) { a = ReduceMax(x) b = ReduceMin(x) }")
    other = parse("g (float[6] x) => (c) { c = Concat<axis=0>(x, x) }")
    found = ls.compare(one, other)
    assert (found.findings[0].code, found.close) == ("nothing-paired", False)
    broken = parse('g (float[6] x) => (c) { ["fold"] c = Reshape(x, s) }', s=np.int64([4]))
    assert problems(ls.compare(one, broken))[0] == ("node-failed", "fold")
    assert "reference fails" in ls.compare(broken, one).findings[0].message
    with pytest.raises(ls.UsageError, match="no such input"):
        ls.compare(one, parse("g (float[6] x, float[6] z) => (c) { c = Add(x, z) }"))
    with pytest.raises(ls.UsageError, match="tolerance"):
        ls.compare(one, one, tolerance=-1)


def test_memory_is_bounded_even_when_the_orders_are_opposite(monkeypatch):
    def model(order):
        steps = " ".join(f"h{n} = Mul(x, w{n}) s{n} = ReduceMax(h{n})" for n in order)
        text = (
            "g (float[500,500] x) => (y) "
            f"{{ {steps} y = Sum({', '.join(f's{n}' for n in order)}) }}"
        )
        return parse(text, **{f"w{n}": np.float32(n + 1) for n in order})

    monkeypatch.setattr(rows, "WAITING_BYTES", 3 << 20)
    models, x = [ls.load(model(order)) for order in (range(60), range(60)[::-1])], noise(500, 500)
    tracemalloc.start()
    found = ls.compare(*models, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(found.rows), found.findings, max(row.relative for row in found.rows[:-1])) == (
        122,
        [],
        0,
    )
    assert peak < 20e6


def test_the_command(cnn_path, photo_path, tmp_path, capsys):
    other = small_cnn()
    other.graph.node[1].op_type = "Elu"
    onnx.save(other, path := tmp_path / "other.onnx")
    assert main(["compare", str(cnn_path), str(cnn_path), str(photo_path)]) == 0
    assert "the outputs agree" in capsys.readouterr().out
    assert main(["compare", str(cnn_path), str(path), str(photo_path), "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["findings"][0]["node"] == "/stem/Relu"


def test_a_quantised_transformer_pairs_without_names(tmp_path):
    make, shape = MODULES["attention"]
    module, x, paths = made(make), example(*shape), (tmp_path / "a.onnx", tmp_path / "b.onnx")
    paths[0].write_bytes(exported(module, x))
    quantization.quantize_dynamic(*paths, weight_type=quantization.QuantType.QUInt8)
    for reference in (paths[0], module):
        found = ls.compare(reference, anonymous(onnx.load(paths[1])), x)
        assert len(found.rows) >= 14
        assert max(row.relative for row in found.rows) < 0.05
