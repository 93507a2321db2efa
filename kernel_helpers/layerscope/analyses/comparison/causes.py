"""Why two tensors differ, from the nodes that lie between them and the last pairs before."""

from collections.abc import Callable, Iterator
from math import inf, prod
from typing import Any

import numpy as np

from layerscope.analyses.comparison.errors import in_layout_of, measure_errors
from layerscope.analyses.comparison.quantisation import bad_scale, quantised
from layerscope.analyses.comparison.relations import factor_text, relation
from layerscope.analyses.comparison.side import TOLERANCES, Side
from layerscope.analyses.comparison.stretch import PASSING, Stretch, Why, named
from layerscope.analyses.diff.attributes import SHOWN_ITEMS, changed_attributes, setting_text
from layerscope.analyses.families import family
from layerscope.analyses.flow import flat_attributes, inner_weights
from layerscope.core.dtypes import Array, is_float
from layerscope.core.graph import Node
from layerscope.core.text import list_text, number_text, shape_text, share_text

# Settings that the formats share under different names.
SYNONYMS = {
    "epsilon": "epsilon", "eps": "epsilon", "alpha": "alpha", "leakyReLU.alpha": "alpha",
    "ELU.alpha": "alpha", "dilations": "dilations", "dilationFactor": "dilations",
    "group": "groups", "groups": "groups", "nGroups": "groups", "kernel_shape": "kernel",
    "kernel_sizes": "kernel", "kernelSize": "kernel",
}  # fmt: skip
FLOAT16_MAX = 65504
STILL_ALIKE = 0.9  # a cosine
ROUNDING = 1e-6


def explain(stretch: Stretch, is_worth_a_run: bool) -> Why:
    """A relation between the values comes last, as fetching them runs both models again."""
    for rule in [*RULES, _related] if is_worth_a_run else RULES:
        if why := rule(stretch):
            return why
    coarse = [side.precision for side in stretch.sides if side.precision != "float32"]
    if coarse and stretch.row.errors.cosine > STILL_ALIKE:
        fix = "If the outputs suffer, keep it in float32."
        return Why("rounding", stretch.writer, f"The model is {coarse[-1]}, and rounds here.", fix)
    if stretch.row.inherited and len(stretch.counterparts) == len(stretch.theirs) == len(
        stretch.ours
    ):
        text = f"The same nodes magnify a difference of {share_text(stretch.row.inherited)}."
        fix = "The model is sensitive to rounding here. Keep the values that go in small."
        return Why("values-differ", stretch.writer, text, fix)
    text = "No attribute or weight that both have explains it."
    return Why("values-differ", stretch.writer, text, "Look at both tensors in `ls.view`.")


def _inputs(stretch: Stretch) -> Why | None:
    if stretch.row.paired_by != "input" or not stretch.arrays:
        return None
    found = relation(*stretch.arrays, stretch.row.channel_axis)
    image = next((nodes for nodes in (stretch.theirs, stretch.ours) if nodes), None)
    if found and image:
        fix = (
            "Give the converter the scale, bias and colour layout of the original's preprocessing. "
            "If the other model's were assumed, state them with `ls.image`."
        )
        text = f"With the image scale and bias in Core ML applied, the candidate's {found.text}."
        return Why("image-scale", stretch.writer, text, fix)
    if found:
        return Why(found.code, None, f"The candidate's {found.text}.", found.fix)
    return Why("inputs-differ", None, "The runs got different inputs.", "Give both the same.")


def _shapes(stretch: Stretch) -> Why | None:
    if stretch.row.errors.relative < inf or stretch.arrays:
        return None
    ours, theirs = (shape_text(tensor.shape) for tensor in stretch.tensors)
    text = f"It is {theirs}, and {ours} in the reference." if ours != theirs else "Its keys differ."
    if cause := _attributes(stretch):
        return cause._replace(text=f"{text} {cause.text}")
    return Why("shape-differs", stretch.writer, text, "Compare the structures with `ls.diff`.")


def _random(stretch: Stretch) -> Why | None:
    for node, _, blamed in stretch.nodes():
        if family(node) == "random":
            fix = "Compare two ONNX or Core ML models, which then share their draws."
            return Why("random-draws", blamed, f"{named(node)} draws other numbers each time.", fix)
    return None


def _attributes(stretch: Stretch) -> Why | None:
    for ours, theirs in stretch.counterparts:
        # Converters add, drop and merge transposes, so two are counterparts only if they are alone.
        is_alone = len(stretch.ours) == len(stretch.theirs) == 1 and family(theirs) == "layout"
        if family(theirs) in PASSING and not is_alone:
            continue
        settings = [_settings(node, ours.op != theirs.op) for node in (ours, theirs)]
        if ours.op != theirs.op:
            settings = [{k: own[k] for k in settings[0] if k in settings[1]} for own in settings]
        opsets = [opsets.get(theirs.domain) for opsets in stretch.opsets]
        for name, before, after in changed_attributes(theirs.op, theirs.domain, settings, opsets):
            if _mean_the_same(name, before, after, theirs, stretch):
                continue
            if name == "channelScale":
                before, after = factor_text(before), factor_text(after)
                text = f"Its image scale is {after}, where the reference's is {before}."
                return Why("image-scale", theirs, text, f"Convert it with `scale={before}`.")
            text = (
                f"{named(theirs)} has `{name}` {setting_text(after)}, where the reference has "
                f"{setting_text(before)}."
            )
            return Why("attribute-differs", theirs, text, f"Set it to {setting_text(before)}.")
    return None


