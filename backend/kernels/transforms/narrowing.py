"""Keeps activations as bytes, where a model quantizes them and at once dequantizes them again."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from ....core.polynomial import ZERO, Poly
from ..ir import expressions as e
from ..ir.buffers import Access, Buffer, Role
from ..ir.expressions import Expr, Gather, Immediate, Load
from ..ir.nests import Nest
from ..ir.quantized import quantized
from .integer_dots import is_integer_product
from .scope import Scope

_POSITIVE_ZERO, _INFINITY = e.number(0, "f32"), e.number(float("inf"), "f32")


@dataclass(frozen=True)
class _Bytes:
    """What stands in for a temporary of floats."""

    buffer: Buffer
    formula: Expr
    """Gives the float from the byte at the start of that buffer."""
    encoded: dict[Expr, Expr]
    """The byte for each value that is stored."""

    def read(self, address: Poly) -> Expr:
        first = Access(self.buffer, ZERO)
        return e.replace(self.formula, {e.load(first): e.load(first.moved(address))})


def narrow_temporaries(nests: list[Nest], scope: Scope) -> list[Nest]:
    """Only for the sake of an integer product. The values stay the same, bit for bit."""
    stored: dict[Buffer, set[Expr]] = defaultdict(set)
    for nest in nests:
        for access, value in nest.stores.items():
            stored[access.buffer].add(value)
    gathered = {each.buffer for nest in nests for each in nest.nodes if isinstance(each, Gather)}
    own = filter(scope.is_local, stored.keys() - gathered - scope.written_elsewhere)
    possible = {buffer: found for buffer in own if (found := _as_bytes(buffer, stored[buffer]))}
    wanted = {}
    for nest in nests:
        in_sums = e.loads(update for each in nest.reductions for update in each.updates)
        factors = {b: possible[b] for each in in_sums if (b := each.access.buffer) in possible}
        if factors and is_integer_product(_narrowed(nest, factors)):
            wanted |= factors
    return [_narrowed(nest, wanted) for nest in nests] if wanted else nests


def _as_bytes(buffer: Buffer, values: set[Expr]) -> _Bytes | None:
    """All values must have one scale and one zero. A padding of 0.0 is that zero."""
    narrow = Buffer(Role.TEMPORARY, "i8", buffer.count)
    formulas, encoded = set(), {}
    for value in values - {_POSITIVE_ZERO}:
        found = quantized(value) if value.type == "f32" else None
        if not found or not e.is_op(found.integer, "extsi", "extui"):
            return None
        byte, zero, scale = found.integer.args[0], found.zero, found.scale
        if byte.type != "i8" or not isinstance(zero, Immediate) or not isinstance(scale, Immediate):
            return None
        lowest = -128 * e.is_op(found.integer, "extsi")
        if (zero.bits - lowest) % 2**32 > 255 or not 0 < scale.bits < _INFINITY.bits:
            return None
        formulas.add(e.replace(value, {byte: e.load(Access(narrow, ZERO))}))
        encoded |= {value: byte, _POSITIVE_ZERO: e.number(zero.bits, "i8")}
    return _Bytes(narrow, formulas.pop(), encoded) if len(formulas) == 1 else None


def _narrowed(nest: Nest, narrow: dict[Buffer, _Bytes]) -> Nest:
    if narrow.keys().isdisjoint(nest.read.buffers | nest.written.buffers):
        return nest

    def store(access: Access, value: Expr) -> tuple[Access, Expr]:
        if found := narrow.get(access.buffer):
            return Access(found.buffer, access.address), found.encoded[value]
        return access, value

    def change(expr: Expr) -> Expr | None:
        if isinstance(expr, Load) and (found := narrow.get(expr.access.buffer)):
            return found.read(expr.access.address)
        return None

    return nest.with_stores(dict(store(*each) for each in nest.stores.items())).rewrite(change)
