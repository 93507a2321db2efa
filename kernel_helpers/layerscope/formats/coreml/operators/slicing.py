"""Parts of a tensor."""

from collections.abc import Sequence
from itertools import accumulate

from layerscope.formats.coreml.lowering.builder import (
    INT32,
    INT64,
    Size,
    Var,
    cast,
    constant,
    each,
    where,
)
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import (
    END,
    Sizes,
    along,
    axis_of,
    count_up,
    cut,
    expand,
    larger,
    padded,
    pick,
    product,
    require,
    reshape,
    same,
    size_of,
    sizes_in,
    truth,
    unsqueeze,
)
from layerscope.formats.coreml.operators.indexing import gather_along_axis, scatter_along_axis
from layerscope.formats.coreml.operators.windows import borders, pairs_of
from layerscope.formats.coreml.settings import Settings

Flags = Sequence[bool]


def _sliced(
    x: Var,
    begin: Sizes,
    end: Sizes,
    stride: Sizes | None,
    begin_mask: Flags,
    end_mask: Flags,
    squeeze_mask: Flags,
) -> Var:
    unset = [False] * x.rank
    bounds = [sizes_in(sizes) for sizes in (begin, end, [1] * x.rank if stride is None else stride)]
    masks = [mask or unset for mask in (begin_mask, end_mask, squeeze_mask)]
    require(min(map(len, (*bounds, *masks))) >= x.rank, "it must give bounds for each axis")
    for axis in reversed(range(x.rank)):
        start, stop, step = (numbers[axis] for numbers in bounds)
        from_start, to_end, squeezes = (mask[axis] for mask in masks)
        if squeezes:
            x = pick(x, 0 if from_start else start, axis)
        else:
            far = size_of(each("Max", each("Min", step, 1), -1)) * END  # the end that it moves to
            x = cut(
                x, axis, larger(-far, 0) if from_start else start, far if to_end else stop, step
            )
    return x


@layer(
    "sliceStatic",
    begin="beginIds",
    end="endIds",
    stride="strides",
    begin_mask="beginMasks",
    end_mask="endMasks",
    squeeze_mask="squeezeMasks",
)
@operator("slice_by_index")
def slice_by_index(
    x: Var,
    begin: Var,
    end: Var,
    stride: Var | None = None,
    begin_mask: Flags = (),
    end_mask: Flags = (),
    squeeze_mask: Flags = (),
) -> Var:
    return _sliced(x, begin, end, stride, begin_mask, end_mask, squeeze_mask)


@layer("sliceDynamic")
def slice_dynamic(
    x: Var,
    begin: Var,
    end_ids: Var,
    strides: Var,
    begin_masks: Var,
    end_masks: Var,
    squeeze_masks: Var,
) -> Var:
    if begin_masks.value is None or end_masks.value is None:
        forwards = strides > 0
        begin = where(truth(begin_masks), where(forwards, constant(0), END), cast(begin, INT64))
        end_ids = where(
            truth(end_masks), where(forwards, constant(END), -END), cast(end_ids, INT64)
        )
        begin_masks = end_masks = constant([])
    masks = (mask.known().tolist() for mask in (begin_masks, end_masks, squeeze_masks))
    return _sliced(x, begin, end_ids, strides, *masks)


