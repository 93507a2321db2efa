import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from builders import counting_loop, noise, parse, plain_run

from layerscope.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, cnn_path, photo_path):
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        assert main(line.split()) == status
        out, err = capsys.readouterr()
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out + err

    return command


def test_shapes_lists_every_tensor_and_how_the_picture_was_prepared(run):
    text = run("shapes cnn.onnx photo.png")
    assert "photo.png 90×60, letterboxed to 96×64" in text
    assert [
        line.split()[:3] for line in text.splitlines() if line.startswith(("low", "target"))
    ] == [
        ["low", "Relu", "1×16×32×48"],
        ["target", "Concat", "2"],
    ]


def test_picture_options_and_filters(run):
    result = run(
        "shapes cnn.onnx --scale 1 image=photo.png --size 32x16 --fit stretch -t image -t up --json"
    )
    image, up = result["tensors"]
    assert (image["shape"], up["shape"]) == ([1, 3, 16, 32], [1, 16, 16, 32])
    assert image["max"] > 100
    assert [t["name"] for t in run("shapes cnn.onnx --match RELU --json")["tensors"]] == [
        "skip",
        "low",
    ]


def test_inputs_by_position_by_name_and_as_literals(run):
    onnx.save(counting_loop(), "loop.onnx")
    np.save("count.npy", np.int64(3))
    np.save("start.npy", np.float32([1, 2]))
    for inputs in ("count.npy start.npy", "start.npy count=3", "count=3 start=[1,2]"):
        assert run(f"predict loop.onnx {inputs} --json")["outputs"][0]["values"] == [4, 5]


def test_text_inputs_and_a_picture_for_the_input_that_is_left(run):
    text = "g (string[n] s, float[1,3,h,w] a, float[1,3,h,w] b, float k) => (y) { y = Identity(s) }"
    onnx.save(parse(text), "four.onnx")
    result = run('shapes four.onnx s=["hi","there"] a=photo.png photo.png --json')
    assert [item["origin"] for item in result["inputs"]] == [
        "given",
        "picture",
        "picture",
        "made-up",
    ]
    assert result["tensors"][-1]["values"] == ["hi", "there"]


def test_json_stays_json_with_nan(run):
    onnx.save(parse("g (float[2] x) => (y) { y = Log(x) }"), "log.onnx")
    y = run("shapes log.onnx x=[-1,0] --json")["tensors"][1]
    assert (y["values"], y["nans"], y["infs"], y["mean"]) == (["nan", "-inf"], 1, 1, None)


def test_predict_saves_what_the_runtime_gives(run):
    feed = {"image": noise(1, 3, 8, 8)}
    np.savez("in.npz", **feed)
    assert "logits" in run("predict cnn.onnx in.npz -o out.npz")
    np.testing.assert_array_equal(
        np.load("out.npz")["logits"], plain_run("cnn.onnx", feed)["logits"]
    )


def test_truncate(run):
    assert "Saved cnn.truncated.onnx" in run("truncate cnn.onnx skip")
    assert "exists" in run("truncate cnn.onnx low", status=2)
    assert (
        run("truncate cnn.onnx low -o head.onnx --json")["nodes"]
        == len(onnx.load("head.onnx").graph.node)
        == 4
    )


def test_a_fault_in_the_model_exits_1(run):
    assert "Concat `/up/Concat` gets" in run("shapes cnn.onnx photo.png --size 8x13", status=1)
    for verb in ("shapes", "predict"):
        assert (
            run(f"{verb} cnn.onnx photo.png --size 8x13 --json", 1)["failure"]["node"]
            == "/up/Concat"
        )
    assert "as an ONNX model" in run("shapes photo.png", status=1)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "usage:"),
        ("cnn.onnx", "is no verb"),
        ("shapes", "MODEL"),
        ("shapes absent.onnx", "no file"),
        ("shapes cnn.onnx picture=photo.png", "no input `picture`"),
        ("shapes cnn.onnx photo.png photo.png", "2 inputs"),
        ("shapes cnn.onnx --order bgr", "is for pictures"),
        ("shapes cnn.onnx photo.png --scale 1/0", "--scale"),
        ("shapes cnn.onnx photo.png --scale 1e400", "--scale"),
        ("shapes ~nobody9/cnn.onnx", "no file"),
        ("truncate cnn.onnx skip -o .", "is a folder"),
        ("truncate cnn.onnx skip -o new/", "is a folder"),
        ("truncate cnn.onnx skipp", "`skip`"),
    ],
)
def test_misuse_exits_2(run, line, words):
    assert words in run(line, status=2)


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "layerscope", "shapes", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--order" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "layerscope.cli" in imported
    assert imported.isdisjoint({"numpy", "onnx", "onnxruntime", "PIL", "IPython"})
