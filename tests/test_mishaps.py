"""Whatever goes wrong around a run ends in a clear message, and leaves nothing behind."""

import os

import numpy as np
import onnx
import pytest
from builders import noise, parse, plain_run, small_cnn
from coreml_builders import two_layers
from processes import confined

import layerscope as ls

FEED = {"image": noise(1, 3, 8, 8)}


def changed_cnn():
    proto = small_cnn()
    proto.graph.initializer[1].raw_data = noise(16, 16, 3, 3, seed=9).tobytes()
    return proto


def test_a_run_that_is_out_of_memory(tmp_path):
    text = "g (int64[1] size) => (y) { big = ConstantOfShape(size)  y = ReduceMax(big) }"
    onnx.save(parse(text), tmp_path / "m.onnx")
    failure, raised, after = confined(
        tmp_path,
        "model = ls.load('m.onnx'); print(model.trace([2**30]).failure.to_json())",
        "model.predict([2**30])",
        "print(model.trace([2])['big'].values)",
        memory=1 << 30,
    )
    assert "'out-of-memory'" in failure
    assert "ConstantOfShape_0" in raised
    assert "4.295 GB" in raised
    assert after == "[0.0, 0.0]"


def test_a_full_disk_during_any_save_keeps_the_older_file(tmp_path, cnn_path, photo_path):
    two_layers().save(str(tmp_path / "net.mlpackage"))
    two_layers(seed=1).save(str(tmp_path / "old.mlpackage"))
    for name in ("old.onnx", "old.json", "old.npz", "old.svg"):
        (tmp_path / name).write_text("older")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = contents()
    told = confined(
        tmp_path,
        "model = ls.load('cnn.onnx'); model.save('old.onnx')",
        "model.save('new.onnx')",
        "ls.load('net.mlpackage').save('old.mlpackage')",
        "ls.snapshot(model).save('old.json')",
        "model.truncate('low').predict().save('old.npz')",
        "model.svg('old.svg')",
        file_size=1000,
    )
    assert [line.startswith("UsageError: Cannot write `") for line in told] == [True] * 6
    assert contents() == before


def test_a_full_temporary_folder(tmp_path, cnn_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    told = confined(
        tmp_path,
        "ls.load(open('cnn.onnx', 'rb').read())",
        "import onnx; ls.load(onnx.load('cnn.onnx'))",
        "ls.compare('cnn.onnx', 'cnn.onnx')",
        file_size=1000,
    )
    assert [f"temporary folder `{scratch}`" in line for line in told] == [True] * 3
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("rewrite", [changed_cnn().SerializeToString(), b""], ids=["new", "cut"])
@pytest.mark.parametrize("how", ["step", "trace"])
def test_a_file_rewritten_in_mid_run(cnn_path, rewrite, how):
    model = ls.load(cnn_path)

    def run():
        if how == "trace":  # A listener first hears of a run once its inputs are prepared.
            model.tracer(FEED, [lambda *_: cnn_path.write_bytes(rewrite)]).run()
        else:
            for _ in model.step(FEED, at="skip"):
                cnn_path.write_bytes(rewrite)

    with pytest.raises(ls.ModelError, match="has changed"):
        run()


def test_a_link_turned_to_a_newer_file(tmp_path, cnn_path):
    onnx.save(changed_cnn(), tmp_path / "newer.onnx")
    (link := tmp_path / "latest.onnx").symlink_to(cnn_path)
    model = ls.load(link)
    link.unlink()
    link.symlink_to("newer.onnx")
    with pytest.raises(ls.ModelError, match="has changed"):
        model.predict(FEED)
    expected = plain_run(changed_cnn(), FEED)["logits"]
    np.testing.assert_allclose(ls.load(link).predict(FEED)["logits"], expected, 1e-5)


def test_a_model_without_large_weights_may_go_but_not_change(tmp_path):
    onnx.save(parse("g (float[1] x) => (y) { y = Neg(x) }"), path := tmp_path / "m.onnx")
    model = ls.load(path)
    path.unlink()
    assert model.predict([1])["y"] == -1
    onnx.save(parse("g (float[1] x) => (y) { y = Relu(x) }"), path)
    with pytest.raises(ls.ModelError, match="has changed"):
        model.trace([1])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_files_and_workers_alone():
    model = ls.load(small_cnn())
    expected = model.predict(FEED)["logits"]
    if not (child := os.fork()):
        status = 1
        try:
            status = int((model.predict(FEED)["logits"] != expected).any())
            model.source._weights.files._keeper = None
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_allclose(model.trace(FEED)["logits"].numpy(), expected, 1e-4)
