"""Where NaN and Inf arise. Those that do no harm, as in an attention mask, are no fault."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from layerscope.analyses.seen import Look, Seen
from layerscope.core.finding import Finding
from layerscope.core.graph import Graph, Node, Value
from layerscope.core.text import count_text, list_text, number_text
from layerscope.formats.rules import finding_at

FLOAT16_MAX = 65504
EPSILON = "Add a small epsilon, or clip the input, before it."
# By the operator's name in lower case: why it gives NaN or Inf for finite inputs.
DOMAINS = {
    **dict.fromkeys(
        ("div", "real_div", "dividebroadcastable", "reciprocal", "inverse"), "it divides by zero"
    ),
    "log": "it takes the logarithm of zero or less",
    "sqrt": "it takes the root of a negative number",
    "rsqrt": "it divides by the root of zero or less",
    **dict.fromkeys(("acos", "asin", "acosh", "atanh"), "its input lies outside its domain"),
}
SOFTMAXES = ("softmax", "logsoftmax", "softmaxnd")


def _first_bad(tensor: Seen | None) -> Seen | None:
    """In a loop, that iteration."""
    if tensor is None or not tensor.iterations:
        return tensor if tensor and tensor.is_spoilt else None
    return next((each for each in tensor.iterations if each.is_spoilt), None)


def _nans(tensor: Seen) -> int:
    return tensor.statistics.nans if tensor.statistics else 0


def value_findings(
    graph: Graph, tensors: Sequence[Seen], look: Look, made_up: bool
) -> list[Finding]:
    bad = {tensor.value: first for tensor in tensors if (first := _first_bad(tensor))}
    found = _Walk(graph, bad, look).findings() if bad else ()
    note = " The inputs were made up, so try real ones."
    return [replace(f, severity="warning", fix=f.fix + note) if made_up else f for f in found]


class _Walk:
    def __init__(self, graph: Graph, bad: dict[Value, Seen], look: Look) -> None:
        self._graph, self._bad, self._look = graph, bad, look
        self._readers: dict[Value | None, list[Node]] = {}
        for node in graph.nodes:
            for value in () if node.is_call else node.reads:
                self._readers.setdefault(value, []).append(node)

    def findings(self) -> Iterator[Finding]:
        reached: set[Value] = set()
        for value, tensor in self._bad.items():
            if value in reached or (value.role == "input" and value.body.owner):
                continue
            spread, masks = self._spread(value)
            outputs = [port for port in self._graph.main.outputs if port in spread]
            if finding := self._judged(tensor, outputs, masks):
                reached |= spread
                yield finding
            elif not value.producer or not self._constants(value.producer):
                reached |= spread

    def _spread(self, start: Value) -> tuple[set[Value], bool]:
        """The spoilt tensors that follow from one, and whether they all end in a softmax."""
        spread, pending, ends = {start}, [start], list[bool]()
        while pending:
            value = pending.pop()
            steps = [node.writes for node in self._readers.get(value, ())]
            if (owner := value.body.owner) and value in value.body.outputs:
                steps.append([*owner.writes, *value.body.inputs])
            for node in self._readers.get(value, ()):
                if self._bad.keys().isdisjoint(node.writes):
                    ends.append(node.op.lower() in SOFTMAXES)
            new = {v for written in steps for v in written if v and v in self._bad} - spread
            spread |= new
            pending += new
        return spread, bool(ends) and all(ends)

    def _constants(self, node: Node) -> list[Seen]:
        weights = (self._look(v) for v in node.reads if v and v.role == "constant")
        return list(filter(None, map(_first_bad, weights)))

    def _judged(self, tensor: Seen, outputs: list[Value], masks: bool) -> Finding | None:
        node, what = tensor.node, "NaN" if _nans(tensor) else "inf"
        spoilt = [port for port in outputs if _nans(self._bad[port])]
        effect = ""
        if outputs:
            names = list_text(f"`{port.name}`" for port in spoilt or outputs)
            effect = f" It reaches the output {names} as {'NaN' if spoilt else 'inf'}."
        if node is None:
            message = f"The input `{tensor.value.name}` holds {what}.{effect}"
            finding = Finding(
                "not-finite", message, "Look at how it is prepared.", tensor_id=tensor.value.id
            )
            return finding if spoilt else None
        constants, op = self._constants(node), node.op.lower()
        inherited = [self._bad[value] for value in node.reads if value in self._bad]
        seen = tensor.statistics
        count = count_text(seen.nans + seen.infs if seen else 0, "value")
        when = "" if tensor.iteration is None else f", in iteration {tensor.iteration},"
        gives = f"{when} gives {what} in {count}".strip()
        if constants or inherited or op == "constantofshape":
            if not spoilt or not (_nans(tensor) or constants):
                return None
            source = (constants or inherited or [tensor])[0]
            holder = f"{source.dtype} {'constant' if constants else 'tensor'} `{source.value.name}`"
            holds = f"the {holder} holds {'NaN' if _nans(source) else 'inf'}"
            fix = "Use a large finite number instead, such as -10000 in a float16 mask."
            return finding_at(node, "not-finite", f"{gives}: {holds}.{effect}", fix)
        ranges = list_text(
            " to ".join(dict.fromkeys(map(number_text, s[:2])))
            for value in node.reads
            if value and (own := self._look(value)) and (s := own.statistics) and s.min is not None
        )
        inputs = f" Its inputs are {ranges}." if ranges else ""
        if tensor.dtype == np.float16 and what == "inf" and not self._divides_by_zero(node):
            if masks and not np.isposinf(tensor.borrowed()).any():
                return None
            hidden = " The CPU hides this by computing on in float32, but other hardware does not."
            message = f"{gives}, which exceed {FLOAT16_MAX}, the largest float16.{inputs}"
            fix = "Keep this node and its readers in float32, or scale its input down."
            return finding_at(
                node,
                "float16-overflow",
                message + (effect or hidden * self._is_hidden(tensor)),
                fix,
            )
        if not outputs:
            return None
        why = DOMAINS.get(
            op, "its result is undefined" if what == "NaN" else "its result overflows"
        )
        message = f"{gives}: {why}.{inputs}{effect}"
        return finding_at(
            node, "not-finite", message, EPSILON, severity="error" if spoilt else "warning"
        )

    def _divides_by_zero(self, node: Node) -> bool:
        last = self._look(node.reads[-1]) if node.reads and node.reads[-1] else None
        return node.op.lower() in DOMAINS and bool(
            last and last.statistics and last.statistics.zeros
        )

    def _is_hidden(self, tensor: Seen) -> bool:
        """An ML Program's operators are in lower case, and really round."""
        return bool(tensor.node and tensor.node.op[:1].isupper())