@operator("slice_update")
def slice_update(
    x: Var,
    update: Var,
    begin: Var,
    end: Var,
    stride: Var | None = None,
    begin_mask: Flags = (),
    end_mask: Flags = (),
    squeeze_mask: Flags = (),
) -> Var:
    places = reshape(count_up(product(x.sizes), INT32), x.sizes)
    chosen = _sliced(places, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    for size, other in zip(chosen.sizes, update.sizes, strict=True):
        require(same(size, other), "the update does not have the shape of the slice")
    flat = scatter_along_axis(
        reshape(x, [-1]), reshape(chosen, [-1]), reshape(update, [-1]), mode="update"
    )
    return reshape(flat, x.sizes)


def _run_of(x: Var, axis: int, start: Size, length: Size) -> Var:
    """A length of -1 reaches to the end."""
    size = x.sizes[axis_of(axis, x.rank)]
    start = start + size * size_of(cast(each("Less", start, 0), INT64))
    length = size_of(where(each("Less", length, 0), size - start, length))
    require(start + length <= size, f"the slice reaches past the end of axis {axis}")
    part = cut(x, axis, start, start + length)
    sizes = part.sizes
    sizes[axis] = length
    return reshape(part, sizes)


@operator("slice_by_size")
def slice_by_size(x: Var, begin: Var, size: Var) -> Var:
    for axis, (start, length) in enumerate(zip(sizes_in(begin), sizes_in(size), strict=True)):
        x = _run_of(x, axis, start, length)
    return x


@layer("sliceBySize")
def slice_by_size_layer(x: Var, begin: Var, size: int, axis: int) -> Var:
    return _run_of(x, axis, size_of(begin), size)


@layer("slice")
def slice_layer(x: Var, start_index: int, end_index: int, stride: int, axis: str) -> Var:
    at = ["CHANNEL_AXIS", "HEIGHT_AXIS", "WIDTH_AXIS"].index(axis) - 3
    part = cut(x, at, start_index, end_index, stride)
    require(part.shape[at] != 0, f"nothing lies between {start_index} and {end_index}")
    return part


@operator("crop")
def crop(x: Var, crop_height: Sequence[int], crop_width: Sequence[int]) -> Var:
    return padded(x, pairs_of([-amount for amount in (*crop_height, *crop_width)]))


@layer("crop", rank=3)
def crop_layer(x: Var, settings: Settings, offset: Sequence[int], like: Var | None = None) -> Var:
    if like is None:
        amounts = borders(settings.cropAmounts)
        return crop(x, amounts[:2], amounts[2:])
    for axis, start in zip((-2, -1), offset or (0, 0), strict=True):
        x = _run_of(x, axis, start, like.sizes[axis])
    return x


@layer("splitND")
@operator("split")
def split(
    x: Var, axis: int, output_count: int, num_splits: int = 0, split_sizes: Var | None = None
) -> list[Var]:
    size = x.sizes[axis_of(axis, x.rank)]
    lengths = [] if split_sizes is None else sizes_in(split_sizes)
    lengths = lengths or [(size + at) // output_count for at in reversed(range(output_count))]
    require(same(sum(lengths), size), f"its {len(lengths)} parts do not add up to axis {axis}")
    starts = accumulate(lengths, initial=0)
    return [_run_of(x, axis, start, length) for length, start in zip(lengths, starts, strict=False)]


@layer("split", rank=3)
def split_channels(x: Var, output_count: int) -> list[Var]:
    require(same(x.sizes[-3] % output_count, 0), f"its channels do not divide by {output_count}")
    return split(x, -3, output_count)


@operator("reverse")
def reverse(x: Var, axes: Sequence[int] | None = None) -> Var:
    for axis in range(x.rank) if axes is None else axes:
        x = cut(x, axis, END, -END, -1)
    return x


@layer("reverse")
def reverse_layer(x: Var, reverse_dim: Flags) -> Var:
    return reverse(x, [axis for axis, flips in enumerate(reverse_dim) if flips])


@layer("reverseSeq", seq_axis="sequenceAxis")
@operator("reverse_sequence")
def reverse_sequence(x: Var, lengths: Var, seq_axis: int = 0, batch_axis: int = 0) -> Var:
    times = along(count_up(x.sizes[seq_axis]), seq_axis, x.rank)
    ends = along(cast(lengths, INT64), batch_axis, x.rank)
    sources = expand(where(times < ends, ends - 1 - times, times), x.sizes)
    return gather_along_axis(x, sources, seq_axis)


@layer("slidingWindows", size="windowSize", stride="step")
@operator("sliding_windows")
def sliding_windows(x: Var, axis: int, size: int, stride: int = 1) -> Var:
    length = x.sizes[axis_of(axis, x.rank)]
    require(length >= size, f"its window of {size} is longer than axis {axis}")
    starts = count_up((length - size) // stride + 1) * stride
    return pick(x, unsqueeze(starts, [1]) + count_up(size), axis)


def _diagonals(x: Var) -> Var:
    """For each place in a matrix: its column less its row."""
    return count_up(x.sizes[-1]) - unsqueeze(count_up(x.sizes[-2]), [1])


@layer("matrixBandPart", rank=2, lower="numLower", upper="numUpper")
@operator("band_part")
def band_part(x: Var, lower: int = -1, upper: int = -1) -> Var:
    diagonals = _diagonals(x)
    inside = (diagonals >= (-END if lower < 0 else -lower)) & (
        diagonals <= (END if upper < 0 else upper)
    )
    return where(inside, x, 0)


@layer("lowerTriangular", rank=2)
def lower_triangular(x: Var, k: int) -> Var:
    return where(_diagonals(x) <= k, x, 0)


@layer("upperTriangular", rank=2)
def upper_triangular(x: Var, k: int) -> Var:
    return where(_diagonals(x) >= k, x, 0)
