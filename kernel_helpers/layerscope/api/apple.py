"""Filling a trace from Apple's runtime, which shows only what a model puts out."""

from collections.abc import Iterable

from layerscope.api.trace import Listener, Trace
from layerscope.core.errors import ModelError, UsageError


def is_apple(runtime: str | None) -> bool:
    if runtime not in (None, "apple"):
        raise UsageError(f'`runtime` is "apple" or left out, not {runtime!r}.')
    return runtime is not None


def trace_on_apple(trace: Trace, listeners: Iterable[Listener]) -> Trace:
    trace.findings = list(trace.prepared.mismatches.values())
    try:
        if not trace.findings:
            trace.hold(trace.model.source.watch_on_apple(trace.prepared.feed))
    except ModelError as error:
        trace.findings.append(error.finding)
    trace.failure = next(iter(trace.findings), None)
    trace.state = "failed" if trace.failure else "traced"
    for listener in list(listeners):
        listener(trace, trace.tensors)
    return trace
