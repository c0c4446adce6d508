"""Recognizes matmuls and convolutions by their structure, whatever op they came from."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from .buffers import HALVES
from .expressions import (
    DOTS,
    Accumulator,
    Apply,
    Checked,
    Expr,
    Gather,
    Index,
    Load,
    Reduce,
    is_op,
    walk,
)
from .nests import Nest
from .variables import is_index, magnitude

_FEWEST_TERMS, _FEWEST_PRODUCTS = 4, 2048
_ADDS_TO = {
    "addf": ([0], [1]),
    "subf": ([0],),
    "fma": ([2],),
    "fmuladd": ([2],),
    "select": ([1, 2],),
}
"""The operands of each op that may be a running sum, for its result to be one too."""


def combined_term(reduction: Reduce) -> Expr | None:
    """The x of a reduction whose update is `op(accumulator, x)`."""
    update, *others = reduction.updates
    terms = [arg for arg in update.args if not isinstance(arg, Accumulator)]
    if others or len(update.args) != 2 or len(terms) != 1 or getattr(update, "mode", True):
        return None
    return None if any(isinstance(expr, Accumulator) for expr in walk(terms)) else terms[0]


def is_sum_of_products(reduction: Reduce) -> bool:
    if is_op(reduction.updates[0], "dot", "pair_dot"):
        return True
    term = combined_term(reduction)
    is_sum = is_op(reduction.updates[0], "addf", "addi") and reduction.type not in HALVES
    return is_sum and term is not None and is_op(term, "mulf", "muli")


def is_float_sum(reduction: Reduce) -> bool:
    """Whether it only ever adds to one f32 or f64. Half types must round at each step."""
    if reduction.type not in ("f32", "f64") or len(reduction.updates) != 1:
        return False
    running, sums = set(reduction.accumulators), set(reduction.accumulators)
    for expr in walk(reduction.updates):
        if used := [i for i, arg in enumerate(expr.args) if arg in running]:
            running.add(expr)
            adds = isinstance(expr, Apply) and not expr.mode and used in _ADDS_TO.get(expr.op, ())
            if adds and all(expr.args[i] in sums for i in used):
                sums.add(expr)
    return reduction.updates[0] in sums


def is_constant(value: Expr) -> bool:
    """Whether it depends only on constants and on the loop variables."""
    return all(map(is_index, value.names)) and all(
        expr.access.buffer.recipe if isinstance(expr, Load) else not isinstance(expr, _VARYING)
        for expr in walk([value])
    )


_VARYING = Accumulator | Gather | Checked


@dataclass(frozen=True)
class Product:
    """A sum of products, seen with vectors along one loop of its nest."""

    nest: Nest
    reduction: Reduce
    along: str
    column_leaves: tuple[Expr, ...]
    """The loads and indices that move along that loop."""
    row_leaves: tuple[Expr, ...]

    def _only_of(self, leaves: tuple[Expr, ...], others: tuple[Expr, ...]) -> list[str]:
        own, shared = (frozenset().union(*(e.names for e in each)) for each in (leaves, others))
        return [name for name in self.nest.loops if name in own - shared]

    @cached_property
    def rows(self) -> list[str]:
        """The loops over which each vector of the column factor is used again."""
        return self._only_of(self.row_leaves, self.column_leaves)

    @cached_property
    def columns(self) -> list[str]:
        return self._only_of(self.column_leaves, self.row_leaves)

    @cached_property
    def has_constant_columns(self) -> bool:
        sizes = [*self.reduction.sizes, *(self.nest.loops[name] for name in self.columns)]
        is_static = all(size.constant is not None for size in sizes)
        return is_static and all(map(is_constant, self.column_leaves))

    def extent(self, loops: list[str]) -> int:
        return math.prod(magnitude(self.nest.loops[name]) for name in loops)


def products_of(nest: Nest) -> list[Product]:
    """Each way to see the nest as a product in which a factor is reused."""
    if len(nest.reductions) != 1 or not is_sum_of_products(reduction := nest.reductions[0]):
        return []
    nodes = list(walk(reduction.updates))
    unrolled = sum(DOTS.get(expr.op, 0) for expr in nodes if isinstance(expr, Apply)) or 1
    terms = math.prod(map(magnitude, reduction.sizes)) * unrolled
    is_small = terms < _FEWEST_TERMS or terms * magnitude(nest.count) < _FEWEST_PRODUCTS
    if is_small or any(isinstance(expr, Gather | Checked) for expr in nodes):
        return []
    found = [product_along(nest, name) for name in nest.loops]
    return [product for product in found if _reuses_a_factor(product, terms)]


def product_along(nest: Nest, name: str) -> Product:
    (reduction,) = nest.reductions
    leaves = [expr for expr in walk(reduction.updates) if isinstance(expr, Load | Index)]
    moving = tuple(leaf for leaf in leaves if name in leaf.names)
    return Product(nest, reduction, name, moving, tuple(e for e in leaves if e not in moving))


def _reuses_a_factor(product: Product, terms: int) -> bool:
    sides = product.column_leaves, product.row_leaves
    if not all(any(isinstance(leaf, Load) for leaf in side) for side in sides):
        return False
    # With one row, it is a vector times a matrix, unless it is a small depthwise filter.
    is_batched = len(product.columns) < len(product.nest.sizes)
    is_vector = product.along == product.nest.innermost and (not is_batched or terms >= 64)
    return bool(product.rows) or is_vector
