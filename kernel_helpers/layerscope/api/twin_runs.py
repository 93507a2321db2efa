"""Running two models on the same inputs, though each takes them in its own way."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
from PIL import Image

from layerscope.analyses.comparison.pairing import pair_ports
from layerscope.api.in_torch import trace_in_torch
from layerscope.api.loading import is_module, load
from layerscope.api.model import Model
from layerscope.api.progress import progress
from layerscope.api.trace import Trace
from layerscope.api.tracer import Tracer
from layerscope.core.dtypes import Array, is_float
from layerscope.core.errors import UsageError
from layerscope.core.graph import Value
from layerscope.core.program import Tape
from layerscope.core.text import names_text
from layerscope.inputs.arrays import find_mismatch
from layerscope.inputs.feed import Inputs, is_picture
from layerscope.inputs.layout import picture_layout
from layerscope.inputs.made_up import make_up, may_be_left_out, verify_modest
from layerscope.inputs.prepared import PreparedInput
from layerscope.runtime.pool import POOL


def load_both(reference: Any, candidate: Any, inputs: Any) -> tuple[Model, Model]:
    """A module's example is `inputs`, or what the other model makes of them."""
    POOL.warm(2)
    sources = (reference, candidate)
    models = {id(source): load(source) for source in sources if not is_module(source)}
    for source in sources:
        if id(source) not in models:
            example, other = inputs, next(iter(models.values()), None)
            if other and (inputs is None or is_picture(inputs) or isinstance(inputs, str)):
                feed, like = other.prepare(inputs).feed.values(), next(source.parameters(), None)
                example = tuple(
                    like.new_tensor(a) if like is not None and is_float(a.dtype) else a
                    for a in feed
                )
            models[id(source)] = load(source, example)
    return models[id(reference)], models[id(candidate)]


def paired_inputs(reference: Model, candidate: Model) -> dict[Value, Value]:
    """For each input of the candidate, the reference's."""

    def misfit(ours: Value, theirs: Value) -> float:
        if ours.type.kind != theirs.type.kind or may_be_left_out(theirs.type):
            return inf
        sides = [
            sorted(n for n in port.shape or () if isinstance(n, int) and n > 1)
            for port in (ours, theirs)
        ]
        return float(sides[0] != sides[1])

    return pair_ports(reference.inputs, candidate.inputs, misfit)


def run_both(
    reference: Model | Trace, candidate: Model | Trace, inputs: Any
) -> tuple[Trace, Trace]:
    if isinstance(reference, Trace) or isinstance(candidate, Trace):
        if inputs is not None:
            raise UsageError("A trace has its inputs already, so give no others.")
        if not isinstance(reference, Trace):
            return run_both(candidate, reference, None)[::-1]
        if isinstance(candidate, Trace):
            return reference, candidate
        follower = Trace(candidate, _carried(reference.model, reference.prepared, candidate))
        follower.tape = _tape_for(reference, candidate)
        return reference, _run([follower], [True])[0]
    first, second = _prepare_both(reference, candidate, inputs)
    traces = [Trace(reference, first), Trace(candidate, second)]
    in_torch = [True, candidate is not reference]
    if candidate.source.random_slots:
        _run(traces[:1], in_torch[:1])
        traces[1].tape = _tape_for(traces[0], candidate)
        _run(traces[1:], in_torch[1:])
    else:
        _run(traces, in_torch)
    return traces[0], traces[1]


def _run(traces: list[Trace], in_torch: list[bool]) -> list[Trace]:
    """Side by side. torch stays on the caller's thread."""
    originals = [
        trace.model.original if own else None for trace, own in zip(traces, in_torch, strict=True)
    ]
    tracers = [
        Tracer(trace, ()) for trace, original in zip(traces, originals, strict=True) if not original
    ]
    with (
        ThreadPoolExecutor() as threads,
        progress(lambda: "; ".join(t.status() for t in tracers)) as pulse,
    ):
        try:
            jobs = [
                threads.submit(tracer.run, None if at else pulse)
                for at, tracer in enumerate(tracers)
            ]
            for trace, original in zip(traces, originals, strict=True):
                if original:
                    trace_in_torch(trace, original)
            for job in jobs:
                job.result()
        except BaseException:
            for trace in traces:
                trace.stop()
            raise
    return traces


