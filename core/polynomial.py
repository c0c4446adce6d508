"""Integer polynomials over named unknowns: extents, offsets and addresses."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

Monomial = tuple[str, ...]


class Poly:
    """An immutable sum of integer multiples of products of names."""

    __slots__ = ("_coefficients", "_hash", "_names", "constant", "terms")

    def __init__(self, terms: Mapping[Monomial, int]):
        if not all(terms.values()):
            terms = {monomial: factor for monomial, factor in terms.items() if factor}
        self.terms = terms
        self.constant: int | None = terms.get(()) if len(terms) == 1 else None if terms else 0
        """The value, if no unknown is involved."""
        self._hash: int | None = None
        self._names: frozenset[str] | None = None
        self._coefficients: dict[str, Poly] | None = None

    @staticmethod
    def of(value: Poly | int | str) -> Poly:
        return value if isinstance(value, Poly) else _atom(value)

    @staticmethod
    def sum(parts: Iterable[Poly | int]) -> Poly:
        terms: dict[Monomial, int] = {}
        for part in parts:
            for monomial, factor in Poly.of(part).terms.items():
                terms[monomial] = terms.get(monomial, 0) + factor
        return Poly(terms)

    @staticmethod
    def product(parts: Iterable[Poly | int]) -> Poly:
        result = ONE
        for part in parts:
            result *= part
        return result

    @property
    def names(self) -> frozenset[str]:
        if self._names is None:
            self._names = frozenset([name for monomial in self.terms for name in monomial])
        return self._names

    def __add__(self, other: Poly | int) -> Poly:
        return self._plus(Poly.of(other), 1)

    def _plus(self, other: Poly, sign: int) -> Poly:
        if not other.terms:
            return self
        if self.constant is not None and other.constant is not None:
            return _atom(self.constant + sign * other.constant)
        terms = dict(self.terms)
        for monomial, factor in other.terms.items():
            terms[monomial] = terms.get(monomial, 0) + sign * factor
        return Poly(terms)

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Poly | int) -> Poly:
        return self._plus(Poly.of(other), -1)

    def __mul__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            return self._scaled(other)
        if other.constant is not None:
            return self._scaled(other.constant)
        if self.constant is not None:
            return other._scaled(self.constant)
        return _product(self, other)

    def _scaled(self, scale: int) -> Poly:
        if scale == 1:
            return self
        if self.constant is not None:
            return _atom(self.constant * scale)
        return Poly({monomial: factor * scale for monomial, factor in self.terms.items()})

    def __eq__(self, other: object) -> bool:
        return self.terms == other.terms if isinstance(other, Poly) else self.constant == other

    def __hash__(self) -> int:
        if self._hash is None:
            constant = self.constant
            self._hash = hash(frozenset(self.terms.items()) if constant is None else constant)
        return self._hash

    def __str__(self) -> str:
        def spell(monomial: Monomial, factor: int) -> str:
            return "*".join(monomial if factor == 1 and monomial else (str(factor), *monomial))

        return " + ".join(spell(*term) for term in sorted(self.terms.items(), reverse=True)) or "0"

    __repr__ = __str__

    def coefficient(self, name: str) -> Poly:
        """The factor of `name`, in a polynomial that is linear in it."""
        if self._coefficients is None:
            self._coefficients = {}
        if (known := self._coefficients.get(name)) is None:
            terms = {_without(m, (name,)): f for m, f in self.terms.items() if name in m}
            known = self._coefficients[name] = Poly(terms)
        return known

    def without(self, names: Iterable[str]) -> Poly:
        """The polynomial with each of `names` set to zero."""
        if not (dropped := self.names.intersection(names)):
            return self
        return Poly({m: f for m, f in self.terms.items() if dropped.isdisjoint(m)})

    def substitute(self, values: Mapping[str, Poly]) -> Poly:
        if values.keys().isdisjoint(self.names):
            return self
        terms: dict[Monomial, int] = {}
        for monomial, factor in self.terms.items():
            kept, part = [], ONE
            for name in monomial:
                if name in values:
                    part *= values[name]
                else:
                    kept.append(name)
            for names, scale in part.terms.items():
                product = tuple(sorted((*kept, *names))) if kept else names
                terms[product] = terms.get(product, 0) + factor * scale
        return Poly(terms)

    def estimate(self, unknown: int | Mapping[str, int]) -> int:
        """The value when every name is `unknown`, or takes its value from that mapping."""
        if self.constant is not None:
            return self.constant
        total = 0
        for monomial, factor in self.terms.items():
            for name in monomial:
                factor *= unknown if isinstance(unknown, int) else unknown[name]
            total += factor
        return total

    def divide(self, divisor: Poly) -> tuple[Poly, Poly]:
        """The quotient and the remainder of a long division."""
        if not divisor.terms:
            return ZERO, self
        if (number := divisor.constant) is not None:
            quotients = {monomial: factor // number for monomial, factor in self.terms.items()}
            return Poly(quotients), Poly({m: factor % number for m, factor in self.terms.items()})
        return _long_division(self, divisor)

    def exact_quotient(self, divisor: Poly) -> Poly | None:
        quotient, remainder = self.divide(divisor)
        return quotient if remainder == 0 and divisor != 0 else None


@lru_cache(maxsize=8192, typed=True)
def _atom(value: int | str) -> Poly:
    return Poly({(value,): 1} if isinstance(value, str) else {(): value})


@lru_cache(maxsize=8192)
def _product(first: Poly, second: Poly) -> Poly:
    terms: dict[Monomial, int] = {}
    for left, a in first.terms.items():
        for right, b in second.terms.items():
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + a * b
    return Poly(terms)


@lru_cache(maxsize=8192)
def _long_division(dividend: Poly, divisor: Poly) -> tuple[Poly, Poly]:
    lead = max(divisor.terms, key=_degree_order)
    quotient, remainder, rest = ZERO, ZERO, dividend
    while tops := [m for m in rest.terms if all(m.count(n) >= lead.count(n) for n in lead)]:
        top = max(tops, key=_degree_order)
        step = Poly({_without(top, lead): rest.terms[top] // divisor.terms[lead]})
        quotient, rest = quotient + step, rest - step * divisor
        left = Poly({top: rest.terms.get(top, 0)})
        remainder, rest = remainder + left, rest - left
    return quotient, remainder + rest


def _without(monomial: Monomial, factors: Monomial) -> Monomial:
    names = list(monomial)
    for name in factors:
        names.remove(name)
    return tuple(names)


def _degree_order(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial[::-1]


def row_major_strides(shape: Iterable[Poly]) -> tuple[Poly, ...]:
    strides, stride = [], ONE
    for extent in reversed(list(shape)):
        strides.append(stride)
        stride *= extent
    return tuple(reversed(strides))


def collapsed_strides(
    sizes: Sequence[Poly], strides: Sequence[Poly], groups: Iterable[Sequence[int]]
) -> tuple[Poly, ...] | None:
    """The stride of each group of dimensions as one; None unless all are provably contiguous."""
    merged = []
    for group in groups:
        wide = [d for d in group if sizes[d] != 1] or group[:1]
        if any(strides[a] != strides[b] * sizes[b] for a, b in pairwise(wide)):
            return None
        merged.append(strides[wide[-1]])
    return tuple(merged)


ZERO = Poly.of(0)
ONE = Poly.of(1)
