"""Lays constants out as their readers' vectors need them."""

from __future__ import annotations

import numpy as np

from ....core.polynomial import Poly
from ..ir.buffers import Access
from ..ir.evaluation import Array, can_evaluate, constant_buffer, evaluate, recipe_for
from ..ir.expressions import Expr, Load, load
from ..ir.nests import Nest
from ..ir.products import products_of
from ..ir.variables import Loops, magnitude, position_in
from .scope import Scope


def align_constants(nests: list[Nest], scope: Scope) -> list[Nest]:
    """Turns a constant that is strided along the innermost loop, such as a depthwise filter."""
    return [_aligned(nest) for nest in nests]


def _aligned(nest: Nest) -> Nest:
    along, turned = nest.innermost, dict[Expr, Expr]()
    for read in nest.reads:
        if read.buffer.recipe and magnitude(read.access.stride(along)) > 1:
            loops = {name: read.loops[name] for name in read.strides if name != along}
            if made := _turned(load(read.access), {**loops, along: nest.loops[along]}):
                turned[load(read.access)] = made
    # A product packs its constants itself.
    is_wanted = turned and len(nest.reductions) < 2 and not products_of(nest)
    return nest.rewrite(turned.get) if is_wanted else nest


def _turned(value: Load, loops: Loops) -> Load | None:
    count = Poly.product(loops.values()).estimate(0)
    if not can_evaluate([value], loops) or count > magnitude(value.access.buffer.count):
        return None

    def compute() -> Array:
        return np.ascontiguousarray(evaluate(value, loops)).reshape(-1)

    buffer = constant_buffer(
        value.type, count, recipe_for("in this order", [value], loops, compute)
    )
    return load(Access(buffer, position_in(loops)))
