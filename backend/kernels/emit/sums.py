"""Long sums of floats, whose error does not grow with their length.

The terms are added up in blocks. Each block goes into a total by Kahan's method: what that
addition rounds away is the value from which the next block starts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ....core.polynomial import Poly
from ..ir.expressions import number
from ..ir.variables import Loops
from ..schedule.steps import Carry
from .code import Code, Integer, Typed, vector_type


def _constant(code: Code, value: float, element: str, width: int) -> str:
    return code.constant(number(value, element).bits, element, width)


def _carried(code: Code, total: str, block: str, element: str, width: int) -> tuple[str, str]:
    """The new total, and what it lacks. A total that is not finite lacks nothing."""
    type = vector_type(element, width)
    new = code.op("fadd", type, total, block)
    lost = code.op("fsub", type, block, code.op("fsub", type, new, total))
    size = code.intrinsic("fabs", type, (lost, type))
    is_finite = code.op('fcmp "olt"', type, size, _constant(code, math.inf, element, width))
    nothing = _constant(code, 0, element, width)
    return new, code.op("select", f"{vector_type('i1', width)}, {type}", is_finite, lost, nothing)


def carry(routine: Carry, code: Code) -> None:
    element, lanes = routine.element, routine.lanes
    type = vector_type(element, lanes)
    has_total, goes_on = (code.compare(Poly.of(name), "sgt", 0) for name in ("before", "after"))
    with (
        code.when(code.op("or", "i1", has_total, goes_on)),
        code.loop(0, Poly.of("count"), lanes) as at,
    ):
        sums, totals = (code.pointer(name, at, element) for name in ("sums", "totals"))
        start = _constant(code, -0.0, element, lanes)
        total = code.op("select", f"i1, {type}", has_total, code.load(totals, type, 4), start)
        total, lost = _carried(code, total, code.load(sums, type, 4), element, lanes)
        code.store(total, totals, type, 4)
        code.store(code.op("select", f"i1, {type}", goes_on, lost, total), sums, type, 4)


@dataclass(frozen=True)
class ReductionLoops:
    """Emits the loops of one reduction. Its running values have these elements and widths."""

    code: Code
    shapes: Sequence[tuple[str, int]]
    block: int
    """If set, they are sums, which take at most this many terms one after another."""

    def _typed(self, values: Sequence[str]) -> list[Typed]:
        return [(v, vector_type(*shape)) for v, shape in zip(values, self.shapes, strict=True)]

    def fold(
        self,
        end: Poly,
        step: int,
        state: Sequence[str],
        body: Callable[[Poly, list[str]], Sequence[str]],
        terms: Integer = 1,
    ) -> list[str]:
        """A loop from 0, of which each iteration adds `terms` terms."""
        code, count = self.code, len(state)
        stride = max(self.block // (Poly.of(terms).constant or self.block or 1), 1) * step
        if not self.block or (end.constant is not None and end.constant <= stride):
            return code.fold(0, end, step, self._typed(state), body)

        def one_block(start: Poly, now: list[str]) -> list[str]:
            is_whole = end.exact_quotient(Poly.of(stride))
            stop = start + stride if is_whole else code.minimum(start + stride, end)
            sums = code.fold(start, stop, step, self._typed(now[count:]), body)
            each = zip(now, sums, self.shapes, strict=False)
            totals, lost = zip(*(_carried(code, t, s, *shape) for t, s, shape in each), strict=True)
            return [*totals, *lost]

        zeros = [_constant(code, -0.0, *shape) for shape in self.shapes]
        both = [*self._typed(state), *self._typed(zeros)]
        return code.fold(0, end, stride, both, one_block)[:count]

    def fold_nest(
        self,
        loops: Loops,
        state: Sequence[str],
        body: Callable[[Loops, list[str]], Sequence[str]],
        terms: Integer = 1,
    ) -> list[str]:
        """Nested loops of these sizes, whose body adds `terms` terms."""
        if not loops:
            return list(body({}, list(state)))
        (name, size), *rest = loops.items()
        inner = dict(rest)

        def within(index: Poly, now: list[str]) -> list[str]:
            return self.fold_nest(inner, now, lambda at, s: body({name: index, **at}, s), terms)

        return self.fold(size, 1, state, within, Poly.product(inner.values()) * terms)
