"""The unknowns of addresses and sizes. Each is a name, whose type says what it stands for."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from ....core.polynomial import ZERO, Poly
from ....core.prover import ANY, NONNEGATIVE, Prover, Range


class Parallel(str):
    """The index of a loop whose iterations are independent."""


class Reduced(str):
    """The index of a loop of a reduction."""


class NonNegative(str):
    """A run-time integer that is never negative."""


class Signed(str):
    """Any other run-time value."""


class _Signs(Prover):
    def range_of(self, name: str) -> Range:
        return NONNEGATIVE if isinstance(name, NonNegative) else ANY


SIGNS = _Signs()
"""The prover for these names. All that it knows of one is in its type."""

Loops = Mapping[str, Poly]
"""The size of each loop, from the outermost."""


@cache
def parallel(depth: int) -> Parallel:
    return Parallel(f"i{depth}")


@cache
def reduced(depth: int) -> Reduced:
    return Reduced(f"r{depth}")


def is_index(name: str) -> bool:
    return isinstance(name, Parallel | Reduced)


def magnitude(poly: Poly) -> int:
    """Orders strides and sizes, with any run-time value taken to be large. It proves nothing."""
    return abs(poly.estimate(1024))


def at_most(low: Poly, high: Poly) -> bool:
    """Whether `low <= high` is provable."""
    if low.constant is not None and high.constant is not None:
        return low.constant <= high.constant
    return SIGNS.lower_bound(high - low) >= 0


def bounds(poly: Poly, loops: Loops) -> tuple[Poly, Poly] | None:
    """The least value over the loops, and one more than the greatest."""
    low = poly.without(loops)
    high = low + 1
    for name in poly.names & loops.keys():
        step = poly.coefficient(name)
        if at_most(ZERO, step):
            high += step * (loops[name] - 1)
        elif at_most(step, ZERO):
            low += step * (loops[name] - 1)
        else:
            return None
    return low, high


def stays_within(poly: Poly, loops: Loops, extent: Poly) -> bool:
    """Whether it provably is in [0, extent) over the loops."""
    span = bounds(poly, loops)
    return span is not None and at_most(ZERO, span[0]) and at_most(span[1], extent)


def position_in(loops: Loops) -> Poly:
    """The row-major number of an iteration."""
    position = ZERO
    for name, size in loops.items():
        position = position * size + Poly.of(name)
    return position
