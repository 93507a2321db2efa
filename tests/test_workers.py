import gc
import os
import platform
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from builders import FOREVER, counting_loop, load, small_cnn
from processes import has_ended, wait_until

import layerscope as ls
from layerscope.runtime.pool import POOL

HUNGRY = "g (int64[1] size) => (y) { big = ConstantOfShape(size)  y = ReduceMax(big) }"
SHORT = {"count": 2, "start": [0, 0]}


def workers():
    children = psutil.Process().children()
    alive = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in alive if "layerscope.runtime.worker" in child.cmdline()]


def test_one_worker_starts_at_load_and_serves_every_call():
    POOL.close()
    model = ls.load(small_cnn())
    [worker] = workers()
    for _ in range(3):
        model.predict()
        ls.load(small_cnn()).trace()["up"].numpy()
    assert workers() == [worker]
    assert worker.environ()["ORT_DISABLE_TELEMETRY"] == "1"


def test_a_worker_keeps_only_the_latest_sessions():
    POOL.close()
    models = [load(HUNGRY) for _ in range(10)]
    for model in models:
        assert model.trace([25_000_000]).failure is None  # Each session holds 100 MB.
    [worker] = workers()
    assert worker.memory_info().rss < 500e6
    assert models[0].trace([3])["big"].values == [0, 0, 0]


@pytest.mark.parametrize("verb", ["trace", "predict"])
def test_ctrl_c_ends_an_endless_loop_and_the_next_call_works(verb):
    run = getattr(ls.load(counting_loop()), verb)
    run(SHORT)
    before = workers()
    threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        run(FOREVER)
    assert not all(worker.is_running() for worker in before)
    assert np.asarray(run(SHORT)["end"]).tolist() == [2, 2]


def test_a_worker_killed_in_mid_run_leaves_a_clear_failure():
    POOL.close()
    model = ls.load(counting_loop())
    [worker] = workers()
    killed = []

    def kill_once(_, news):
        if len(news) > 2 and not killed:
            killed.append(worker.kill())

    trace = model.tracer(FOREVER, [kill_once]).run()
    assert trace.failure.code == "runtime-killed"
    assert trace["next"].iterations[0].values == [1, 1]
    assert model.trace(SHORT)["end"].values == [2, 2]


def test_an_idle_worker_that_died_is_replaced():
    model = ls.load(counting_loop())
    model.trace(SHORT)
    for worker in workers():
        worker.kill()
    wait_until(lambda: not workers())
    assert model.trace(SHORT)["end"].values == [2, 2]


# Loaded by the workers of one test. It dies as the runtime would, just before one tensor is seen.
CRASH_HOOK = """
import os, signal
from layerscope.runtime.observers import Recorder
from layerscope.runtime.values import Values
tapped = Recorder.tapped
def crash_at_one_shape(self, slot, occurrence, value):
    if self._values.header(value)[1] == (5, 2):
        os.kill(os.getpid(), signal.SIGSEGV)
    tapped(self, slot, occurrence, value)
Recorder.tapped = crash_at_one_shape
"""


@pytest.mark.parametrize(
    "crashing",
    [
        '["culprit"] y = Expand(b, shape)',
        """y = If(c) <then_branch = t () => (float[5,2] p) {
                        inner = Neg(b)  ["culprit"] p = Expand(inner, shape) },
                      else_branch = e () => (float[2] q) { q = Neg(b) }>""",
    ],
)
def test_a_crash_is_pinned_on_its_node_and_the_rest_is_traced(crashing, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(CRASH_HOOK)
    monkeypatch.syspath_prepend(tmp_path)
    POOL.close()
    try:
        text = f"""g (float[2] x, bool c) => (z) {{
            a = Neg(x)  b = Abs(a)  {crashing}  z = Neg(y)  aside = Neg(b) }}"""
        trace = load(text, shape=np.int64([5, 2])).trace({"x": [1, 2], "c": True})
    finally:
        POOL.close()
    assert (trace.failure.code, trace.failure.node) == ("runtime-crash", "culprit")
    assert "Segmentation fault" in trace.failure.message
    assert ("z" in trace, trace["aside"].values) == (False, [-1, -2])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Other processors do not trap on this.")
def test_a_real_crash_of_the_runtime():
    model = load("g (int32[1] a, int32[1] b) => (y) { y = Div(a, b)  aside = Neg(b) }")
    feed = {"a": [-(2**31)], "b": [-1]}
    trace = model.trace(feed)
    assert (trace.failure.node, trace["aside"].values) == ("Div_0", [1])
    with pytest.raises(ls.ModelError, match="Div `Div_0`"):
        model.predict(feed)
    assert model.predict({"a": [6], "b": [3]})["y"] == 2


def test_two_runs_advance_side_by_side():
    model = ls.load(counting_loop())
    tracer = model.tracer(FOREVER, [])
    with ThreadPoolExecutor() as threads:
        endless = threads.submit(tracer.run)
        try:
            wait_until(lambda: "next" in tracer.trace)
            assert model.trace(SHORT)["end"].values == [2, 2]
        finally:
            tracer.trace.stop()
    assert (str(endless.exception()), tracer.trace.state) == ("The run was stopped.", "stopped")


def test_dropping_a_model_frees_its_memory_in_the_worker():
    POOL.close()
    model = load(HUNGRY)
    [worker] = workers()
    model.trace([100_000_000])
    assert worker.memory_info().rss > 400e6
    del model
    gc.collect()
    wait_until(lambda: worker.memory_info().rss < 200e6)


def test_a_script_shows_progress_and_its_worker_dies_with_it(tmp_path):
    onnx.save(counting_loop(), tmp_path / "loop.onnx")
    (tmp_path / "numbers.py").write_text("raise SystemExit('a file of the user was imported')")
    code = f"import layerscope as ls; ls.load('loop.onnx').trace({FOREVER})"
    command = [sys.executable, "-P", "-c", code]
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as script:
        try:
            assert "iteration" in script.stderr.readline()
            [worker] = script.children()
        finally:
            os.kill(script.pid, signal.SIGKILL)
    wait_until(lambda: has_ended(worker))


def test_a_trace_holds_the_weights_once():
    weights = {f"w{at}": np.full((2048, 2048), at, np.float32) for at in range(16)}  # 268 MB
    steps = " ".join(f"t{at + 1} = MatMul(t{at}, w{at})" for at in range(16))
    POOL.close()
    model = load(f"g (float[1,2048] t0) => (t16) {{ {steps} }}", **weights)
    assert model.trace().failure is None
    [worker] = workers()
    status = Path(f"/proc/{worker.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 420_000