def _tape_for(reference: Trace, candidate: Model) -> Tape:
    """The reference's random numbers, for the candidate's random operators in the same order."""
    slots = (model.source.random_slots for model in (reference.model, candidate))
    theirs = dict(zip(*slots, strict=False))
    return {
        (theirs[slot], at): drawn for (slot, at), drawn in reference.tape.items() if slot in theirs
    }


def _prepare_both(reference: Model, candidate: Model, inputs: Any) -> tuple[Inputs, Inputs]:
    ports = paired_inputs(reference, candidate)
    mixed = {
        theirs: ours
        for theirs, ours in ports.items()
        if bool(ours.type.colours) != bool(theirs.type.colours)
    }
    if inputs is None and mixed:
        inputs = {ours.name: _made_up_picture(ours, theirs) for theirs, ours in mixed.items()}
    if isinstance(inputs, dict):  # It may use either model's names.
        names = {theirs.name: ours.name for theirs, ours in ports.items()}
        own = {port.name for port in reference.inputs}
        inputs = {
            name if name in own else names.get(name, name): item for name, item in inputs.items()
        }
    # The one with fixed sizes goes first, since the other can follow.
    if _open_sizes(reference) > _open_sizes(candidate) and (inputs is None or is_picture(inputs)):
        second = candidate.prepare(inputs)
        return _carried(candidate, second, reference), second
    first = reference.prepare(inputs)
    return first, _carried(reference, first, candidate)


def _open_sizes(model: Model) -> int:
    return sum(not isinstance(size, int) for port in model.inputs for size in port.shape or ())


def _made_up_picture(*ports: Value) -> Image.Image:
    image = next(port for port in ports if port.type.colours)
    verify_modest([image], {})
    height, width = np.atleast_2d(make_up(image, {})).shape[-2:]
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def _carried(leader: Model, inputs: Inputs, follower: Model) -> Inputs:
    ports = paired_inputs(leader, follower)
    if lone := [
        port.name
        for port in follower.inputs
        if port not in ports and not may_be_left_out(port.type) and port.type.kind != "optional"
    ]:
        raise UsageError(
            f"{follower.name} takes {names_text(lone)}, and {leader.name} has no such input. "
            "Trace each on its own inputs, and compare the traces."
        )
    given = {
        theirs.name: _for_port(inputs.prepared[ours], ours, theirs)
        for theirs, ours in ports.items()
    }
    return follower.prepare(given)


def _for_port(item: PreparedInput, ours: Value, theirs: Value) -> Any:
    if ours.type.colours != theirs.type.colours:
        if not (item.wish and item.picture):
            raise UsageError(
                f"Only one of the models takes `{theirs.name}` as an image, which it scales by "
                "itself. Give a picture, or `ls.image(...)` with the other's preparation."
            )
        return replace(item.wish, size=item.picture.size, layout=None)
    value = _fitted(item.value, theirs) if isinstance(item.value, np.ndarray) else item.value
    return replace(item, name=theirs.name, value=value)


def _fitted(array: Array, port: Value) -> Array:
    """The same numbers in the port's dtype, with or without a batch axis, in NCHW or NHWC."""
    if port.dtype is not None and object not in (port.dtype, array.dtype):
        with np.errstate(all="ignore"):
            cast = array.astype(port.dtype)
        both_float = is_float(port.dtype) and is_float(array.dtype)
        array = cast if both_float or np.array_equal(cast, array) else array
    forms = [
        array,
        array[None],
        *([array.reshape(array.shape[1:])] if array.shape[:1] == (1,) else []),
    ]
    if array.ndim == 4 and picture_layout(port):
        forms += [array.transpose(0, 2, 3, 1), array.transpose(0, 3, 1, 2)]
    return np.asarray(next((a for a in forms if not find_mismatch(port, a)), array), order="C")
