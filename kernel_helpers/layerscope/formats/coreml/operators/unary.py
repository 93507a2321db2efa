"""Functions of each element of one tensor."""

from collections.abc import Callable

import numpy as np

from layerscope.formats.coreml.lowering.builder import FLOAT, Operand, Var, cast, each
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import along, clamp, truth

# By the name of the operator. The layer has the same name, if there is one.
AS_IN_ONNX = {
    "acos": "Acos", "asin": "Asin", "atan": "Atan", "atanh": "Atanh", "ceil": "Ceil", "cos": "Cos",
    "cosh": "Cosh", "erf": "Erf", "floor": "Floor", "round": "Round", "sign": "Sign", "sin": "Sin",
    "sinh": "Sinh", "tan": "Tan", "tanh": "Tanh",
}  # fmt: skip
OPERATORS_ONLY = {
    "abs": "Abs", "exp": "Exp", "relu": "Relu", "sigmoid": "Sigmoid", "softplus": "Softplus",
    "softsign": "Softsign", "sqrt": "Sqrt",
}  # fmt: skip
LAYERS_ONLY = {"acosh": "Acosh", "asinh": "Asinh"}
EPSILON = 1e-6  # where a layer leaves it at 0


def _as_in_onnx(kind: str) -> Callable[[Var], Var]:
    def lower(x: Var) -> Var:
        return each(kind, x)

    return lower


for _name, _kind in (AS_IN_ONNX | OPERATORS_ONLY).items():
    operator(_name)(_as_in_onnx(_kind))
for _name, _kind in (AS_IN_ONNX | LAYERS_ONLY).items():
    layer(_name)(_as_in_onnx(_kind))


@layer("copy")
@operator("identity")
@operator("cast")
def identity(x: Var, dtype: str = "") -> Var:
    """Every result gets its declared dtype anyway."""
    return x


@layer("clip", alpha="minVal", beta="maxVal")
@operator("clip")
def clip(x: Var, alpha: float, beta: float) -> Var:
    return clamp(x, alpha, beta)


@layer("exp2")
@operator("exp2")
def exp2(x: Var) -> Var:
    return each("Pow", 2, x)


@operator("inverse")
def inverse(x: Var, epsilon: float = 1e-4) -> Var:
    return 1 / (x + epsilon)


@operator("log")
def log(x: Var, epsilon: float = 1e-45) -> Var:
    return each("Log", x + epsilon)


@operator("rsqrt")
def rsqrt(x: Var, epsilon: float = 1e-12) -> Var:
    return 1 / each("Sqrt", x + epsilon)


@operator("square")
def square(x: Var) -> Var:
    return x * x


@operator("threshold")
def threshold(x: Var, alpha: float) -> Var:
    return each("Max", x, alpha)


@layer("logicalNot")
@operator("logical_not")
def logical_not(x: Var) -> Var:
    return ~truth(x)


@layer("unary", kind="type")
def unary(x: Var, kind: str, alpha: float, epsilon: float, shift: float, scale: float) -> Var:
    x = x * (scale or 1) + shift if shift or scale not in (0, 1) else x
    match kind:
        case "RSQRT":
            return rsqrt(x, epsilon or EPSILON)
        case "INVERSE":
            return inverse(x, epsilon or EPSILON)
        case "LOG":
            return log(x, epsilon or EPSILON)
        case "POWER":
            return x**alpha
        case "THRESHOLD":
            return threshold(x, alpha)
    return each({"SQRT": "Sqrt", "EXP": "Exp", "ABS": "Abs"}[kind], x)


@operator("quantize")
def quantize(
    input: Var, scale: Var, output_dtype: str, zero_point: Var | None = None, axis: int = 0
) -> Var:
    steps = each("Round", input / _per_axis(scale, axis, input))
    limits = np.iinfo(output_dtype)
    return clamp(steps + _per_axis(zero_point, axis, input), limits.min, limits.max)


@operator("dequantize")
def dequantize(input: Var, scale: Var, zero_point: Var | None = None, axis: int = 0) -> Var:
    return (cast(input, FLOAT) - _per_axis(zero_point, axis, input)) * _per_axis(scale, axis, input)


def _per_axis(numbers: Var | None, axis: int, x: Var) -> Operand:
    if numbers is None:
        return 0
    return cast(along(numbers, axis, x.rank) if numbers.rank else numbers, FLOAT)
