"""Resizing images."""

from collections.abc import Sequence

from layerscope.formats.coreml.lowering.builder import FLOAT, Size, Var, constant, each, op, where
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import (
    along,
    clamp,
    count_up,
    pick,
    product,
    require,
    reshape,
    scalar,
    shape_from,
    size_of,
    sizes_in,
    vector,
)
from layerscope.formats.coreml.operators.shapes import sizes_keeping_zeros
from layerscope.formats.coreml.settings import Settings

# From the layers' names for the ways to place samples, to the operators'.
SAMPLING = {
    "STRICT_ALIGN_ENDPOINTS_MODE": "STRICT_ALIGN_CORNERS",
    "ALIGN_ENDPOINTS_MODE": "ALIGN_CORNERS",
    "UPSAMPLE_MODE": "DEFAULT",
    "ROI_ALIGN_MODE": "OFFSET_CORNERS",
    "DEFAULT": "DEFAULT",
    "ALIGN_CORNERS_TRUE": "STRICT_ALIGN_CORNERS",
    "ALIGN_CORNERS_FALSE": "UNALIGN_CORNERS",
}
IN_ONNX = {
    "STRICT_ALIGN_CORNERS": "align_corners",
    "DEFAULT": "asymmetric",
    "UNALIGN_CORNERS": "half_pixel",
}


def sample_places(mode: str, first: Var, last: Var, count: Size) -> Var:
    """Where `count` samples lie between two pixels, along a new last axis."""
    steps, span, total = count_up(count, FLOAT), last - first, scalar(count, FLOAT)
    match mode:
        case "DEFAULT":
            return first + steps * (span + 1) / total
        case "UNALIGN_CORNERS":
            return first + (steps + 0.5) * (span + 1) / total - 0.5
        case "OFFSET_CORNERS":
            return first + (steps + 0.5) * each("Max", span, 1) / total
    aligned = first + steps * span / each("Max", total - 1, 1)
    centres = {"STRICT_ALIGN_CORNERS": False, "ALIGN_CORNERS": True}[mode]
    return where(total > 1, aligned, first + span / 2) if centres else aligned


def _interpolated(x: Var, axis: int, count: Size, mode: str) -> Var:
    last = scalar(x.sizes[axis] - 1, FLOAT)
    places = clamp(sample_places(mode, constant(0, FLOAT), last, count), 0, last)
    below = each("Floor", places)
    low, high = (pick(x, at, axis) for at in (below, each("Ceil", places)))
    return low + (high - low) * along(places - below, axis, x.rank)


def _resized(x: Var, sizes: Sequence[Size], linear: bool, mode: str) -> Var:
    """`sizes` are for the last axes."""
    for size in sizes:
        require(size > 0, "its result would be empty")
    if linear and (mode not in IN_ONNX or len(sizes) != 2):
        for axis, size in enumerate(sizes, -len(sizes)):
            x = _interpolated(x, axis, size, mode)
        return x
    kept = x.sizes[: -len(sizes)]
    planes = (
        x if x.rank == len(sizes) + 2 else reshape(x, [1, product(kept), *x.sizes[len(kept) :]])
    )
    target = [*planes.sizes[:2], *sizes]
    centred = mode == "UNALIGN_CORNERS"
    settings = {
        "mode": "linear" if linear else "nearest",
        "coordinate_transformation_mode": IN_ONNX[mode] if linear or centred else "asymmetric",
        "nearest_mode": "round_prefer_ceil" if centred else "floor",
    }
    resized = op(
        "Resize",
        planes,
        None,
        None,
        vector(target),
        **settings,
        gives=(x.dtype, shape_from(target)),
    )
    return reshape(resized, [*kept, *sizes])


def _scaled(x: Var, factors: Sequence[float]) -> list[Size]:
    pairs = zip(x.sizes[-2:], factors, strict=True)
    return [size_of(each("Floor", scalar(size, FLOAT) * factor)) for size, factor in pairs]


@operator("resize_bilinear")
def resize_bilinear(
    x: Var, target_size_height: int = 1, target_size_width: int = 1, sampling_mode: str = "DEFAULT"
) -> Var:
    return _resized(x, [target_size_height, target_size_width], True, sampling_mode)


@layer("resizeBilinear", rank=3, images=True)
def resize_bilinear_layer(x: Var, target_size: Sequence[int], mode: Settings | None = None) -> Var:
    return _resized(x, target_size or [1, 1], True, layer_sampling(mode))


def layer_sampling(mode: Settings | None) -> str:
    return SAMPLING[mode.samplingMethod] if mode else "STRICT_ALIGN_CORNERS"


@operator("resize_nearest_neighbor")
def resize_nearest_neighbor(x: Var, target_size_height: int, target_size_width: int) -> Var:
    return _resized(x, [target_size_height, target_size_width], False, "UNALIGN_CORNERS")


@operator("resize")
def resize(
    x: Var,
    shape: Var,
    resized_dims: int,
    interpolation_mode: str = "LINEAR",
    sampling_mode: str = "DEFAULT",
) -> Var:
    sizes = sizes_keeping_zeros(x, sizes_in(shape))[-resized_dims:]
    linear = interpolation_mode == "LINEAR"
    return _resized(x, sizes, linear, sampling_mode if linear else "UNALIGN_CORNERS")


@operator("upsample_nearest_neighbor")
def upsample_nearest_neighbor(
    x: Var, scale_factor_height: float = 1, scale_factor_width: float = 1
) -> Var:
    return _resized(x, _scaled(x, [scale_factor_height, scale_factor_width]), False, "DEFAULT")


@operator("upsample_bilinear")
def upsample_bilinear(
    x: Var,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool = True,
) -> Var:
    mode = (
        "STRICT_ALIGN_CORNERS"
        if align_corners
        else "UNALIGN_CORNERS"
        if half_pixel_centers
        else "DEFAULT"
    )
    return _resized(x, _scaled(x, [scale_factor_height, scale_factor_width]), True, mode)


@layer("upsample", rank=3, images=True)
def upsample(x: Var, mode: str, settings: Settings) -> Var:
    sizes = _scaled(x, settings.fractionalScalingFactor or settings.scalingFactor or [1, 1])
    linear = mode == "BILINEAR"
    return _resized(
        x, sizes, linear, SAMPLING[settings.linearUpsampleMode] if linear else "DEFAULT"
    )
