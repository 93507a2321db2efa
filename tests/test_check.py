"""Each kind of fault is named with its node, its numbers and a fix."""

import gzip
import io
import json
import os
import pickle
import zipfile
from unittest import mock

import numpy as np
import onnx
import pytest
from builders import counting_loop, noise, parse, plain_run, small_cnn
from onnx import helper

import layerscope as ls
from layerscope.analyses.releases.table import installed, table
from layerscope.cli import main

MICROSOFT = '"com.microsoft": 1'


def only_finding(model, inputs=None, **options):
    [finding] = ls.check(model, inputs, **options)
    assert finding.fix
    return finding


def says(finding, *facts):
    return [fact for fact in facts if fact not in str(finding)] == []


def checkpoint():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("net/data.pkl", pickle.dumps({}))
    return file.getvalue()


@pytest.mark.parametrize("suffix", ["onnx", "mlmodel"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "LFS pointer"),
        (b"\xef\xbb\xbf\n<!-- hello --><!DOCTYPE html><html>", "HTML"),
        (b'{"error": "Invalid username or password."}', "JSON"),
        (pickle.dumps({"weights": 1}), "pickle"),
        (gzip.compress(b"model"), "gzip"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "TensorFlow Lite"),
        (b"\x10" + bytes(7) + b'{"w": {}}       ', "safetensors"),
        (small_cnn().SerializeToString()[:5000], "at 5000 bytes of at least 12"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_file_that_is_something_else(tmp_path, suffix, content, words):
    (path := tmp_path / f"net.{suffix}").write_bytes(content)
    assert says(only_finding(path), words)


def test_a_checkpoint_under_the_name_of_a_model():
    assert says(only_finding(checkpoint()), "PyTorch checkpoint")


REFUSED = {
    "attribute became an input": ("y = Squeeze<axes=[0]>(x)", 13, ["`axes` as an input", "13"]),
    "unknown attribute": ("y = Elu<beta=1.0>(x)", 13, ["`beta`, only `alpha`"]),
    "missing attribute": ("y = Concat(x, x)", 13, ["lacks the attribute `axis`"]),
    "operator of a later opset": ("y = Mish(x)", 13, ["from opset 18", "imports 13"]),
    "removed operator": ("y = Upsample(x, w)", 13, ["removed in opset 10"]),
    "too many inputs": ("y = Neg(x, x)", 13, ["2 inputs"]),
    "mixed types": ("y = Mul(x, d)", 13, ["`x` is float32", "`d` is double"]),
    "no kernel": ("p = AveragePool<kernel_shape=[1]>(d)  y = Cast<to=1>(p)", 13, ["for double"]),
    "custom operator": ("y = acme.Warp(x)", 13, ["Warp", "`acme`", "libraries"]),
}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("kind", REFUSED)
def test_a_node_that_the_runtime_refuses(kind, nested):
    statement, opset, facts = REFUSED[kind]
    body = f'["bad"] {statement}'
    if nested:
        then = f"then_branch = t () => (inner) {{ {body.replace('y =', 'inner =')} }}"
        body = f'["outer"] y = If(flag) <{then}, else_branch = e () => (z) {{ z = Abs(x) }}>'
    weights = {"w": np.float32([1, 1, 2]), "d": np.ones((1, 2, 3)), "flag": np.array(True)}
    model = parse(f"g (float[1,2,3] x) => (y) {{ {body} }}", opset, '"acme": 1', **weights)
    finding = only_finding(model)
    assert (finding.node, says(finding, *facts, *["`outer`"] * nested)) == ("bad", True)
    assert finding.runtime_message


def test_faults_behind_another_are_found_in_the_same_pass():
    model = parse("""g (float[2,3] x) => (y, z) {
        ["first"] a = Elu<beta=1.0>(x)  b = Neg(a)  ["second"] y = Softmax<dim=1>(b)
        ["apart"] z = MatMul(x, x) }""")
    assert [finding.node for finding in ls.check(model)] == ["first", "second", "apart"]


def test_an_input_that_does_not_fit_makes_no_noise(cnn_path):
    assert only_finding(cnn_path, np.ones((1, 3, 8, 8))).code == "input-dtype"


FAILING = {
    "frozen broadcast": (
        "y = Mul(x, k)",
        (2, 9, 3),
        noise(7, 3),
        ["fixes 7", "axis 1 of the input"],
    ),
    "frozen concat": ("y = Concat<axis=2>(x, k)", (5, 4, 3), noise(1, 4, 2), ["axis 0, 5 and 1"]),
    "product": ("y = MatMul(x, k)", (2, 4, 5), noise(6, 2), ["5 and 6", "axis 2 of the input"]),
    "channels last": ("y = Conv(x, k)", (1, 9, 3), noise(4, 3, 2), ["3 channels, not 9", "NCHW"]),
    "too small": ("y = Conv(x, k)", (1, 3, 2), noise(4, 3, 5), ["window of 5", "size 2"]),
    "frozen batch": (
        "y = Reshape(x, k)",
        (3, 2, 5),
        np.int64([1, 10]),
        ["at 1, not 3", "[-1, 10]"],
    ),
    "frozen size": (
        "y = Reshape(x, k)",
        (1, 2, 7),
        np.int64([1, 10]),
        ["14 values", "7 on axis 2"],
    ),
    "frozen index": (
        "y = Gather<axis=1>(x, k)",
        (1, 4, 2),
        np.int64([0, -6]),
        ["index -6", "has 4"],
    ),
    "too few": ("y, i = TopK<axis=1>(x, k)", (1, 4, 2), np.int64([9]), ["best 9", "only 4"]),
}


@pytest.mark.parametrize("kind", FAILING)
def test_a_node_that_fails_on_its_shapes(kind):
    statement, shape, constant, facts = FAILING[kind]
    model = parse(f'g (float[a,b,c] x) => (y) {{ ["bad"] {statement} }}', k=constant)
    finding = only_finding(model, noise(*shape))
    assert (finding.node, says(finding, *facts)) == ("bad", True), finding
    with pytest.raises(ls.ModelError) as raised:
        ls.load(model).predict(noise(*shape))
    assert raised.value.finding.message == finding.message


def test_the_multiple_that_it_names_works():
    pool = "MaxPool<kernel_shape=[2,2], strides=[2,2]>"
    model = parse(
        f"""g (float[1,1,h,w] x) => (y) {{ a = {pool}(x)  b = {pool}(a)  c = {pool}(b)
            up = Resize(c, , twice)  y = Add(up, b) }}""",
        twice=np.float32([1, 1, 2, 2]),
    )
    assert says(only_finding(model, noise(1, 1, 44, 50)), "44×50", "multiple of 8: 48×56")
    assert not ls.check(model, noise(1, 1, 48, 56))


def test_the_first_nan_is_blamed_and_what_is_masked_is_not():
    model = parse("""g (float[3] x) => (y, z) {
        lost = Sqrt(x)  ok = IsNaN(lost)  z = Where(ok, x, lost)
        ["log"] a = Log(x)  b = Exp(a)  y = Add(b, x) }""")
    finding = only_finding(model, [1.0, -2, 3])
    assert (finding.node, says(finding, "logarithm", "-2 to 3", "`y` as NaN")) == ("log", True)
    assert ls.load(model).trace([1.0, -2, 3]).findings == [finding]


@pytest.mark.parametrize(
    ("dtype", "low"), [("float", -np.inf), ("float16", -np.inf), ("float16", -65504)]
)
def test_minus_infinity_in_an_attention_mask_is_no_fault(dtype, low):
    kind = np.float32 if dtype == "float" else np.float16
    text = f'g ({dtype}[3] x) => (y) {{ ["add"] m = Add(x, mask)  y = Softmax(m) }}'
    x = np.array([1, -90, 2], kind)
    assert not ls.check(parse(text, mask=np.array([0, low, 0], kind)), x)
    if low == -np.inf:  # With nothing left to attend to, it is one.
        assert says(only_finding(parse(text, mask=np.full(3, low, kind)), x), "`mask` holds inf")


def test_a_float16_overflow_that_the_cpu_hides():
    model = parse('g (float16[2] x) => (y) { ["square"] s = Mul(x, x)  y = Sqrt(s) }')
    x = np.float16([3, 400])
    finding = only_finding(model, x)
    assert (finding.node, finding.code, says(finding, "65504")) == (
        "square",
        "float16-overflow",
        True,
    )


def test_a_nan_in_a_loop_names_its_iteration():
    model = counting_loop()
    model.graph.node[0].attribute[0].g.node[1].CopyFrom(
        helper.make_node("Log", ["x"], ["next"], "log")
    )
    finding = only_finding(model, {"count": 5, "start": [9, 9]})
    assert (finding.node, says(finding, "iteration 3")) == ("log", True)


def test_an_output_that_only_the_optimiser_changes():
    model = parse("g (float[n,2] x) => (y) { a = Neg(x)  s = Shape(a)  y = ConstantOfShape(s) }")
    model.graph.value_info.append(helper.make_tensor_value_info("a", 1, [1, 2]))
    found = ls.check(model, noise(3, 2))
    assert [finding.code for finding in found] == ["stale-shape", "optimiser-changes-output"]
    assert says(found[1], "is 1×2, and unoptimised it is 3×2")


def test_the_table_has_the_limits_of_the_installed_runtime():
    limits = table()["limits"][installed()]
    newest = parse("g (float[1] x) => (y) { y = Neg(x) }", limits["opsets"][""], ir=limits["ir"])
    assert not ls.check(newest)
    newest.ir_version += 1
    newest.opset_import[0].version += 1
    assert [finding.code for finding in ls.check(newest)] == ["model-refused"] * 2


@pytest.mark.parametrize(
    ("statement", "options", "oldest", "words"),
    [
        ("y = Neg(x)", {"ir": 10}, "1.18.0", "IR version 10"),
        ("y = Neg(x)", {"opset": 20}, "1.17.0", "opset 20"),
        (
            "y = com.microsoft.MultiHeadAttention<num_heads=1, unidirectional=1>(x, x, x)",
            {"imports": MICROSOFT},
            "1.17.0",
            "`unidirectional`",
        ),
    ],
)
def test_another_release(statement, options, oldest, words):
    model = parse(f"g (float[1,2,4] x) => (y) {{ {statement} }}", **options)
    assert ls.check(model).oldest == f"onnxruntime {oldest} or later"
    assert says(only_finding(model, runtime="onnxruntime==1.16.3"), words, f"{oldest} or later")
    assert not ls.check(model, runtime=oldest)


@pytest.mark.parametrize("runtime", ["onnxruntime==1.9", "tensorrt", ""])
def test_an_unknown_release_is_misuse(cnn_path, runtime):
    with pytest.raises(ls.UsageError, match=r"from 1\.16\.0 on"):
        ls.check(cnn_path, runtime=runtime)


def test_a_library_supplies_a_custom_operator():
    text = "g (float[2] x) => (float[2] y, float[2] z) { y, z = ai.onnx.contrib.NegPos(x) }"
    model = parse(text, imports='"ai.onnx.contrib": 1')
    assert only_finding(model).code == "unknown-operator"
    with mock.patch.dict(os.environ):  # It would make every later process use a slow protobuf.
        onnxruntime_extensions = pytest.importorskip("onnxruntime_extensions")
    supplied = ls.load(model, libraries=onnxruntime_extensions.get_library_path())
    assert not ls.check(supplied)
    assert (
        supplied.trace([-1.0, 2])["y"].values
        == supplied.predict([-1.0, 2])["y"].tolist()
        == [-1, 0]
    )


def spoil(model, node, kind):
    """Each fault is at `node`, in a graph of 4×6 tensors."""

    def constant(array):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, "planted"))
        return "planted"

    def become(op, *more, **attributes):
        inputs = [node.input[0], *more]
        node.CopyFrom(helper.make_node(op, inputs, node.output, node.name, **attributes))

    {
        "dangling": lambda: become("Add", "nowhere"),
        "attribute": lambda: become("Tanh", gain=2.0),
        "operator": lambda: become("Frobnicate"),
        "types": lambda: become("Add", constant(np.ones(6, np.float16))),
        "broadcast": lambda: become("Mul", constant(noise(5))),
        "product": lambda: become("MatMul", constant(noise(7, 6))),
        "reshape": lambda: become("Reshape", constant(np.int64([5, 5]))),
        "index": lambda: become("Gather", constant(np.int64([0, 1, 2, 4]))),
        "nan": lambda: become("Add", constant(np.full(6, np.nan, "f"))),
    }[kind]()


