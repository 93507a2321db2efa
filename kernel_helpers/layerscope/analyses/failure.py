"""The finding for a run that the runtime stopped."""

import re
from collections.abc import Sequence
from dataclasses import replace

from layerscope.analyses.seen import Cause
from layerscope.core.finding import Finding
from layerscope.core.graph import Node, Value
from layerscope.core.text import amount_text, list_text, names_text
from layerscope.formats.rules import finding_at
from layerscope.runtime.engine import Fault

# What the runtime puts around the cause: status codes, source positions and C++ signatures.
NOISE = re.compile(
    r"""(?sx)
    ^.*Status\ Message:\s*
    | ^\[ONNXRuntimeError\]\ :\ \d+\ :\ \w+\ :\s*(Load\ model\ from\ .*?\ failed:)?
    | ^.*\)\ ,\ Error\ (?=[A-Z])
    | ^Node\ \(.*?\)\ Op\ \(\w+\)\ (\[\w+Error\]\ )?
    | ^Fatal\ error:\s*
    | ^Exception\ during\ (initialization|loading):\s*
    | ^\S+\.(cc|h|cpp):\d+\ (
        .*?\ was\ false\.\s*(?=\S)
        | [^()]*::.*?\)(\ const)?\ (\[with.*?\]\ )?(?=[A-Z])
        | \w+\ )
    | \s*==>\ Context:.*$
    """
)


def cause_in(message: str) -> str:
    while (shorter := NOISE.sub("", message)) != message and shorter:
        message = shorter
    return " ".join(message.split()).rstrip(".")


def _lack_of_memory(message: str) -> Cause | None:
    found = re.search(r"Failed to allocate memory\D*(\d+)?|bad.alloc|MemoryError", message)
    if not found:
        return None
    wanted = amount_text(int(found[1]), "B") if found[1] else "what it needs"
    fix = "If that size is meant, try a smaller input. If not, follow its inputs upstream."
    return Cause(f"the system cannot give it {wanted}", fix)


def node_failure(
    nodes: Sequence[Node],
    fault: Fault,
    runtime_message: str,
    arrived: Sequence[str],
    iteration: int | None,
    made_up: Sequence[str],
    cause: Cause | None,
) -> Finding:
    """About the first of `nodes`, which share a cause. `arrived` describes its inputs."""
    when = "" if iteration is None else f", in iteration {iteration}, "
    got = f"gets {list_text(arrived)} and " if arrived else ""
    if fault.crashed:
        code, outcome = "runtime-crash", "crashes the runtime"
        fix = "Look at the values that reach it. An application would crash here too."
    elif lack := _lack_of_memory(runtime_message):
        code, outcome, fix, cause = "out-of-memory", "runs out of memory", lack.fix, lack
    elif fault.loading and "is not a registered" in runtime_message:
        code, outcome = "unknown-operator", "is refused by the runtime"
        fix = "The runtime lacks this operator. Export without it, or truncate the model before it."
    elif fault.loading:
        code, outcome = "node-refused", "is refused by the runtime"
        fix = "Check its operator, attributes and input types against the model's opset."
    else:
        code, outcome = "node-failed", "fails"
        fix = "Follow these inputs upstream to where a shape or value first goes wrong."
    cause = cause or Cause(cause_in(runtime_message), fix)
    if made_up and not fault.loading:
        real = f"The cause may be the made-up values of {names_text(made_up)}: give real ones."
        cause = cause._replace(fix=real if cause.fix == fix else f"{cause.fix} {real}")
    finding = blaming(nodes, code, f"{when}{got}{outcome}", cause)
    return replace(finding, runtime_message=runtime_message)


def blaming(nodes: Sequence[Node], code: str, outcome: str, cause: Cause) -> Finding:
    more = f" The model has {len(nodes):,} such nodes." if len(nodes) > 1 else ""
    message = f"{outcome}: {cause.text}.{more}"
    return finding_at(nodes[0], code, message, cause.fix, repair=cause.repair)


def model_failure(fault: Fault, runtime_message: str) -> Finding:
    """For a fault that belongs to no node."""
    cause = cause_in(runtime_message)
    if fault.killed:
        message = f"The process that ran the model was ended from outside ({cause})."
        fix = "The system does this when memory runs out. Try a smaller input."
        return Finding("runtime-killed", message, fix, runtime_message=runtime_message)
    if _lack_of_memory(runtime_message):
        message, fix = "The runtime runs out of memory.", "Try a smaller input, or free some."
        return Finding("out-of-memory", message, fix, runtime_message=runtime_message)
    code = "runtime-crash" if fault.crashed else "model-refused" if fault.loading else "run-failed"
    outcome = "crashes on" if fault.crashed else "refuses" if fault.loading else "cannot run"
    return Finding(
        code, f"The runtime {outcome} the model: {cause}.", runtime_message=runtime_message
    )


def unwatched_value(value: Value, runtime_message: str) -> Finding:
    """For a value whose type the runtime keeps from custom operators, such as 2-bit integers."""
    message = f"`{value.name}` is not in the trace: the runtime lets no tap see its type."
    return Finding(
        "not-watched", message, severity="info", tensor_id=value.id, runtime_message=runtime_message
    )
