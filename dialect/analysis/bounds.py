"""What is known of an integer before the program runs."""

from __future__ import annotations

import math
from collections.abc import Iterable

from xdsl.dialects.builtin import IndexType
from xdsl.ir import BlockArgument, Operation, SSAValue

from ...core.limits import MAX_TENSOR_BYTES
from ...core.polynomial import Poly
from ...core.prover import ANY, NONNEGATIVE, Definition, Prover, Range, Relation
from .extents import Extents
from .regions import counter_bounds
from .values import is_tensor, name_of, producer, shape_of

MAX_EXTENT = MAX_TENSOR_BYTES
"""As many of these as a concat has operands still fit in 63 bits."""
WORD_LIMIT = 2**63

_EXTREMES = {"arith.maxsi": Relation.MAX, "arith.minsi": Relation.MIN}
_UNSIGNED = ("divui", "ceildivui", "remui", "shrui", "extui", "index_castui")
_KEEP_SIGNS = ("minsi", "divsi", "floordivsi", "ceildivsi", "remsi", "shrsi")
"""These give no negative number unless an operand is one."""


def is_provable(left: Poly, predicate: str, right: Poly) -> bool:
    a, b = left.constant, right.constant
    if a is None or b is None:
        return (predicate in ("eq", "ule") and left == right) or (predicate == "ule" and a == 0)
    return {"eq": a == b, "ule": 0 <= a <= b, "ult": 0 <= a < b, "sge": a >= b}[predicate]


def greatest(poly: Poly, extents: Extents) -> float:
    """A bound on a sum of products of extents that cannot overflow. For any other, infinity."""
    if any(factor < 0 for factor in poly.terms.values()):
        return math.inf
    bound = _ExtentProver(extents).upper_bound(poly)
    return bound if bound < WORD_LIMIT else math.inf


def is_nonnegative(poly: Poly, extents: Extents) -> bool:
    """Whether `poly` cannot be negative unless it overflows."""
    return _ExtentProver(extents).is_nonnegative(poly)


class _ExtentProver(Prover):
    """This prover reads what is known of an unknown from the op or the loop that defines it."""

    depth = 7

    def __init__(self, extents: Extents):
        self.extents = extents
        self._ranges: dict[str, Range] = {}
        self._nesting = 0

    def range_of(self, name: str) -> Range:
        if name not in self.extents.unknowns:
            return ANY
        value, dimension = self.extents.unknowns[name]
        if dimension is not None:
            return 0, _greatest_extent(value, dimension)
        if name not in self._ranges and self._nesting < self.depth:
            self._nesting += 1
            self._ranges[name] = NONNEGATIVE if self._has_no_sign(value) else ANY
            self._nesting -= 1
        return self._ranges.get(name, ANY)

    def _has_no_sign(self, value: SSAValue) -> bool:
        if not isinstance(op := value.owner, Operation):
            return False
        signs = (self.is_nonnegative(self.extents.integer(each)) for each in op.operands)
        if (name := name_of(op).removeprefix("arith.")) == "maxsi":
            return any(signs)
        return name in _UNSIGNED or (name in _KEEP_SIGNS and all(signs))

    def definition_of(self, name: str) -> Definition | None:
        if name in self.extents.abbreviations:
            return Definition(Relation.SAME, [self.extents.abbreviations[name]])
        (value, dimension), integer = self.extents.unknowns[name], self.extents.integer
        if dimension is not None or not isinstance(value.type, IndexType):
            return None
        if extreme := producer(value, *_EXTREMES):
            return Definition(_EXTREMES[name_of(extreme)], list(map(integer, extreme.operands)))
        if not (bounds := counter_bounds(value)):
            return None
        first, end, step = map(integer, bounds)
        span, stride = (end - first).constant, step.constant or 0
        last = end - 1 if span is None or stride < 1 else first + (span - 1) // stride * stride
        return Definition(Relation.BETWEEN, [first, last])

    def newest_first(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=self._age)

    def _age(self, name: str) -> tuple[float, bool, str]:
        """A key that puts deeper loops first, and the counter of each loop last."""
        if name not in self.extents.unknowns:
            return -math.inf, False, name
        value, nesting = self.extents.unknowns[name].value, 0
        node = value.owner.parent_op()
        while node is not None:
            node, nesting = node.parent_op(), nesting + 1
        return -nesting, isinstance(value, BlockArgument), name


def _greatest_extent(tensor: SSAValue, dimension: int) -> int:
    others = [extent for d, extent in enumerate(shape_of(tensor)) if d != dimension]
    # An argument lies in memory, which bounds its extents unless it has no elements.
    if isinstance(tensor, BlockArgument) and is_tensor(tensor) and all(n > 0 for n in others):
        return MAX_EXTENT // math.prod(others)
    return WORD_LIMIT - 1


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
