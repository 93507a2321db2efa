"""`ls.check`: every fault of a model in one pass, root cause first."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from layerscope.analyses.failure import blaming
from layerscope.analyses.plain_run import changed_outputs, stale_shapes
from layerscope.analyses.releases.loading import Loading
from layerscope.analyses.releases.table import installed, release_at, releases
from layerscope.api.loading import load_for
from layerscope.api.model import Model
from layerscope.api.trace import Trace
from layerscope.core.errors import ModelError, UsageError
from layerscope.core.finding import Finding
from layerscope.core.text import count_text, printable, shape_text

SEVERITIES = ("error", "warning", "info")
MOST_REPAIRS = 200
RANDOM_WORDS = ("Random", "Bernoulli", "Multinomial", "Sampling")


class Check(Sequence[Finding]):
    """The findings. `oldest` is the oldest onnxruntime or Apple system that can load the model."""

    def __init__(
        self,
        findings: Sequence[Finding],
        trace: Trace | None,
        oldest: str | None,
        runtime: str | None,
    ) -> None:
        self._findings = list(findings)
        self._runtime = runtime
        self.trace = trace
        self.model = None if trace is None else trace.model
        self.oldest = oldest
        #: The titles of the repairs that led to this model.
        self.repairs: list[str] = []

    def __getitem__(self, at: Any) -> Any:
        return self._findings[at]

    def __len__(self) -> int:
        return len(self._findings)

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == "error" for finding in self)

    def repaired(self) -> "Check":
        """Apply each repair on offer, checking again after each. The result has a new `model`."""
        current, done = self, list[Any]()
        while current.trace is not None and len(done) < MOST_REPAIRS:
            finding = next((f for f in current if f.repair and f.repair not in done[-1:]), None)
            if finding is None:
                break
            done.append(finding.repair)
            given = current.trace.prepared.given or None
            current = check(current.trace.model.repair(finding), given, self._runtime)
        if done:
            current.repairs = [*self.repairs, *(repair.title for repair in done)]
        return current

    def _lines(self) -> list[str]:
        counts = ((sum(f.severity == kind for f in self), kind) for kind in SEVERITIES[:2])
        found = ", ".join(count_text(*pair) for pair in counts if pair[0]) or "no fault found"
        if self.trace is None:
            return [found]
        loads = (
            f"It needs {self.oldest}."
            if self.oldest
            else "No release of onnxruntime loads it as it is."
        )
        inputs = [f"  {item!r}" for item in self.trace.inputs.values()]
        repairs = [f"  Repaired: {title}" for title in self.repairs]
        return [f"{self.trace.model.name}: {found}. {loads}", *inputs, *repairs]

    def __repr__(self) -> str:
        return "\n".join([*map(printable, self._lines()), *map(repr, self)])

    def _repr_html_(self) -> str:
        title, *rest = map(escape, self._lines())
        parts = [f"<div>{line}</div>" for line in (f"<b>{title}</b>", *rest)]
        parts += [finding._repr_html_() for finding in self]
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def to_json(self) -> dict[str, Any]:
        findings = [finding.to_json() for finding in self]
        return {"findings": findings, "oldest": self.oldest, "repairs": self.repairs}


def check(source: Any, inputs: Any = None, runtime: str | None = None) -> Check:
    """Find what is wrong with a model, on these inputs or made-up ones. A bad file is a finding.

    `runtime`, such as "onnxruntime==1.16.3", is the release that an application will use.
    """
    target = None if runtime is None else release_at(runtime)
    try:
        model = load_for(source, inputs)
        versions = model.source.versions
        if target is not None and isinstance(versions, str):
            raise UsageError("`runtime` is a release of onnxruntime, and this model is Core ML.")
        trace = model.trace(inputs)
    except ModelError as error:
        return Check([error.finding], None, None, runtime)
    findings, oldest = [*trace.findings, *_pictures_to_resize(trace)], str(versions)
    if loading := trace.loading:
        findings += _plain_run_findings(model, trace)
        findings += _refusals(loading, installed() if target is None else target, findings)
        release = None if _is_refused(trace) else loading.oldest()
        first = " or older" * (release == releases()[0]) or " or later"
        oldest = f"onnxruntime {release}{first}" if release else ""
    order = {node.id: node.index for node in model.nodes} if findings else {}
    findings.sort(key=lambda f: (SEVERITIES.index(f.severity), order.get(f.node_id or "", -1)))
    trace.findings = findings  # So that a view of the trace has them all.
    return Check(findings, trace, oldest or None, runtime)


def _is_refused(trace: Trace) -> bool:
    """For a fault that no release forgives."""
    return any(trace.model.refusals) or any(f.code == "node-refused" for f in trace.findings)


def _refusals(loading: Loading, at: int, known: Sequence[Finding]) -> list[Finding]:
    """Also of the nodes that the trace never reached."""
    blamed, told = {f.node_id for f in known}, {f.message for f in known}
    findings = [finding for finding in loading.stamps(at) if finding.message not in told]
    for nodes, cause in loading.refused(at):
        if blamed.isdisjoint(node.id for node in nodes):
            findings.append(blaming(nodes, "node-refused", "is refused", cause))
    return findings


def _plain_run_findings(model: Model, trace: Trace) -> list[Finding]:
    graph, stale = model.source.graph, stale_shapes(model.source.graph, trace.of)
    if trace.failure or model.refusals:
        return []  # Its shapes would only echo the fault.
    try:
        outputs = model.run_plainly(trace.prepared, trace)
    except ModelError as error:
        return [error.finding]
    is_random = any(word in node.op for node in graph.nodes for word in RANDOM_WORDS)
    changes = [] if is_random else changed_outputs(graph, trace.of, outputs)
    return [*filter(None, [stale]), *changes]


def _pictures_to_resize(trace: Trace) -> Iterator[Finding]:
    for port, item in trace.prepared.prepared.items():
        if port.type.colours and item.mapping and item.mapping.original != item.mapping.size:
            given, taken = map(shape_text, (item.mapping.original, item.mapping.size))
            message = (
                f"The picture is {given}, and `{port.name}` takes {taken}. Core ML does not "
                "resize it."
            )
            fix = (
                "Letterbox it in the app, as layerscope did, or let the Vision framework scale it."
            )
            yield Finding("picture-size", message, fix, "warning", tensor_id=port.id)
