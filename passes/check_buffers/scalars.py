"""Scalars, and how they would change with the sample."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

Slopes = Mapping[Hashable, float]

RELATIONS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


@dataclass(eq=False, slots=True)
class Tracked:
    """The operators are those of unbounded integers."""

    value: Any
    """None if it is unknown. An integer is signed, but for `i1`, which is 0 or 1."""
    slopes: Slopes = field(default_factory=dict)
    """Its derivative by each variable of the sample that it depends on."""
    label: int | None = None
    """Set if it is not simply the label of its bits."""
    origin: tuple[str, Tracked, Tracked] | None = None
    """For a condition: the predicate or the logical op, and its operands."""

    def __add__(self, other: Tracked) -> Tracked:
        return Tracked(self.value + other.value, blend((self, 1), (other, 1)))

    def __sub__(self, other: Tracked) -> Tracked:
        return Tracked(self.value - other.value, blend((self, 1), (other, -1)))

    def __mul__(self, other: Tracked) -> Tracked:
        return Tracked(self.value * other.value, blend((self, other.value), (other, self.value)))


ZERO, ONE = Tracked(0), Tracked(1)


def blend(*terms: tuple[Tracked, float]) -> Slopes:
    """The slopes of a weighted sum."""
    slopes: dict[Hashable, float] = {}
    for scalar, weight in terms:
        for variable, slope in scalar.slopes.items():
            slopes[variable] = slopes.get(variable, 0) + slope * weight
    return slopes


def compare(left: Tracked, predicate: str, right: Tracked) -> Tracked:
    """With a predicate of `arith.cmpi`. Signed values keep their order as unsigned words."""
    a, b = left.value, right.value
    if predicate[0] == "u":
        a, b = a % 2**128, b % 2**128
    holds = RELATIONS[predicate[-2:]](a, b)
    return Tracked(int(holds), blend((left, 0), (right, 0)), origin=(predicate, left, right))
