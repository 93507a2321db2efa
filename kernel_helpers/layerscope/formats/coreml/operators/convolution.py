"""Convolutions and their transposes."""

from collections.abc import Sequence
from typing import Any

from layerscope.formats.coreml.lowering.builder import FLOAT, Size, Var, cast, op
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import (
    along,
    larger,
    padded,
    pick,
    require,
    same,
    shape_from,
)
from layerscope.formats.coreml.operators.windows import (
    flat_pads,
    layer_padding,
    pairs_of,
    split_padding,
    volume_padding,
    volume_settings,
    window_counts,
    window_pads,
)
from layerscope.formats.coreml.settings import Settings


def _spans(weight: Var, dilations: Sequence[int]) -> list[int]:
    return [(int(k) - 1) * d + 1 for k, d in zip(weight.sizes[2:], dilations, strict=True)]


def _check_channels(x: Var, wanted: Size) -> None:
    require(same(x.sizes[1], wanted), f"its weights are for {wanted} input channels")


@operator("conv")
def conv(
    x: Var,
    weight: Var,
    bias: Var | None = None,
    strides: Sequence[int] = (),
    pad_type: str = "valid",
    pad: Sequence[int] = (),
    dilations: Sequence[int] = (),
    groups: int = 1,
) -> Var:
    ones = [1] * (weight.rank - 2)
    strides, dilations = list(strides or ones), list(dilations or ones)
    spans = _spans(weight, dilations)
    pads = window_pads(x, spans, strides, pad_type, pad)
    _check_channels(x, weight.sizes[1] * groups)
    shape = (x.shape[0], weight.shape[0], *shape_from(window_counts(x, spans, strides, pads)))
    fixed = flat_pads(pads)
    inputs = (x if fixed else padded(x, pads), weight, *([] if bias is None else [bias]))
    geometry = {"strides": strides, "dilations": dilations, "pads": fixed or [0, 0] * len(ones)}
    return op("Conv", *inputs, group=groups, **geometry, gives=(x.dtype, shape))


@operator("conv_transpose")
def conv_transpose(
    x: Var,
    weight: Var,
    bias: Var | None = None,
    strides: Sequence[int] = (),
    pad_type: str = "valid",
    pad: Sequence[int] = (),
    dilations: Sequence[int] = (),
    groups: int = 1,
    output_shape: Sequence[int] = (),
) -> Var:
    ones = [1] * (weight.rank - 2)
    strides, dilations = list(strides or ones), list(dilations or ones)
    _check_channels(x, weight.sizes[0])
    axes = list(zip(x.sizes[2:], strides, _spans(weight, dilations), strict=True))
    whole = [(size - 1) * stride + span for size, stride, span in axes]
    wanted: Sequence[Size] = output_shape[-len(ones) :]
    if pad_type.startswith("same"):
        wanted = wanted or [size * stride for size, stride, _ in axes]
        crops = [
            split_padding(larger(a - b, 0), pad_type) for a, b in zip(whole, wanted, strict=True)
        ]
    else:
        crops = pairs_of(pad if pad and pad_type == "custom" else [0, 0] * len(ones))
    if wanted:
        crops = [
            (first, a - first - b) for (first, _), a, b in zip(crops, whole, wanted, strict=True)
        ]
    shape = shape_from([x.sizes[0], weight.sizes[1] * groups, *whole])
    y = op(
        "ConvTranspose",
        x,
        weight,
        group=groups,
        strides=strides,
        dilations=dilations,
        gives=(x.dtype, shape),
    )
    y = padded(y, [(-before, -after) for before, after in crops])
    return y if bias is None else y + along(bias, 1, y.rank)


@operator("conv_quantized")
def conv_quantized(
    x: Var,
    weight: Var,
    quantization_type: str,
    quant_scale: Var,
    quant_bias: Var,
    nbits: int = 8,
    bias: Var | None = None,
    strides: Sequence[int] = (),
    pad_type: str = "valid",
    pad: Sequence[int] = (),
    dilations: Sequence[int] = (),
    groups: int = 1,
) -> Var:
    if quantization_type == "lut":
        weight = pick(quant_scale, weight)
    else:
        scale, shift = (along(numbers, 0, weight.rank) for numbers in (quant_scale, quant_bias))
        weight = cast(weight, FLOAT) * scale + shift
    return conv(x, weight, bias, strides, pad_type, pad, dilations, groups)


def _convolve(settings: Settings, *arguments: Any) -> Var:
    groups = settings.nGroups or 1
    if settings.isDeconvolution:
        return conv_transpose(*arguments, groups, settings.outputShape)  # type: ignore[call-arg]
    return conv(*arguments, groups)  # type: ignore[call-arg]


@layer("convolution", rank=4, images=True)
def convolution(x: Var, weights: Var, settings: Settings, bias: Var | None = None) -> Var:
    padding = layer_padding(settings.valid, settings.same)
    return _convolve(settings, x, weights, bias, settings.stride, *padding, settings.dilationFactor)


@layer("convolution3d", rank=5)
def convolution_3d(x: Var, weights: Var, settings: Settings, bias: Var | None = None) -> Var:
    strides, dilations = (volume_settings(settings, name) for name in ("stride", "dilation"))
    return _convolve(settings, x, weights, bias, strides, *volume_padding(settings), dilations)
