import os
import random
import tracemalloc

import numpy as np
import onnx
import pytest
from builders import load, noise, parse, plain_run, small_cnn
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

import layerscope as ls
from layerscope.formats.onnx.proto import is_external, stored_tensors
from layerscope.formats.onnx.skeleton import parse_skeleton

FEED = {"image": noise(1, 3, 8, 8)}


def assert_runs_like(model, proto, feed=FEED):
    for name, want in plain_run(proto, feed).items():
        np.testing.assert_array_equal(model.predict(feed)[name], want)
        np.testing.assert_allclose(model.trace(feed)[name].numpy(), want, rtol=1e-4, atol=1e-5)


def save_external(folder):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(small_cnn(), path, save_as_external_data=True, location="weights.bin")
    return path


@pytest.mark.parametrize("kind", ["str", "path", "bytes", "proto"])
def test_each_kind_of_source(kind, cnn_path):
    sources = {"str": str(cnn_path), "path": cnn_path, "bytes": cnn_path.read_bytes()}
    model = ls.load(sources.get(kind) or small_cnn())
    [port] = model.inputs
    assert (port.name, port.shape, port.dtype) == ("image", (1, 3, "height", "width"), np.float32)
    assert [(p.name, p.shape) for p in model.outputs] == [("logits", (1, 8))]
    down = model.nodes[2]
    assert (down.name, down.op, down.inputs, down.outputs) == (
        "/down/conv/Conv",
        "Conv",
        ["skip", "w1"],
        ["down"],
    )
    assert down.attributes == {"pads": [1, 1, 1, 1], "strides": [2, 2]}
    assert_runs_like(model, small_cnn())


def test_a_proto_is_neither_changed_nor_followed():
    proto = small_cnn()
    model = ls.load(proto)
    assert proto == small_cnn()
    proto.graph.initializer[1].raw_data = bytes(len(proto.graph.initializer[1].raw_data))
    assert_runs_like(model, small_cnn())


def large_tensors_everywhere():
    proto = parse(
        """g (float[2048] x, bool c) => (float[2048] y) {
            k = Constant<value = float[1] {0}>()
            a = Add(x, k)
            b = Add(a, typed)
            d = local.Shift(b)
            y = If(c) <then_branch = t () => (float[2048] r) { r = Add(d, inner) },
                       else_branch = e () => (float[2048] s) { s = Identity(d) }>
        }
        <domain: "local", opset_import: ["": 18]>
        Shift (p) => (q) { v = Constant<value = float[1] {0}>()  q = Add(p, v) }""",
        imports='"local": 1',
    )
    proto.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(noise(2048, seed=1)))
    proto.functions[0].node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(noise(2048, seed=2)))
    proto.graph.initializer.append(helper.make_tensor("typed", 1, [2048], noise(2048, seed=3)))
    branch = proto.graph.node[-1].attribute[0].g
    branch.initializer.append(numpy_helper.from_array(noise(2048, seed=4), "inner"))
    return proto


def test_large_tensors_stay_in_the_file_wherever_they_are():
    proto = large_tensors_everywhere()
    skeleton = parse_skeleton(proto.SerializeToString(), "here")
    assert [is_external(tensor) for tensor in stored_tensors(skeleton)] == [True] * 4
    assert skeleton.ByteSize() < 1000
    model = ls.load(proto.SerializeToString())
    assert_runs_like(model, proto, {"x": noise(2048), "c": np.array(True)})
    np.testing.assert_array_equal(model.trace()["typed"].numpy(), noise(2048, seed=3))


@pytest.mark.parametrize("convert", [lambda proto: proto, lambda proto: proto.SerializeToString()])
def test_a_long_list_that_shape_inference_reads_stays_in_place(convert):
    outputs = ", ".join(f"p{n}" for n in range(600))
    text = f"g (float[600] x) => (float[1] p599) {{ {outputs} = Split(x, sizes) }}"
    proto = parse(text, sizes=np.ones(600, np.int64))
    assert_runs_like(ls.load(convert(proto)), proto, {"x": noise(600)})


def test_opening_reads_no_weights(tmp_path):
    path = tmp_path / "wide.onnx"
    onnx.save(parse("g (float[1,4096] x) => (y) { y = MatMul(x, w) }", w=noise(4096, 2048)), path)
    ls.load(path)
    tracemalloc.start()
    model = ls.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 100
    assert model.nodes[0].reads[1].shape == (4096, 2048)


