"""Extents and indices: Python's integers where they are static, and polynomials where not."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from xdsl.ir import SSAValue

from ...core.polynomial import Poly
from .builder import builder
from .dtypes import BOOL, INT64, DType
from .scalars import Constant, Scalar, emit_comparison
from .symbols import (
    Symbol,
    declare,
    emit_poly,
    is_bounded,
    is_nonnegative,
    is_nonzero,
    lone_name,
    lower_bound,
    resolved,
    symbol_named,
    upper_bound,
)

_MAX_SIMPLIFIED = 2**16
"""Simplifying a quotient multiplies by its divisor, which must not overflow."""


class Size:
    """An integer that is known only at run time, with Python's arithmetic.

    `==` tells whether two are the same polynomial. The other comparisons
    give a `Condition`, which is a bool if it can be proved either way.
    """

    __slots__ = ("poly",)

    def __init__(self, poly: Poly):
        self.poly = poly

    def __add__(self, other: Extent) -> Extent:
        return extent_of(self.poly + poly_of(other))

    def __sub__(self, other: Extent) -> Extent:
        return extent_of(self.poly - poly_of(other))

    def __rsub__(self, other: Extent) -> Extent:
        return extent_of(poly_of(other) - self.poly)

    def __mul__(self, other: Extent) -> Extent:
        return extent_of(self.poly * poly_of(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Extent:
        return extent_of(-self.poly)

    def __floordiv__(self, other: Extent) -> Extent:
        return _floor_quotient(poly_of(self), poly_of(other))

    def __rfloordiv__(self, other: Extent) -> Extent:
        return _floor_quotient(poly_of(other), poly_of(self))

    def __mod__(self, other: Extent) -> Extent:
        return self - self // other * other

    def __rmod__(self, other: Extent) -> Extent:
        return other - other // self * self

    def __ge__(self, other: Extent) -> Condition:
        return _at_least(poly_of(self), poly_of(other))

    def __le__(self, other: Extent) -> Condition:
        return _at_least(poly_of(other), poly_of(self))

    def __gt__(self, other: Extent) -> Condition:
        return _at_least(poly_of(self), poly_of(other), strictly=True)

    def __lt__(self, other: Extent) -> Condition:
        return _at_least(poly_of(other), poly_of(self), strictly=True)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Size | int) and poly_of(self) == poly_of(other))

    def __hash__(self) -> int:
        return hash(poly_of(self))

    def __bool__(self) -> bool:
        raise TypeError("a size that is known only at run time cannot decide this")

    def __repr__(self) -> str:
        return "?"


Extent = int | Size
Condition = bool | Scalar


class Comparison(Scalar):
    dtype = BOOL

    def __init__(self, left: Poly, predicate: str, right: Poly):
        self.left, self.predicate, self.right = left, predicate, right

    def _emit(self) -> SSAValue:
        return emit_comparison(self.predicate, emit_poly(self.left), emit_poly(self.right), False)


class SizeScalar(Scalar):
    """A size that is used as the element of a tensor."""

    dtype = INT64

    def __init__(self, size: Size):
        self.size = size

    def _emit(self) -> SSAValue:
        return builder().pure("arith.index_cast", [self.emit_index()], "i64")

    def emit_index(self) -> SSAValue:
        return emit_extent(self.size)


def poly_of(extent: Extent) -> Poly:
    return resolved(extent.poly) if isinstance(extent, Size) else Poly.of(extent)


def extent_of(poly: Poly) -> Extent:
    poly = resolved(poly)
    return Size(poly) if poly.constant is None else poly.constant


def refined(extent: Extent) -> Extent:
    """`extent`, simplified by the checks that came after it was computed."""
    if isinstance(extent, int) or builder().scope.merged.keys().isdisjoint(extent.poly.names):
        return extent
    return extent_of(extent.poly)


def emit_extent(extent: Extent) -> SSAValue:
    return emit_poly(poly_of(extent))


def as_scalar(value: Extent | Condition, dtype: DType = INT64) -> Scalar:
    if isinstance(value, Scalar):
        return value.cast(dtype)
    value = refined(value)
    return Constant(value, dtype) if isinstance(value, int) else SizeScalar(value).cast(dtype)


def unknown(emit: Callable[[], SSAValue], kind: Any = "data", low: float = 0) -> Extent:
    return extent_of(declare(Symbol(kind, (), emit, low)))


def counter(emit: Callable[[], SSAValue], count: Extent) -> Size:
    end = poly_of(count)
    return Size(declare(Symbol("counter", (end,), emit, 0, max(upper_bound(end) - 1, 0))))


def derived(key: Any, make: Callable[[], Symbol]) -> Extent:
    """Declares one symbol for each key, so that sizes that are computed alike are the same."""
    return extent_of(builder().remembered(key, lambda: declare(make())))


def _operation(name: str, *operands: Poly) -> Callable[[], SSAValue]:
    return lambda: builder().pure(name, [emit_poly(each) for each in operands], "index")


def proved(condition: Condition) -> bool:
    return bool(condition.number) if isinstance(condition, Constant) else condition is True


def refuted(condition: Condition) -> bool:
    return not condition.number if isinstance(condition, Constant) else condition is False


def negation(condition: Condition) -> Condition:
    return ~condition if isinstance(condition, Scalar) else not condition


def all_of(conditions: Iterable[Condition]) -> Condition:
    result: Condition = True
    for condition in conditions:
        result = result & condition
    return result


def _at_least(left: Poly, right: Poly, strictly: bool = False) -> Condition:
    margin = left - right - int(strictly)
    if is_nonnegative(margin):
        return True
    if is_nonnegative(-margin - 1):
        return False
    return Comparison(left, "sgt" if strictly else "sge", right)


def equal(left: Extent, right: Extent) -> Condition:
    if left == right or (isinstance(left, int) and isinstance(right, int)):
        return left == right
    difference = poly_of(left) - poly_of(right)
    if is_nonzero(difference):
        return False
    if is_nonnegative(difference) and is_nonnegative(-difference):
        return True
    return Comparison(poly_of(left), "eq", poly_of(right))


def is_among(size: Extent, others: Iterable[Extent]) -> Condition:
    return negation(all_of(negation(equal(other, size)) for other in others))


def choose(condition: Condition, chosen: Extent, other: Extent) -> Extent:
    if proved(condition) or chosen == other:
        return chosen
    if refuted(condition):
        return other
    assert isinstance(condition, Scalar)
    both, test = (poly_of(chosen), poly_of(other)), condition.emit()

    def make() -> Symbol:
        def emit() -> SSAValue:
            return builder().pure("arith.select", [test, *map(emit_poly, both)], "index")

        low, high = min(map(lower_bound, both)), max(map(upper_bound, both))
        return Symbol("choice", both, emit, low, high)

    return derived((test, *both), make)


def maximum(left: Extent, right: Extent) -> Extent:
    return _extreme("max", left, right)


def minimum(left: Extent, right: Extent) -> Extent:
    return _extreme("min", left, right)


def clamp(value: Extent, low: Extent, high: Extent) -> Extent:
    return minimum(maximum(value, low), high)


def _extreme(kind: Any, left: Extent, right: Extent) -> Extent:
    """All maxima and minima of two sizes with one difference share a symbol. That makes the sizes
    of `x[1:]` and `x[:-1]` the same polynomial.
    """
    is_left = left >= right
    if not isinstance(is_left, bool) and proved(right >= left):
        is_left = False
    if isinstance(is_left, bool):
        return left if is_left == (kind == "max") else right
    a, b = poly_of(left), poly_of(right)
    if (excess := builder().recall(("excess", a - b))) is None:
        pick = max if kind == "max" else min
        low, high = pick(lower_bound(a), lower_bound(b)), pick(upper_bound(a), upper_bound(b))
        symbol = declare(Symbol(kind, (a, b), _operation(f"arith.{kind}si", a, b), low, high))
        excess = symbol - b if kind == "max" else a - symbol
        builder().scope.memo["excess", a - b] = excess
        builder().scope.memo["excess", b - a] = excess + b - a
    return extent_of(b + excess if kind == "max" else a - excess)


def ceil_div(dividend: Extent, divisor: Extent) -> Extent:
    return (dividend + divisor - 1) // divisor


def product(extents: Iterable[Extent]) -> Extent:
    return reduce(lambda total, extent: total * extent, extents, 1)


def _floor_quotient(dividend: Poly, divisor: Poly) -> Extent:
    """The quotient, rounded down. The divisor must be positive wherever the result matters."""
    if (exact := dividend.exact_quotient(divisor)) is not None:
        return extent_of(exact)
    if (count := divisor.constant) is None or count > _MAX_SIMPLIFIED or not is_bounded(dividend):
        return _quotient_symbol("data", dividend, divisor)
    whole = Poly({monomial: factor // count for monomial, factor in dividend.terms.items()})
    rest = dividend - whole * count
    if is_nonnegative(rest) and is_nonnegative(-rest + (count - 1)):
        return extent_of(whole)
    for name in sorted(rest.names):
        inner, others = symbol_named(name), rest.without([name])
        if inner.kind == "floor" and lone_name(rest - others):
            # Nested quotients are one, so that two ways down a pyramid of strides agree.
            above, below = map(resolved, inner.operands)
            return _floor_quotient(above + others * below, below * count) + extent_of(whole)
    common = math.gcd(count, *(factor for monomial, factor in rest.terms.items() if monomial))
    rest = Poly({monomial: factor // common for monomial, factor in rest.terms.items()})
    return _quotient_symbol("floor", rest, Poly.of(count // common)) + extent_of(whole)


def _quotient_symbol(kind: Any, dividend: Poly, divisor: Poly) -> Extent:
    def make() -> Symbol:
        is_unsigned = is_nonnegative(dividend)
        safe = poly_of(maximum(extent_of(divisor), 1))
        emit = _operation("arith.divui" if is_unsigned else "arith.floordivsi", dividend, safe)
        low = 0 if is_unsigned else min(lower_bound(dividend), 0)
        return Symbol(kind, (dividend, divisor), emit, low)

    return derived((kind, dividend, divisor), make)
