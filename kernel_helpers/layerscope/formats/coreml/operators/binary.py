"""Functions of the elements of several tensors, which broadcast."""

import functools
from collections.abc import Callable, Sequence
from functools import partial

from layerscope.core.text import shape_text
from layerscope.formats.coreml.lowering.builder import Var, broadcast, each, where
from layerscope.formats.coreml.lowering.refusal import RefusalError, shapes_text
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import along, per_image, require, truth

Pair = Callable[[Var, Var], Var]
# By the names of the operator and the layer.
PAIRS: dict[tuple[str, str], Pair] = {
    ("add", "addBroadcastable"): lambda x, y: x + y,
    ("sub", "subtractBroadcastable"): lambda x, y: x - y,
    ("mul", "multiplyBroadcastable"): lambda x, y: x * y,
    ("real_div", "divideBroadcastable"): lambda x, y: x / y,
    ("floor_div", "floorDivBroadcastable"): lambda x, y: x // y,
    ("mod", "modBroadcastable"): lambda x, y: x % y,
    ("pow", "powBroadcastable"): lambda x, y: x**y,
    ("maximum", "maxBroadcastable"): lambda x, y: each("Max", x, y),
    ("minimum", "minBroadcastable"): lambda x, y: each("Min", x, y),
    ("equal", "equal"): lambda x, y: each("Equal", x, y),
    ("not_equal", "notEqual"): lambda x, y: ~each("Equal", x, y),
    ("greater", "greaterThan"): lambda x, y: x > y,
    ("greater_equal", "greaterEqual"): lambda x, y: x >= y,
    ("less", "lessThan"): lambda x, y: x < y,
    ("less_equal", "lessEqual"): lambda x, y: x <= y,
    ("logical_and", "logicalAnd"): lambda x, y: truth(x) & truth(y),
    ("logical_or", "logicalOr"): lambda x, y: truth(x) | truth(y),
    ("logical_xor", "logicalXor"): lambda x, y: each("Xor", truth(x), truth(y)),
}


def _of_pair(function: Pair) -> Pair:
    def lower(x: Var, y: Var) -> Var:
        return function(x, y)

    return lower


for (_operator, _layer), _function in PAIRS.items():
    # A comparison with one input compares it with `alpha`.
    layer(_layer, y="alpha")(operator(_operator)(_of_pair(_function)))


@layer("whereBroadcastable")
@operator("select")
def select(cond: Var, a: Var, b: Var) -> Var:
    return where(truth(cond), a, b)


def _combined(kind: str, inputs: Sequence[Var]) -> Var:
    """The older layers stretch a tensor over C, and over H and W together, but not over one."""
    planes = {(1, 1, *x.shape)[-2:] for x in inputs} - {(1, 1)}
    if len(planes) > 1 and not any(None in plane for plane in planes):
        raise RefusalError(
            f"{shapes_text([x.shape for x in inputs])} do not broadcast in this layer, which "
            "stretches only 1×1×1, C×1×1 or 1×H×W to C×H×W",
            "Repeat the smaller one to the full shape first, or permute both so that the axis to "
            "stretch is C.",
        )

    def fold(*parts: Var) -> Var:
        return functools.reduce(partial(each, kind), parts)

    leading = {x.shape[:-3] for x in inputs}
    alike = inputs[0].rank == 5 and leading == {(1, 1)}
    return per_image(fold, *inputs) if alike else fold(*inputs)


@layer("add")
def add(inputs: list[Var], alpha: float) -> Var:
    return _combined("Add", inputs) if len(inputs) > 1 else inputs[0] + alpha


@layer("multiply")
def multiply(inputs: list[Var], alpha: float) -> Var:
    return _combined("Mul", inputs) if len(inputs) > 1 else inputs[0] * alpha


@layer("average")
def average(inputs: list[Var]) -> Var:
    return _combined("Add", inputs) / len(inputs)


@layer("max")
def maximum(inputs: list[Var]) -> Var:
    return _combined("Max", inputs)


@layer("min")
def minimum(inputs: list[Var]) -> Var:
    return _combined("Min", inputs)


def _stretched(weights: Var, x: Var) -> Var:
    """Weights of 1, C, 1×H×W or C×H×W."""
    weights = along(weights, 0, 3) if weights.rank == 1 else weights
    fits = broadcast(x, weights) == x.shape or None in x.shape
    require(fits, f"its weights are {shape_text(weights.shape)}")
    return weights


@layer("bias", rank=3, images=True)
def add_bias(x: Var, bias: Var) -> Var:
    return _combined("Add", [x, _stretched(bias, x)])


@layer("scale", rank=3, images=True)
def scale_by(x: Var, scale: Var, bias: Var | None = None) -> Var:
    scaled = _combined("Mul", [x, _stretched(scale, x)])
    return scaled if bias is None else add_bias(scaled, bias)