def _mean_the_same(name: str, before: Any, after: Any, node: Node, stretch: Stretch) -> bool:
    """An axis may be counted from the end, and a matrix stored either way round."""
    given = stretch.sides[1].look(node.reads[0]) if node.reads and node.reads[0] else None
    if name in ("axis", "axes") and given and given.shape and None not in (before, after):
        return np.array_equal(np.mod(before, len(given.shape)), np.mod(after, len(given.shape)))
    return name == "transB" and all(
        read not in stretch.sides[1].flow.live for read in node.reads[1:]
    )


def _settings(node: Node, across_formats: bool) -> dict[str, Any]:
    own = {k: v for k, v in flat_attributes(node).items() if not isinstance(v, np.ndarray)}
    if not across_formats:
        return own
    shared = {SYNONYMS[name]: value for name, value in own.items() if name in SYNONYMS}
    # Core ML may hold it in float16, and may give a line's convolution a height.
    shared = {k: float(f"{v:.2g}") if isinstance(v, float) else v for k, v in shared.items()}
    return {k: [n for n in v if n != 1] if isinstance(v, list) else v for k, v in shared.items()}


def _weights_of(node: Node, side: Side) -> Iterator[tuple[str, Callable[[], Array], int]]:
    """Each one's name, reader and size. Dequantised or transposed, it is as the node gets it."""
    for value in node.reads:
        tensor = side.look(value) if value and value not in side.flow.live else None
        stored = side.flow.stored_behind(value) if value else []
        if tensor and stored and tensor.dtype is not None and tensor.dtype != object:
            yield stored[0].name, tensor.borrowed, prod(tensor.shape)
    for name, array in inner_weights(node).items():
        yield name, array.view, array.size


def _weights(stretch: Stretch) -> Why | None:
    ours, theirs = stretch.sides
    norms = ([family(n) for n in own].count("batch norm") for own in (stretch.ours, stretch.theirs))
    if len(set(norms)) > 1:
        return None  # One has folded its batch norm into the weights.
    # Where nothing rounds, even one changed value among many is the cause.
    rounding = max(TOLERANCES[side.precision] for side in stretch.sides)
    is_exact = ours.precision == theirs.precision == "float32"
    limit = min(stretch.tolerance, stretch.row.added / 100) if is_exact else 2 * rounding
    for own, node in stretch.counterparts:
        if family(node) in PASSING or (family(node) == "recurrent" and own.op != node.op):
            continue  # Each format packs gates in its own way.
        left = list(_weights_of(own, ours))
        for name, read, size in _weights_of(node, theirs):
            if partner := next((weight for weight in left if weight[2] == size), None):
                left.remove(partner)
                a, b = partner[1](), read()
                forms = {(n.op, n.attributes.get("transB", 0)) for n in (own, node)}
                b = in_layout_of(a, b, len(forms) > 1 or a.shape != b.shape)[0]
                error = measure_errors(a, b, None).relative
                if is_float(a.dtype) == is_float(b.dtype) and error > max(limit, ROUNDING):
                    text = f"The weight `{name}` of {named(node)} {_weight_text(a, b, error)}."
                    return Why("weight-differs", node, text, "Convert it from the same weights.")
    return None


def _weight_text(ours: Array, theirs: Array, error: float) -> str:
    if ours.size <= SHOWN_ITEMS:
        now, was = (setting_text(array.ravel().tolist()) for array in (theirs, ours))
        return f"is {now}, and {was} in the reference"
    off = f"is {share_text(error)} off the reference's"
    if found := relation(ours, theirs, None):
        return f"{off}: its {found.text}"
    return f"{off}, in {np.count_nonzero(ours != theirs):,} of {ours.size:,} values"


def _not_finite(stretch: Stretch) -> Why | None:
    if stretch.row.errors.relative < inf or not stretch.arrays:
        return None
    ours, theirs = (int(np.count_nonzero(~np.isfinite(array))) for array in stretch.arrays)
    peak = float(np.nan_to_num(abs(stretch.arrays[0].astype(float)), posinf=0).max())
    if stretch.tensors[1].dtype == np.float16 and peak > FLOAT16_MAX:
        text = f"The reference reaches {number_text(peak)}, and float16 ends at {FLOAT16_MAX}."
        return Why("float16-overflow", stretch.writer, text, "Keep this node in float32.")
    text = f"It has {theirs:,} NaN or Inf, and the reference {ours:,}."
    return Why("not-finite", stretch.writer, text, "`ls.check` says where those arise.")


def _operators(stretch: Stretch) -> Why | None:
    """Only within one format. Converters spell the same computation in other ways."""
    if not stretch.is_one_format:
        return None
    matched = {node for pair in stretch.counterparts for node in pair}
    ours, theirs = (
        [node for node in nodes if node not in matched and family(node) not in PASSING]
        for nodes in (stretch.ours, stretch.theirs)
    )
    if not (ours or theirs) or len(ours) + len(theirs) > 4:
        return None
    has, had = (list_text(map(named, nodes)) or "nothing" for nodes in (theirs, ours))
    text = f"It has {has} where the reference has {had}."
    return Why("operator-differs", next(iter(theirs), stretch.writer), text, "See `ls.diff`.")


def _related(stretch: Stretch) -> Why | None:
    found = stretch.arrays and relation(*stretch.arrays, stretch.row.channel_axis)
    if not found:
        return None
    return Why("values-differ", stretch.writer, f"The candidate's {found.text}.", found.fix)


RULES: list[Callable[[Stretch], Why | None]] = [
    _inputs, _shapes, _random, _attributes, _not_finite, bad_scale, _weights, quantised,
    _operators,
]  # fmt: skip
