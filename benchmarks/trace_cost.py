"""What a trace costs beside a plain onnxruntime load and run: time, and memory over all processes.

    python benchmarks/trace_cost.py MODEL.onnx [NAME=8x3x640x640 ...] [--rounds 5]

Each measurement is a fresh process, and the two sides take turns. Imports are not timed; the start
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
from pathlib import Path

import numpy as np
import psutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
SAMPLE_SECONDS = 0.005


def run_plain(model: str, feed: dict) -> tuple[float, float]:
    import onnxruntime

    started = time.perf_counter()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    session.run(None, feed)
    first = time.perf_counter()
    session.run(None, feed)
    return first - started, time.perf_counter() - first


def run_trace(model: str, feed: dict) -> tuple[float, float]:
    import layerscope as ls
    import layerscope.api.model
    import layerscope.formats.onnx.opening

    started = time.perf_counter()
    loaded = ls.load(model)
    trace = loaded.trace(feed)
    first = time.perf_counter()
    if trace.failure:
        raise SystemExit(str(trace.failure))
    loaded.trace(feed)
    return first - started, time.perf_counter() - first


SIDES = {"plain": run_plain, "trace": run_trace}


def measure(side: str, model: str, inputs: Path, watch_memory: bool) -> tuple[float, float, float]:
    """Seconds for load + run, seconds for a second run, and peak megabytes."""
    command = [sys.executable, __file__, model, "--side", side, "--inputs", str(inputs)]
    process = psutil.Popen(command, stdout=subprocess.PIPE)
    peak = 0
    while watch_memory and process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        except psutil.NoSuchProcess:
            pass
        time.sleep(SAMPLE_SECONDS)
    first, second = json.loads(process.communicate()[0])
    return first, second, peak / 1e6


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
    args = parser.parse_args()
    if args.side:
        print(json.dumps(SIDES[args.side](args.model, dict(np.load(args.inputs)))))
        return

    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder, "inputs.npz")
        make_inputs(args.model, args.shapes, inputs)
        # Watching memory takes a processor's time, so it has a round of its own.
        memory = {side: measure(side, args.model, inputs, True)[2] for side in SIDES}
        rounds = [
            {side: measure(side, args.model, inputs, False) for side in SIDES}
            for _ in range(args.rounds)
        ]
    print(Path(args.model).name, *args.shapes)
    for column, title in enumerate(["load + run", "second run"]):
        plain, trace = (statistics.median(r[side][column] for r in rounds) for side in SIDES)
        print(f"  {title}   plain {plain:7.3f} s   trace {trace:7.3f} s   {trace / plain:.2f} x")
    plain, trace = memory.values()
    print(f"  peak memory  plain {plain:6.0f} MB   trace {trace:6.0f} MB   {trace / plain:.2f} x")


if __name__ == "__main__":
    main()
