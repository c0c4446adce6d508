"""The one prover of signs and equations, for polynomials whose unknowns are bounded.

It reasons about unbounded integers. Whoever asks must rule out that they wrap around.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from .polynomial import Poly

Range = tuple[float, float]
"""The least and the greatest value. Each is an integer, or infinite."""
ANY: Range = -math.inf, math.inf
NONNEGATIVE: Range = 0, math.inf


class Relation(Enum):
    SAME = auto()
    """It is its one operand."""
    MAX = auto()
    MIN = auto()
    CHOICE = auto()
    """It is one of its operands."""
    BETWEEN = auto()
    """It is at least the first operand, and at most the second."""
    FLOOR = auto()
    """It is the first operand over the second, a positive number, rounded down."""


class Definition(NamedTuple):
    """How an unknown relates to older ones."""

    relation: Relation
    operands: Sequence[Poly]


class Prover:
    """A subclass says what is known of each name. An answer of False means only "not proved"."""

    depth = 4
    """How many definitions one proof may unfold."""

    def range_of(self, name: str) -> Range:
        raise NotImplementedError

    def definition_of(self, name: str) -> Definition | None:
        return None

    def newest_first(self, names: Iterable[str]) -> list[str]:
        """Orders names so that none comes after one that its definition uses."""
        return sorted(names, key=lambda name: (len(name), name), reverse=True)

    def lower_bound(self, poly: Poly) -> float:
        """A bound that follows from the ranges of the names, term by term."""
        total = 0
        for monomial, factor in poly.terms.items():
            ends = []
            for name in monomial:
                low, high = self.range_of(name)
                if low < 0 and len(monomial) > 1:
                    return -math.inf
                ends.append(low if factor > 0 else high)
            if 0 in ends:
                continue
            if math.inf in ends or -math.inf in ends:
                return -math.inf
            total += factor * math.prod(ends)
        return total

    def upper_bound(self, poly: Poly) -> float:
        return -self.lower_bound(-poly)

    def is_nonnegative(self, poly: Poly, unfolded: int = 0) -> bool:
        """Tries the ranges, and else replaces the newest defined name by what it lies between."""
        if self.lower_bound(poly) >= 0:
            return True
        if unfolded == self.depth:
            return False
        for name in self.newest_first(poly.names):
            if (known := self.definition_of(name)) and (cases := _cases(poly, name, known)):
                one_suffices, polys = cases
                proofs = (self.is_nonnegative(each, unfolded + 1) for each in polys)
                return any(proofs) if one_suffices else all(proofs)
        return False

    def is_nonzero(self, poly: Poly) -> bool:
        scale, _, constant = split_constant(poly)
        if constant % scale:
            return True
        return self.is_nonnegative(poly - 1) or self.is_nonnegative(-poly - 1)

    def solutions(self, poly: Poly, names: Iterable[str]) -> Iterator[tuple[str, Poly]]:
        """Each of `names` for which `poly` = 0 can be solved, with its value.

        A name that is never negative takes only a value that is provably not, so that replacing
        it loses no proof of a sign.
        """
        for name in names:
            if (factor := poly.coefficient(name).constant) in (1, -1):
                value = poly.without([name]) * -(factor or 0)
                if self.range_of(name)[0] < 0 or self.is_nonnegative(value):
                    yield name, value


def _cases(poly: Poly, name: str, definition: Definition) -> tuple[bool, list[Poly]] | None:
    """Polynomials without `name`, and whether `poly` >= 0 follows from one or only from all."""
    relation, operands = definition
    if relation is Relation.SAME:
        return True, [poly.substitute({name: operands[0]})]
    if (factor := poly.coefficient(name).constant) is None:
        return None
    rest, is_rising = poly.without([name]), factor > 0
    if relation is Relation.BETWEEN:
        return True, [rest + operands[0 if is_rising else 1] * factor]
    if relation is Relation.FLOOR:
        dividend, divisor = operands
        bound = dividend - (divisor - 1) if is_rising else dividend
        # The whole is an integer, so it is enough that it lies above -1.
        return True, [rest * divisor + bound * factor + (divisor - 1)]
    one_suffices = relation is (Relation.MAX if is_rising else Relation.MIN)
    return one_suffices, [rest + each * factor for each in operands]


def split_constant(poly: Poly) -> tuple[int, Poly, int]:
    """`poly` as scale * rest + constant, with the greatest positive scale."""
    varying = {monomial: factor for monomial, factor in poly.terms.items() if monomial}
    scale = math.gcd(*varying.values()) or 1
    return scale, Poly({m: f // scale for m, f in varying.items()}), poly.terms.get((), 0)


def with_solution(solved: Mapping[str, Poly], name: str, value: Poly) -> dict[str, Poly]:
    """Adds one solved name to others, so that no value uses any of them."""
    new = {name: value}
    return {old: each.substitute(new) for old, each in solved.items()} | new
