"""Vector `exp`, `tanh` and `erf` for f32 and narrower, where LLVM would call libm for each lane.

The coefficients, lowest degree first, are weighted minimax fits. docs/performance.md states the
errors, and the tests hold them to it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..ir.expressions import Apply, Expr, Immediate, Index, apply, compare, convert, number, select

_EXP = (0.49999994, 0.166665211, 0.041668389, 0.00836873613, 0.0013814558)
_TANH = (-0.333332837, 0.133314908, -0.0537434965, 0.0206505787, -0.00571703678)
_ERF_NEAR = (
    0.128379166,
    -0.37612626,
    0.112836003,
    -0.0268544443,
    0.00518953521,
    -0.000802084105,
    7.8891193e-05,
)
_ERF_FAR = (
    -1.84960556,
    -2.63896561,
    -0.843135357,
    -0.0414245799,
    0.00974940229,
    -0.00171366229,
    0.000154241716,
)
_LN2_HIGH = 0.693359375
_ROUNDER = 1.5 * 2**23
"""Adding it rounds to an integer, which then sits in the low bits."""


def approximate(expr: Apply) -> Expr | None:
    function = {"exp": _exp, "tanh": _tanh, "erf": _erf, "scale": _scale}.get(expr.op)
    return function(*expr.args) if function and expr.type == "f32" else None


def small_power(base: Expr, exponent: Expr) -> Expr | None:
    """Powers in steps of a quarter, as in GELU and LRN, by products and square roots."""
    value = exponent.poly.constant if isinstance(exponent, Index) else None
    if isinstance(exponent, Immediate):
        is_float = exponent.type == "f32"
        value = float(np.uint32(exponent.bits).view(np.float32)) if is_float else exponent.bits
    if value is None or not 0 < value <= 4 or (value * 4) % 1:
        return None
    whole, quarters = divmod(int(value * 4), 4)
    if quarters:
        # A fractional power of -0 or of -inf is that of its size; of any other negative, NaN.
        size = apply("absf", base)
        base = _where(base, "oeq", 0, size, _where(base, "oeq", -math.inf, size, base))
    root = apply("sqrt", base)
    factors = [base] * whole + [root] * (quarters // 2) + [apply("sqrt", root)] * (quarters % 2)
    return reduce(lambda a, b: apply("mulf", a, b), factors)


def _fma(*args: Expr | float) -> Expr:
    return apply("fmuladd", *args)


def _where(x: Expr, predicate: str, limit: float, then: Expr | float, otherwise: Expr) -> Expr:
    """A NaN takes `otherwise`."""
    return select(compare(x, predicate, limit), then, otherwise)


def _polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    value: Expr = number(coefficients[-1], "f32")
    for coefficient in reversed(coefficients[:-1]):
        value = _fma(value, x, coefficient)
    return value


def _reduced_exp(x: Expr) -> tuple[Expr, Expr]:
    """A value near 1, and n + `_ROUNDER` for the power 2^n that makes it exp(x)."""
    shifted = _fma(x, 1 / math.log(2), _ROUNDER)
    n = apply("subf", shifted, _ROUNDER)
    r = _fma(n, _LN2_HIGH - math.log(2), _fma(n, -_LN2_HIGH, x))
    return apply("addf", _fma(apply("mulf", r, r), _polynomial(_EXP, r), r), 1), shifted


def _exp(x: Expr) -> Expr:
    # What underflows is computed as exp(0), since some CPUs are very slow to underflow.
    bounded = _where(x, "olt", -104, 0, _where(x, "ogt", 89, 89, x))
    value, shifted = _reduced_exp(bounded)
    return _where(x, "olt", -104, 0, apply("scale", value, apply("subf", shifted, _ROUNDER)))


def _scale(value: Expr, n: Expr) -> Expr:
    """In two halves, so that results near overflow and subnormal ones come out right."""
    bits = convert("bitcast", apply("addf", n, _ROUNDER), "i32")
    power = apply("subi", bits, number(_ROUNDER, "f32").bits - 254)
    half = apply("shrsi", power, 1)
    for exponent in (half, apply("subi", power, half)):
        value = apply("mulf", value, convert("bitcast", apply("shli", exponent, 23), "f32"))
    return value


def _moderate_exp(x: Expr) -> Expr:
    """For results that are far from overflow and underflow. A NaN stays one."""
    value, shifted = _reduced_exp(x)
    exponent = apply("shli", apply("addi", convert("bitcast", shifted, "i32"), 127), 23)
    return apply("mulf", value, convert("bitcast", exponent, "f32"))


def _tanh(x: Expr) -> Expr:
    size, square = apply("absf", x), apply("mulf", x, x)
    near = _fma(apply("mulf", size, square), _polynomial(_TANH, square), size)
    bounded = _where(size, "ogt", 10, 10, size)
    growth = apply("addf", _moderate_exp(apply("addf", bounded, bounded)), 1)
    far = apply("subf", 1, apply("divf", 2, growth))
    return apply("copysign", _where(size, "olt", 0.625, near, far), x)


def _erf(x: Expr) -> Expr:
    size = apply("absf", x)
    near = _fma(size, _polynomial(_ERF_NEAR, apply("mulf", x, x)), size)
    beyond = apply("subf", _where(size, "ogt", 4, 4, size), 1)
    far = apply("subf", 1, _moderate_exp(_polynomial(_ERF_FAR, beyond)))
    return apply("copysign", _where(size, "olt", 1, near, far), x)
