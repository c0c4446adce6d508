"""Cuts loops into tiles."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ....core.polynomial import ONE, Poly
from ..ir.variables import Loops, magnitude
from .steps import Cut


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def box(loops: Loops, budget: int, multiple: int = 1, row: Poly = ONE) -> dict[str, Cut]:
    """Even tiles of at most `budget // row` iterations, whole along the inner loops if they fit.

    The innermost loop is cut in multiples of `multiple`, even if that exceeds the budget.
    """
    cuts: dict[str, Cut] = {}
    for name, size in reversed(list(loops.items())):
        if row.constant is not None:
            budget, row = max(budget // max(row.constant, 1), 1), ONE
        if budget == 1 and multiple == 1:
            cuts[name] = Cut(name, size, ONE)
        elif size.constant is None or row != 1:
            cuts[name] = Cut(name, size, Poly.of(budget), row, multiple)
        else:
            cuts[name] = Cut(name, size, Poly.of(_even_block(size.constant, budget, multiple)))
        row, multiple = row * size, 1
    return dict(reversed(cuts.items()))


def _even_block(extent: int, budget: int, step: int) -> int:
    """Prefers a divisor, which spares the code for a short last tile."""
    if extent <= (most := max(budget // step, 1) * step):
        return max(extent, 1)
    divisors = (block for block in range(most, most // 2, -step) if extent % block == 0)
    return next(divisors, round_up(-(-extent // -(-extent // most)), step))


def ranges(cuts: dict[str, Cut]) -> dict[str, tuple[Poly, Poly]]:
    return {name: (cut.start, cut.length) for name, cut in cuts.items()}


def lengths(cuts: dict[str, Cut]) -> Loops:
    return {name: cut.length for name, cut in cuts.items()}


def starts(cuts: dict[str, Cut]) -> Loops:
    return {name: cut.start for name, cut in cuts.items()}


def tile_count(cuts: Iterable[Cut]) -> int:
    """A run-time extent is taken to be large."""
    return math.prod(-(-magnitude(cut.extent) // magnitude(cut.block)) for cut in cuts)
