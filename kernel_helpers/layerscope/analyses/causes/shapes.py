"""Operators that fail on the shapes or indices that reach them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations
from math import prod

from layerscope.analyses.causes.origins import is_frozen, model_inputs, needed_multiple, origin_of
from layerscope.analyses.seen import Cause, Look, Seen
from layerscope.core.errors import LayerscopeError
from layerscope.core.finding import Repair
from layerscope.core.graph import Node
from layerscope.core.text import names_text, shape_text

BROADCASTING = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual
Less LessOrEqual Max Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor"""
AS_EXPORTED = (
    "Give it the input size that it was exported with, or export it with that axis dynamic."
)


def _disagreement(node: Node, what: str, sides: Sequence[tuple[Seen, int]], look: Look) -> Cause:
    """Two tensors, each with its size on an axis where they should agree."""
    (first, one), (second, other) = sides
    text = f"{what}, {one} and {other} differ"
    for (fixed, size), (free, live) in (sides, sides[::-1]):
        if is_frozen(fixed.value) and not is_frozen(free.value):
            origin = origin_of(live, free.value, look)
            fix = AS_EXPORTED if origin else "Check the layers before it against these weights."
            return Cause(
                f"{text}. `{fixed.value.name}` is a constant, which fixes {size}{origin}", fix
            )
    if rounding := needed_multiple(node, [one, other], look):
        port, given, multiple = rounding
        padded = shape_text([-(-side // multiple) * multiple for side in given])
        text += (
            f", because a size was rounded on its way down from `{port.name}`, which is "
            f"{shape_text(given)}"
        )
        return Cause(text, f"Pad the input to a multiple of {multiple}: {padded}.")
    origins = dict.fromkeys(origin_of(size, seen.value, look) for seen, size in sides)
    names = names_text([first.value.name, second.value.name])
    return Cause(text + "".join(origins), f"Make {names} agree on that axis.")


def _broadcast(node: Node, inputs: list[Seen], look: Look) -> Cause | None:
    for a, b in combinations(inputs, 2):
        for axis in range(-1, -min(len(a.shape), len(b.shape)) - 1, -1):
            if len({a.shape[axis], b.shape[axis]} - {1}) > 1:
                what = (
                    f"they do not broadcast, since on axis {axis + max(len(a.shape), len(b.shape))}"
                )
                return _disagreement(node, what, [(x, x.shape[axis]) for x in (a, b)], look)
    return None


def _concat(node: Node, inputs: list[Seen], look: Look) -> Cause | None:
    first, *others = inputs
    joined = node.attributes.get("axis", 1) % len(first.shape)
    for other in others:
        if len(other.shape) != len(first.shape):
            ranks = f"their ranks, {len(first.shape)} and {len(other.shape)}, differ"
            return Cause(ranks, "Unsqueeze the one with fewer axes.")
        for axis in (axis for axis in range(len(first.shape)) if axis != joined):
            if first.shape[axis] != other.shape[axis]:
                what = f"it joins along axis {joined}, but on axis {axis}"
                return _disagreement(node, what, [(x, x.shape[axis]) for x in (first, other)], look)
    return None


def _product(node: Node, inputs: list[Seen], look: Look) -> Cause | None:
    a, b = inputs[0], inputs[3 if node.op == "QLinearMatMul" else 1]
    columns = a.shape[-2 if node.attributes.get("transA") else -1]
    rows = b.shape[-1 if node.attributes.get("transB") or len(b.shape) == 1 else -2]
    what = "as the first one's columns and the second one's rows"
    return _disagreement(node, what, [(a, columns), (b, rows)], look) if columns != rows else None


def _convolution(node: Node, inputs: list[Seen], look: Look) -> Cause | None:
    x, weights, settings = inputs[0], inputs[3 if node.op == "QLinearConv" else 1], node.attributes
    if len(x.shape) != len(weights.shape):
        ranks = f"its weights are for an input of rank {len(weights.shape)}, not {len(x.shape)}"
        return Cause(ranks, "Add or remove the batch axis.")
    is_transposed = node.op == "ConvTranspose"
    wanted = weights.shape[0] if is_transposed else weights.shape[1] * settings.get("group", 1)
    if x.shape[1] != wanted:
        text = f"its weights are for {wanted} channels, not {x.shape[1]}"
        is_last = x.shape[-1] == wanted
        fix = (
            "The channels seem to come last: transpose to NCHW."
            if is_last
            else f"Give it {wanted} channels."
        )
        return Cause(text + origin_of(x.shape[1], x.value, look), fix)
    count = len(x.shape) - 2
    pads, dilations = settings.get("pads", [0] * 2 * count), settings.get("dilations", [1] * count)
    for at, size in enumerate(() if is_transposed else x.shape[2:]):
        span = (weights.shape[at + 2] - 1) * dilations[at] + 1
        if size + pads[at] + pads[at + count] < span:
            text = f"its window of {span} is larger than the padded size {size} of axis {at + 2}"
            return Cause(text + origin_of(size, x.value, look), "Give the model a larger input.")
    return None


def _reshape(node: Node, inputs: list[Seen], look: Look) -> Cause | None:
    x, shape = inputs
    target, count = shape.borrowed().tolist(), prod(x.shape)
    text = f"{count:,} values cannot take the shape {target}"
    if not is_frozen(shape.value):
        return Cause(text + origin_of(None, shape.value, look), "Check how the target is computed.")
    batch, rest = x.shape[0], target[1:]
    per_item = count // max(batch, 1)
    is_batch = min(target) > 0 and batch != target[0]
    if is_batch and per_item in (prod(rest), prod(target)):
        free = [-1, *rest]
        was = target[0] if per_item == prod(rest) else 1
        text += (
            f", a constant that fixes the batch at {was}, not "
            f"{batch}{origin_of(batch, x.value, look)}"
        )
        repair = Repair(f"Change the target to {free}", "set_target", (node.id, tuple(free)))
        return Cause(
            text, f"Export with a dynamic batch axis, or change the target to {free}.", repair
        )
    origin = origin_of(None, x.value, look)
    return Cause(f"{text}, a constant{origin}", AS_EXPORTED if origin else "Change the target.")


def _gather(node: Node, inputs: list[Seen], look: Look) -> Cause | None:
    table, indices = inputs
    size, seen = table.shape[axis := node.attributes.get("axis", 0)], indices.statistics
    ends = (seen.max, seen.min) if seen else ()
    bad = next((int(end) for end in ends if end is not None and not -size <= end < size), None)
    if bad is None:
        return None
    text = f"the index {bad} is outside axis {axis} of `{table.value.name}`, which has {size}"
    if is_frozen(indices.value):
        return Cause(
            f"{text}. The index is a constant{origin_of(size, table.value, look)}", AS_EXPORTED
        )
    sources = names_text(port.name for port in model_inputs(indices.value))
    text += f". The indices follow from {sources}" if sources else ""
    return Cause(
        text, f"Keep them below {size}. Check the tokenizer, the length or the loop's count."
    )


def _top_k(node: Node, inputs: list[Seen], look: Look) -> Cause | None:
    x = inputs[0]
    wanted = int(inputs[1].borrowed().item()) if inputs[1:] else node.attributes["k"]
    size = x.shape[node.attributes.get("axis", -1)]
    text = (
        f"it asks for the best {wanted}, and there are only {size}{origin_of(size, x.value, look)}"
    )
    fix = "Give the model a larger input, or export it with `k` limited to the count."
    return Cause(text, fix) if wanted > size else None


RULES: dict[str, Callable[[Node, list[Seen], Look], Cause | None]] = {
    **dict.fromkeys(BROADCASTING.split(), _broadcast),
    **dict.fromkeys(("MatMul", "Gemm", "MatMulInteger", "QLinearMatMul"), _product),
    **dict.fromkeys(("Conv", "ConvTranspose", "ConvInteger", "QLinearConv"), _convolution),
    **dict.fromkeys(("Gather", "GatherElements"), _gather),
    "Concat": _concat,
    "Reshape": _reshape,
    "TopK": _top_k,
}


def shape_cause(node: Node, look: Look) -> Cause | None:
    inputs = [look(value) for value in node.reads if value]
    if node.op in RULES and not node.domain and all(inputs):
        # A node may be broken in more ways than its rule allows for. The runtime's words remain.
        with suppress(ArithmeticError, LookupError, TypeError, ValueError, LayerscopeError):
            return RULES[node.op](node, list(filter(None, inputs)), look)
    return None
