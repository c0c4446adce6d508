"""The transformations, each a function from a straight run of nests to another."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..ir.nests import Nest
from . import (
    dead_stores,
    folding,
    fusion,
    inlining,
    integer_dots,
    narrowing,
    overwriting,
    relaying,
    seams,
    unrolling,
)
from .scope import Scope

TRANSFORMS: dict[str, Callable[[list[Nest], Scope], list[Nest]]] = {
    "drop-dead-stores": dead_stores.drop_dead_stores,
    "inline-moves": inlining.inline_moves,
    "fold-constants": folding.fold_constants,
    "inline-weights": inlining.inline_weights,
    "fold-weights": folding.fold_weights,
    "align-constants": relaying.align_constants,
    "unroll-reductions": unrolling.unroll_short_reductions,
    # Chains come first: an activation should join its convolution, not the next one.
    "fuse-chains": fusion.fuse_chains,
    "cut-at-seams": seams.cut_at_seams,
    "inline-computations": inlining.inline_computations,
    "unroll-columns": unrolling.unroll_narrow_loops,
    "fuse-siblings": fusion.fuse_siblings,
    "narrow-temporaries": narrowing.narrow_temporaries,
    "integer-dots": integer_dots.use_integer_dots,
    "overwrite-residuals": overwriting.overwrite_residuals,
}
"""In the order in which they run. The stores that one leaves dead are dropped after it."""


def transform(nests: list[Nest], scope: Scope, names: Iterable[str]) -> list[Nest]:
    for name in names:
        if (changed := TRANSFORMS[name](nests, scope)) != nests:
            nests = dead_stores.drop_dead_stores(changed, scope)
    return nests
