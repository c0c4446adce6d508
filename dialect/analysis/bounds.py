"""What is known of an integer before the program runs."""

from __future__ import annotations

import math

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import IndexType
from xdsl.ir import BlockArgument, Operation

from ...core.limits import MAX_TENSOR_BYTES
from ...core.polynomial import Poly
from .extents import Extents, Quantity
from .regions import counter_bounds
from .values import is_tensor, name_of, producer, shape_of

MAX_EXTENT = MAX_TENSOR_BYTES
"""As many of these as a concat has operands still fit in 63 bits."""
WORD_LIMIT = 2**63

_SEARCH_DEPTH = 7


def is_provable(left: Poly, predicate: str, right: Poly) -> bool:
    a, b = left.constant, right.constant
    if a is None or b is None:
        return (predicate in ("eq", "ule") and left == right) or (predicate == "ule" and a == 0)
    return {"eq": a == b, "ule": 0 <= a <= b, "ult": 0 <= a < b, "sge": a >= b}[predicate]


def greatest(poly: Poly, extents: Extents) -> float:
    """A bound on a polynomial that cannot be negative. For any other, infinity."""
    total = 0
    for monomial, factor in poly.terms.items():
        if factor < 0 or any(name not in extents.unknowns for name in monomial):
            return math.inf
        bounds = [_greatest_extent(extents.unknowns[name]) for name in monomial]
        if math.inf in bounds or (total := total + factor * math.prod(bounds)) >= WORD_LIMIT:
            return math.inf
    return total


def _greatest_extent(quantity: Quantity) -> float:
    tensor, dimension = quantity
    if dimension is None:
        return math.inf
    others = [extent for d, extent in enumerate(shape_of(tensor)) if d != dimension]
    # An argument lies in memory, which bounds its extents unless it has no elements.
    if (
        isinstance(tensor, BlockArgument)
        and is_tensor(tensor)
        and DYNAMIC not in others
        and 0 not in others
    ):
        return MAX_EXTENT // math.prod(others)
    return WORD_LIMIT - 1


def is_nonnegative(poly: Poly, extents: Extents, depth: int = _SEARCH_DEPTH) -> bool:
    """Whether it cannot be negative unless it overflows."""
    if poly.constant is not None or depth == 0:
        return poly.constant is not None and poly.constant >= 0

    def holds_with(name: str, value: Poly) -> bool:
        return is_nonnegative(poly.substitute({name: value}), extents, depth - 1)

    # The youngest name goes first, since its bounds may speak of older ones.
    for name in sorted(poly.names, key=lambda name: _age(name, extents)):
        if name in extents.abbreviations:
            return holds_with(name, extents.abbreviations[name])
        if any(name in monomial and len(monomial) > 1 for monomial in poly.terms):
            continue
        is_rising = poly.terms[name,] > 0
        if limits := _limits(extents.unknowns[name], is_rising, extents):
            is_one_of, values = limits
            return (all if is_one_of else any)(holds_with(name, value) for value in values)
    is_positive_sum = all(factor > 0 for factor in poly.terms.values())
    return is_positive_sum and all(_has_no_sign(name, extents, depth) for name in poly.names)


def _age(name: str, extents: Extents) -> tuple[int, bool]:
    """Less for what is defined deeper in loops, and there for what is no counter."""
    if name not in extents.unknowns:
        return -(2**31), False
    value, nesting = extents.unknowns[name].value, 0
    node = value.owner.parent_op()
    while node is not None:
        node, nesting = node.parent_op(), nesting + 1
    return -nesting, isinstance(value, BlockArgument)


def _limits(quantity: Quantity, below: bool, extents: Extents) -> tuple[bool, list[Poly]] | None:
    """Bounds below or above an integer; or, if the flag is set, values of which it is one."""
    value, dimension = quantity
    if dimension is not None or not isinstance(value.type, IndexType):
        return None
    if choice := producer(value, "arith.minsi", "arith.maxsi"):
        is_one_of = below == (name_of(choice) == "arith.minsi")
        return is_one_of, [extents.integer(operand) for operand in choice.operands]
    if not (bounds := counter_bounds(value)):
        return None
    first, end, step = map(extents.integer, bounds)
    if below:
        return False, [first]
    span = (end - first).constant
    if span is None or (step.constant or 0) < 1:
        return False, [end - 1]
    return False, [first + step * ((span - 1) // (step.constant or 1))]


def _has_no_sign(name: str, extents: Extents, depth: int) -> bool:
    if name not in extents.unknowns:
        return False
    value, dimension = extents.unknowns[name]
    if dimension is not None or not isinstance(op := value.owner, Operation):
        return dimension is not None
    signs = (is_nonnegative(extents.integer(each), extents, depth - 1) for each in op.operands)
    match name_of(op).removeprefix("arith."):
        case "divui" | "ceildivui" | "remui" | "shrui" | "extui" | "index_castui":
            return True
        case "maxsi":
            return any(signs)
        case "minsi" | "divsi" | "floordivsi" | "ceildivsi" | "remsi" | "shrsi":
            return all(signs)
        case _:
            return False


def is_tile(offset: Poly, size: Poly, extent: Poly, extents: Extents) -> bool:
    """Whether a loop's counter steps through `extent` in a way that provably stays inside."""
    sources = extents.sources(offset, size)
    if not any(each.dimension is None and counter_bounds(each.value) for each in sources):
        return False
    # Other integers could be large enough to wrap around.
    for value, dimension in sources:
        if dimension is None and not (counter_bounds(value) or producer(value, "arith.minsi")):
            return False
    return all(is_nonnegative(each, extents) for each in (offset, size, extent - offset - size))
