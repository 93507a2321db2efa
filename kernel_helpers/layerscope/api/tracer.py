"""Filling a trace: run, and after each fault run again without the node to blame."""

import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from layerscope.analyses.causes.origins import origin_of
from layerscope.analyses.causes.shapes import shape_cause
from layerscope.analyses.failure import model_failure, node_failure, unwatched_value
from layerscope.analyses.releases.table import installed
from layerscope.analyses.values import value_findings
from layerscope.api.debugger import Debugger, Stop
from layerscope.api.replay import Replay
from layerscope.api.tensor import TappedTensor, Tensor
from layerscope.api.trace import Listener, Trace
from layerscope.core.errors import ModelError, StoppedError
from layerscope.core.finding import Finding
from layerscope.core.graph import Node, Value
from layerscope.core.order import upstream
from layerscope.core.program import Pace, Reading, Tape
from layerscope.formats.source import Skip, TappedProgram
from layerscope.runtime import engine
from layerscope.runtime.engine import Fault
from layerscope.runtime.pool import PULSE_SECONDS, Pulse

NEWS_SECONDS = 0.04  # Jupyter drops messages that come too fast.


class _Replaced(Exception):  # noqa: N818
    """A tap cannot change a value, so the run starts again, in a program that takes it as given."""


@dataclass(frozen=True)
class _Culprit:
    nodes: Sequence[Node]  # several, if the runtime lacks their operator
    fault: Fault
    message: str


