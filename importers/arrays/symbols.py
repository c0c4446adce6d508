"""The unknowns that sizes are polynomials of, and what can be proved about those polynomials."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Literal

from xdsl.ir import SSAValue

from ...core.polynomial import ZERO, Poly
from ...core.prover import Definition, Prover, Range, Relation, split_constant, with_solution
from .builder import builder

_RELATIONS = {
    "max": Relation.MAX,
    "min": Relation.MIN,
    "choice": Relation.CHOICE,
    "floor": Relation.FLOOR,
}


@dataclass(frozen=True)
class Symbol:
    """An integer that is known at run time. `kind` says how it follows from its operands:

    - max, min, and choice, which is either of them;
    - floor: the first over the second, a positive number, rounded down;
    - broadcast: of all of them;
    - counter: runs from 0 to below its operand.
    """

    kind: Literal["input", "data", "max", "min", "choice", "floor", "broadcast", "counter"]
    operands: tuple[Poly, ...]
    emit: Callable[[], SSAValue]
    low: float = 0
    high: float = math.inf


def declare(symbol: Symbol) -> Poly:
    """Gives `symbol` a name, which sorts after those of all older symbols."""
    symbols = builder().symbols
    symbols[name := f"s{len(symbols):07}"] = symbol
    return Poly.of(name)


def symbol_named(name: str) -> Symbol:
    return builder().symbols[name]


def lone_name(poly: Poly) -> str | None:
    """The name of the symbol that `poly` is, if it is just that."""
    if len(poly.terms) == 1:
        ((monomial, factor),) = poly.terms.items()
        if len(monomial) == 1 and factor == 1:
            return monomial[0]
    return None


def resolved(poly: Poly) -> Poly:
    return poly.substitute(builder().scope.merged)


def emit_poly(poly: Poly) -> SSAValue:
    build, poly = builder(), resolved(poly)
    if poly.constant is not None:
        wrapped = (poly.constant + 2**63) % 2**64 - 2**63
        return build.pure("arith.constant", [], "index", value=f"{wrapped} : index")
    return build.once(poly, lambda: _emit_sum(poly))


def _emit_sum(poly: Poly) -> SSAValue:
    def combine(name: str, left: SSAValue, right: SSAValue) -> SSAValue:
        return builder().pure(name, [left, right], "index")

    if name := lone_name(poly):
        return symbol_named(name).emit()
    total = None
    for monomial, factor in sorted(poly.terms.items(), key=lambda term: (term[1] < 0, term[0])):
        subtracts = factor < 0 and total is not None
        scale = -factor if subtracts else factor
        factors = [Poly.of(each) for each in (scale, *monomial) if each != 1] or [Poly.of(1)]
        term = reduce(lambda a, b: combine("arith.muli", a, b), map(emit_poly, factors))
        total = combine("arith.subi" if subtracts else "arith.addi", total, term) if total else term
    assert total is not None
    return total


def learn_nonnegative(poly: Poly) -> None:
    if poly.constant is None:
        scale, rest, constant = split_constant(poly)
        floor = -(constant // scale)
        builder().tensor_scope.memo["floor", rest] = max(floor, _learned_floor(rest))


def _learned_floor(poly: Poly) -> float:
    floor = builder().recall(("floor", poly))
    return -math.inf if floor is None else floor


class _SymbolProver(Prover):
    """Knows the symbols of the active builder, and what its checks have shown so far."""

    def range_of(self, name: str) -> Range:
        symbol = symbol_named(name)
        return max(symbol.low, _learned_floor(Poly.of(name))), symbol.high

    def definition_of(self, name: str) -> Definition | None:
        symbol = symbol_named(name)
        if symbol.kind == "counter":
            return Definition(Relation.BETWEEN, (ZERO, symbol.operands[0] - 1))
        relation = _RELATIONS.get(symbol.kind)
        return relation and Definition(relation, symbol.operands)

    def lower_bound(self, poly: Poly) -> float:
        scale, rest, constant = split_constant(poly)
        return max(super().lower_bound(poly), scale * _learned_floor(rest) + constant)

    def is_nonnegative(self, poly: Poly, unfolded: int = 0) -> bool:
        return super().is_nonnegative(resolved(poly), unfolded)


_PROVER = _SymbolProver()
lower_bound, upper_bound = _PROVER.lower_bound, _PROVER.upper_bound
is_nonnegative, is_nonzero = _PROVER.is_nonnegative, _PROVER.is_nonzero


def is_bounded(poly: Poly) -> bool:
    """Whether `poly` is made of extents, and not of data that could be any 64 bits."""
    return all(symbol_named(name).low > -(2**48) for name in poly.names)


def ancestors(poly: Poly) -> set[str]:
    """The symbols in `poly`, and all that those are computed from."""
    found, pending = set[str](), [poly]
    while pending:
        for name in resolved(pending.pop()).names - found:
            found.add(name)
            pending += symbol_named(name).operands
    return found


def members(poly: Poly) -> frozenset[Poly]:
    """The extents that `poly` is the broadcast of."""
    if (name := lone_name(poly)) and symbol_named(name).kind == "broadcast":
        return frozenset(map(resolved, symbol_named(name).operands))
    return frozenset([poly])


def learn_zero(poly: Poly) -> None:
    """Replaces one symbol by the others from here on, if `poly` = 0 can be solved for it."""
    poly = resolved(poly)
    scale = math.gcd(*poly.terms.values()) or 1
    poly = Poly({monomial: factor // scale for monomial, factor in poly.terms.items()})
    # A broadcast is the last to go, since it knows its members.
    names = sorted(poly.names, key=lambda n: (symbol_named(n).kind != "broadcast", n))[::-1]
    for name, value in _PROVER.solutions(poly, names):
        if name not in ancestors(value):
            _merge(name, value)
            return
    learn_nonnegative(poly)
    learn_nonnegative(-poly)


def _merge(name: str, value: Poly) -> None:
    build, scope = builder(), builder().scope
    everyone, leaders = members(Poly.of(name)), members(value)
    of_inputs = all(symbol_named(n).kind == "input" for each in everyone for n in each.names)
    if leaders < everyone and of_inputs:
        build.followers |= {(scope.path, each, leaders) for each in everyone - leaders}
    low, _ = _PROVER.range_of(name)
    scope.merged = with_solution(scope.merged, name, value)
    if low > -math.inf:
        learn_nonnegative(value - int(low))
