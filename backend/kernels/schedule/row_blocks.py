"""Cuts a chain into blocks of rows, and shrinks the temporaries within it to one block."""

from __future__ import annotations

from dataclasses import replace

from ....core.polynomial import Poly
from ..ir import expressions as e
from ..ir.buffers import ITEM_BYTES, Access, Buffer, Role
from ..ir.expressions import Expr, Load
from ..ir.nests import Nest
from ..ir.variables import position_in
from ..target import Target
from .chains import Chain
from .steps import Cut
from .tiling import box, lengths, ranges

_MOST_THREADS = 8
"""A block of very long rows is not made larger for more threads than this."""


def row_cuts(chain: Chain, prefix: str, target: Target) -> dict[str, Cut]:
    """The cut of each loop over rows. Even the smallest block has a tile for each thread."""
    row = chain.pitches[chain.scores] * ITEM_BYTES[chain.scores.element]
    least = target.tile_rows * min(target.threads, _MOST_THREADS)
    budget, loops, cuts = target.block_bytes * target.threads, dict(chain.rows), {}
    name, size = loops.popitem()
    if size.constant is not None and size.constant <= least:
        cuts = box(loops, budget, 1, row * size) | {name: Cut(name, size, size)}
    else:
        cuts = box(chain.rows, budget, least, row)
    return {name: replace(cut, name=prefix + name) for name, cut in cuts.items()}


def in_one_block(chain: Chain, cuts: dict[str, Cut]) -> list[Nest]:
    """The nests for the current block of these cuts."""
    rows = Poly.product(lengths(cuts).values())
    inside = {name: Poly.of(name) - cut.start for name, cut in cuts.items()}
    row = position_in(lengths(cuts)).substitute(inside)
    shrunk = {
        buffer: Buffer(Role.TEMPORARY, buffer.element, rows * pitch)
        for buffer, pitch in chain.pitches.items()
    }

    def moved(access: Access) -> Access:
        if (buffer := access.buffer) not in shrunk:
            return access
        return Access(shrunk[buffer], row * chain.pitches[buffer] + access.address.without(cuts))

    def change(expr: Expr) -> Expr | None:
        return e.load(moved(expr.access), expr.type) if isinstance(expr, Load) else None

    return [
        nest.with_roots(
            e.rewrite(nest.roots, change), nest.sizes, map(moved, nest.stores)
        ).restrict(ranges(cuts))
        for nest in chain.nests
    ]
