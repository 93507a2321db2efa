"""Every feature as the job grows tenfold, a model over 2 GB, and many traces in one process."""

import shutil
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
from features import FEATURES
from made_up import SIZES, folder_for, huge_model
from measuring import figures, in_turns, job, peak_megabytes, program, table, wall_seconds
from models import FOLDER, tokens

MANY_TRACES = 200


def in_process(interface, feature, folder):
    return [sys.executable, Path(__file__).with_name("features.py"), interface, feature, folder]


def measures(feature, folder):
    verb = FEATURES[feature][1]
    found = {"Python": lambda: figures(in_process("python", feature, folder))}
    if verb:
        command = [program("layerscope"), *verb.split()]
        found["magic"] = lambda: figures(in_process("magic", feature, folder))
        # It exits 1 when it finds the difference that was planted.
        found["command"] = lambda: {"seconds": wall_seconds(command, (0, 1))}
    return found


def features(_, rounds):
    rows = []
    for feature in FEATURES:
        row = {"Feature": feature}
        for size in SIZES:
            with chdir(folder := folder_for(size)):
                seen = in_turns(min(rounds, 3), **measures(feature, folder))
            times = " / ".join(f"{own['seconds']:.2f}" for own in seen.values())
            row[size] = f"{times}, {peak_megabytes(in_process('python', feature, folder)):.0f} MB"
        rows.append(row)
    table("Seconds through Python / the magic / the command, and Python's peak memory", rows)


def endurance(_, rounds):
    folder = FOLDER / "huge"
    folder.mkdir(parents=True, exist_ok=True)
    model, inputs = huge_model(folder / "huge.onnx"), folder / "x.npz"
    np.savez(inputs, t0=np.random.default_rng(0).random((1, 4096), np.float32))
    try:
        sides = {side: job(side, model, inputs) for side in ("plain", "trace")}
        seen = in_turns(min(rounds, 3), **{s: lambda c=c: figures(c) for s, c in sides.items()})
        rows = [
            {"Side": side, "Load + run, s": seen[side]["cold"], "MB": round(peak_megabytes(own))}
            for side, own in sides.items()
        ]
    finally:
        shutil.rmtree(folder)
    table("A model of 2.4 GB", rows)
    case = tokens("minilm", 1, 32)
    table("Traces in one process", figures(job("enduring", case.path, MANY_TRACES)))
