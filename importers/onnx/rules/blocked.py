"""Weights of a few bits, packed into bytes, with a scale for each block."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...arrays.builder import builder
from ...arrays.checks import unify
from ...arrays.dtypes import FLOAT32, INT8, INT32, INT64, UINT8, is_float
from ...arrays.nests import Indices, cast, compute, elementwise, summed
from ...arrays.scalars import Constant, Scalar, where
from ...arrays.sizes import Extent, as_scalar, ceil_div, product
from ...arrays.tensors import Shape, Tensor, full
from ...arrays.views import narrow, pad, reshape
from ...ops.indexing import gather
from ...ops.products import start_from
from ...ops.reductions import Reduction
from ..files import unpack
from ..table import MICROSOFT, one_of, refuse, rule
from .quantized import dequantize

_INT8_ACTIVATIONS = 4
"""The `accuracy_level` that allows them."""


def _fields(packed: Tensor, bits: int, count: Extent) -> Tensor:
    """The first `count` along the last axis."""
    if bits < 8:
        fields = unpack(packed, bits, UINT8)
        packed = reshape(fields, [*packed.shape[:-1], product(fields.shape[-2:])])
    return narrow(packed, packed.rank - 1, 0, count)


def _blocks(x: Tensor, loops: Shape, rounds: bool) -> tuple[Tensor, Tensor | None]:
    """With `rounds`, the largest magnitude of a block becomes 127, as in ONNX Runtime."""
    none = [0] * x.rank
    x = pad(x, none, [*none[1:], product(loops) - x.shape[-1]], Constant(0, x.dtype))
    x = reshape(x, [*x.shape[:-1], *loops])
    if not rounds:
        return x, None
    over = Reduction(x.shape, [x.rank - 2, x.rank - 1])
    peaks = over.fold(Constant(0, FLOAT32), Scalar.max, lambda at, _: abs(x[at].cast(FLOAT32)))
    gains = elementwise(lambda peak: where(peak > 0, 127 / peak, 0), peaks)
    rounded = elementwise(lambda v, gain: (v.widen() * gain).call("round").cast(INT8), x, gains)
    return rounded, reshape(elementwise(lambda peak: peak / 127, peaks), x.shape[:-2])


@rule("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    refuse(g_idx=groups)
    one_of("bits", bits, 2, 4, 8)
    one_of("weight_prepacked", weight_prepacked, 0)
    unify(x.shape[-1], K, "multiplies {} columns by {} rows")
    rows, blocks, dtype = x.shape[:-1], ceil_div(K, block_size), x.dtype
    loops = [blocks, block_size * bits // 8, 8 // bits]
    packed, scales = reshape(packed, [N, *loops[:2]]), reshape(scales, [N, blocks])
    zeros = full([N, blocks], Constant(2 ** (bits - 1), UINT8))
    if zero_points:
        zeros = reshape(zero_points, [N, product(zero_points.shape) // N])
        zeros = zeros if is_float(zeros.dtype) else _fields(zeros, bits, blocks)
    rounds = accuracy_level == _INT8_ACTIVATIONS and not is_float(zeros.dtype)
    # Projections of one input share its blocks.
    x, x_scales = builder().remembered((x, *loops, rounds), partial(_blocks, x, loops, rounds))

    def term(at: Indices, position: Indices) -> Scalar:
        (*row, column), (block, byte, field) = at, position
        code, zero = packed[column, block, byte].cast(INT32), zeros[column, block]
        if bits < 8:
            code = (code >> as_scalar(field * bits, INT32)) & (2**bits - 1)
        common = FLOAT32 if is_float(zero.dtype) else INT32
        centered = code.cast(common) - zero.cast(common)
        weight = centered.cast(FLOAT32) * scales[column, block].widen()
        if x_scales is None:
            return x[*row, *position].widen() * weight
        return x[*row, *position].cast(INT32).cast(FLOAT32) * x_scales[*row, block] * weight

    return cast(summed(start_from(bias, [*rows, N], FLOAT32), loops, term), dtype)


@rule("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Tensor:
    one_of("bits", bits, 2, 4, 8)
    axis, blocked, is_packed = data.axis(gather_axis), data.axis(quantize_axis), not data.narrow
    extent = as_scalar(data.shape[axis])

    def is_valid(index: Scalar) -> Scalar:
        return (index.cast(INT64) >= -extent) & (index.cast(INT64) < extent)

    safe = elementwise(lambda index: where(is_valid(index), index, 0), indices)
    if axis == blocked:
        whole = dequantize(data, scales, zero_points, axis=axis, block_size=block_size)
        found = gather(whole, safe, axis=axis)
    else:
        data, scales = gather(data, safe, axis=axis), gather(scales, safe, axis=axis)
        zeros = zero_points and gather(zero_points, safe, axis=axis)
        if is_packed:
            data = _fields(data, bits, data.shape[-1] * (8 // bits))
            default = full(scales.shape, Constant(2 ** (bits - 1), UINT8))
            zeros = _fields(zeros, bits, scales.shape[-1]) if zeros else default
        blocked += (indices.rank - 1) * (blocked > axis)
        found = dequantize(data, scales, zeros, axis=blocked, block_size=block_size)

    def element(*at: Any) -> Scalar:
        return where(is_valid(indices[at[axis : axis + indices.rank]]), found[at], 0)

    return compute(found.shape, element)
