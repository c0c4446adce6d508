"""Products with a few rows, whose other factor is not constant. It is read where it lies."""

from __future__ import annotations

from dataclasses import replace

from ....core.polynomial import ONE, ZERO, Poly
from ..ir import expressions as e
from ..ir.buffers import ITEM_BYTES, Access
from ..ir.nests import Nest, reorder_reduction, storing
from ..ir.products import Product, product_along
from ..ir.variables import magnitude, position_in
from ..target import Target
from .factors import stored_in_order, widest_stride
from .multiplication import carrying, finishing
from .products import with_reduction
from .steps import Blocks, Cut, Kernel, Step
from .sweeps import DOT_LANES, Sweeps
from .tiling import box, lengths, ranges, round_up, starts

_LEAST_TERMS = 8
"""Rows of the matrix that are added up in registers, before the sums go back to scratch."""


def in_order_of_the_matrix(product: Product) -> tuple[list[Nest], Nest]:
    """Sums along the loop in which the matrix is contiguous, such as the channels of an image.

    The nests that come with it lay the few rows out in that order first.
    """
    nest, reduction = product.nest, product.reduction

    def stride(name: str) -> int:
        return max(widest_stride(leaf, name) for leaf in product.column_leaves)

    order = sorted(reduction.loops, key=stride, reverse=True)
    if stride(product.along) <= 1 or stride(order[-1]) != 1 or order == list(reduction.loops):
        return [], nest
    loops = {**nest.loops, **{name: reduction.loops[name] for name in order}}
    scattered = [leaf for leaf in product.row_leaves if widest_stride(leaf, order[-1]) > 1]
    stored = {leaf: stored_in_order(leaf, loops, nest) for leaf in scattered}
    update = e.replace(reduction.updates[0], {leaf: load for leaf, (_, load) in stored.items()})
    ordered = reorder_reduction(reduction.with_args((*reduction.initials, update)), order)
    return [helper for helper, _ in stored.values()], with_reduction(nest, ordered)


def thin_kernel(nest: Nest, along: str, target: Target) -> Kernel:
    product, sweeps = product_along(nest, along), Sweeps(target)
    others = [name for name in nest.loops if name not in (*product.rows, along)]
    cuts = {name: Cut(name, nest.loops[name], ONE) for name in others}
    rows = {name: (ZERO, nest.loops[name]) for name in product.rows}
    terms = Poly.product(product.reduction.sizes)
    if all(widest_stride(leaf, along) <= 1 for leaf in product.column_leaves):
        cuts[along] = _wide_columns(product, target)
        steps = _by_rows_of_the_matrix(product, cuts, sweeps)
    else:
        size = terms * ITEM_BYTES[product.reduction.type]
        cuts |= box({along: nest.loops[along]}, target.tile_bytes, DOT_LANES, size)
        tile = nest.restrict(ranges(cuts) | rows)
        kept = [name for name in nest.loops if name in rows or cuts[name].length != 1]
        order = sorted(range(len(kept)), key=lambda d: kept[d] == along)
        steps = [sweeps.sweep(tile.permute(order))]
    return Kernel("thin", tuple(cuts.values()), tuple(steps), nest.count * terms * 4)


def _wide_columns(product: Product, target: Target) -> Cut:
    """Long runs of each row of the matrix, but one for each thread."""
    size, extent = ITEM_BYTES[product.reduction.type], product.nest.loops[product.along]
    multiple = 4 * target.lanes(size)
    tasks = magnitude(product.nest.count) // product.extent([*product.rows, product.along])
    share = round_up(magnitude(extent) * tasks // target.threads, multiple)
    most = max(min(target.tile_bytes // target.thin_rows // size, share), multiple)
    return box({product.along: extent}, most, multiple)[product.along]


def _by_rows_of_the_matrix(product: Product, cuts: dict[str, Cut], sweeps: Sweeps) -> list[Step]:
    nest, reduction, columns = product.nest, product.reduction, cuts[product.along]
    tile = {**{name: nest.loops[name] for name in product.rows}, product.along: columns.length}
    target, size = sweeps.target, ITEM_BYTES[reduction.type]
    capacity = magnitude(columns.block)
    elements = round_up(target.thin_rows * capacity, target.lanes(size))
    sums = Access(sweeps.scratch(reduction.type, elements), position_in(tile))
    stretches = box(reduction.loops, target.summed_terms)
    within = {f"{name}_part": length for name, length in lengths(stretches).items()}
    depth = box(within, max(target.tile_bytes // (capacity * size), _LEAST_TERMS))
    moved = {n: Poly.of(n) + at + depth[f"{n}_part"].start for n, at in starts(stretches).items()}
    update = storing(e.substitute(reduction.updates, moved)[0], sums, tile, starts(cuts))
    ((place, step),) = update.stores.items()
    sizes = tuple(lengths(depth).values())
    block = e.Reduce(reduction.type, (e.load(place), step), sizes, reduction.numbers)
    adding = replace(sweeps.sweep(update.with_stores({place: block})), sum_block=0)
    zeros = storing(e.number(0, reduction.type), sums, tile).coalesce()
    outer = tuple(stretches.values())
    carry = carrying(Access(sums.buffer, ZERO), zeros.count, outer, sweeps)
    return [
        sweeps.sweep(zeros),
        Blocks(outer, (Blocks(tuple(depth.values()), (adding,)), *carry)),
        *finishing(nest, sums, ranges(cuts), sweeps),
    ]
