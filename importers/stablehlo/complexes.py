"""The ops on complex numbers that upstream's conversion gets wrong.

It orders them by their real parts alone, has no power of zero, and cancels near zero.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np
from torch_mlir._mlir_libs import _stablehlo

from ...bridge.mlir import ir, ops_named, position_of
from ...bridge.unit import Unit
from ...core.diagnostics import Error
from ..arrays.dtypes import FLOAT64
from ..arrays.scalars import Primitive, Scalar, apply, where
from ..conversion import lower_by
from .elementwise import each_of_any_type

Parts = tuple[Scalar, Scalar]
_FLAT_TANH = 22
"""From here on, the hyperbolic tangent is 1 in `f64`."""


def _parts(z: Scalar) -> Parts:
    real, imaginary = (_upstream(name, z).cast(FLOAT64) for name in ("re", "im"))
    return real, imaginary


def _upstream(name: str, z: Scalar, *others: Scalar) -> Scalar:
    dtype = z.dtype if others else np.finfo(z.dtype).dtype
    return Primitive(name, f"complex.{name}", dtype, (z, *others))


def _joined(parts: Parts, like: Scalar) -> Scalar:
    rounded = tuple(each.cast(np.finfo(like.dtype).dtype) for each in parts)
    return Primitive("complex", "complex.create", like.dtype, rounded)


def _compare(direction: str, x: Scalar, y: Scalar) -> Scalar:
    (a, b), (c, d) = _parts(x), _parts(y)
    return where(a.eq(c), apply(direction, b, d), apply(direction, a, c))


def _extreme(direction: str, x: Scalar, y: Scalar) -> Scalar:
    """A number with a NaN wins."""
    return where(_compare(direction, x, y) | _compare("ne", x, x), x, y)


def _absolute(z: Scalar) -> Scalar:
    is_infinite = operator.or_(*(abs(each).eq(math.inf) for each in _parts(z)))
    return where(is_infinite, math.inf, _upstream("abs", z))


def _power(x: Scalar, y: Scalar) -> Scalar:
    (a, b), (c, d) = _parts(x), _parts(y)
    is_one = c.eq(0) & d.eq(0)
    plain = _joined((is_one.cast(FLOAT64), is_one.cast(FLOAT64) * 0), x)
    return where(is_one | (a.eq(0) & b.eq(0) & (c > 0)), plain, _upstream("pow", x, y))


def _times(a: Scalar, growth: Scalar) -> Scalar:
    """A zero stays one, however large its factor."""
    return where(a.eq(0), a, a * growth)


def _sine(a: Scalar, b: Scalar) -> Parts:
    return _times(a.call("sin"), b.call("cosh")), a.call("cos") * b.call("sinh")


def _cosine(a: Scalar, b: Scalar) -> Parts:
    return a.call("cos") * b.call("cosh"), -_times(a.call("sin"), b.call("sinh"))


def _tanh(a: Scalar, b: Scalar) -> Parts:
    near, cosine, is_far = a.clip(-_FLAT_TANH, _FLAT_TANH), b.call("cos"), abs(a) > _FLAT_TANH
    norm, turn = near.call("sinh") ** 2 + cosine**2, b.call("sin") * cosine
    imaginary = where(is_far, 4 * turn * (-2 * abs(a)).call("exp"), turn / norm)
    return near.call("sinh") * near.call("cosh") / norm, imaginary


def _exponential_minus_one(a: Scalar, b: Scalar) -> Parts:
    real = a.call("expm1") * b.call("cos") - 2 * (b / 2).call("sin") ** 2
    return real, _times(b.call("sin"), a.call("exp"))


def _log_plus_one(a: Scalar, b: Scalar) -> Parts:
    long, short = abs(1 + a).max(abs(b)), abs(1 + a).min(abs(b))
    far = long.call("log") + (where(long.eq(short), 1, short / long) ** 2).call("log1p") / 2
    near = (a * (2 + a) + b * b).call("log1p") / 2
    return where(abs(a).max(abs(b)) < 0.5, near, far), apply("atan2", b, 1 + a)


def _by_parts(formula: Callable[[Scalar, Scalar], Parts]) -> Callable[[Scalar], Scalar]:
    return lambda z: _joined(formula(*_parts(z)), z)


_FORMULAS: dict[str, Callable[..., Scalar]] = {
    "compare": _compare,
    "maximum": partial(_extreme, "ge"),
    "minimum": partial(_extreme, "le"),
    "clamp": lambda low, x, high: _extreme("le", _extreme("ge", x, low), high),
    "abs": _absolute,
    "power": _power,
    "sine": _by_parts(_sine),
    "cosine": _by_parts(_cosine),
    "tanh": _by_parts(_tanh),
    "tan": _by_parts(lambda a, b: (_tanh(b, a)[1], _tanh(b, a)[0])),
    "exponential_minus_one": _by_parts(_exponential_minus_one),
    "log_plus_one": _by_parts(_log_plus_one),
}


def lower_complex_ops(unit: Unit) -> None:
    """This reaches into the regions of the ops that are left to upstream, too."""
    for op in ops_named(unit.mlir(), *(f"stablehlo.{n}" for n in (*_FORMULAS, "bitcast_convert"))):
        ends = op.operands[0].type.element_type, op.result.type.element_type
        if not any(isinstance(each, ir.ComplexType) for each in ends):
            continue
        if not (formula := _FORMULAS.get(op.name.removeprefix("stablehlo."))):
            raise Error(f"cannot compile '{op.name}' of complex numbers", position_of(op.location))
        if (direction := op.attributes.get("comparison_direction")) is not None:
            formula = partial(formula, _stablehlo.ComparisonDirectionAttr(direction).value.lower())
        lower_by(unit, op, partial(each_of_any_type, formula))
