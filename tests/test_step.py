"""Breakpoints really hold the run, and a replaced value reaches what follows."""

import time

import numpy as np
import psutil
import pytest
from builders import FOREVER, counting_loop, load, noise, plain_run, small_cnn
from coreml_builders import detector, two_layers
from coreml_builders import noise as weights
from numpy.testing import assert_allclose

import layerscope as ls
from layerscope.runtime.pool import IDLE_WORKERS

X = noise(1, 3, 8, 8)


def test_the_run_waits_at_each_stop_and_blocks_no_other():
    model, seen = ls.load(small_cnn()), []
    expected = plain_run(small_cnn(), {"image": X})["logits"]
    run = model.step(X, at=["/head/fc/MatMul", "low"])
    for stop in run:
        time.sleep(0.15)
        seen.append((stop.node.name, list(stop.inputs), list(stop.trace)[-1]))
        assert_allclose(model.predict(X)["logits"], expected, atol=1e-4)
        if "low" in stop.outputs:
            assert_allclose(stop.outputs["low"].numpy(), stop.inputs["down"].numpy().clip(0))
            assert "After Relu /down/Relu" in repr(stop)
    assert seen == [("/down/Relu", ["down"], "low"), ("/head/fc/MatMul", ["flat", "w2"], "logits")]
    assert run.trace.state == "traced"


def test_by_default_it_stops_once_at_every_node_and_step_goes_to_the_next():
    model = load("""g (float[4] x) => (y) {
        ["split"] a, b = Split<num_outputs=2>(x)  ["neg"] c = Neg(a)  ["add"] y = Add(b, c) }""")
    assert [(s.node.name, list(s.outputs)) for s in model.step()] == [
        ("split", ["a", "b"]),
        ("neg", ["c"]),
        ("add", ["y"]),
    ]
    with model.step(at="a") as run:
        next(run).step()
        assert next(run).node.name == "neg"
        assert next(run, None) is None


def test_a_replaced_value_changes_only_what_depends_on_it():
    model = load("""g (float[100] x) => (y) {
        r = RandomNormalLike(x)  a = Add(x, r)  view = Identity(a)
        b = Neg(view)  y = Add(b, a) }""")
    run = model.step(noise(100), at=["view", "y"])
    for stop in run:
        if "view" in stop.outputs:
            before = stop.outputs["view"].numpy()
            stop.replace("view", 5)
            assert stop.outputs["view"].min == 5
    values = {name: tensor.numpy() for name, tensor in run.trace.items()}
    assert_allclose(values["a"], before)
    assert_allclose(values["view"], 5)
    assert_allclose(values["y"], before - 5, atol=1e-6)
    assert run.trace["y"].max == pytest.approx(before.max() - 5)


def test_one_iteration_of_a_loop_can_be_replaced():
    model = ls.load(counting_loop())
    run = model.step({"count": 5, "start": [0, 0]}, "next", when=lambda tensor: tensor.max == 3)
    for stop in run:
        assert stop.iteration == 2
        stop.replace("next", [10, 20])
    assert [tensor.max for tensor in run.trace["next"].iterations] == [1, 2, 20, 21, 22]
    assert run.trace["end"].values == [12, 22]


@pytest.mark.parametrize("half", [False, True])
def test_a_core_ml_tensor_can_be_replaced(half):
    run = ls.load(two_layers(half)).step(at="hidden")
    for stop in run:
        stop.replace("hidden", np.arange(-20, 20) / 8)
    expected = weights(5, 40) @ (np.arange(-20, 20) / 8).clip(0)
    assert_allclose(run.trace["y"].numpy(), [expected] * 2, atol=2e-2 if half else 1e-5)


def test_a_stage_is_one_stop_and_its_output_can_be_replaced(photo_path):
    model = ls.load(detector())
    assert model.trace(photo_path)["confidence"].shape[0] > 0
    run = model.step(photo_path, at="model0")
    stops = [(stop.replace("scores", 0), list(stop.outputs))[1] for stop in run]
    assert (stops, run.trace["confidence"].shape) == ([["scores", "boxes"]], (0, 3))


def test_it_stops_where_a_nan_arises_and_mending_that_finds_the_next():
    model = load("""g (float[2] x) => (y) {
        a = Neg(x)  ["root"] b = Sqrt(a)  c = Neg(b)  ["log"] d = Log(c)  y = Abs(d) }""")
    assert [stop.node.name for stop in model.step([1.0, -1], when="nan")][:1] == ["root"]
    assert len(list(model.step([-0.0, 1], when="nan"))) == 1
    names = []
    for stop in model.step([1.0, 1], when="nan"):
        names.append(stop.node.name)
        stop.replace(*stop.outputs, 2)
    assert names == ["root", "log"]


def test_a_breakpoint_on_a_failing_node_shows_what_reached_it():
    [stop] = ls.load(small_cnn()).step(noise(1, 3, 13, 8), at="/up/Concat")
    assert [tensor.shape[2] for tensor in stop.inputs.values()] == [14, 13]
    assert (stop.failure.node, stop.outputs) == ("/up/Concat", {})


def test_leaving_early_frees_the_worker():
    model, traces = ls.load(counting_loop()), []
    for _ in range(IDLE_WORKERS + 3):
        run = model.step(FOREVER, at="next")
        for stop in run:
            if stop.iteration == 2:
                break
        dropped = model.step(FOREVER, at="next")
        traces += [run.trace, next(dropped).trace]
        del dropped
    deadline = time.monotonic() + 30
    while any(trace.state == "tracing" for trace in traces) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert {trace.state for trace in traces} == {"stopped"}
    assert traces[0]["next"].iteration == 2
    workers = [p for p in psutil.Process().children() if "layerscope.runtime.worker" in p.cmdline()]
    assert len(workers) <= IDLE_WORKERS


def test_misuse():
    model = ls.load(small_cnn())
    for options, words in [
        ({"at": "lwo"}, "Near names: `low`"),
        ({"at": "w0"}, "computes nothing"),
        ({"when": "big"}, "or a function"),
    ]:
        with pytest.raises(ls.UsageError, match=words):
            model.step(X, **options)
    with pytest.raises(ZeroDivisionError):
        list(model.step(X, when=lambda tensor: 1 / 0))
    for stop in model.step(X, at="target"):
        for name, value, words in [
            ("batch", 1, "stop at the node that writes it"),
            ("target", [1, 2, 3], "is int64 2"),
            ("target", 0.5, "cannot hold"),
        ]:
            with pytest.raises(ls.UsageError, match=words):
                stop.replace(name, value)
    with pytest.raises(ls.UsageError, match="no longer waits"):
        stop.replace("target", 1)
