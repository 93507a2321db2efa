"""Tracing, fetching and predicting beside plain onnxruntime, and the command beside Polygraphy."""

import sys
from statistics import geometric_mean

import numpy as np
from measuring import figures, in_turns, job, peak_megabytes, program, table, wall_seconds
from models import FOLDER, model_path, tokens


def with_summary(rows, *ratios):
    def summary(title, combine):
        return {
            key: combine([r[key] for r in rows]) if key in ratios else "" for key in rows[0]
        } | {"Model": title}

    return [*rows, summary("Geometric mean", geometric_mean)]


def traces(cases, rounds):
    rows = []
    for case in cases:
        files = case.inputs(0), case.inputs(1)
        sides = {side: job(side, case.path, *files) for side in ("plain", "trace")}
        seen = in_turns(rounds, **{s: lambda c=c: figures(c) for s, c in sides.items()})
        # Of one run: a second plain one reserves far more, which would flatter the trace.
        floor, peak = (peak_megabytes(command[:-1]) for command in sides.values())
        rows.append(
            {
                "Model": case,
                "Plain load + run, s": seen["plain"]["cold"],
                "Load + trace": seen["trace"]["cold"] / seen["plain"]["cold"],
                "Second run, s": seen["plain"]["second"],
                "Second trace": seen["trace"]["second"] / seen["plain"]["second"],
                "Plain, MB": round(floor),
                "Trace, MB": round(peak),
                "Allowed, MB": round(1.15 * floor + 150),
            }
        )
    table("A trace over a plain run", with_summary(rows, "Load + trace", "Second trace"))


def repeats(cases, rounds):
    rows = []
    for case in cases:
        seen = figures(job("repeated", case.path, case.inputs(), rounds))
        rows.append({"Model": case} | {name: f"{ms:.1f}" for name, ms in seen.items()})
    table("Repeated runs and fetches, in ms", rows)


def checks(cases, rounds):
    rows = []
    for case in cases:
        sides = {side: job(side, case.path, case.inputs()) for side in ("plain", "check")}
        seen = in_turns(rounds, **{s: lambda c=c: figures(c) for s, c in sides.items()})
        rows.append(
            {"Job": f"check {case}", "Ratio": seen["check"]["cold"] / seen["plain"]["cold"]}
        )
    for case in (tokens("minilm", 1, 32), tokens("minilm", 8, 256)):
        pair = case.path, model_path("minilm-int8")
        sides = {f"plain{at}": job("plain", path, case.inputs()) for at, path in enumerate(pair)}
        sides["compare"] = job("compare", *pair, case.inputs())
        seen = in_turns(rounds, **{s: lambda c=c: figures(c) for s, c in sides.items()})
        ratio = seen["compare"]["cold"] / (seen["plain0"]["cold"] + seen["plain1"]["cold"])
        rows.append({"Job": f"compare {case} with int8", "Ratio": ratio})
    table("Checks and comparisons over their plain loads and runs", rows)


def polygraphy_inputs(case):
    from polygraphy.json import save_json

    file = FOLDER / f"{case}.json"
    if not file.exists():
        save_json([dict(np.load(case.inputs()))], str(file))
    return file


def commands(cases, rounds):
    rows = []
    for case in cases:
        theirs = [program("polygraphy"), "run", case.path, "--onnxrt", "--onnx-outputs", "*"]
        theirs += ["--load-inputs", polygraphy_inputs(case)]
        ours = [program("layerscope"), "shapes", case.path, case.inputs()]
        seconds = in_turns(rounds, ours=lambda c=ours: {"s": wall_seconds(c)})["ours"]["s"]
        # Once, as it takes minutes. It exits 1 for an infinite value, as in an attention mask.
        full, shapes = (wall_seconds([*theirs, flag], (0, 1)) for flag in ("--validate", "-v"))
        rows.append(
            {
                "Model": case,
                "`layerscope shapes`, s": seconds,
                "`--validate`": full / seconds,
                "Shapes only": shapes / seconds,
            }
        )
    table("Polygraphy over ours", with_summary(rows, "`--validate`", "Shapes only"))


def starts(_, rounds):
    kokoro = model_path("kokoro")
    sides = {side: lambda s=side: figures(job("opening", s, kokoro)) for side in ("onnx", "ours")}
    seen = in_turns(rounds, **sides)
    for side, own in seen.items():
        idle, peak = (peak_megabytes(job("opening", side, *path)) for path in ([], [kokoro]))
        own["more MB"] = round(peak - idle)
    table("Opening Kokoro", [{"Side": side} | own for side, own in seen.items()])
    lines = {
        "import onnx": [sys.executable, "-c", "import onnx"],
        "import layerscope": [sys.executable, "-c", "import layerscope"],
        "layerscope --help": [program("layerscope"), "--help"],
    }
    seen = in_turns(
        rounds, **{k: lambda c=c: {"seconds": wall_seconds(c)} for k, c in lines.items()}
    )
    table("Starting", [{"Command": f"`{line}`"} | own for line, own in seen.items()])
