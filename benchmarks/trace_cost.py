"""What a trace and a check cost beside a plain load and run: time, and memory over all processes.

    python benchmarks/trace_cost.py MODEL.onnx [NAME=8x3x640x640 ...] [--rounds 5]

Each measurement is a fresh process, and the sides take turns. Imports are not timed; the start
of layerscope's worker is. Inputs without a shape here are made up by layerscope.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
SAMPLE_SECONDS = 0.005


def plain_runner(model: str):
    import onnxruntime

    def open_model():
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        return lambda feed: session.run(None, feed)

    return open_model


def trace_runner(model: str):
    import layerscope as ls
    import layerscope.api.model
    import layerscope.formats.onnx.opening

    def open_model():
        loaded = ls.load(model)
        return lambda feed: (failure := loaded.trace(feed).failure) and sys.exit(str(failure))

    return open_model


def check_runner(model: str):
    import layerscope as ls
    import layerscope.api.check
    import layerscope.formats.onnx.opening

    return lambda: partial(ls.check, ls.load(model))


SIDES = {"plain": plain_runner, "trace": trace_runner, "check": check_runner}


def time_runs(side: str, model: str, feed: dict, runs: int) -> list[float]:
    """Seconds for each run. The first includes the load."""
    open_model = SIDES[side](model)
    marks = [time.perf_counter()]
    run = open_model()
    for _ in range(runs):
        run(feed)
        marks.append(time.perf_counter())
    return np.diff(marks).tolist()


def measure(side: str, model: str, inputs: Path, watch_memory: bool) -> list[float]:
    """Seconds for each run, then peak megabytes."""
    # A second plain run reserves far more memory, which would flatter the trace.
    options = ["--side", side, "--inputs", str(inputs), "--runs", "1" if watch_memory else "2"]
    command = [sys.executable, __file__, model, *options]
    process = psutil.Popen(command, stdout=subprocess.PIPE)
    peak = 0
    while watch_memory and process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        except psutil.NoSuchProcess:
            pass
        time.sleep(SAMPLE_SECONDS)
    return [*json.loads(process.communicate()[0]), peak / 1e6]


def make_inputs(model: str, shapes: list[str], file: Path) -> None:
    import layerscope as ls

    feed = {name: item.value for name, item in ls.load(model).tracer(None, ()).trace.inputs.items()}
    for name, _, sizes in (shape.partition("=") for shape in shapes):
        feed[name] = np.resize(feed[name], [int(size) for size in sizes.split("x")])
    np.savez(file, **feed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("shapes", nargs="*", metavar="NAME=SHAPE")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    parser.add_argument("--inputs", help=argparse.SUPPRESS)
    parser.add_argument("--runs", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.side:
        print(json.dumps(time_runs(args.side, args.model, dict(np.load(args.inputs)), args.runs)))
        return

    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder, "inputs.npz")
        make_inputs(args.model, args.shapes, inputs)
        # Watching memory takes a processor's time, so it has a round of its own.
        memory = {side: measure(side, args.model, inputs, True)[-1] for side in SIDES}
        rounds = [
            {side: measure(side, args.model, inputs, False) for side in SIDES}
            for _ in range(args.rounds)
        ]
    print(Path(args.model).name, *args.shapes)
    for column, title in enumerate(["load + run", "second run"]):
        show(
            title, "{:7.3f} s", {s: statistics.median(r[s][column] for r in rounds) for s in SIDES}
        )
    show("peak memory", "{:6.0f} MB", memory)


def show(title: str, form: str, figures: dict[str, float]) -> None:
    parts = (
        f"{side} {form.format(n)} ({n / figures['plain']:.2f} x)" for side, n in figures.items()
    )
    print(f"  {title:12}", "   ".join(parts))


if __name__ == "__main__":
    main()
