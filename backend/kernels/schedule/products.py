"""Decides how a matmul or a convolution is oriented, packed and cut into tasks."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ....core.polynomial import ONE, Poly
from ..ir import expressions as e
from ..ir.buffers import ITEM_BYTES
from ..ir.expressions import Expr, Load, Reduce
from ..ir.nests import Nest, reorder_reduction
from ..ir.products import Product, is_float_sum
from ..ir.variables import Loops, magnitude
from ..target import Target
from ..transforms.unrolling import with_multiply_add
from . import factors
from .binding import Binder
from .steps import Cut
from .tiling import box, round_up, tile_count

DEPTH_LOOPS = 3
"""Of the register kernel, which serves all products of one width."""
_HEAVY_UPDATE = 24
HEAVY_HEIGHTS, _HEAVY_VECTORS = (3, 1), 2
"""An update with many steps, such as a block of 4-bit weights, needs registers of its own."""


def panel_width(extent: int, product: Product, target: Target) -> int:
    """Narrow panels waste fewer lanes, but need more loads for each multiplication."""
    lanes = target.lanes(ITEM_BYTES[product.reduction.type])
    most = _HEAVY_VECTORS if is_heavy(product.reduction.updates[0]) else target.panel_vectors
    choices = range(most, 0, -1)
    return lanes * min(choices, key=lambda n: round_up(extent, n * lanes) * (1 + 0.6 / n**2))


def is_heavy(update: Expr) -> bool:
    return len(list(e.walk([update]))) > _HEAVY_UPDATE


def lies_in_panels(product: Product, target: Target) -> bool:
    """Whether the column factor is laid out as a task would pack it."""
    (leaf, *others), width = product.column_leaves, product.nest.loops[product.along].constant
    if others or not isinstance(leaf, Load) or not width or leaf.access.stride(product.along) != 1:
        return False
    # The register kernel has one pointer for each buffer.
    is_apart = all(x.access.buffer is not leaf.access.buffer for x in e.loads(product.row_leaves))
    is_dense = any(leaf.access.stride(name) == width for name in product.reduction.loops)
    return is_apart and is_dense and width == panel_width(width, product, target)


def cost(product: Product, target: Target) -> float:
    """Rough cycles for each vector of multiply-adds."""
    nest, along, depth = product.nest, product.along, product.reduction.loops
    extent, rows = product.extent([along]), min(product.extent(product.rows), target.tile_rows)
    width, terms = panel_width(extent, product, target), math.prod(map(magnitude, depth.values()))
    is_dense = all(factors.widest_stride(x, along) <= 1 for x in product.column_leaves)
    total = round_up(extent, width) / extent
    if nest.loops[along].constant is None:
        # A dynamic loop may be short, above all one that the result is not contiguous along.
        total = 1.1 if along == nest.innermost else 2 if is_dense else width / 2
    total *= 1.3 if width * ITEM_BYTES[product.reduction.type] == target.vector_bytes else 1
    if all(factors.widest_stride(x, name) > 16 for x in product.row_leaves for name in depth):
        total *= 1.4  # Each step reads another cache line.
    if along != nest.innermost:
        total += 8 / terms
    if not product.has_constant_columns and not lies_in_panels(product, target):
        total += (4 * total if is_dense else 10) / rows
    return total


def panel_loops(product: Product, target: Target) -> tuple[Loops, int]:
    """The loops that the lanes run along, and how many there are in a panel.

    Fusion may have cut the columns in two, as at the heads of attention.
    """
    nest, along = product.nest, product.along
    extent, outer = product.extent([along]), product.columns[: product.columns.index(along)]
    if outer and product.has_constant_columns:
        loops = {name: nest.loops[name] for name in (outer[-1], along)}
        if (width := panel_width(product.extent(list(loops)), product, target)) % extent == 0:
            return loops, width
    return {along: nest.loops[along]}, panel_width(extent, product, target)


@dataclass(frozen=True)
class Tiled:
    """How a product is cut. With its nest, this is all that its kernel is made from."""

    cuts: tuple[Cut, ...]
    """Of the parallel loops, in the order in which tasks take them."""
    depth: tuple[Cut, ...]
    rows: tuple[str, ...]
    panel: tuple[str, ...]
    width: int
    is_staged: bool
    """Whether each task packs the column factor for itself."""
    may_be_empty: bool
    """Whether the sum may have no terms."""


def prepare(product: Product, target: Target) -> tuple[list[Nest], Nest, Tiled]:
    """The nests that must run first, the nest as its kernel reads it, and how that is cut."""
    nest, reduction = product.nest, product.reduction
    (update,), (panel, width) = with_multiply_add(reduction), panel_loops(product, target)
    rows, columns = factors.sides(product, update)
    constants = factors.to_pack(columns, product)
    before, replacements, everything = [], {}, {**nest.loops, **reduction.loops}
    for value in rows:
        if not isinstance(value, Load):
            helper, replacements[value] = factors.stored_first(value, everything, nest)
            before.append(helper.normalize())
    filters = (
        [] if constants else [x for x in columns if _is_scattered_filter(x, product, everything)]
    )
    for value in filters:
        helper, replacements[value] = factors.stored_first(value, everything, nest, product.along)
        before.append(helper)
    is_free = rows and (constants or filters)
    leading = replacements.get(rows[0], rows[0]) if is_free else columns[0]
    order = sorted(reduction.loops, key=lambda name: -factors.widest_stride(leading, name))
    if constants:
        others = {name: size for name, size in nest.loops.items() if name not in panel}
        loops = others | {name: reduction.loops[name] for name in order}
        replacements |= factors.packed(constants, panel, loops, width)
    args = (*reduction.initials, e.replace(update, replacements))
    arranged = reorder_reduction(reduction.with_args(args), order)
    nest = with_reduction(nest, arranged)
    step_bytes = width * sum(ITEM_BYTES[value.type] for value in constants or columns)
    depth = box(arranged.loops, _block_terms(arranged, step_bytes, target))
    depth |= {name: Cut(name, depth[name].extent, ONE) for name in list(depth)[:-DEPTH_LOOPS]}
    is_staged = not constants and not lies_in_panels(product, target)
    tiled = Tiled(
        task_cuts(product, panel, width, _row_cuts(product, width, is_staged, target)),
        tuple(depth.values()),
        tuple(product.rows),
        tuple(panel),
        width,
        is_staged,
        may_be_empty=Poly.product(arranged.sizes).constant is None,
    )
    return before, nest, tiled


def _block_terms(reduction: Reduce, step_bytes: int, target: Target) -> int:
    """As many terms as the cache holds of the panel, and as a sum of floats stays accurate for."""
    fitting, terms = target.panel_bytes // step_bytes, Poly.product(reduction.sizes).constant
    if not is_float_sum(reduction):
        return fitting
    is_very_long = terms is None or terms > 8 * target.product_terms
    return min(fitting, target.product_terms // (2 if is_very_long else 1))


def _is_scattered_filter(value: Expr, product: Product, loops: Loops) -> bool:
    """Whether tasks would transpose it in pieces as small as a convolution's window."""
    if not isinstance(value, Load) or len(product.reduction.sizes) < 2:
        return False
    count = Poly.product(size for name, size in loops.items() if name in value.names)
    is_strided = factors.widest_stride(value, product.along) > 1
    return is_strided and count == value.access.buffer.count


