import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from builders import counting_loop, load, needs, noise, parse, plain_run, small_cnn

import layerscope as ls


def test_every_tensor_matches_plain_onnxruntime():
    proto, feed = small_cnn(), {"image": noise(1, 3, 96, 128)}
    trace = ls.load(proto).trace(feed)
    names = [node.output[0] for node in proto.graph.node if node.op_type != "Constant"]
    assert list(trace) == ["image", *names]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names[:-1])
    for name, want in plain_run(proto, feed).items():
        got = trace[name]
        assert (got.shape, got.dtype, got.zeros) == (want.shape, want.dtype, (want == 0).sum())
        wide = want.astype(float)
        expected = [wide.min(), wide.max(), wide.mean(), wide.std()]
        np.testing.assert_allclose([got.min, got.max, got.mean, got.std], expected, 1e-4, 1e-4)
        np.testing.assert_allclose(got.numpy(), want, 1e-4, 1e-4)
    assert trace.failure is None
    assert trace["target"].values == [1, -1]
    assert trace["stem"].values is None


def test_layers_match_torch(tmp_path):
    torch = pytest.importorskip("torch")

    torch.manual_seed(0)
    nn = torch.nn
    net = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(392, 5)
    )
    activation = example = torch.rand(2, 3, 16, 16, requires_grad=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(net, (example,), tmp_path / "net.onnx", dynamo=False, opset_version=17)
    model = ls.load(tmp_path / "net.onnx")
    trace = model.trace(example)
    for layer, node in zip(net, model.nodes, strict=True):
        activation = layer(activation)
        np.testing.assert_allclose(trace[node.name].numpy(), activation.detach(), atol=1e-5)
    np.testing.assert_array_equal(trace["0.weight"].numpy(), net[0].weight.detach())


def test_weights_and_constants_can_be_looked_up_but_are_not_listed():
    trace = ls.load(small_cnn()).trace()
    assert {"w1", "rest"}.isdisjoint(list(trace))
    assert trace["rest"].values == [-1]
    assert trace["w1"].std == pytest.approx((noise(16, 16, 3, 3, seed=1) / 10).std(), 1e-5)


def test_nan_and_inf_are_counted_apart():
    model = load("g (float[n] x) => (y) { y = Log(x) }")
    for copies in (1, 1000):
        y = model.trace(np.tile(np.float32([-1, 0, 0, 1, np.e]), copies))["y"]
        assert (y.nans, y.infs, y.zeros) == (copies, 2 * copies, copies)
        assert (y.min, y.max, y.mean, y.std) == pytest.approx((0, 1, 0.5, 0.5))
    assert model.trace(np.float32([-1]))["y"].mean is None
    assert model.trace(np.float32([]))["y"].shape == (0,)


def test_float16_overflow_shows_although_the_cpu_goes_on_in_float32():
    model = load("g (float16[1] x) => (y) { square = Mul(x, x)  y = Sqrt(square) }")
    square = model.trace(np.float16([300]))["square"]
    assert (square.dtype, square.infs) == (np.float16, 1)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "int4", "uint4"])
