"""What running a model as Core ML costs beside running its ONNX export on plain onnxruntime.

    python benchmarks/coreml_cost.py MODEL.onnx MODEL.mlpackage [...] [--rounds 15]

The models take turns on the same made-up input. Each is opened in a fresh process.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Between turns, so that the threads of the model before have stopped spinning.
REST_SECONDS = 0.2
RUNS_A_TURN = 5
OPEN_AND_LOWER = """
import sys, time, layerscope as ls
start = time.perf_counter()
model = ls.load(sys.argv[1])
feed = model.tracer(None, ()).trace.prepared.feed
model.source.programs(feed)[0].plain_program()
print(time.perf_counter() - start)
"""


def seconds_to_open(path: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", OPEN_AND_LOWER, path]))


def seconds_a_run(run) -> float:
    time.sleep(REST_SECONDS)
    run()
    start = time.perf_counter()
    for _ in range(RUNS_A_TURN):
        run()
    return (time.perf_counter() - start) / RUNS_A_TURN


def main() -> None:
    import onnxruntime

    import layerscope as ls

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("onnx")
    parser.add_argument("coreml", nargs="+")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    feed = {name: item.value for name, item in ls.load(args.onnx).predict().inputs.items()}
    plain = partial(onnxruntime.InferenceSession(args.onnx).run, None, feed)
    for path in args.coreml:
        opening = statistics.median(seconds_to_open(path) for _ in range(3))
        ours = partial(ls.load(path).predict, feed)
        turns = [(seconds_a_run(plain), seconds_a_run(ours)) for _ in range(args.rounds)]
        floor, cost = (statistics.median(side) for side in zip(*turns, strict=True))
        print(
            f"{Path(path).name}: opens and lowers in {opening:.2f} s; predicts in "
            f"{cost * 1e3:.1f} ms, ONNX in {floor * 1e3:.1f} ms: {cost / floor:.2f} x"
        )


if __name__ == "__main__":
    main()
