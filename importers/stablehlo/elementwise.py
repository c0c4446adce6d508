"""Ops on single elements. Where the specification leaves a result open, it is XLA's."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from torch_mlir._mlir_libs import _stablehlo

from ..arrays.checks import unify
from ..arrays.dtypes import BOOL, INT64, DType, is_float, limits
from ..arrays.nests import elementwise
from ..arrays.scalars import Computed, Constant, Scalar, apply, where
from ..arrays.tensors import Tensor, from_scalar
from .table import Statement, rule

_MAX_HEIGHT = 24
"""A longer chain of scalars becomes ops, which bounds the depth of recursion."""


def each_element(formula: Callable[..., Scalar], *operands: Tensor) -> Tensor | None:
    is_complex = any(each.dtype.kind == "c" for each in operands)
    return None if is_complex else each_of_any_type(formula, *operands)


def each_of_any_type(formula: Callable[..., Scalar], *operands: Tensor) -> Tensor:
    """An operand has the shape of the result, or rank 0."""
    shapes = [each.shape for each in operands if each.rank]
    for first, *others in zip(*shapes, strict=True):
        for extent in others:
            unify(first, extent, "has operands of size {} and {}")
    if shapes:
        return elementwise(formula, *operands)
    result = formula(*(each.item() for each in operands))
    is_long = result.height > _MAX_HEIGHT
    return from_scalar(Computed(result.emit(), result.dtype) if is_long else result)


def _function(name: str) -> Callable[..., Scalar]:
    return lambda *operands: apply(name, *operands)


def _safe_divisor(x: Scalar, y: Scalar) -> Scalar:
    """1 where the division would trap."""
    overflows = x.eq(limits(x.dtype)[0]) & y.eq(-1) if x.dtype.kind == "i" else False
    return where(y.eq(0) | overflows, 1, y)


def _divide(x: Scalar, y: Scalar) -> Scalar:
    return x / y if is_float(x.dtype) else where(y.eq(0), -1, x / _safe_divisor(x, y))


def _remainder(x: Scalar, y: Scalar) -> Scalar:
    return x % y if is_float(x.dtype) else where(y.eq(0), x, x % _safe_divisor(x, y))


def _power(x: Scalar, y: Scalar) -> Scalar:
    if is_float(x.dtype):
        return x**y
    x, y = x.cast(INT64), y.cast(INT64)
    is_pole = x.eq(0) & (y < 0)
    return where(is_pole, 0, where(is_pole, 1, x) ** y)


def _sign(x: Scalar) -> Scalar:
    return where(x > 0, 1, where(x < 0, -1, x))


def _round_away(x: Scalar) -> Scalar:
    whole = x.call("trunc")
    return where(abs(x - whole) >= 0.5, whole + _sign(x), whole)


def _as_kind(x: Scalar, kind: str) -> Scalar:
    return x.bitcast(np.dtype(f"{kind}{x.dtype.itemsize}"))


def _shift(move: Callable[[Scalar, Scalar], Scalar], kind: str) -> Callable[..., Scalar]:
    def shift(x: Scalar, amount: Scalar) -> Scalar:
        bits, width = _as_kind(x, kind), 8 * x.dtype.itemsize
        gone = bits >> (width - 1) if kind == "i" else 0
        return where(_as_kind(amount, "u") < width, move(bits, _as_kind(amount, kind)), gone)

    return shift


_SAME_NAME = "sqrt tanh tan floor ceil log atan2"
_OF_CHLO = "erf erfc sinh cosh asin acos atan asinh acosh atanh tan"
FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: _function(name) for name in _SAME_NAME.split()},
    **{f"chlo.{name}": _function(name) for name in _OF_CHLO.split()},
    "add": lambda x, y: x | y if x.dtype == BOOL else x + y,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _divide,
    "remainder": _remainder,
    "power": _power,
    "maximum": Scalar.max,
    "minimum": Scalar.min,
    "clamp": lambda low, x, high: x.max(low).min(high),
    "negate": operator.neg,
    "abs": abs,
    "sign": _sign,
    "chlo.square": lambda x: x * x,
    "exponential": _function("exp"),
    "exponential_minus_one": _function("expm1"),
    "log_plus_one": _function("log1p"),
    "logistic": lambda x: 1 / (1 + (-x).call("exp")),
    "rsqrt": lambda x: 1 / x.call("sqrt"),
    "sine": _function("sin"),
    "cosine": _function("cos"),
    "round_nearest_even": _function("round"),
    "round_nearest_afz": _round_away,
    "is_finite": lambda x: (x - x).eq(0),
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": _shift(operator.lshift, "u"),
    "shift_right_logical": _shift(operator.rshift, "u"),
    "shift_right_arithmetic": _shift(operator.rshift, "i"),
}


def _computed_wide(formula: Callable[..., Scalar]) -> Callable[..., Any]:
    def lower(op: Statement, *operands: Tensor) -> Tensor | None:
        dtype = op.dtype
        return each_element(lambda *xs: formula(*(x.widen() for x in xs)).cast(dtype), *operands)

    return lower


for _name, _formula in FORMULAS.items():
    rule(_name)(_computed_wide(_formula))


@rule("select")
def _select(op: Statement, *operands: Tensor) -> Tensor | None:
    return each_element(where, *operands)


def in_total_order(x: Scalar) -> Scalar:
    """An integer that orders floats from -NaN over -0 and 0 to NaN."""
    if not is_float(x.dtype):
        return x
    bits = _as_kind(x, "i")
    return where(bits < 0, bits ^ limits(bits.dtype)[1], bits)


@rule("compare")
def _compare(op: Statement, x: Tensor, y: Tensor) -> Tensor | None:
    direction = _stablehlo.ComparisonDirectionAttr(op.attribute("comparison_direction")).value
    key = in_total_order if "TOTALORDER" in str(op.attribute("compare_type")) else Scalar.widen
    return each_element(lambda a, b: apply(direction.lower(), key(a), key(b)), x, y)


def converted(x: Scalar, dtype: DType) -> Scalar:
    """A float saturates as an integer, and a NaN is 0."""
    if not is_float(x.dtype) or dtype.kind not in "iu":
        return x.cast(dtype)
    x, (least, most) = x.widen(), limits(dtype)
    whole = where(x >= float(most + 1), Constant(most, dtype), x.cast(dtype))
    return where(x.ne(x), 0, where(x <= float(least), least, whole))


@rule("convert")
def _convert(op: Statement, x: Tensor) -> Tensor | None:
    dtype = op.dtype
    if x.dtype == dtype or dtype.kind == "c":
        return x if x.dtype == dtype else None
    return each_element(lambda a: converted(a, dtype), x)


@rule("bitcast_convert")
def _bitcast(op: Statement, x: Tensor) -> Tensor | None:
    dtype = op.dtype
    if x.rank != len(op.shape) or dtype.kind == "c":
        return None
    return each_element(lambda a: a.bitcast(dtype), x)
