"""Arithmetic, logic and conversions, element by element."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from ....core.diagnostics import Error
from ...arrays.dtypes import BOOL, FLOAT64, INT64, is_float, real
from ...arrays.nests import cast, elementwise
from ...arrays.scalars import Constant, Scalar, apply, where
from ...arrays.tensors import Tensor
from ..files import NARROW_TYPES, byte_type, dtype_of
from ..halves import explicit_cast
from ..table import one_of, rule


def _sign(x: Scalar) -> Scalar:
    return where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x))


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    if base.dtype.kind == "i" and not is_float(exponent.dtype):
        return (base.cast(INT64) ** exponent.cast(INT64)).cast(base.dtype)
    dtype = FLOAT64 if exponent.dtype == FLOAT64 else real(base.dtype)
    x, y = base.cast(dtype), exponent.cast(dtype)
    if is_float(exponent.dtype) or (isinstance(y, Constant) and abs(y.number) < 2**24):
        return (x**y).cast(base.dtype)
    # A large integer loses its parity as a float.
    magnitude, is_odd = abs(x) ** y, (exponent & 1).ne(0)
    return where(is_odd, apply("copysign", magnitude, x), magnitude).cast(base.dtype)


def _function(name: str) -> Callable[[Scalar], Scalar]:
    return lambda x: x.cast(real(x.dtype)).call(name).cast(x.dtype)


_FUNCTIONS = """Exp Expm1 Log Log1p Sqrt Erf Floor Ceil Round
    Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"""
_FORMULAS: dict[str, Callable[..., Scalar]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Pow": _power,
    "Neg": operator.neg,
    "Abs": abs,
    "Sign": _sign,
    "Reciprocal": lambda x: 1 / x,
    "Min": lambda *xs: reduce(Scalar.min, xs),
    "Max": lambda *xs: reduce(Scalar.max, xs),
    "Sum": lambda *xs: reduce(operator.add, map(Scalar.widen, xs)).cast(xs[0].dtype),
    "Mean": lambda *xs: (reduce(operator.add, map(Scalar.widen, xs)) / len(xs)).cast(xs[0].dtype),
    "Equal": Scalar.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": lambda x: x.ne(x),
    "Where": where,
    **dict.fromkeys(("And", "BitwiseAnd"), operator.and_),
    **dict.fromkeys(("Or", "BitwiseOr"), operator.or_),
    **dict.fromkeys(("Xor", "BitwiseXor"), operator.xor),
    **dict.fromkeys(("Not", "BitwiseNot"), operator.invert),
    **{op: _function(op.lower()) for op in _FUNCTIONS.split()},
}

for _op, _formula in _FORMULAS.items():
    rule(_op)(lambda *operands, _formula=_formula: elementwise(_formula, *operands))


@rule("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    def floored(x: Scalar, y: Scalar) -> Scalar:
        rest = x % y
        moved = where(rest.ne(0) & (rest < 0).ne(y < 0), rest + y, rest)
        return apply("copysign", moved, y) if is_float(x.dtype) else moved

    formula = operator.mod if fmod or a.dtype.kind == "u" else floored
    return elementwise(lambda x, y: formula(x.widen(), y.widen()).cast(x.dtype), a, b)


@rule("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    one_of("direction", direction, "LEFT", "RIGHT")
    bits = 8 * x.dtype.itemsize

    def shifted(value: Scalar, amount: Scalar) -> Scalar:
        is_within = (amount >= 0) & (amount < bits)
        safe = where(is_within, amount, bits - 1)
        if direction == "RIGHT" and x.dtype.kind == "i":
            return value >> safe
        return where(is_within, value << safe if direction == "LEFT" else value >> safe, 0)

    return elementwise(shifted, x, y)


@rule("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    below, above = (Constant(flag, BOOL) for flag in (detect_negative, detect_positive))
    return elementwise(lambda v: v.eq(-np.inf) & below | v.eq(np.inf) & above, x)


@rule("Clip")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    low, high = (bound.item() if isinstance(bound, Tensor) else bound for bound in (min, max))

    def clipped(value: Scalar) -> Scalar:
        value = value if low is None else where(value < low, low, value)
        return value if high is None else where(value > high, high, value)

    return elementwise(clipped, x)


@rule("Cast")
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern only floats of 8 bits."""
    if not (narrow := NARROW_TYPES.get(to)):
        return explicit_cast(x, dtype_of(to)).as_narrow(None)
    spare = 8 - ml_dtypes.iinfo(narrow).bits
    result = elementwise(lambda value: value.cast(byte_type(narrow)) << spare >> spare, x)
    return result.as_narrow(narrow)


@rule("CastLike")
def cast_like(x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    codes = {narrow: code for code, narrow in NARROW_TYPES.items()}
    if model.narrow:
        return cast_to(x, to=codes[model.narrow])
    return explicit_cast(x, model.dtype).as_narrow(None)


@rule("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    if (dtype := dtype_of(to)).itemsize != x.dtype.itemsize:
        raise Error(f"cannot take the bits of {x.dtype} as {dtype}")
    if BOOL in (dtype, x.dtype):
        return cast(x, dtype)
    return elementwise(lambda value: value.bitcast(dtype), x)
