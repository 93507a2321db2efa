"""What one fresh process does and times. Imports are not timed; the start of workers is."""

import json
import statistics
import sys
import time
from functools import partial
from importlib import import_module

import numpy as np

REST_SECONDS = 0.2  # so that the threads of an earlier run have stopped spinning


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def typical(function):
    time.sleep(REST_SECONDS)
    first = timed(function)
    more = [timed(function) for _ in range(min(int(0.5 / first), 15))]
    return statistics.median(more or [first])


def ours(*modules):
    import layerscope

    for name in ("api.loading", "api.model", "formats.recognise", "formats.onnx.opening", *modules):
        import_module(f"layerscope.{name}")
    return layerscope


def two_runs(open_model, files):
    feeds = [dict(np.load(file)) for file in files]
    start = time.perf_counter()
    run = open_model()
    run(feeds[0])
    cold = time.perf_counter() - start
    return {"cold": cold} | ({"second": timed(run, feeds[1])} if feeds[1:] else {})


def plain(model, *files):
    import onnxruntime

    def open_model():
        session = onnxruntime.InferenceSession(model)
        return lambda feed: session.run(None, feed)

    return two_runs(open_model, files)


def trace(model, *files):
    ls = ours()

    def open_model():
        loaded = ls.load(model)
        return lambda feed: (failure := loaded.trace(feed).failure) and sys.exit(str(failure))

    return two_runs(open_model, files)


def check(model, file):
    ls = ours("api.check")
    return two_runs(lambda: lambda feed: ls.check(model, feed), [file])


def compare(reference, candidate, file):
    ls = ours("api.comparison")
    return two_runs(lambda: lambda feed: ls.compare(reference, candidate, feed), [file])


def repeated(model, file, rounds):
    """Milliseconds of a run, and of fetching a tensor, beside the plain runtime's."""
    import onnxruntime

    feed, loaded, runs = dict(np.load(file)), ours().load(model), {}
    for name, level in (("unoptimised", "ORT_DISABLE_ALL"), ("plain", "ORT_ENABLE_ALL")):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        runs[name] = partial(onnxruntime.InferenceSession(model, options).run, None, feed)
    runs["predict"] = partial(loaded.predict, feed)
    for run in [*runs.values()] * 2:  # The runtime plans its memory in the second run.
        run()
    turns = [
        {name: typical(run) for name, run in runs.items()} | fetching(loaded, feed)
        for _ in range(int(rounds))
    ]
    return {name: 1000 * statistics.median(turn[name] for turn in turns) for name in turns[0]}


def fetching(loaded, feed):
    """The worse of the last tensor and the largest; then the largest once more."""
    time.sleep(REST_SECONDS)
    tensors = loaded.trace(feed).tensors[len(feed) :]
    largest = max(reversed(tensors), key=lambda tensor: np.prod(tensor.shape))
    worst = max(timed(own.numpy) for own in (tensors[-1], largest))
    return {"fetch": worst, "fetch again": timed(largest.numpy)}


def opening(side, model=None):
    open_model = import_module("onnx").load if side == "onnx" else ours().load
    seconds = timed(open_model, model) if model else 0
    time.sleep(3 * REST_SECONDS)  # A worker is still starting.
    return {"seconds": seconds}


def lowering(model):
    import layerscope as ls

    start = time.perf_counter()
    loaded = ls.load(model)
    loaded.source.programs(loaded.prepare(None).feed)[0].plain_program()
    return {"seconds": time.perf_counter() - start}


def enduring(model, count):
    """Each trace has another length, is looked into, and has a fresh load of the model."""
    import psutil

    ls, own, rows = ours(), psutil.Process(), []
    for done in range(1, int(count) + 1):
        loaded = ls.load(model)
        trace = loaded.trace(loaded.prepare(None, sizes={"sequence_length": 20 + done % 20}))
        trace.tensors[-1].numpy()
        if done % (int(count) // 5) == 0:
            family = [own, *own.children(True)]
            megabytes = round(sum(each.memory_info().rss for each in family) / 1e6)
            row = {"After": done, "MB": megabytes, "Processes": len(family)}
            rows.append(row | {"Threads": own.num_threads(), "Open files": own.num_fds()})
    return rows


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
