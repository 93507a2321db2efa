"""One function for each layer, operator and kind of stage, in files by family."""

from importlib import import_module
from pkgutil import iter_modules

from layerscope.core.graph import Node
from layerscope.formats.coreml.lowering.refusal import UnsupportedError
from layerscope.formats.coreml.lowering.registry import LAYERS, OPERATORS, STAGES, STEPS, Lowering
from layerscope.formats.coreml.part import Part

for _family in iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")

CLASS_NAMES = {"custom": "className", "customModel": "className", "custom_layer": "class_name"}
BUILT_INS = (
    "audioFeaturePrint", "gazetteer", "soundAnalysisPreprocessing", "textClassifier",
    "visionFeaturePrint", "wordEmbedding", "wordTagger",
)  # fmt: skip


def find_operator(op: str, release: int) -> Lowering:
    versions = OPERATORS.get(op, {})
    if not versions:
        raise UnsupportedError("layerscope does not know this operator")
    return versions[max((since for since in versions if since <= release), default=min(versions))]


def find_lowering(node: Node, family: str, part: Part) -> Lowering:
    if family == "operator" and node.op in OPERATORS:
        return find_operator(node.op, part.release)
    if lowering := {"layer": LAYERS, "step": STEPS, "stage": STAGES}.get(family, {}).get(node.op):
        return lowering
    cause = "layerscope has no code for it"
    if node.op in CLASS_NAMES:
        cause = f"its code is the class `{custom_name(node)}` of an app, and is not in the file"
    elif node.op in BUILT_INS:
        cause = "it is part of Apple's operating systems, and is not in the file"
    key = custom_name(node) or node.id
    fix = f"Give a Python function for it: `ls.load(model, custom={{{key!r}: function}})`."
    raise UnsupportedError(cause, fix)


def custom_name(node: Node) -> str:
    return str(node.attributes.get(CLASS_NAMES[node.op], "")) if node.op in CLASS_NAMES else ""


def option_names(op: str, release: int) -> tuple[dict[str, int], set[str]]:
    """The position of each of an operator's arguments, and which of them are no tensors."""
    parameters = find_operator(op, release).parameters if op in OPERATORS else {}
    options = {name for name, (form, _) in parameters.items() if form in ("list", "plain")}
    return {name: at for at, name in enumerate(parameters)}, options
