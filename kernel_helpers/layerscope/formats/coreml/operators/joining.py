"""Larger tensors from smaller ones: joining, repeating and padding."""

from functools import partial

from layerscope.formats.coreml.lowering.builder import Var, op
from layerscope.formats.coreml.lowering.registry import layer, operator
from layerscope.formats.coreml.lowering.tensors import (
    axis_of,
    expand,
    join,
    larger,
    padded,
    per_image,
    require,
    reshape,
    shape_from,
    sizes_in,
    unsqueeze,
    vector,
    with_rank,
)
from layerscope.formats.coreml.operators.windows import borders, pairs_of
from layerscope.formats.coreml.settings import Settings

PAD_MODES = {
    "constant": "constant", "reflect": "reflect", "reflection": "reflect", "replicate": "edge",
    "replication": "edge",
}  # fmt: skip


@layer("stack")
@operator("stack")
def stack(values: list[Var], axis: int) -> Var:
    return join([unsqueeze(value, [axis]) for value in values], axis)


@layer("concatND")
@operator("concat")
def concat(values: list[Var], axis: int, interleave: bool = False) -> Var:
    values = [with_rank(value, 1) for value in values]
    if not interleave:
        return join(values, axis)
    axis, sizes = axis_of(axis, values[0].rank), values[0].sizes
    sizes[axis] *= len(values)
    return reshape(stack(values, axis + 1), sizes)


@layer("concat", rank=3)
def concat_layer(values: list[Var], sequence_concat: bool) -> Var:
    if sequence_concat or {value.shape[:-3] for value in values} != {(1, 1)}:
        return join(values, -5 if sequence_concat else -3)
    return per_image(lambda *images: join(images, -3), *values)


@layer("tile")
@operator("tile")
def tile(x: Var, reps: Var) -> Var:
    counts = sizes_in(reps)
    require(len(counts) <= x.rank, f"it repeats {len(counts)} axes")
    counts = [1] * (x.rank - len(counts)) + counts
    shape = shape_from(size * count for size, count in zip(x.sizes, counts, strict=True))
    return op("Tile", x, vector(counts), gives=(x.dtype, shape))


@layer("sequenceRepeat", rank=5)
def sequence_repeat(x: Var, n_repetitions: int) -> Var:
    return tile(x, vector([n_repetitions or 1, 1, 1, 1, 1]))


@layer("broadcastToStatic", shape="targetShape")
@layer("broadcastToDynamic")
def broadcast_to(x: Var, shape: Var) -> Var:
    return expand(x, sizes_in(shape))


@layer("broadcastToLike")
def broadcast_to_like(x: Var, like: Var) -> Var:
    return expand(x, like.sizes)


@operator("pad")
def pad_tensor(x: Var, pad: Var, mode: str = "constant", constant_val: float = 0) -> Var:
    amounts = pairs_of(sizes_in(pad))
    for size, pair in zip(x.sizes[::-1], amounts[::-1], strict=False):
        if PAD_MODES[mode] == "reflect":
            require(larger(*pair) < size, "it reflects more than there is")
    return padded(x, amounts, constant_val, PAD_MODES[mode])


@layer("padding", rank=2)
def padding(x: Var, settings: Settings) -> Var:
    mode, details = settings.choice("PaddingType")
    amounts = vector(borders(settings.paddingAmounts))
    pad = partial(
        pad_tensor, pad=amounts, mode=mode, constant_val=details.value if mode == "constant" else 0
    )
    return per_image(pad, x) if x.rank == 5 else pad(x)


@layer("constantPad", to_size="padToGivenOutputSizeMode")
def constant_pad(x: Var, pad_amounts: Var, value: float, to_size: bool) -> Var:
    amounts = pairs_of(sizes_in(pad_amounts))
    require(len(amounts) == x.rank, "it must give two amounts for each axis")
    if to_size:
        pairs = zip(amounts, x.sizes, strict=True)
        amounts = [(larger(before - n, 0), larger(after - n, 0)) for (before, after), n in pairs]
    return padded(x, amounts, value)
