"""Turns what is particular to one layer into parameters, so that layers share their code."""

from __future__ import annotations

import math
from functools import cache

from ....core.polynomial import ZERO, Poly
from ..ir import expressions as e
from ..ir.buffers import Access, Buffer, Role
from ..ir.expressions import Checked, Expr, Gather, Immediate, Index, Invariant, Load, Reduce
from ..ir.nests import Nest
from ..ir.variables import NonNegative, Signed, at_most, is_index
from .steps import Argument

_SMALL_STRIDE = 8
"""Up to this, a stride decides how vectors are read, so it stays in the code."""


@cache
def parameter(name: str, element: str, role: Role = Role.ARGUMENT) -> Buffer:
    return Buffer(role, element, Poly.of(NonNegative("unbounded")), name, escapes=True)


class Binder:
    """Pointers and run-time values always become parameters. If `is_generic`, so do sizes and
    wide strides that are constant.
    """

    def __init__(self, is_generic: bool = False):
        self.is_generic = is_generic
        self.arguments: dict[str, Argument] = {}
        self._values: dict[tuple[Poly, bool], Poly] = {}
        self._pointers: dict[object, tuple[Access, int]] = {}

    def fresh(self, value: Poly, is_size: bool = True) -> Poly:
        number = len(self.arguments)
        name = NonNegative(f"a{number}") if is_size else Signed(f"b{number}")
        self.arguments[name] = value
        return Poly.of(name)

    def value(self, poly: Poly, is_size: bool = False) -> Poly:
        """A constant factor stays, since it may spare the code for a remainder."""
        if poly.constant is not None:
            return poly
        factor = math.gcd(*poly.terms.values())
        rest = poly.divide(Poly.of(factor))[0]
        key = rest, is_size or at_most(ZERO, rest)
        if key not in self._values:
            self._values[key] = self.fresh(*key)
        return self._values[key] * factor

    def size(self, poly: Poly) -> Poly:
        return self.fresh(poly) if self.is_generic else self.value(poly, is_size=True)

    def stride(self, stride: Poly) -> Poly:
        if not self.is_generic:
            return self.value(stride)
        if stride.constant is None:
            return self.fresh(stride, at_most(ZERO, stride))
        is_kept = abs(stride.constant) <= _SMALL_STRIDE
        return stride if is_kept else self.fresh(stride, stride.constant > 0)

    def _linear(self, poly: Poly) -> Poly:
        indices = sorted(filter(is_index, poly.names))
        return Poly.sum(self.stride(poly.coefficient(n)) * Poly.of(n) for n in indices)

    def pointer(self, access: Access) -> Buffer:
        buffer, name = access.buffer, f"p{len(self.arguments)}"
        self.arguments[name] = access
        role = Role.UNKNOWN if buffer.role is Role.UNKNOWN else Role.ARGUMENT
        return parameter(name, buffer.element, role)

    def access(self, access: Access) -> Access:
        """Accesses that differ by a constant share a pointer."""
        buffer, address = access
        offset = address.without(filter(is_index, address.names))
        constant = offset.terms.get((), 0)
        key = buffer, (address if self.is_generic else offset) - constant
        if key not in self._pointers:
            linear = self._linear(address) if self.is_generic else ZERO
            self._pointers[key] = Access(self.pointer(Access(buffer, offset)), linear), constant
        first, base = self._pointers[key]
        return first.moved(constant - base).moved(
            ZERO if self.is_generic else self._linear(address)
        )

    def change(self, expr: Expr) -> Expr | None:
        match expr:
            case Load():
                return e.load(self.access(expr.access), expr.type)
            case Index(poly=poly):
                offset = poly.without(filter(is_index, poly.names))
                return e.index(self._linear(poly) + self.value(offset))
            case Invariant():
                return self._scalar(expr.type, Poly.of(expr.name))
            case Gather():
                return Gather(expr.type, expr.args, self.pointer(Access(expr.buffer, ZERO)))
            case Reduce():
                return Reduce(expr.type, expr.args, tuple(map(self.size, expr.sizes)), expr.numbers)
            case Checked(args=(value, holds, Index(poly=number), *shown)):
                return expr.with_args((value, holds, e.index(self.fresh(number)), *shown))
        if e.is_op(expr, "addf", "mulf") and expr.type == "f32":
            return expr.with_args(tuple(map(self._weight, expr.args)))
        return None

    def _weight(self, expr: Expr) -> Expr:
        """A scalar that is added or multiplied may be a weight."""
        if isinstance(expr, Immediate) and expr.bits != 0:
            return self._scalar(expr.type, Poly.of(expr.bits))
        return expr

    def _scalar(self, type: str, value: Poly) -> Expr:
        (name,) = self.fresh(value, is_size=False).names
        return Invariant(type, (), name)

    def nest(self, nest: Nest, sizes: tuple[Poly, ...] | None = None) -> Nest:
        sizes = tuple(map(self.size, nest.sizes)) if sizes is None else sizes
        targets = list(map(self.access, nest.stores))
        return nest.with_roots(e.rewrite(nest.roots, self.change), sizes, targets)
