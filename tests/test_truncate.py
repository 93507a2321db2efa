import numpy as np
import onnx
import pytest
from builders import counting_loop, load, noise, parse, plain_run, small_cnn
from test_load import large_tensors_everywhere, save_external
from test_trace import FUNCTIONS

import layerscope as ls
from layerscope.formats.onnx import saving

FEED = {"image": noise(1, 3, 8, 8)}


def assert_valid_and_faithful(model, at, feed, folder):
    path = model.truncate(at).save(folder / "head.onnx")
    onnx.checker.check_model(path, full_check=True)
    saved = onnx.load(path)
    wanted = {port.name for port in saved.graph.input}
    [got] = plain_run(path, {name: feed[name] for name in wanted & feed.keys()}).values()
    np.testing.assert_allclose(got, model.trace(feed)[at].numpy(), 1e-4, 1e-5)
    return saved


@pytest.mark.parametrize("at", ["image", "skip", "/up/Resize", "target", "flat", "logits"])
def test_a_cut_at_any_tensor_or_node(at, cnn_path, tmp_path):
    assert_valid_and_faithful(ls.load(cnn_path), at, FEED, tmp_path)


def test_only_what_is_needed_stays_and_the_file_stands_alone(tmp_path):
    head = ls.load(save_external(tmp_path / "source")).truncate("low", "skip")
    assert head.predict(FEED)["low"].shape == (1, 16, 4, 4)
    path = head.save(tmp_path / "head.onnx")
    (tmp_path / "source" / "weights.bin").unlink()
    saved = onnx.load(path).graph
    assert [node.name for node in saved.node] == [node.name for node in small_cnn().graph.node[:4]]
    assert [tensor.name for tensor in saved.initializer] == ["w0", "w1"]
    assert list(plain_run(path, FEED)) == ["low", "skip"]
    assert plain_run(path, {"image": noise(1, 3, 20, 10)})["low"].shape == (1, 16, 10, 5)


def test_subgraphs_keep_what_they_capture(tmp_path):
    model = ls.load(large_tensors_everywhere().SerializeToString())
    assert_valid_and_faithful(model, "y", {"x": noise(2048), "c": np.array(True)}, tmp_path)


def test_a_cut_inside_a_function(tmp_path):
    model = load(FUNCTIONS, imports='"local": 1')
    assert_valid_and_faithful(model, "two/inner/leaky", {"x": np.float32([-8, 0, 8])}, tmp_path)


def test_unused_inputs_go_and_metadata_stays(tmp_path):
    proto = parse("g (float[2] a, float[2] b) => (y) { half = Neg(a)  y = Add(half, b) }")
    onnx.helper.set_model_props(proto, {"labels": "cat"})
    saved = assert_valid_and_faithful(ls.load(proto), "half", {"a": noise(2)}, tmp_path)
    assert [port.name for port in saved.graph.input] == ["a"]
    assert saved.metadata_props == proto.metadata_props


def test_an_old_model_keeps_its_weights_among_its_inputs(tmp_path):
    text = "g (float[2] x, float[2] w, float[2] v) => (y) { a = Add(x, w)  y = Add(a, v) }"
    model = load(text, opset=7, ir=3, w=noise(2), v=noise(2))
    assert assert_valid_and_faithful(model, "a", {"x": noise(2)}, tmp_path).ir_version == 3
    unlisted = load("g (float[2] x) => (y) { y = Add(x, w) }", opset=7, ir=3, w=noise(2))
    assert_valid_and_faithful(unlisted, "y", {"x": noise(2)}, tmp_path)


def test_where_inference_gives_up_a_run_supplies_the_type(tmp_path):
    text = "g (float[n,2] x) => (y) { gelu = com.microsoft.Gelu(x)  y = Neg(gelu) }"
    model = load(text, imports='"com.microsoft": 1')
    assert_valid_and_faithful(model, "gelu", {"x": noise(3, 2)}, tmp_path)
    assert model.truncate("gelu").outputs[0].shape == (None, None)


def test_a_broken_model_can_be_cut_before_its_fault(tmp_path):
    text = "g (float[2] x) => (z) { b = Abs(a)  a = Neg(x)  y = v.Odd(b)  z = Add(y, gone) }"
    model = load(text, imports='"v": 1')
    assert_valid_and_faithful(model, "b", {"x": noise(2)}, tmp_path)
    with pytest.raises(ls.ModelError, match="`gone`"):
        model.truncate("z")


def test_an_output_of_unknown_type_is_not_saved_in_silence(tmp_path):
    text = "g (float[6] x, int64[k] to) => (y) { r = Reshape(x, to)  y = Neg(r) }"
    model = load(text)
    with pytest.raises(ls.UsageError, match="dtype and rank of `r`"):
        model.truncate("r")
    assert model.truncate("r", untyped=True).outputs[0].shape is None
    feed = {"x": noise(6), "to": np.int64([2, 3])}
    model.trace(feed)
    assert_valid_and_faithful(model, "r", feed, tmp_path)
    listed = load("g (seq(float[2]) s) => (n) { n = SequenceLength(s) }").truncate("s")
    onnx.checker.check_model(listed.save(tmp_path / "listed.onnx"))


def test_a_stale_declared_output_gives_way_to_inference(tmp_path):
    model = load("g (float[2] x) => (float[1] y) { y = Neg(x) }")
    assert_valid_and_faithful(model, "y", {"x": noise(2)}, tmp_path)


def test_past_protobufs_limit_the_weights_go_beside_the_model(cnn_path, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "PROTOBUF_LIMIT", 5000)
    assert_valid_and_faithful(ls.load(cnn_path), "low", FEED, tmp_path)
    assert (tmp_path / "head.onnx.data").stat().st_size == 16 * 16 * 9 * 4


def test_what_lives_in_a_loop_cannot_be_an_output():
    with pytest.raises(ls.UsageError, match="only inside Loop `loop`"):
        ls.load(counting_loop()).truncate("increment")


def test_a_save_loses_nothing(cnn_path, tmp_path):
    original = cnn_path.read_bytes()
    head = ls.load(cnn_path).truncate("low")
    with pytest.raises(ls.UsageError, match="original model"):
        head.save(cnn_path)
    with pytest.raises(ls.UsageError, match="Cannot write"):
        head.save(tmp_path / "absent" / "head.onnx")
    assert cnn_path.read_bytes() == original

    (tmp_path / "earlier.onnx").write_bytes(b"earlier work")
    cnn_path.write_bytes(b"")
    with pytest.raises(ls.ModelError, match="has changed"):
        head.save(tmp_path / "earlier.onnx")
    assert (tmp_path / "earlier.onnx").read_bytes() == b"earlier work"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["cnn.onnx", "earlier.onnx"]
