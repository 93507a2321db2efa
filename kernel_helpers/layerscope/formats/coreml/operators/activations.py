"""Activations. A network has one layer for most of them; an ML Program has an operator for each."""

from collections.abc import Callable
from typing import Any

from layerscope.formats.coreml.lowering.binding import tensor
from layerscope.formats.coreml.lowering.builder import Var, broadcast, each, where
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import along, axis_of, clamp, per_image, require
from layerscope.formats.coreml.settings import Settings


@layer("clampedReLU")
@operator("clamped_relu")
def clamped_relu(x: Var, alpha: float, beta: float) -> Var:
    return each("Min", leaky_relu(x, alpha), beta)


@operator("elu")
def elu(x: Var, alpha: float) -> Var:
    return each("Elu", x, alpha=float(alpha))


@layer("gelu")
@operator("gelu")
def gelu(x: Var, mode: str = "EXACT") -> Var:
    if mode == "SIGMOID_APPROXIMATION":
        return x * each("Sigmoid", x * 1.702)
    return each("Gelu", x, approximate={"EXACT": "none", "TANH_APPROXIMATION": "tanh"}[mode])


@operator("leaky_relu")
def leaky_relu(x: Var, alpha: float) -> Var:
    return each("LeakyRelu", x, alpha=float(alpha))


@operator("linear_activation")
def linear_activation(x: Var, alpha: float, beta: float = 0) -> Var:
    scaled = x if alpha == 1 else x * alpha
    return scaled + beta if beta else scaled


@operator("prelu")
def prelu(x: Var, alpha: Var) -> Var:
    return each("PRelu", x, _per_channel(alpha, x))


@operator("relu6")
def relu6(x: Var) -> Var:
    return clamp(x, 0, 6)


@operator("scaled_tanh")
def scaled_tanh(x: Var, alpha: float, beta: float) -> Var:
    return each("Tanh", x * beta) * alpha


@operator("sigmoid_hard")
def sigmoid_hard(x: Var, alpha: float, beta: float) -> Var:
    return each("HardSigmoid", x, alpha=float(alpha), beta=float(beta))


@operator("silu")
def silu(x: Var) -> Var:
    return x * each("Sigmoid", x)


@operator("softplus_parametric")
def softplus_parametric(x: Var, alpha: Var, beta: Var) -> Var:
    return each("Softplus", x * _per_channel(beta, x)) * _per_channel(alpha, x)


@operator("thresholded_relu")
def thresholded_relu(x: Var, alpha: float) -> Var:
    return where(x >= alpha, x, 0)


@layer("softmaxND")
@operator("softmax")
def softmax(x: Var, axis: int = -1) -> Var:
    return each("Softmax", x, axis=axis_of(axis, x.rank))


@layer("softmax", rank=3)
def softmax_of_channels(x: Var) -> Var:
    return softmax(x, -3)


def _per_channel(numbers: Var, x: Var) -> Var:
    numbers = along(numbers, min(1, x.rank - 1), x.rank)
    require(broadcast(x, numbers) == x.shape, f"it has weights for {numbers.shape[0]} channels")
    return numbers


NONLINEARITIES: dict[str, Callable[[Var, Any], Var]] = {
    "linear": lambda x, p: linear_activation(x, p.alpha, p.beta),
    "ReLU": lambda x, p: each("Relu", x),
    "leakyReLU": lambda x, p: leaky_relu(x, p.alpha),
    "thresholdedReLU": lambda x, p: thresholded_relu(x, p.alpha),
    "PReLU": lambda x, p: prelu(x, tensor(p.alpha)),
    "tanh": lambda x, p: each("Tanh", x),
    "scaledTanh": lambda x, p: scaled_tanh(x, p.alpha, p.beta),
    "sigmoid": lambda x, p: each("Sigmoid", x),
    "sigmoidHard": lambda x, p: sigmoid_hard(x, p.alpha, p.beta),
    "ELU": lambda x, p: elu(x, p.alpha),
    "softsign": lambda x, p: each("Softsign", x),
    "softplus": lambda x, p: each("Softplus", x),
    "parametricSoftplus": lambda x, p: softplus_parametric(x, tensor(p.alpha), tensor(p.beta)),
}


@layer("activation")
def activation(x: Var, settings: Settings) -> Var:
    kind, parameters = settings.choice("NonlinearityType")
    apply = NONLINEARITIES[kind]
    if x.rank == 5 or kind in ("PReLU", "parametricSoftplus"):
        return per_image(lambda image: apply(image, parameters), x)
    return apply(x, parameters)
