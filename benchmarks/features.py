"""One use of one feature, in a fresh process, through Python or the magic. Imports are timed.

    python benchmarks/features.py python|magic FEATURE FOLDER

FOLDER holds what `scaling.py` makes: a model, a changed copy, its Core ML twin, and inputs.
"""

import contextlib
import io
import json
import os
import sys
import time

import numpy as np  # noqa: F401  Any notebook has it already.

import layerscope as ls


def last(model):
    return model.outputs[0].name


def middle(model):
    return model.nodes[len(model.nodes) // 2].outputs[0]


def stops(model):
    return [stop.node.name for stop in model.step("0.npz", at=[middle(model), last(model)])]


def pictures(model):
    tensor = model.trace("photo.png")[middle(model)]
    return tensor.histogram(), tensor.feature_maps(), tensor.heat_map(), tensor.table()


# Each feature's call, which gets the opened model, and its verb if it has one.
FEATURES = {
    "open": (repr, None),
    "trace": (lambda model: model.trace("0.npz"), "shapes a.onnx 0.npz"),
    "predict": (lambda model: model.predict("0.npz"), "predict a.onnx 0.npz"),
    "step": (stops, None),
    "truncate": (
        lambda model: model.truncate("half").save("head.onnx"),
        "truncate a.onnx half -o head.onnx",
    ),
    "check": (lambda model: ls.check(model, "0.npz"), "check a.onnx 0.npz"),
    "compare": (lambda model: ls.compare(model, "b.onnx", "0.npz"), "compare a.onnx b.onnx 0.npz"),
    "diff": (lambda model: ls.diff(model, "b.onnx"), "diff a.onnx b.onnx"),
    "cost": (lambda model: model.cost("0.npz"), "cost a.onnx 0.npz"),
    "snapshot": (
        lambda model: ls.snapshot(model, "0.npz").save("a.json"),
        "snapshot a.onnx 0.npz -o a.json",
    ),
    "sweep": (lambda model: ls.sweep(model, ["0.npz", "1.npz"]), "sweep a.onnx 0.npz 1.npz"),
    "Core ML": (lambda _: ls.load("a.mlmodel").trace("0.npz"), "shapes a.mlmodel 0.npz"),
    "pictures": (pictures, None),
}


def through_python(feature):
    return lambda: repr(FEATURES[feature][0](ls.load("a.onnx")))


def through_magic(feature):
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    shell.display_formatter.active_types = ["text/plain", "text/html"]
    shell.run_line_magic("load_ext", "layerscope")
    return lambda: shell.run_cell(f"%scope {FEATURES[feature][1]}").raise_error()


if __name__ == "__main__":
    interface, feature, folder = sys.argv[1:]
    os.chdir(folder)
    use = {"python": through_python, "magic": through_magic}[interface](feature)
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        use()
    print(json.dumps({"seconds": time.perf_counter() - start}))
