"""The same values in another shape or order."""

from collections.abc import Sequence

from layerscope.formats.coreml.lowering.builder import INT64, Size, Var, each, where
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import (
    axis_of,
    move_axis,
    padded,
    product,
    require,
    reshape,
    same,
    scalar,
    sizes_in,
    transpose,
    unsqueeze,
    vector,
)
from layerscope.formats.coreml.operators.windows import pairs_of


@layer("getShape")
@operator("shape")
def shape_of(x: Var) -> Var:
    return vector(x.sizes)


@layer("reshapeStatic", shape="targetShape")
@layer("reshapeDynamic")
def reshape_to(x: Var, shape: Var) -> Var:
    return reshape(x, sizes_in(shape))


@layer("rankPreservingReshape", shape="targetShape")
@operator("reshape")
def reshape_keeping_zeros(x: Var, shape: Var) -> Var:
    return reshape(x, sizes_keeping_zeros(x, sizes_in(shape)))


def sizes_keeping_zeros(x: Var, wanted: Sequence[Size]) -> list[Size]:
    """A 0 stands for the input's size, with both shapes aligned at their ends."""
    own = ([1] * len(wanted) + x.sizes)[x.rank :]
    return [_unless_zero(size, other) for size, other in zip(wanted, own, strict=True)]


def _unless_zero(size: Size, other: Size) -> Size:
    return (
        where(each("Equal", size, 0), scalar(other, INT64), size)
        if isinstance(size, Var)
        else size or other
    )


@layer("reshapeLike")
def reshape_like_layer(x: Var, like: Var) -> Var:
    return reshape(x, like.sizes)


@operator("reshape_like")
def reshape_like(
    x: Var,
    ref_tensors: list[Var],
    begins: Sequence[int],
    ends: Sequence[int],
    end_masks: Sequence[bool],
) -> Var:
    parts = zip(ref_tensors, begins, ends, end_masks, strict=True)
    return reshape(
        x, [n for like, a, b, whole in parts for n in like.sizes[a : None if whole else b]]
    )


@layer("reshape", rank=5)
def reshape_layer(x: Var, target_shape: Sequence[int], mode: str) -> Var:
    require(len(target_shape) in (3, 4), "its target shape must have 3 or 4 sizes")
    sequence, channels, height, width = [x.sizes[0], *target_shape][-4:]
    if mode == "CHANNEL_FIRST":
        return reshape(x, [sequence, x.sizes[1], channels, height, width])
    last = reshape(move_axis(x, -3, -1), [sequence, x.sizes[1], height, width, channels])
    return move_axis(last, -1, -3)


@layer("flatten", rank=3)
def flatten(x: Var, mode: str) -> Var:
    ordered = move_axis(x, -3, -1) if mode == "CHANNEL_LAST" else x
    return reshape(ordered, [*x.sizes[:-3], product(x.sizes[-3:]), 1, 1])


@layer("flattenTo2D")
@operator("flatten2d")
def flatten_2d(x: Var, axis: int = 1) -> Var:
    return reshape(x, [product(x.sizes[:axis]), product(x.sizes[axis:])])


@layer("expandDims")
@operator("expand_dims")
def expand_dims(x: Var, axes: Sequence[int]) -> Var:
    return unsqueeze(x, axes)


@operator("squeeze")
def squeeze(x: Var, axes: Sequence[int] | None = None) -> Var:
    """An axis that is not 1 stays. So does an unnamed one whose size depends on the data."""
    fixed = [axis for axis, size in enumerate(x.shape) if size is not None]
    named = fixed if axes is None else [axis_of(axis, x.rank) for axis in axes]
    gone = [axis for axis in named if x.shape[axis] in (1, None)]
    return reshape(x, [size for axis, size in enumerate(x.sizes) if axis not in gone])


@layer("squeeze")
def squeeze_layer(x: Var, axes: Sequence[int], squeeze_all: bool) -> Var:
    return squeeze(x, None if squeeze_all else axes)


@operator("transpose")
def transpose_axes(x: Var, perm: Sequence[int]) -> Var:
    return transpose(x, perm)


@layer("transpose")
def transpose_layer(x: Var, axes: Sequence[int]) -> Var:
    """Core ML lets it leave out leading axes of size 1, such as an image's batch."""
    spare = x.rank - len(axes)
    return transpose(squeeze(x, range(spare)) if spare > 0 else x, axes)


@layer("permute", rank=5)
def permute(x: Var, axis: Sequence[int]) -> Var:
    """Its four axes are sequence, C, H and W. The batch stays in place."""
    require(sorted(axis) in ([], [0, 1, 2, 3]), f"{list(axis)} is no order of 4 axes")
    first, *others = ((0, 2, 3, 4)[at] for at in axis or range(4))
    return transpose(x, [first, 1, *others])


def _rearranged(x: Var, split: Sequence[Size], order: Sequence[int], sizes: Sequence[Size]) -> Var:
    return reshape(transpose(reshape(x, split), order), sizes)


def _blocks(size: Size, block: int) -> Size:
    require(same(size % block, 0), f"blocks of {block} do not fill an axis")
    return size // block


def _to_space(x: Var, block: int, channels_first: bool) -> Var:
    n, c, h, w = x.sizes
    c = _blocks(c, block * block)
    split = (c, block, block) if channels_first else (block, block, c)
    order = (0, 1, 4, 2, 5, 3) if channels_first else (0, 3, 4, 1, 5, 2)
    return _rearranged(x, [n, *split, h, w], order, [n, c, h * block, w * block])


def _to_depth(x: Var, block: int, channels_first: bool) -> Var:
    n, c, h, w = x.sizes
    h, w = _blocks(h, block), _blocks(w, block)
    order = (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4)
    return _rearranged(x, [n, c, h, block, w, block], order, [n, c * block * block, h, w])


@operator("depth_to_space")
def depth_to_space(x: Var, block_size: int) -> Var:
    return _to_space(x, block_size, channels_first=False)


@operator("pixel_shuffle")
def pixel_shuffle(x: Var, upscale_factor: int) -> Var:
    return _to_space(x, upscale_factor, channels_first=True)


@operator("space_to_depth")
def space_to_depth(x: Var, block_size: int) -> Var:
    return _to_depth(x, block_size, channels_first=False)


@operator("pixel_unshuffle")
def pixel_unshuffle(x: Var, downscale_factor: int) -> Var:
    return _to_depth(x, downscale_factor, channels_first=True)


@layer("reorganizeData", rank=3, images=True)
def reorganize_data(x: Var, mode: str, block_size: int) -> Var:
    move = _to_depth if mode == "SPACE_TO_DEPTH" else _to_space
    return move(x, block_size, mode == "PIXEL_SHUFFLE")


@operator("space_to_batch")
def space_to_batch(x: Var, block_shape: Sequence[int], paddings: Sequence[int]) -> Var:
    x, (down, across) = padded(x, pairs_of(paddings)), block_shape
    n, c, h, w = x.sizes
    h, w = _blocks(h, down), _blocks(w, across)
    return _rearranged(
        x, [n, c, h, down, w, across], (3, 5, 0, 1, 2, 4), [n * down * across, c, h, w]
    )


@operator("batch_to_space")
def batch_to_space(x: Var, block_shape: Sequence[int], crops: Sequence[int]) -> Var:
    (n, c, h, w), (down, across) = x.sizes, block_shape
    n = _blocks(n, down * across)
    y = _rearranged(x, [down, across, n, c, h, w], (2, 3, 4, 0, 5, 1), [n, c, h * down, w * across])
    return padded(y, pairs_of([-amount for amount in crops]))
