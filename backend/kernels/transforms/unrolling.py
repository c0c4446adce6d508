"""Unrolls short loops, so that more nests share one iteration space."""

from __future__ import annotations

import math
from itertools import product

from ....core.polynomial import ONE, Poly
from ..ir.buffers import HALVES
from ..ir.expressions import Expr, Reduce, apply, is_op, loads, replace, substitute, walk
from ..ir.nests import Nest
from ..ir.products import combined_term, is_sum_of_products, products_of
from ..ir.variables import magnitude, parallel
from ..target import Target
from .scope import Scope

_MAX_BODY = 16


def unroll_short_reductions(nests: list[Nest], scope: Scope) -> list[Nest]:
    """A short sum, a pooling window or a depthwise filter becomes an elementwise expression."""

    def unrolled(nest: Nest) -> Nest:
        if not nest.reductions or any(each.rows for each in products_of(nest)):
            return nest
        return nest.rewrite(lambda expr: _unroll(expr, nest.innermost, scope.target))

    return list(map(unrolled, nests))


def _unroll(expr: Expr, innermost: str, target: Target) -> Expr | None:
    if not isinstance(expr, Reduce) or any(size.constant is None for size in expr.sizes):
        return None
    sizes = [size.estimate(0) for size in expr.sizes]
    strides = [each.access.stride(innermost) for each in loads(expr.updates)]
    is_plain = len(list(walk(expr.updates))) <= _MAX_BODY and all(
        magnitude(stride) <= target.interleave for stride in strides
    )
    if math.prod(sizes) > (target.unrolled_steps if is_plain else 1):
        return None
    updates, state = with_multiply_add(expr), list(expr.initials)
    for point in product(*map(range, sizes)):
        step = substitute(updates, dict(zip(expr.loops, map(Poly.of, point), strict=True)))
        now = dict(zip(expr.accumulators, state, strict=True))
        state = [replace(update, now) for update in step]
    return state[0]


def with_multiply_add(reduction: Reduce) -> tuple[Expr, ...]:
    """Its updates. A sum of products may round once for each term."""
    term = combined_term(reduction)
    if term and is_op(term, "mulf") and term.type not in HALVES and is_sum_of_products(reduction):
        return (apply("fmuladd", *term.args, reduction.accumulators[0]),)
    return reduction.updates


def unroll_narrow_loops(nests: list[Nest], scope: Scope) -> list[Nest]:
    """One nest for each column of a narrow row. Fused again, they store whole rows by shuffles."""
    return [column for nest in nests for column in _columns(nest, scope.target)]


def _columns(nest: Nest, target: Target) -> list[Nest]:
    width = nest.sizes[-1].constant if nest.sizes else None
    if nest.reductions or not nest.stores or not width or width > target.interleave:
        return [nest]
    merged = nest.coalesce()
    if len(merged.sizes) < 2 or not (width := merged.sizes[-1].constant):
        return [nest]
    pitches = [access.stride(parallel(len(merged.sizes) - 2)) for access in merged.stores]
    if any(magnitude(pitch) > target.interleave for pitch in pitches):
        return [nest]
    # The uncoalesced loops are the ones that its siblings have.
    nest = nest if nest.sizes[-1] == width else merged
    return [nest.restrict({nest.innermost: (Poly.of(i), ONE)}) for i in range(width)]
