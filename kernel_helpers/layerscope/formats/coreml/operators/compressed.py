"""Constants that an ML Program stores compressed. They are expanded once, in numpy."""

from collections.abc import Sequence
from math import prod

import numpy as np

from layerscope.core.dtypes import Array
from layerscope.formats.coreml.blobs import unpacked
from layerscope.formats.coreml.lowering.registry import operator


@operator("constexpr_cast")
def constexpr_cast(source_val: Array, output_dtype: str) -> Array:
    return source_val


@operator("constexpr_affine_dequantize")
def affine_dequantize(quantized_data: Array, zero_point: Array, scale: Array, axis: int) -> Array:
    shape = [1] * quantized_data.ndim
    shape[axis] = -1
    return blockwise_shift_scale(quantized_data, scale.reshape(shape), zero_point.reshape(shape))


def _in_blocks(data: Array, blocks: Sequence[int]) -> tuple[Array, list[int]]:
    """Each axis split in two, and the shape in which one number for each block broadcasts."""
    pairs = zip(data.shape, blocks, strict=True)
    split = [n for size, count in pairs for n in (count, size // count)]
    return data.reshape(split), [n for count in blocks for n in (count, 1)]


@operator("constexpr_blockwise_shift_scale")
def blockwise_shift_scale(data: Array, scale: Array, offset: Array | None = None) -> Array:
    values = data.astype(np.float32)
    for numbers, apply in ((offset, np.subtract), (scale, np.multiply)):
        if numbers is not None:
            blocks, shape = _in_blocks(values, numbers.shape)
            apply(blocks, numbers.reshape(shape), out=blocks)
    return values


@operator("constexpr_lut_to_dense", since=16)
def packed_lut_to_dense(indices: Array, lut: Array, shape: Sequence[int]) -> Array:
    bits = (lut.size - 1).bit_length()
    dense: Array = lut[unpacked(indices, bits, prod(shape), "little")]
    return dense.reshape(shape)


@operator("constexpr_lut_to_dense", since=18)
def lut_to_dense(indices: Array, lut: Array, vector_axis: int = 0) -> Array:
    blocks, shape = _in_blocks(indices, lut.shape[:-2])
    tables = lut.reshape(-1, *lut.shape[-2:])
    vectors = tables[np.arange(len(tables)).reshape(shape), blocks].reshape(*indices.shape, -1)
    axis, sizes = vector_axis % indices.ndim, list(indices.shape)
    sizes[axis] *= lut.shape[-1]
    return np.moveaxis(vectors, -1, axis + 1).reshape(sizes)


@operator("constexpr_sparse_to_dense", since=16)
def packed_sparse_to_dense(nonzero_data: Array, mask: Array, shape: Sequence[int]) -> Array:
    return sparse_to_dense(nonzero_data, unpacked(mask, 1, prod(shape), "little").reshape(shape))


@operator("constexpr_sparse_to_dense", since=18)
def sparse_to_dense(nonzero_data: Array, mask: Array) -> Array:
    dense = np.zeros(mask.shape, nonzero_data.dtype)
    dense[mask != 0] = nonzero_data
    return dense


@operator("constexpr_lut_to_sparse")
def lut_to_sparse(
    indices_mask: Array, indices_nonzero_data: Array, lut: Array, vector_axis: int = 0
) -> tuple[Array, Array]:
    dense = lut_to_dense(sparse_to_dense(indices_nonzero_data, indices_mask), lut, vector_axis)
    mask = indices_mask.repeat(lut.shape[-1], vector_axis)
    return mask, dense[mask != 0]


@operator("constexpr_sparse_blockwise_shift_scale")
def sparse_blockwise_shift_scale(
    data_mask: Array, nonzero_data: Array, scale: Array, offset: Array | None = None
) -> tuple[Array, Array]:
    dense = blockwise_shift_scale(sparse_to_dense(nonzero_data, data_mask), scale, offset)
    return data_mask, dense[data_mask != 0]
