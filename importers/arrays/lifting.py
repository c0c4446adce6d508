"""Reads scalars as sizes, which is how arithmetic on shapes becomes arithmetic on extents."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from .checks import require
from .dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, is_float
from .scalars import Constant, Primitive, Scalar
from .sizes import (
    Comparison,
    Condition,
    Extent,
    SizeScalar,
    as_scalar,
    choose,
    derived,
    equal,
    maximum,
    minimum,
    negation,
    poly_of,
    proved,
    refined,
)
from .symbols import Symbol, is_bounded

_ARITHMETIC: dict[str, Callable[..., Extent]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": minimum,
    "max": maximum,
    "floor": lambda size: size,
    "ceil": lambda size: size,
    "cast": lambda size: size,
}
_COMPARISONS: dict[str, Callable[[Any, Any], Condition]] = {
    "eq": equal,
    "ne": lambda left, right: negation(equal(left, right)),
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}
_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_MAX_FACTOR, _MAX_TERM = 2**24, 2**62
_INEXACT = "computes with extents in a type that cannot hold them"


def as_size(scalar: Scalar) -> Extent:
    """A float is rounded toward zero. A size that wrapped or was rounded fails a check."""
    scalar, lifter = scalar.cast(INT64), _Lifter()
    if (size := lifter.size(scalar)) is not None:
        require(lifter.is_exact or scalar.eq(as_scalar(size)), _INEXACT)
        return size
    value = scalar.emit_index()
    return derived(("size", value), lambda: Symbol("data", (), lambda: value, -math.inf))


def as_condition(scalar: Scalar) -> Condition:
    lifter = _Lifter()
    if (condition := lifter.condition(scalar)) is None:
        return scalar
    if not isinstance(condition, bool):
        return condition if lifter.is_exact else scalar
    require(lifter.is_exact or scalar.eq(condition), _INEXACT)
    return condition


def simplified(scalar: Scalar) -> Scalar:
    """A scalar that has the same value for all extents."""
    if not isinstance(scalar, Primitive | SizeScalar) or scalar.dtype not in (BOOL, INT64):
        return scalar
    lifter = _Lifter()
    lifted = lifter.condition(scalar) if scalar.dtype == BOOL else lifter.size(scalar)
    return as_scalar(lifted, scalar.dtype) if lifted is not None and lifter.is_exact else scalar


class _Lifter:
    """Reads an expression as if its types could hold any integer."""

    def __init__(self) -> None:
        self.is_exact = True
        """False once a step could wrap or round, as one in int32 or in floats can."""
        self.size, self.condition = cache(self._size), cache(self._condition)

    def _size(self, scalar: Scalar) -> Extent | None:
        if scalar.dtype not in (INT64, INT32, FLOAT32, FLOAT64):
            return None
        if isinstance(scalar, Constant):
            is_whole = not is_float(scalar.dtype) or float(scalar.number).is_integer()
            return int(scalar.number) if is_whole and abs(float(scalar.number)) <= 2**63 else None
        if isinstance(scalar, SizeScalar):
            return refined(scalar.size)
        if not isinstance(scalar, Primitive) or (size := self._result(scalar)) is None:
            return None
        if scalar.dtype != INT64 and not is_bounded(poly_of(size)):
            return None
        self.is_exact &= scalar.dtype == INT64 and not _may_overflow(size)
        return size

    def _result(self, scalar: Primitive) -> Extent | None:
        name, operands = scalar.name, scalar.operands
        if operands[0].dtype == BOOL:
            condition = self.condition(operands[0])
            sizes: list[Any] = [*map(self.size, operands[1:])] if name == "select" else [1, 0]
            is_plain = isinstance(condition, bool | Comparison) and None not in sizes
            return choose(condition, *sizes) if is_plain else None  # pyright: ignore[reportArgumentType]
        if None in (sizes := [*map(self.size, operands)]):
            return None
        if name in ("div", "rem") and scalar.dtype.kind == "i":
            return _divided(name, *sizes)
        return _ARITHMETIC[name](*sizes) if name in _ARITHMETIC else None

    def _condition(self, scalar: Scalar) -> Condition | None:
        if isinstance(scalar, Constant):
            return bool(scalar.number)
        if not isinstance(scalar, Primitive):
            return scalar if isinstance(scalar, Comparison) else None
        is_logic = scalar.name in _LOGIC
        if not (combine := (_LOGIC if is_logic else _COMPARISONS).get(scalar.name)):
            return None
        operands: list[Any] = [*map(self.condition if is_logic else self.size, scalar.operands)]
        if None in operands:
            return None
        result = combine(*(as_scalar(each, BOOL) if is_logic else each for each in operands))
        return bool(result.number) if isinstance(result, Constant) else result


def _may_overflow(size: Extent) -> bool:
    """The extents of tensors and their products fit 64 bits. Their powers and hashes need not."""
    terms = {} if isinstance(size, int) else poly_of(size).terms
    return any(
        len(set(names)) < len(names) or abs(factor) > (_MAX_FACTOR if names else _MAX_TERM)
        for names, factor in terms.items()
    )


def _divided(name: str, dividend: Extent, divisor: Extent) -> Extent | None:
    """ONNX rounds toward zero and sizes round down, which agrees only for some."""
    divides = poly_of(dividend).exact_quotient(poly_of(divisor)) is not None
    if divides or (proved(dividend >= 0) and proved(divisor > 0)):
        return dividend // divisor if name == "div" else dividend % divisor
    return None