@needs("onnxruntime", "1.23")
def test_types_that_numpy_lacks(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    model = load(
        f"g (float[n] x) => (z) {{ y = Cast<to={code}>(x)  z = Cast<to=1>(y) }}", opset=23, ir=11
    )
    for count in (5, 1001):
        x = np.arange(count, dtype=np.float32) % 7 - (0 if name == "uint4" else 3)
        y = model.trace(x)["y"]
        assert (y.dtype, y.min, y.max) == (dtype, x.min(), x.max())
        np.testing.assert_array_equal(y.numpy().astype(np.float32), x)


@needs("onnxruntime", "1.25")
def test_a_value_that_no_tap_may_see_is_reported():
    text = "g (float[3] x) => (z) { y = Cast<to=26>(x)  z = Cast<to=1>(y) }"
    trace = load(text, opset=25, ir=13).trace([1, 0, -1])
    assert (trace.failure, trace["z"].values) == (None, [1, 0, -1])
    with pytest.raises(KeyError, match="no tap"):
        trace["y"]


def test_a_loop_has_its_iterations():
    trace = ls.load(counting_loop()).trace({"count": 3, "start": [0, 10]})
    assert [step.values for step in trace["next"].iterations] == [[1, 11], [2, 12], [3, 13]]
    assert trace["next"].values == trace["end"].values == [3, 13]
    assert trace["end"].iterations == ()


def test_a_long_loop_keeps_the_first_iterations_the_first_bad_one_and_the_last():
    model = load(
        """g (int64 count, float[n] start) => (end) {
            end = Loop(count, , start) <body = b (int64 i, bool go, float[n] x)
                                            => (bool on, float[n] y) {
                on = Identity(go)  y = Add(x, x) }>
        }"""
    )
    for size in (2, 100):
        y = model.trace({"count": 5000, "start": np.ones(size, np.float32)})["y"]
        assert [step.iteration for step in y.iterations] == [*range(100), 127, 4999]  # 2**128
        assert (y.iteration, y.infs) == (4999, size)
        np.testing.assert_array_equal(y.iterations[9].numpy(), np.full(size, 2**10))


def test_scan_and_nested_branches():
    model = load(
        """g (float[1] zero, float[4,1] rows) => (total, sizes) {
            total, sizes = Scan(zero, rows) <num_scan_inputs=1,
              body = b (float[1] sum, float[1] row) => (float[1] more, float[1] size) {
                more = Add(sum, row)
                negative = Less(row, zero)
                size = If(negative) <then_branch = t () => (float[1] up) { up = Neg(row) },
                                     else_branch = e () => (float[1] same) { same = Identity(row) }>
            }>
        }"""
    )
    trace = model.trace({"zero": [0], "rows": [[1], [-2], [3], [-4]]})
    assert [step.values for step in trace["more"].iterations] == [[1], [-1], [2], [-2]]
    assert [step.values for step in trace["up"].iterations] == [[2], [4]]


def test_a_branch_that_did_not_run_is_absent():
    trace = load(
        """g (bool c, float[1] x) => (y) {
            y = If(c) <then_branch = t () => (float[1] a) { a = Neg(x) },
                       else_branch = e () => (float[1] b) { b = Abs(x) }> }"""
    ).trace({"c": False, "x": [-2]})
    assert ("a" in trace, trace.get("a"), trace["b"].values) == (False, None, [2])
    with pytest.raises(KeyError, match="did not go through"):
        trace["a"]


FUNCTIONS = """
    g (float[3] x) => (float[3] y, float[3] same) {
        ["one"] a = local.Block<slope=0.5>(x)
        ["two"] y, same = local.Outer(a)
    }
    <domain: "local", opset_import: ["": 18]>
    Block <slope: float = 0.25> (p, top) => (q) {
        leaky = LeakyRelu<alpha: float = @slope>(p)
        q = Clip(leaky, , top)
    }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Outer (p) => (r, s) {
        limit = Constant<value_float=1.0>()
        ["inner"] r = local.Block(p, limit)
        s = Identity(r)
    }"""


def test_each_call_of_a_function_has_its_own_tensors():
    proto, feed = parse(FUNCTIONS, imports='"local": 1'), {"x": np.float32([-8, 0, 8])}
    model = ls.load(proto)
    trace = model.trace(feed)
    assert trace["one/leaky"].values == [-4, 0, 8]
    assert trace["two/inner/leaky"].values == trace["leaky"].values == [-1, 0, 8]
    assert list(trace) == ["x", "one/leaky", "a", "leaky", "y", "same"]
    assert trace["y"].values == plain_run(proto, feed)["y"].tolist() == [-1, 0, 1]
    slopes = [node.attributes["alpha"] for node in model.nodes if node.op == "LeakyRelu"]
    assert slopes == [0.5, 0.25]


def test_strings_sequences_and_optionals_have_a_summary():
    trace = load(
        """g (string[n] words, float[4,2] x) => (joined, got) {
            joined = StringConcat(words, words)
            parts = SplitToSequence(x)
            maybe = Optional(parts)
            again = OptionalGetElement(maybe)
            got = ConcatFromSequence<axis=1>(again)
        }""",
        opset=20,
    ).trace({"words": ["né", "b"] * 50, "x": noise(4, 2)})
    joined, parts = trace["joined"], trace["parts"]
    assert (joined.summary, joined.mean) == ("string 100", None)
    assert joined.numpy().tolist() == ["néné", "bb"] * 50
    assert "'néné'" in repr(joined)
    assert (parts.summary, parts.shape, parts.mean) == ("sequence of 4 tensors", (4,), None)
    np.testing.assert_array_equal(np.concatenate(parts.numpy()), noise(4, 2))
    assert (trace["maybe"].summary, trace["again"].kind) == ("filled optional", "sequence")
    assert trace.findings == []


def test_classical_models_with_maps():
    proto = parse(
        """g (map(string, float) features) => (label, seq(map(int64, float)) chances) {
            row = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(features)
            label, scores = ai.onnx.ml.LinearClassifier<classlabels_ints=[0, 1],
                coefficients=[1.0, 0.0, 0.0, 1.0], intercepts=[0.0, 0.0]>(row)
            chances = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(scores)
        }""",
        imports='"ai.onnx.ml": 1',
    )
    model, features = ls.load(proto), {"a": 1.0, "b": 3.0}
    want = plain_run(proto, {"features": features})
    trace = model.trace(features)
    assert (trace["features"].summary, trace["chances"].summary) == (
        "map of 2 keys",
        "sequence of 1 map",
    )
    assert trace["chances"].numpy() == model.predict(features)["chances"] == want["chances"]


def test_strings_arrive_whole():
    words = ["a\0b", "", "é"]
    assert load("g (string[3] x) => (y) { y = Identity(x) }").trace(words)["y"].values == words


def test_an_empty_sequence_as_input():
    model = load(
        "g (seq(float[2]) cache, float[2] x) => (more) { more = SequenceInsert(cache, x) }"
    )
    assert model.trace({"cache": [], "x": [1, 2]})["more"].numpy()[0].tolist() == [1, 2]


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_a_fetched_value_is_the_one_that_was_traced_despite_randomness(dtype):
    model = load(
        f"""g ({dtype}[4000] x) => (picked) {{
            draw = RandomNormalLike(x)
            high = Greater(draw, x)
            picked = NonZero(high)
        }}"""
    )
    first, second = model.trace(), model.trace()
    assert first["draw"].mean != second["draw"].mean
    for trace in (first, second):
        assert trace["picked"].numpy().shape == trace["picked"].shape
        assert trace["draw"].numpy().astype(float).mean() == pytest.approx(
            trace["draw"].mean, abs=1e-6
        )


def test_neither_the_input_nor_a_fetched_copy_can_change_a_trace():
    x = np.ones(1000, np.float32)
    trace = load("g (float[n] x) => (y) { y = Neg(x) }").trace(x)
    x[:] = 5
    trace["y"].numpy()[:] = 7
    trace["x"].numpy()[:] = 7
    assert (trace["y"].numpy() == -1).all()
    assert (np.asarray(trace["x"]) == 1).all()


def test_stale_stored_shapes_do_not_mislead():
    model = load(
        "g (float[n] x) => (float[2] y) <float[2] a> { a = Neg(x)  b = Abs(a)  y = Neg(b) }"
    )
    assert model.trace(noise(7))["y"].shape == (7,)


def test_predict_gives_what_the_runtime_gives(tmp_path):
    feed = {"image": noise(1, 3, 32, 32)}
    out = ls.load(small_cnn()).predict(feed)
    assert list(out) == ["logits"]
    np.testing.assert_array_equal(out["logits"], plain_run(small_cnn(), feed)["logits"])
    np.testing.assert_array_equal(np.load(out.save(tmp_path / "out.npz"))["logits"], out["logits"])


def test_reprs_read_well_and_keep_names_as_text():
    proto = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    proto.graph.node[0].output[0] = proto.graph.output[0].name = name = "<img src=x>\x1b[2J"
    model = ls.load(proto)
    trace = model.trace([1, 2])
    for result in (model, trace, trace[name], model.predict([1, 2])):
        assert "<img src=x>\\x1b[2J" in repr(result)
        assert "&lt;img src=x&gt;" in result._repr_html_()
        assert "<img" not in result._repr_html_()
    assert repr(trace["x"]) == "x: float32 2, [1, 2]"