def test_damaged_bytes_parse_as_protobuf_does_or_are_refused():
    whole = large_tensors_everywhere().SerializeToString()
    randomness = random.Random(0)
    refused = 0
    for _ in range(300):
        data = bytearray(
            whole[: randomness.choice([len(whole), randomness.randrange(1, len(whole))])]
        )
        data[randomness.randrange(min(len(data), 200))] = randomness.randrange(256)
        try:
            skeleton = parse_skeleton(bytes(data), "here")
        except (DecodeError, ls.ModelError):
            refused += 1
            continue
        full = onnx.ModelProto.FromString(bytes(data))
        assert [n.output for n in skeleton.graph.node] == [n.output for n in full.graph.node]
    assert 100 < refused < 300


def test_external_data(tmp_path):
    assert_runs_like(ls.load(save_external(tmp_path)), small_cnn())


def test_a_hugging_face_cache_of_links(tmp_path):
    real = save_external(tmp_path / "blobs")
    snapshot = tmp_path / "snapshots"
    snapshot.mkdir()
    for name, blob in (("model.onnx", "1f0c"), ("weights.bin", "9be2")):
        (snapshot / name).symlink_to((real.parent / name).rename(real.parent / blob))
    assert_runs_like(ls.load(snapshot / "model.onnx"), small_cnn())


@pytest.mark.parametrize(
    ("damage", "code"),
    [(os.remove, "external-data-missing"), (lambda f: os.truncate(f, 2000), "external-data-short")],
)
def test_damaged_external_data_still_opens(tmp_path, damage, code):
    path = save_external(tmp_path)
    damage(tmp_path / "weights.bin")
    model = ls.load(path)
    trace = model.trace(FEED)
    assert trace.failure.code == code
    assert "weights.bin" in trace.failure.message
    assert ("skip" in trace) == (code == "external-data-short")
    with pytest.raises(ls.ModelError, match=r"weights\.bin"):
        model.predict(FEED)


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_cannot_reach_other_files(tmp_path, how):
    path = save_external(tmp_path / "model")
    elsewhere = (path.parent / "weights.bin").rename(tmp_path / "private.bin")
    (path.parent / "link.bin").symlink_to(elsewhere)
    location = {"relative": "../private.bin", "absolute": str(elsewhere), "link": "link.bin"}[how]
    proto = onnx.load(path, load_external_data=False)
    for tensor in filter(is_external, proto.graph.initializer):
        tensor.external_data[0].value = location
    path.write_bytes(proto.SerializeToString())
    model = ls.load(path)
    trace = model.trace(FEED)
    assert trace.failure.code == "external-data-outside"
    for read in (
        trace["w0"].numpy,
        lambda: model.predict(FEED),
        lambda: model.save(tmp_path / "o"),
    ):
        with pytest.raises(ls.ModelError, match="outside its folder"):
            read()


def test_a_rewritten_file_gives_no_stale_values(cnn_path):
    model = ls.load(cnn_path)
    trace = model.trace(FEED)
    proto = small_cnn()
    proto.doc_string = "exported again"
    onnx.save(proto, cnn_path)
    for use in (model.trace, model.predict, trace["up"].numpy, trace["w1"].numpy):
        with pytest.raises(ls.ModelError, match="has changed"):
            use()


def test_over_two_gigabytes(tmp_path):
    rows = 300_000  # Two tables of 1.2 GB each, in a sparse file.
    proto = parse(
        """g (int64[1] row) => (float[1,1000] y) {
            a = Gather(first, row)  b = Gather(second, row)  y = Add(a, b) }"""
    )
    with open(tmp_path / "tables.bin", "wb") as file:
        for at, name in enumerate(["first", "second"]):
            table = proto.graph.initializer.add(
                name=name, data_type=1, dims=[rows, 1000], data_location=1
            )
            for key, value in {"location": "tables.bin", "offset": at * rows * 4000}.items():
                table.external_data.add(key=key, value=str(value))
            file.seek(((at + 1) * rows - 1) * 4000)
            file.write(np.full(1000, at + 1, np.float32).tobytes())
    (tmp_path / "huge.onnx").write_bytes(proto.SerializeToString())
    model, feed = ls.load(tmp_path / "huge.onnx"), {"row": [rows - 1]}
    assert model.trace(feed)["y"].mean == 3
    assert (model.predict(feed)["y"] == 3).all()


def test_old_models_list_their_weights_as_inputs():
    text = "g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }"
    model = load(text, opset=7, ir=3, w=np.float32([1, 2]))
    assert [port.name for port in model.inputs] == ["x"]
    assert model.trace([1, 1])["y"].values == [2, 3]


