"""Tensors made from a shape: constants, ranges and random numbers."""

from collections.abc import Sequence

from layerscope.core.program import REPLAY, TAP_DOMAIN
from layerscope.formats.coreml.lowering.builder import (
    BUILDER,
    DOUBLE,
    FLOAT,
    INT64,
    Size,
    Var,
    add_step,
    cast,
    each,
    op,
)
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import (
    count_up,
    cut,
    full,
    larger,
    reduce,
    require,
    scalar,
    size_of,
    sizes_in,
    unsqueeze,
    vector,
)
from layerscope.formats.coreml.operators.activations import softmax
from layerscope.formats.coreml.operators.reduction import cumsum
from layerscope.formats.coreml.operators.unary import log

NO_SEED = -1


@layer("loadConstant")
@layer("loadConstantND")
def load_constant(data: Var) -> Var:
    return data


@layer("fillStatic", shape="targetShape")
@layer("fillDynamic")
@operator("fill")
def fill(shape: Var, value: Var | float = 0.0) -> Var:
    return full(sizes_in(shape), value, value.dtype if isinstance(value, Var) else FLOAT)


@layer("fillLike")
@operator("fill_like")
def fill_like(ref_tensor: Var, value: Var | float = 0.0) -> Var:
    return fill(vector(ref_tensor.sizes), value)


@layer("rangeStatic", end="endValue", start="startValue", step="stepSizeValue")
@layer("rangeDynamic", start="startValue", step="stepSizeValue")
@operator("range_1d")
def range_1d(end: Var, start: Var, step: Var) -> Var:
    end, start, step = (scalar(number, DOUBLE) for number in (end, start, step))
    require(~each("Equal", step, 0), "its step is 0")
    count = larger(size_of(each("Ceil", (end - start) / step)), 0)
    return count_up(count, DOUBLE) * step + start


def _drawn(kind: str, sizes: Sequence[Size], seed: int) -> Var:
    """Standard normal or uniform numbers. A traced run can be repeated with the same ones."""
    like = full(sizes, 0, FLOAT)
    seeded = {} if seed == NO_SEED else {"seed": float(seed)}
    numbers = op(f"Random{kind}Like", like, **seeded, gives=like.type)
    if (slot := BUILDER.get().replay_slot) is None:
        return numbers
    return add_step(REPLAY, [numbers], [numbers.type], {"slot": slot}, TAP_DOMAIN)[0]


@layer("randomNormalStatic", shape="outputShape")
@layer("randomNormalDynamic")
@operator("random_normal")
def random_normal(shape: Var, mean: float = 0, stddev: float = 1, seed: int = NO_SEED) -> Var:
    return _drawn("Normal", sizes_in(shape), seed) * stddev + mean


@layer("randomNormalLike")
def random_normal_like(x: Var, mean: float, stddev: float, seed: int) -> Var:
    return random_normal(vector(x.sizes), mean, stddev, seed)


@layer("randomUniformStatic", shape="outputShape", low="minVal", high="maxVal")
@layer("randomUniformDynamic", low="minVal", high="maxVal")
@operator("random_uniform")
def random_uniform(shape: Var, low: float = 0, high: float = 1, seed: int = NO_SEED) -> Var:
    return _drawn("Uniform", sizes_in(shape), seed) * (high - low) + low


@layer("randomUniformLike")
def random_uniform_like(x: Var, min_val: float, max_val: float, seed: int) -> Var:
    return random_uniform(vector(x.sizes), min_val, max_val, seed)


@layer("randomBernoulliStatic", shape="outputShape")
@layer("randomBernoulliDynamic")
@operator("random_bernoulli")
def random_bernoulli(shape: Var, prob: float = 0.5, seed: int = NO_SEED) -> Var:
    return _drawn("Uniform", sizes_in(shape), seed) < prob


@layer("randomBernoulliLike")
def random_bernoulli_like(x: Var, prob: float, seed: int) -> Var:
    return random_bernoulli(vector(x.sizes), prob, seed)


@operator("random_categorical")
def random_categorical(x: Var, mode: str = "logits", size: int = 1, seed: int = NO_SEED) -> Var:
    totals = unsqueeze(cumsum(softmax(x) if mode == "logits" else x, -1), [-2])
    marks = _drawn("Uniform", [*x.sizes[:-1], size, 1], seed) * cut(totals, -1, -1)
    return reduce("ReduceSum", cast(cut(totals, -1, 0, -1) <= marks, INT64), [-1])


@layer("categoricalDistribution")
def categorical_distribution(
    x: Var, num_samples: int, is_logits: bool, eps: float, temperature: float, seed: int
) -> Var:
    logits = x if is_logits else log(x, eps or 1e-10)
    return random_categorical(logits / (temperature or 1), "logits", num_samples, seed)
