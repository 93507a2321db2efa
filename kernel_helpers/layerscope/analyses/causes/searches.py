"""What BeamSearch and its kin ask of their subgraphs. No schema states it: it is in their code."""

from layerscope.analyses.seen import Cause
from layerscope.core.finding import Repair
from layerscope.core.graph import Body, Node
from layerscope.core.text import names_text

SEARCHES = ("BeamSearch", "WhisperBeamSearch", "GreedySearch", "Sampling")
GPT, T5, WHISPER = range(3)
GPT_INPUTS = ("input_ids", "position_ids", "attention_mask", "past_0")
# By model type and subgraph: the first inputs, and the counts of inputs that it may have.
CONTRACTS: dict[tuple[int, str], tuple[tuple[str, ...], tuple[int, ...]]] = {
    (GPT, "decoder"): (GPT_INPUTS, ()),
    (GPT, "init_decoder"): (GPT_INPUTS, ()),
    (T5, "encoder"): (("encoder_input_ids", "encoder_attention_mask"), (2, 3)),
    (T5, "decoder"): (("input_ids",), ()),
    (WHISPER, "encoder"): (("encoder_input_ids", "decoder_input_ids"), (2,)),
    (WHISPER, "decoder"): (("input_ids",), ()),
}
AGAIN = "Export the subgraph with the conversion script of the runtime that will run it."


def search_cause(node: Node) -> Cause | None:
    kind = node.attributes.get("model_type", GPT) if node.op in SEARCHES else -1
    causes = (
        _breach(body, *CONTRACTS[kind, body.name])
        for body in node.bodies
        if (kind, body.name) in CONTRACTS
    )
    return next(filter(None, causes), None)


def _breach(body: Body, first: tuple[str, ...], counts: tuple[int, ...]) -> Cause | None:
    names, outputs = ([port.name for port in side] for side in (body.inputs, body.outputs))
    subject = f"its {body.name} subgraph"
    if counts and len(names) not in counts:
        text = f"{subject} has {len(names)} inputs, and the runtime feeds it {names_text(first)}"
        extra = [port for port in body.inputs if port.name not in first]
        if len(extra) != 1 or len(names) != len(first) + 1:
            return Cause(text, AGAIN)
        is_read = any(extra[0] in inner.reads for inner in body.walk())
        repair = (
            None if is_read else Repair("Remove that unused input", "drop_input", (extra[0].id,))
        )
        return Cause(f"{text}. The extra one is `{extra[0].name}`", f"Remove it. {AGAIN}", repair)
    if tuple(names[: len(first)]) != first:
        starts = f"{subject} starts with the inputs {names_text(names[: len(first)])}"
        return Cause(
            f"{starts}, and the runtime looks for {names_text(first)}",
            f"Rename or reorder them. {AGAIN}",
        )
    if body.name != "encoder" and outputs[:1] != ["logits"]:
        return Cause(
            f"the first output of {subject} is {names_text(outputs[:1])}, not `logits`", AGAIN
        )
    return None