def test_a_default_input_can_be_replaced():
    model = load("g (float[2] x, float[2] w) => (y) { y = Add(x, w) }", w=np.float32([1, 2]))
    feed = {"x": [1, 1], "w": [5, 5]}
    assert model.trace(feed)["y"].values == model.predict(feed)["y"].tolist() == [6, 6]
    assert model.trace(feed)["w"].values == [5, 5]


def test_ids_are_unique_and_lookups_follow_their_order():
    model = load(
        """g (float[2] x, bool c) => (y) {
            ["twin"] a = Neg(x)
            ["twin"] b = Abs(a)
            ["a"] d = Relu(b)
            e = Exp(d)
            y = If(c) <then_branch = t () => (float[2] r) { ["twin"] r = Neg(e) },
                       else_branch = f () => (float[2] r) { ["twin"] r = Abs(e) }>
        }"""
    )
    everything = [*model.nodes, *model.source.graph.values]
    assert len({item.id for item in everything}) == len(everything) == 7 + 9
    assert [node.name for node in model.nodes] == [
        "twin",
        "twin",
        "a",
        "Exp_3",
        "If_4",
        "twin",
        "twin",
    ]
    trace = model.trace({"x": [1, 2], "c": True})
    assert trace["a"].node.op == "Neg"  # the tensor, not the node of that name
    assert trace["twin"].name == "a"
    assert [trace[node.id].name for node in model.nodes[:3]] == ["a", "b", "d"]
    assert trace["r"].id == "If_4/then_branch/r"  # the one that ran
    assert trace["r"].max < 0


def test_a_miss_suggests_near_names(cnn_path):
    with pytest.raises(KeyError, match=r"`joind`.*`joined`"):
        ls.load(cnn_path).trace(FEED)["joind"]


def test_unsorted_nodes():
    proto = small_cnn()
    nodes = list(proto.graph.node)
    random.Random(0).shuffle(nodes)
    del proto.graph.node[:]
    proto.graph.node.extend(nodes)
    with pytest.raises(onnx.checker.ValidationError):
        onnx.checker.check_model(proto)
    assert_runs_like(ls.load(proto), small_cnn())


@pytest.mark.parametrize(
    "content",
    [b"", b"version https://git-lfs.github.com/spec/v1\n", b"<!DOCTYPE html><html>", b"\x08\x07"],
)
def test_what_is_no_model_says_so(tmp_path, content):
    (tmp_path / "not.onnx").write_bytes(content)
    with pytest.raises(ls.ModelError, match=r"not\.onnx") as raised:
        ls.load(tmp_path / "not.onnx")
    assert raised.value.finding.code == "not-a-model"


@pytest.mark.parametrize("name", [b"joined", b"strides", b"height", b"Resize"])
def test_a_name_that_is_not_utf8_is_explained(name):
    with pytest.raises(ls.ModelError, match="not UTF-8"):
        ls.load(small_cnn().SerializeToString().replace(name, b"\xff" + name[1:]))


def test_a_remark_that_is_not_utf8_does_no_harm():
    proto = small_cnn()
    proto.graph.node[0].doc_string = "caf?"
    onnx.helper.set_model_props(proto, {"author": "caf?"})
    model = ls.load(proto.SerializeToString().replace(b"caf?", b"caf\xe9"))
    assert model.source.metadata == {"author": "caf\ufffd"}
    assert_runs_like(model, proto)


def test_misuse(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        ls.load(tmp_path / "absent.onnx")
    with pytest.raises(ls.UsageError, match="folder"):
        ls.load(tmp_path)
    with pytest.raises(ls.UsageError, match="not a dict"):
        ls.load({})


def test_functions_that_never_end_or_explode_are_refused():
    def function(name, body):
        return f'<domain: "f", opset_import: ["": 18, "f": 1]> {name} (a) => (b) {{ {body} }}'

    main = "g (float[1] x) => (y) { y = f.F0(x) }"
    with pytest.raises(ls.ModelError, match="calls itself"):
        load(main + function("F0", "b = f.F0(a)"), imports='"f": 1')
    doubling = [function(f"F{n}", f"t = f.F{n + 1}(a) b = f.F{n + 1}(t)") for n in range(40)]
    with pytest.raises(ls.ModelError, match="over 2,000,000 nodes"):
        load(main + "".join(doubling), imports='"f": 1')
