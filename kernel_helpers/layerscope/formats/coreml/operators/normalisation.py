"""Normalisation."""

from collections.abc import Sequence

from layerscope.core.text import shape_text
from layerscope.formats.coreml.lowering.binding import tensor
from layerscope.formats.coreml.lowering.builder import FLOAT, Size, Var, each, op
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import (
    axis_of,
    full,
    per_image,
    product,
    reduce,
    require,
    reshape,
    same,
)
from layerscope.formats.coreml.operators.unary import EPSILON
from layerscope.formats.coreml.settings import Settings


def _standardised(x: Var, axes: Sequence[int], epsilon: float) -> Var:
    centred = x - reduce("ReduceMean", x, axes, keep=True)
    variance = reduce("ReduceMean", centred * centred, axes, keep=True)
    return centred / each("Sqrt", variance + epsilon)


def _affine(x: Var, gamma: Var | None, beta: Var | None, sizes: Sequence[Size]) -> Var:
    x = x if gamma is None else x * reshape(gamma, sizes)
    return x if beta is None else x + reshape(beta, sizes)


def _channel_sizes(x: Var, weights: Var | None) -> list[Size]:
    if weights is not None:
        count = weights.sizes[0]
        require(same(x.sizes[1], count), f"its weights are for {count} channels")
    return [-1, *[1] * (x.rank - 2)]


@operator("batch_norm")
def batch_norm(
    x: Var,
    mean: Var,
    variance: Var,
    gamma: Var | None = None,
    beta: Var | None = None,
    epsilon: float = 1e-5,
) -> Var:
    _channel_sizes(x, mean)
    gamma = full(mean.sizes, 1, FLOAT) if gamma is None else gamma
    beta = full(mean.sizes, 0, FLOAT) if beta is None else beta
    return op("BatchNormalization", x, gamma, beta, mean, variance, epsilon=epsilon, gives=x.type)


@operator("instance_norm")
def instance_norm(
    x: Var, gamma: Var | None = None, beta: Var | None = None, epsilon: float = 1e-5
) -> Var:
    return _affine(
        _standardised(x, range(2, x.rank), epsilon), gamma, beta, _channel_sizes(x, gamma)
    )


@layer("batchnorm", rank=3, images=True)
def batchnorm(x: Var, gamma: Var, beta: Var, settings: Settings, epsilon: float) -> Var:
    epsilon = epsilon or 1e-5
    if not settings.computeMeanVar:
        return batch_norm(x, tensor(settings.mean), tensor(settings.variance), gamma, beta, epsilon)
    axes = [2, 3] if settings.instanceNormalization else [0, 2, 3]
    return _affine(_standardised(x, axes, epsilon), gamma, beta, _channel_sizes(x, gamma))


@operator("layer_norm")
def layer_norm(
    x: Var,
    axes: Sequence[int] = (),
    gamma: Var | None = None,
    beta: Var | None = None,
    epsilon: float = 1e-5,
) -> Var:
    axes = [axis_of(axis, x.rank) for axis in axes or range(x.rank)]
    sizes = [size if axis in axes else 1 for axis, size in enumerate(x.sizes)]
    return _affine(_standardised(x, axes, epsilon), gamma, beta, sizes[min(axes) :])


@layer("layerNormalization")
def layer_normalization(x: Var, gamma: Var, beta: Var, eps: float) -> Var:
    last = x.shape[-gamma.rank :]
    require(last == gamma.shape or None in last, f"it normalises over {shape_text(gamma.shape)}")
    return layer_norm(x, range(-gamma.rank, 0), gamma, beta, eps)


@layer("l2normalize", rank=3)
@operator("l2_norm")
def l2_norm(x: Var, epsilon: float = EPSILON) -> Var:
    total = reduce("ReduceSumSquare", x, [-3, -2, -1], keep=True)
    return x / each("Sqrt", total + (epsilon or EPSILON))


@layer("mvn", rank=3)
def mvn(x: Var, across_channels: bool, normalize_variance: bool, epsilon: float) -> Var:
    axes = range(-3 if across_channels else -2, 0)
    if normalize_variance:
        return _standardised(x, axes, epsilon or EPSILON)
    return x - reduce("ReduceMean", x, axes, keep=True)


@layer("lrn", rank=3, images=True, size="localSize")
@operator("local_response_norm")
def local_response_norm(
    x: Var, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1
) -> Var:
    if x.rank == 3:  # Apple's tests show it taken as C×H×W, whatever the documentation says.
        return per_image(lambda image: local_response_norm(image, size, alpha, beta, k), x)
    # ONNX's own operator takes no even size.
    squares = reshape(x * x, [x.sizes[0], 1, x.sizes[1], product(x.sizes[2:])])
    window = {"kernel_shape": [size, 1], "pads": [size // 2, 0, (size - 1) // 2, 0]}
    means = op("AveragePool", squares, **window, count_include_pad=1, gives=squares.type)
    return x / (reshape(means, x.sizes) * alpha + (k or 1)) ** beta
