"""The integers that say which rows a strip has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects import arith
from xdsl.ir import Operation

from ....core.polynomial import Poly
from ....dialect.emitter import INDEX, Emitter


@dataclass(frozen=True, eq=False)
class RowIndex:
    """An integer in the loop over strips. Arithmetic on it emits what a polynomial cannot say."""

    poly: Poly
    values: NDArray[Any] | None
    """Its value in each trip, if the heights are static."""
    emit: Emitter

    @staticmethod
    def of(number: Poly | int, emit: Emitter) -> RowIndex:
        constant = (poly := Poly.of(number)).constant
        return RowIndex(poly, None if constant is None else np.array(constant), emit)

    def _lifted(self, other: RowIndex | Poly | int) -> RowIndex:
        return other if isinstance(other, RowIndex) else RowIndex.of(other, self.emit)

    def _made(self, poly: Poly, compute: np.ufunc, other: RowIndex) -> RowIndex:
        if poly.constant is not None or self.values is None or other.values is None:
            return self._lifted(poly)
        return RowIndex(poly, compute(self.values, other.values), self.emit)

    def _emitted(self, kind: type[Operation], compute: np.ufunc, other: RowIndex) -> RowIndex:
        operands = [self.emit.index(self.poly), self.emit.index(other.poly)]
        poly = self.emit.extents.integer(self.emit.make(kind, operands, INDEX))
        return self._made(poly, compute, other)

    def __add__(self, other: RowIndex | Poly | int) -> RowIndex:
        other = self._lifted(other)
        return self._made(self.poly + other.poly, np.add, other)

    def __sub__(self, other: RowIndex | Poly | int) -> RowIndex:
        other = self._lifted(other)
        return self._made(self.poly - other.poly, np.subtract, other)

    def __mul__(self, factor: int) -> RowIndex:
        return self._made(self.poly * factor, np.multiply, self._lifted(factor))

    def __floordiv__(self, divisor: RowIndex | int) -> RowIndex:
        divisor = self._lifted(divisor)
        quotient, rest = self.poly.divide(divisor.poly)
        if divisor.poly.constant and rest.constant is not None:
            return self._made(quotient, np.floor_divide, divisor)
        return self._emitted(arith.FloorDivSIOp, np.floor_divide, divisor)

    def at_most(self, other: RowIndex | Poly | int) -> RowIndex:
        other = self._lifted(other)
        if ordered := self._ordered(other):
            return ordered[0]
        return self._emitted(arith.MinSIOp, np.minimum, other)

    def at_least(self, other: RowIndex | Poly | int) -> RowIndex:
        other = self._lifted(other)
        if ordered := self._ordered(other):
            return ordered[1]
        return self._emitted(arith.MaxSIOp, np.maximum, other)

    def _ordered(self, other: RowIndex) -> tuple[RowIndex, RowIndex] | None:
        """The lesser and the greater, if they are the same two in every trip."""
        if (excess := (other - self).values) is None:
            return None
        return (self, other) if excess.min() >= 0 else (other, self) if excess.max() <= 0 else None

    def greatest(self) -> int:
        assert self.values is not None
        return int(self.values.max())