class Tracer:
    def __init__(
        self, trace: Trace, listeners: Iterable[Listener], debugger: Debugger | None = None
    ) -> None:
        self.trace = trace
        self._debugger = debugger
        self._untold: dict[Value, Tensor] = {}
        self._told_at = 0.0
        self._model = trace.model
        self._source = trace.model.source
        self._inputs = trace.prepared
        self.listeners = list(listeners)
        self._replay = Replay(self._source, trace.prepared.feed)
        self._replay.tape |= trace.tape
        trace.tape = self._replay.tape
        self._pulse: Pulse | None = None
        self._latest: Tensor | None = None  # in the current attempt
        self._culprits: list[_Culprit] = []
        self._unwatched: list[Finding] = []
        self._refusals: Sequence[Finding] = ()

    def status(self) -> str:
        trace, latest = self.trace, self._latest
        done = f"{len(trace):,} of {self._model.tensor_count:,} tensors"
        if trace.state != "tracing":
            return f"{trace.state}, {done}"
        if latest is None:
            return f"loading {self._model.name}"
        iteration = f", iteration {latest.iteration:,}" if latest.iteration else ""
        return f"{done}{iteration}, last {latest.name}"

    def run(self, show_progress: Pulse | None = None) -> Trace:
        trace = self.trace

        def pulse() -> None:
            if trace.stop_wanted:
                raise StoppedError("The run was stopped.")
            if self._untold and time.monotonic() > self._told_at + NEWS_SECONDS:
                self._tell()
            if show_progress:
                show_progress()

        self._pulse = pulse
        self._tell(trace.tensors)
        try:
            self._conclude(self._run_around_faults())
        except BaseException as error:
            trace.state, trace.paused = "stopped", None
            if isinstance(error, Exception) and not isinstance(error, StoppedError):
                trace.error = error
            raise
        finally:
            self._pulse = None  # It leads back to this tracer, which would then outlive its use.
            self._tell()
        return trace

    def _tell(self, tensors: Iterable[Tensor] = ()) -> None:
        news, self._untold = [*self._untold.values(), *tensors], {}
        for listener in self.listeners:
            listener(self.trace, news)
        self._told_at = time.monotonic()

    def _wait_at(self, stop: Stop) -> None:
        trace = self.trace
        trace.paused = stop
        self._tell()
        while not (trace.stop_wanted or stop.released.wait(PULSE_SECONDS)):
            pass
        self._tell(stop.replaced)
        if not trace.stop_wanted:
            self._source.verify_unchanged()
        if trace.stop_wanted:
            raise StoppedError("The run was stopped.")

    def _run_around_faults(self) -> Finding | None:
        """Returns the fault that belongs to no node, if one ends the trace."""
        given = self._inputs.prepared.items()
        empty = (port for port, item in given if isinstance(item.value, list) and not item.value)
        skip = Skip(values=frozenset(self._inputs.mismatches), empty_sequences=frozenset(empty))
        for defect in self._source.defects:
            skip |= defect.skip
        while True:
            tapped = self._model.tapped_program(self._replay.programs, skip)
            self._refusals = tapped.refusals
            try:
                fault = self._attempt(tapped, "in step" if self._debugger else "batched")
            except _Replaced as change:
                skip |= Skip(replaced=frozenset(change.args))
                continue
            more = self._blame(tapped, fault) if fault else None
            if more is None:
                more = tapped.widened(self._value_of)
                if skip | more == skip:
                    return None
            elif fault and skip | more == skip:
                return model_failure(fault, tapped.blame(str(fault)).message)
            skip |= more

    def _blame(self, tapped: TappedProgram, fault: Fault) -> Skip | None:
        """What to leave out because of a fault. `None` if it does not happen a second time."""
        blame = tapped.blame(str(fault))
        if fault.killed:
            return Skip()
        if blame.tap:
            self._unwatched.append(unwatched_value(blame.tap, blame.message))
            return Skip(taps=frozenset([blame.tap]))
        if not (blame.nodes or fault.loading or self._attempt(tapped, "at once")):
            return None
        named = _Culprit(blame.nodes, fault, blame.message)
        culprit = named if blame.nodes else self._search(tapped, fault)
        if culprit is None:
            return Skip()
        node = culprit.nodes[0]
        if node not in tapped.patched:
            self._culprits.append(culprit)
        loops = (body.owner for body in node.body.lineage() if body.kind == "loop")
        aborted = frozenset(() if fault.loading else filter(None, loops))
        return Skip(frozenset(culprit.nodes), aborted=aborted)

    def _value_of(self, value: Value) -> Any:
        tensor = self.trace.of(value)
        return tensor.numpy() if tensor else None

    def _attempt(self, tapped: TappedProgram, pace: Pace) -> Fault | None:
        replay, values = self._replay, self._source.graph.values
        fetch = partial(replay.fetch, tapped)
        self.trace.repeat = partial(replay.stream, tapped)

        def take(readings: list[Reading], tape: Tape) -> None:
            replay.tape.update(tape)
            tensors = [
                TappedTensor(value := values[r.slot], r, tapped.stand_ins.get(value), fetch)
                for r in readings
                if r.slot < len(values)  # The rest are the keys of maps.
            ]
            self._latest = tensors[-1] if tensors else self._latest
            news = self.trace.add(tensors)
            if self.listeners:
                self._untold |= {tensor.value: tensor for tensor in news}
            if self._debugger and news and pace == "in step":
                self._pause_for(self._debugger, news[-1])

        self._latest, fault = None, None
        try:
            engine.record(tapped.program, replay.feed, replay.tape, take, self._pulse, pace)
        except Fault as error:
            fault = error
        self._source.verify_unchanged()  # The runtime maps the weights, so it sees a rewrite.
        return fault

    def _pause_for(self, debugger: Debugger, tensor: Tensor) -> None:
        replaced = []
        for stop in debugger.stops_for(self.trace, tensor):
            self._wait_at(stop)
            replaced += stop.replaced
        if replaced:
            self._replay.tape |= {
                (t.value.index, t.reading.occurrence): t.numpy() for t in replaced
            }
            raise _Replaced(*(tensor.value for tensor in replaced))

    def _search(self, tapped: TappedProgram, fault: Fault) -> _Culprit | None:
        """Find the node that the runtime did not name, by leaving out more and more."""
        suspects = tapped.steps if fault.loading else self._next_to_run(tapped)
        faults = {len(suspects): (tapped, fault)}

        def fails(count: int) -> bool:
            """With only the first `count` suspects."""
            later = Skip(frozenset(suspects[count:]))
            part = self._replay.programs.tapped_program(tapped.skip | later)
            try:
                if fault.loading:
                    engine.load(part.program, self._pulse)
                else:
                    engine.record(
                        part.program, self._replay.feed, self._replay.tape, None, self._pulse
                    )
            except Fault as again:
                faults[count] = (part, again)
            return count in faults

        if not suspects or (fault.loading and fails(0)):
            return None
        count = bisect_left(range(len(suspects)), True, lo=1, key=fails)
        part, own = faults[count]
        return _Culprit([suspects[count - 1]], own, part.blame(str(own)).message)

    def _next_to_run(self, tapped: TappedProgram) -> Sequence[Node]:
        """The node after the last reading, preceded by those in its bodies."""
        last = self._latest.value if self._latest else None
        level = (last.body if last else self._source.graph.main).level
        steps = [n for n in tapped.steps if n.body.level is level and not n.is_constant]
        if last and last.producer in steps:
            steps = steps[steps.index(last.producer) + 1 :]
        if not steps:
            return [level.owner] if level.owner else []
        inside = {node for body in steps[0].bodies for node in body.walk()}
        return [node for node in tapped.steps if node in inside or node is steps[0]]

    def _conclude(self, model_fault: Finding | None) -> None:
        trace, defects = self.trace, self._source.defects
        faults = list(self._inputs.mismatches.values())
        if model_fault:
            stamps = list(loading.stamps(installed())) if (loading := trace.loading) else []
            told = model_fault.runtime_message
            faults += [replace(own, runtime_message=told) for own in stamps] or [model_fault]
        faults += [defect.finding for defect in defects if defect.fails_trace]
        faults += [*map(self._followed_back, self._refusals), *map(self._explain, self._causes())]
        order = {node.id: node.index for node in self._source.graph.nodes} if faults else {}
        faults.sort(key=lambda finding: order.get(finding.node_id or "", -1))
        trace.findings = faults + [defect.finding for defect in defects if not defect.fails_trace]
        with suppress(ModelError):  # A weight that cannot be read has its own finding.
            made_up = bool(self._inputs.made_up)
            trace.findings += value_findings(self._source.graph, trace.tensors, trace.of, made_up)
        trace.findings += [*self._source.advice(), *self._unwatched]
        trace.failure = faults[0] if faults else None
        trace.state = "failed" if faults else "traced"

    def _causes(self) -> list[_Culprit]:
        """The runtime's inference may refuse a node for a shape that an earlier fault made."""
        spoilt = {value for culprit in self._culprits for value in culprit.nodes[0].writes}
        return [
            culprit
            for culprit in self._culprits
            if spoilt.isdisjoint(upstream(filter(None, culprit.nodes[0].reads)))
            or ((loading := self.trace.loading) and loading.cause(culprit.nodes[0]))
        ]

    def _explain(self, culprit: _Culprit) -> Finding:
        nodes, fault = culprit.nodes, culprit.fault
        iteration = None if fault.loading else self._iteration_at(nodes[0])
        arrived = [self.trace.of(value) for value in nodes[0].reads if value]
        shapes = [_arrival_text(tensor) for tensor in arrived if tensor] if all(arrived) else []
        made_up = self._inputs.made_up
        if not fault.loading:
            cause = shape_cause(nodes[0], self.trace.of)
        else:
            cause = loading.cause(nodes[0]) if (loading := self.trace.loading) else None
        return node_failure(nodes, fault, culprit.message, shapes, iteration, made_up, cause)

    def _followed_back(self, refusal: Finding) -> Finding:
        """A Core ML node's own cause, with the flexible input sizes that led to it."""
        node = self._model.directory.find(refusal.node_id) if refusal.node_id else None
        first = next(iter(node.reads), None) if isinstance(node, Node) else None
        origin = (
            origin_of(None, first, self.trace.of) if first and refusal.code == "node-failed" else ""
        )
        return replace(refusal, message=f"{refusal.message[:-1]}{origin}.")

    def _iteration_at(self, node: Node) -> int | None:
        """Of the innermost loop around the node, when the run ended."""
        loop = next((body for body in node.body.lineage() if body.kind == "loop"), None)
        first = self.trace.of(loop.inputs[0]) if loop and loop.inputs else None
        if first and loop and loop.owner and loop.owner.op == "Loop":
            return int(first.numpy().item())  # Unlike `iteration`, it restarts in an outer loop.
        return first.iteration if first else None


def _arrival_text(tensor: Tensor) -> str:
    """A few integers are a shape, an index or an axis, and their values are the point."""
    with suppress(ModelError):  # A broken constant, which may be why the node failed.
        if tensor.dtype is not None and tensor.dtype.kind in "iu" and tensor.preview:
            return f"{tensor.summary} = {tensor.preview}"
    return tensor.summary