def with_reduction(nest: Nest, value: Expr) -> Nest:
    roots = [e.replace(root, {nest.reductions[0]: value}) for root in nest.roots]
    return nest.with_roots(roots, nest.sizes, nest.stores)


def _row_cuts(product: Product, width: int, is_staged: bool, target: Target) -> dict[str, Cut]:
    """As large as the cache allows, but small enough to keep all threads busy to the end."""
    loops = {name: product.nest.loops[name] for name in product.rows}
    rows, height = product.extent(product.rows), target.block_rows[0]
    others = -(-magnitude(product.nest.count) // (rows * width))

    def time(cuts: dict[str, Cut]) -> float:
        tiles = tile_count(cuts.values())
        rounds = -(-tiles * others // target.threads) + 0.25 * (target.threads > 1)
        # Bringing in a panel costs about as much as this many rows.
        return rounds * (rows / tiles + (10 if is_staged else 2))

    most = target.tile_rows if is_staged else target.tile_rows // 2
    is_static = product.nest.count.constant is not None
    cuts = min((box(loops, most >> i, height) for i in range(3 if is_static else 1)), key=time)
    # Only the last tile ends in a short block of registers, which leaves the CPU half idle.
    for cut in list(cuts.values())[-1:]:
        block = Poly.of(round_up(cut.block.estimate(0), height))
        cuts[cut.name] = replace(cut, block=block, multiple=height)
    return cuts


def task_cuts(product: Product, panel: Loops, width: int, rows: dict[str, Cut]) -> tuple[Cut, ...]:
    """A thread takes neighbouring tasks, so the larger factor is the one that threads divide."""
    *outer, (along, extent) = panel.items()
    blocks = {name: width // magnitude(extent) for name, _ in outer}
    blocks[along] = magnitude(extent) if outer else width
    cuts = {n: Cut(n, size, Poly.of(blocks.get(n, 1))) for n, size in product.nest.loops.items()}
    batch = [cut for name, cut in cuts.items() if name not in (*rows, *product.columns)]
    groups = [list(rows.values()), [cuts[name] for name in product.columns]]
    windows = max(len(product.reduction.sizes) - 1, 0) * 4 or 1
    if product.extent(product.rows) < product.extent(product.columns) * windows:
        groups.reverse()
    return (*batch, *groups[0], *groups[1])


def bind_cuts(cuts: tuple[Cut, ...], panel: tuple[str, ...], binder: Binder) -> tuple[Cut, ...]:
    """What decides the code stays: whole panels, and blocks of one."""
    bound = []
    for cut in cuts:
        if cut.name in panel or cut.block == 1:
            blocks = cut.extent.exact_quotient(cut.block)
            extent = binder.fresh(blocks) * cut.block if blocks else binder.fresh(cut.extent)
            bound.append(replace(cut, extent=extent))
        else:
            extent, block, share = map(binder.fresh, (cut.extent, cut.block, cut.share))
            bound.append(Cut(cut.name, extent, block, share, max(cut.multiple, 1)))
    return tuple(bound)


def bind(nest: Nest, tiled: Tiled, binder: Binder) -> tuple[Nest, Tiled]:
    cuts, depth = (bind_cuts(each, tiled.panel, binder) for each in (tiled.cuts, tiled.depth))
    extents = {cut.name: cut.extent for cut in cuts}
    nest = binder.nest(nest, tuple(extents[name] for name in nest.loops))
    return nest, replace(tiled, cuts=cuts, depth=depth)