@pytest.mark.parametrize("seed", range(45))
def test_a_fault_at_a_random_place_is_blamed_on_that_place(seed):
    random = np.random.default_rng(seed)
    steps = [
        f'["n{n}"] t{n + 1} = '
        + random.choice(
            [f"Tanh(t{n})", f"MatMul(t{n}, w)", f"Add(t{n}, t{random.integers(n + 1)})"]
        )
        for n in range(random.integers(3, 25))
    ]
    model = parse(
        f"g (float[4,6] t0) => (t{len(steps)}) {{ {' '.join(steps)} }}", w=noise(6, 6) / 3
    )
    assert not ls.check(model, noise(4, 6))
    node = model.graph.node[random.integers(len(steps))]
    kinds = [
        "dangling",
        "attribute",
        "operator",
        "types",
        "broadcast",
        "product",
        "reshape",
        "index",
        "nan",
    ]
    spoil(model, node, kinds[seed % len(kinds)])
    assert only_finding(model, noise(4, 6)).node == node.name


def test_the_command_checks_and_repairs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = small_cnn()
    model.graph.node[1].name = model.graph.node[0].name
    onnx.save(model, "net.onnx")
    (tmp_path / "page.onnx").write_text("<html>")
    assert [main(["check", name]) for name in ("net.onnx", "page.onnx", "absent.onnx")] == [1, 1, 2]
    assert "Repair on offer: Rename the repeats" in capsys.readouterr().out
    assert (
        main(["check", "net.onnx", "--repair", "good.onnx", "--runtime", "1.16.3", "--json"]) == 0
    )
    report = json.loads(capsys.readouterr().out)
    assert (report["findings"], report["repairs"]) == ([], ["Rename the repeats"])
    assert plain_run("good.onnx", {"image": noise(1, 3, 8, 8)})["logits"].shape == (1, 8)
    assert onnx.load("net.onnx") == model
