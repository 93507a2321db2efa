"""Sweeps, in this process, in others, and on a Dask cluster."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from builders import parse
from distributed import Client
from PIL import Image
from torch import nn
from torch_builders import example, in_form, made

import layerscope as ls
from layerscope.api import progress
from layerscope.cli import main

PLAIN = parse("g (float[1,3,8,8] x) => (y) { y = Identity(x) }")
CLIPPED = parse('g (float[1,3,8,8] x) => (y) { ["clip"] y = Min(x, top) }', top=np.float32(0.5))
LEVELS = {"a.png": 200, "b.JPG": 50, "deep/c.png": 255, "d.png": 150}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "photos/deep").mkdir(parents=True)
    for name, level in LEVELS.items():
        Image.new("L", (8, 8), level).save(tmp_path / "photos" / name)
    for name in ("broken.png", "._a.png", "notes.txt"):
        (tmp_path / "photos" / name).write_text("not a picture")
    return tmp_path / "photos"


@pytest.fixture(params=["none", "threads", "processes", "dask"])
def executor(request):
    if request.param == "dask":
        with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
            yield client.get_executor()
    elif request.param == "none":
        yield None
    else:
        spawning = multiprocessing.get_context("spawn")
        pool = (
            ThreadPoolExecutor(2)
            if request.param == "threads"
            else ProcessPoolExecutor(2, spawning)
        )
        with pool:
            yield pool


def test_the_worst_come_first_wherever_they_run(folder, executor):
    found = ls.sweep(CLIPPED, folder, against=PLAIN, executor=executor)
    assert [row.input for row in found.rows] == [
        "deep/c.png",
        "a.png",
        "d.png",
        "b.JPG",
        "broken.png",
    ]
    expected = [1 - 127.5 / level for level in (255, 200, 150)]
    assert [row.score for row in found.failed] == pytest.approx(expected, 1e-5)
    assert "broken.png" in found.unreadable[0].problem
    assert list(found.to_pandas().node[:3]) == ["clip"] * 3
    module, x = made(nn.Conv2d, 3, 2, 3), example(1, 3, 8, 8)
    found = ls.sweep(in_form(module, x, "float16"), folder, against=module, executor=executor)
    assert (len(found.failed), len(found.unreadable)) == (0, 1)
    assert 0 < found.rows[0].score < 0.02


def test_a_check_of_a_generator_with_a_progress_bar(monkeypatch, capsys):
    model = parse('g (float[2] x) => (y) { ["root"] y = Sqrt(x) }')
    inputs = [[1.0, 4], [-1.0, 1], [9.0, 1], [1.0], "gone.npy"]
    found = ls.sweep(model, iter(inputs))
    codes = [[finding.code for finding in row.findings] for row in found.rows]
    assert codes == [["not-finite"], ["input-size"], [], [], []]
    assert [(row.input, row.score) for row in found.rows[2:]] == [
        ("#2", 3),
        ("#0", 2),
        ("gone.npy", None),
    ]
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    ls.sweep(model, inputs)
    assert "s: ██████" + "·" * 24 + " 1 of 5" in capsys.readouterr().err


def test_the_command_and_misuse(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(PLAIN, "plain.onnx")
    onnx.save(CLIPPED, "clipped.onnx")
    words = ["sweep", "clipped.onnx", "photos", "--against", "plain.onnx", "--executor", "2"]
    assert main([*words, "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["rows"][0]["input"] == "deep/c.png"
    assert main([*words, "--scale", "1/1000"]) == 0
    assert main(["sweep", "plain.onnx", "photos/broken.png"]) == 2
    for inputs in ([], "plain.onnx", 7):
        with pytest.raises(ls.UsageError):
            ls.sweep(PLAIN, inputs)
