"""What only an application's run shows: it is optimised, and trusts the shapes in the file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from layerscope.analyses.seen import Look
from layerscope.core.dtypes import is_float
from layerscope.core.finding import Finding, Repair
from layerscope.core.graph import Graph, Value
from layerscope.core.text import count_text, shape_text
from layerscope.formats.rules import finding_at
from layerscope.runtime.statistics import measure

NOTICEABLE = 0.05  # of an output's peak
SAME_STATISTICS = 1e-4
DROP_SHAPES = Repair("Drop the stored shapes", "drop_shapes")
OPTIMISER = (
    "Lower `graph_optimization_level` in the application, and report it to onnxruntime if "
    "that helps."
)


def _is_stale(value: Value, look: Look) -> bool:
    seen = look(value) if value.role == "computed" else None
    if seen is None or seen.dtype is None or (stored := value.shape) is None:
        return False
    pairs = zip(stored, seen.shape, strict=False)
    return len(stored) != len(seen.shape) or any(isinstance(a, int) and a != b for a, b in pairs)


def stale_shapes(graph: Graph, look: Look, runtime_message: str | None = None) -> Finding | None:
    """With the message of a plain run that has failed, this is taken for its cause."""
    stale = [value for value in graph.values if _is_stale(value, look)]
    if not stale or not (seen := look(first := stale[0])):
        return None
    where = "declaration of the output" if first in first.body.outputs else "value_info of"
    fact = (
        f"the {where} `{first.name}` says {shape_text(first.shape)}, and it is "
        f"{shape_text(seen.shape)}"
    )
    more = f" The file has {count_text(len(stale), 'stale shape')}." if stale[1:] else ""
    fix = "Delete the stored shapes. They are often left from before an input was made flexible."
    if runtime_message is None:
        message = f"A stored shape is stale: {fact}. The optimiser may rely on it.{more}"
        return Finding(
            "stale-shape", message, fix, "warning", tensor_id=first.id, repair=DROP_SHAPES
        )
    named = (node for node in reversed(graph.nodes) if f"'{node.name}'" in runtime_message)
    node = next(named, first.producer)
    assert node
    message = f"fails in an application, whose optimiser trusts a stale shape: {fact}.{more}"
    finding = finding_at(node, "stale-shape", message, fix, repair=DROP_SHAPES)
    return replace(finding, runtime_message=runtime_message)


def changed_outputs(graph: Graph, look: Look, plain: Mapping[str, Any]) -> Iterator[Finding]:
    for port in graph.main.outputs:
        seen, theirs = look(port), plain.get(port.name)
        if not (seen and isinstance(theirs, np.ndarray)):
            continue
        change = ""
        if theirs.shape != seen.shape:
            change = (
                f"is {shape_text(theirs.shape)}, and unoptimised it is {shape_text(seen.shape)}"
            )
        elif is_float(theirs.dtype) and (a := seen.statistics) and (b := measure(theirs)):
            peak = max(abs(a.min or 0), abs(a.max or 0))
            # Only an output whose statistics moved is worth another run.
            moved = max(abs((x or 0) - (y or 0)) for x, y in zip(a[:4], b[:4], strict=True))
            if b.nans > a.nans:
                change = f"has {b.nans:,} NaN, and unoptimised it has {a.nans:,}"
            elif moved > SAME_STATISTICS * peak > 0:
                with np.errstate(all="ignore"):
                    gaps = abs(seen.borrowed().astype(float) - theirs.astype(float))
                if (share := gaps[np.isfinite(gaps)].max(initial=0) / peak) > NOTICEABLE:
                    change = f"differs from an unoptimised run's by up to {share:.0%} of its peak"
        if change:
            message = f"In an application's run, the output `{port.name}` {change}."
            yield Finding(
                "optimiser-changes-output", message, OPTIMISER, "warning", tensor_id=port.id
            )
