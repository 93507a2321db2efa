"""Sampling images at given places."""

import numpy as np

from layerscope.formats.coreml.lowering.builder import (
    FLOAT,
    Size,
    Var,
    cast,
    constant,
    each,
    op,
    where,
)
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import (
    count_up,
    cut,
    expand,
    pick,
    require,
    reshape,
    scalar,
    unsqueeze,
    vector,
)
from layerscope.formats.coreml.operators.indexing import gather
from layerscope.formats.coreml.operators.joining import stack
from layerscope.formats.coreml.operators.products import matmul
from layerscope.formats.coreml.operators.resizing import layer_sampling, sample_places
from layerscope.formats.coreml.settings import Settings

SLACK = 1e-3  # of a pixel: a box that ends on the edge of its image may round to beyond it.


def _sampled(x: Var, across: Var, down: Var, padding: str, value: float = 0) -> Var:
    """Bilinear samples at N×H×W places, which count pixels from the centre of the first."""
    sides = [scalar(size, FLOAT) for size in (x.sizes[3], x.sizes[2])]
    centres = padding == "reflection"  # ONNX reflects about whatever it takes for the corners.
    scaled = [
        at * 2 / each("Max", side - 1, 1) - 1 if centres else (at * 2 + 1) / side - 1
        for at, side in zip((across, down), sides, strict=True)
    ]
    grid = stack([scaled[0] + scaled[1] * 0, scaled[1] + scaled[0] * 0], -1)
    mode = {"constant": "zeros", "symmetric": "reflection"}.get(padding, padding)
    shape = (*x.shape[:2], *grid.shape[1:3])
    shift = value if padding == "constant" else 0
    settings = {"mode": "linear", "padding_mode": mode, "align_corners": int(centres)}
    return op("GridSample", x - shift, grid, **settings, gives=(x.dtype, shape)) + shift


@operator("resample")
def resample(
    x: Var,
    coordinates: Var,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Var:
    places = cast(coordinates, FLOAT)
    if coordinates_mode != "unnormalized":
        share = places if coordinates_mode == "normalized_zero_to_one" else (places + 1) / 2
        sides = cast(vector([x.sizes[3], x.sizes[2]]), FLOAT)
        places = share * (sides - 1) if align_corners else share * sides - 0.5
    if sampling_mode == "nearest":
        places = each("Sign", places) * each("Floor", each("Abs", places) + 0.5)
    return _sampled(x, pick(places, 0, -1), pick(places, 1, -1), padding_mode, padding_value)


@operator("affine")
def affine(
    x: Var,
    transform_matrix: Var,
    output_height: int,
    output_width: int,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Var:
    across, down = np.meshgrid(np.linspace(-1, 1, output_width), np.linspace(-1, 1, output_height))
    points = constant(np.dstack([across, down, np.ones_like(down)]), FLOAT)
    matrices = expand(reshape(transform_matrix, [-1, 1, 2, 3]), [x.sizes[0], 1, 2, 3])
    places = matmul(points, matrices, transpose_y=True)
    return resample(
        x, places, sampling_mode, padding_mode, padding_value, coordinates_mode, align_corners
    )


@operator("crop_resize", since=17)
def crop_resize(
    x: Var,
    boxes: Var,
    box_indices: Var | None = None,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1,
    box_coordinate_mode: str = "CORNERS_HEIGHT_FIRST",
    sampling_mode: str = "DEFAULT",
    pad_value: float = 0,
) -> Var:
    images = gather(
        x, count_up(boxes.sizes[0]) if box_indices is None else box_indices, validate_indices=True
    )
    numbers = cast(boxes, FLOAT) * spatial_scale
    columns = (1, 0) if box_coordinate_mode.endswith("WIDTH_FIRST") else (0, 1)
    places, inside = [], []
    for at, size, count in zip(columns, x.sizes[2:], (target_height, target_width), strict=True):
        end = scalar(size - 1, FLOAT)
        first, last = (
            cut(numbers, 1, n, n + 1) * (end if normalized_coordinates else 1) for n in (at, at + 2)
        )
        if box_coordinate_mode.startswith("CENTER"):
            first, last = first - last / 2, first + last / 2
        samples = sample_places(sampling_mode, first, last, count)
        samples = each(
            "Min", each("Max", samples, each("Min", first, last)), each("Max", first, last)
        )
        places.append(samples)
        inside.append((samples >= -SLACK) & (samples <= end + SLACK))
    crops = _sampled(images, unsqueeze(places[1], [1]), unsqueeze(places[0], [2]), "border")
    return where(unsqueeze(inside[0], [1, 3]) & unsqueeze(inside[1], [1, 2]), crops, pad_value)


@operator("crop_resize")
def crop_resize_regions(
    x: Var,
    roi: Var,
    target_height: int = 1,
    target_width: int = 1,
    normalized_coordinates: bool = False,
    spatial_scale: float = 1,
    box_coordinate_mode: str = "CORNERS_HEIGHT_FIRST",
    sampling_mode: str = "DEFAULT",
    pad_value: float = 0,
) -> Var:
    """A region with 4 numbers is cut from every image. A fifth, in front, names one image."""
    require(
        roi.shape[1:] in ((1, 4, 1, 1), (1, 5, 1, 1)), "its regions must be N×1×4×1×1 or N×1×5×1×1"
    )
    count, rows = roi.sizes[0], reshape(roi, [roi.sizes[0], roi.sizes[2]])
    batch: Size
    if roi.shape[2] == 5:
        batch, boxes, images = 1, cut(rows, 1, 1), pick(rows, 0, 1)
    else:
        batch, pairs = x.sizes[0], count_up(count * x.sizes[0])
        boxes, images = pick(rows, pairs / batch), pairs % batch
    settings = (
        normalized_coordinates,
        spatial_scale,
        box_coordinate_mode,
        sampling_mode,
        pad_value,
    )
    crops = crop_resize(x, boxes, images, target_height, target_width, *settings)
    return reshape(crops, [count, batch, *crops.sizes[1:]])


@layer("cropResize", rank=4)
def crop_resize_layer(x: Var, roi: Var, settings: Settings) -> Var:
    corners = settings.boxIndicesMode.boxMode if settings.boxIndicesMode else "CORNERS_HEIGHT_FIRST"
    height, width = settings.targetSize or [1, 1]
    scaling = (settings.normalizedCoordinates, settings.spatialScale or 1)
    return crop_resize_regions(
        reshape(x, x.sizes[-4:]),
        roi,
        height,
        width,
        *scaling,
        corners,
        layer_sampling(settings.mode),
    )
