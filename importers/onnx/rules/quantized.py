"""Quantized ops. Weights stay in their narrow type, and integer products sum in 32 bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...arrays.checks import require_fit
from ...arrays.dtypes import FLOAT32, INT32, UINT8, DType, is_float, limits, wide
from ...arrays.nests import compute, elementwise
from ...arrays.scalars import Scalar, where
from ...arrays.sizes import Extent, ceil_div, product
from ...arrays.tensors import Tensor
from ...arrays.views import replaced, reshape, unsqueeze
from ...ops.products import Factor, multiply
from ...ops.reductions import Reduction
from ..files import NARROW_TYPES, byte_type, dtype_of
from ..table import MICROSOFT, rule
from .convolution import convolved


def _with_parameters(
    formula: Callable[..., Scalar],
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    axis: int,
    block: int,
) -> Tensor:
    """`formula` of each element, with the scale and zero point of its tensor, axis or block."""
    given = [scale, zero] if zero else [scale]
    if not block:
        if all(product(each.shape) == 1 for each in given):
            return elementwise(formula, x, *(reshape(each, []) for each in given))
        ones = [1] * (x.rank - 1 - x.axis(axis))
        given = [reshape(each, [product(each.shape), *ones]) for each in given]
        for each in given:
            require_fit(each.shape, x.shape)
        return compute(x.shape, lambda *at: formula(x[at], *(p.spread(at, x.shape) for p in given)))
    axis = x.axis(axis)
    extent, blocks = x.shape[axis], ceil_div(x.shape[axis], block)
    given = [reshape(each, replaced(x.shape, axis, blocks)) for each in given]
    is_even = extent == blocks * block
    grouped = reshape(x, replaced(x.shape, axis, blocks, block)) if is_even else x

    def element(*at: Extent) -> Scalar:
        own = replaced(at, axis + 1) if is_even else replaced(at, axis, at[axis] // block)
        return formula(grouped[at], *(each[own] for each in given))

    return reshape(compute(grouped.shape, element), x.shape)


def restored_value(value: Scalar, step: Scalar, zero: Scalar | None = None) -> Scalar:
    whole = value.cast(INT32) if zero is None else value.cast(INT32) - zero.cast(INT32)
    return whole.cast(FLOAT32) * step.cast(FLOAT32)


def _rounded(value: Scalar, zero: Scalar | None, dtype: DType) -> Scalar:
    value = value.call("round")
    value = value if zero is None else value + zero.cast(value.dtype)
    low, high = limits(dtype)
    stored = byte_type(dtype) if dtype in NARROW_TYPES.values() else dtype
    return where(value > low, where(value < high, value, high), low).cast(stored)


@rule("QuantizeLinear", domain=MICROSOFT)
@rule("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` concerns only floats of 8 bits."""
    declared = NARROW_TYPES.get(output_dtype) or (dtype_of(output_dtype) if output_dtype else UINT8)
    dtype = zero.narrow or zero.dtype if zero else declared
    division = wide(scale.dtype) if is_float(scale.dtype) else FLOAT32
    division = dtype_of(precision) if precision else division

    def formula(value: Scalar, step: Scalar, zero: Scalar | None = None) -> Scalar:
        return _rounded((value.cast(division) / step.cast(division)).widen(), zero, dtype)

    return _with_parameters(formula, x, scale, zero, axis, block_size)


@rule("DequantizeLinear", domain=MICROSOFT)
@rule("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype

    def formula(*operands: Scalar) -> Scalar:
        return restored_value(*operands).cast(dtype)

    return _with_parameters(formula, x, scale, zero, axis, block_size)


@rule("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> list[Tensor]:
    over = Reduction(x.shape, range(x.rank))
    low, high = over.min(x).item().min(0), over.max(x).item().max(0)
    scale = compute([], lambda: where(high.eq(low), 1, (high - low) / 255))
    zero = compute([], lambda: _rounded(-low / scale.item(), None, UINT8))
    return [quantize(x, scale, zero), scale, zero]


def for_rows(parameter: Tensor | None) -> Tensor | None:
    """A vector of the left factor's parameters has one for each row."""
    if parameter and parameter.rank == 1 and parameter.shape != (1,):
        return unsqueeze(parameter, 1)
    return parameter


def _integers(x: Tensor, zero: Tensor | None) -> Factor:
    return Factor(x, sum_type=INT32, zero=zero)


def integer_product(
    a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None, **options: Any
) -> Tensor:
    return multiply(_integers(a, for_rows(a_zero)), _integers(b, b_zero), **options)


@rule("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return integer_product(a, b, a_zero, b_zero)


def requantized(sums: Tensor, gain: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    def formula(total: Scalar, gain: Scalar) -> Scalar:
        value = total.cast(FLOAT32) * (gain / scale.item().widen())
        return _rounded(value, zero and zero.item(), zero.dtype if zero else UINT8)

    return elementwise(formula, sums, gain)


def gain_of(a_scale: Any, b_scale: Tensor, alpha: float = 1.0) -> Tensor:
    a_scale, b_scale = (reshape(s, []) if s.shape == (1,) else s for s in (a_scale, b_scale))
    return elementwise(lambda a, b: a.widen() * b.widen() * alpha, a_scale, b_scale)


@rule("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    sums = integer_product(a, b, a_zero, b_zero)
    return requantized(sums, gain_of(for_rows(a_scale), b_scale), scale, zero)


@rule("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    return _integer_convolution(x, w, x_zero, w_zero, None, attributes)


def _integer_convolution(
    x: Tensor, w: Tensor, x_zero: Any, w_zero: Any, bias: Any, attributes: Any
) -> Tensor:
    w_zero = w_zero and reshape(w_zero, [product(w_zero.shape), *[1] * (w.rank - 1)])
    return convolved(_integers(x, x_zero), _integers(w, w_zero), bias, **attributes)


@rule("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    sums = _integer_convolution(x, w, x_zero, w_zero, bias, attributes)
    gain = gain_of(x_scale, reshape(w_scale, [product(w_scale.shape), *[1] * (x.rank - 2)]))
    return requantized(sums, gain, scale, zero)
