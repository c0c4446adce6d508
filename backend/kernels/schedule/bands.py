"""Nests that share their outer loops run tile by tile, so that each tile stays in the cache.

This writes each row of a concat whole, whatever the widths of its parts, and keeps the passes of a
softmax or a layer norm on one row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ....core.polynomial import ONE, ZERO, Poly
from ..ir.buffers import ITEM_BYTES
from ..ir.dependences import conflicts
from ..ir.footprints import ANYWHERE, Footprint
from ..ir.nests import Nest, merge_loops
from ..ir.variables import at_most, bounds, magnitude, parallel
from ..target import Target
from .steps import Cut, Kernel
from .sweeps import Sweeps, transposed_loads
from .tiling import box, ranges

_LEAST_BLOCK = 32
"""Of a loop that is itself vectorized or transposed."""


@dataclass(frozen=True)
class Band:
    nests: tuple[Nest, ...]
    shared: int
    """How many outer loops they have in common."""

    @staticmethod
    def of(nest: Nest) -> Band:
        return Band((nest,), len(nest.sizes))

    @property
    def work(self) -> Poly:
        return Poly.sum(
            nest.count
            * (Poly.sum(Poly.product(each.sizes) for each in nest.reductions) + 1)
            * (len(nest.nodes) + 2 * len(nest.stores))
            for nest in self.nests
        )


def joined(band: Band, nest: Nest, target: Target) -> Band | None:
    """The band with `nest` at its end, if they should share loops."""
    nests = (*band.nests, nest)
    buffers = nest.read.buffers | nest.written.buffers
    if all(buffers.isdisjoint(each.written.buffers) for each in band.nests):
        return None
    is_full = sum(len(each.stores) for each in nests) > target.band_stores
    if is_full or any(transposed_loads(each, target) for each in (band.nests[0], nest)):
        return None
    pairs = zip(band.nests[0].sizes[: band.shared], nest.sizes, strict=False)
    shared = [*(a == b for a, b in pairs), False].index(False)
    while shared and magnitude(row_bytes(nests, shared)) <= target.row_bytes:
        later = nests[1:] if shared < band.shared else (nest,)
        found = (c for b in later for a in nests[: nests.index(b)] for c in conflicts(a, b))
        if all(_stay_in_their_row(a, b, shared) for a, b in found):
            return Band(nests, shared)
        shared -= 1
    return None


def row_bytes(nests: Sequence[Nest], shared: int) -> Poly:
    """What the widest access touches in one iteration of the shared loops."""
    outer = set(map(parallel, range(shared)))
    spans = (
        Poly.product(each.loops[name] for name in each.strides if name not in outer)
        * ITEM_BYTES[each.buffer.element]
        for nest in nests
        for each in (*nest.reads, *nest.writes)
        if ANYWHERE not in each.loops
    )
    return max(spans, key=magnitude, default=ONE)


def row_span(footprint: Footprint, shared: int) -> tuple[Poly, Poly] | None:
    outer = map(parallel, range(shared))
    return bounds(footprint.access.address.without(outer), footprint.loops)


def _stay_in_their_row(a: Footprint, b: Footprint, shared: int) -> bool:
    """Whether they can meet only in the same iteration of the shared loops."""
    outer = list(map(parallel, range(shared)))
    strides = [a.strides.get(name, ZERO) for name in outer]
    if a.buffer is not b.buffer or ZERO in strides or ANYWHERE in (*a.loops, *b.loops):
        return False
    first, second = row_span(a, shared), row_span(b, shared)
    if not first or not second or strides != [b.strides.get(name, ZERO) for name in outer]:
        return False
    steps = zip(pairwise(strides), outer[1:], strict=True)
    is_nested = all(at_most(inner * a.loops[name], wider) for (wider, inner), name in steps)
    reach = (first[1] - second[0], second[1] - first[0])
    return is_nested and all(at_most(distance, strides[-1]) for distance in reach)


def simplified(band: Band, target: Target) -> Band:
    """With as few loops as its accesses allow. A transpose keeps its innermost loop whole."""
    if len(band.nests) == 1:
        nest = band.nests[0].normalize().coalesce()
        if not (found := transposed_loads(nest, target)):
            return Band.of(nest)
        d, last = found[0], len(nest.sizes) - 1
        return Band((nest.permute([*(i for i in range(last) if i != d), d, last]),), last)
    polynomials = [poly for nest in band.nests for poly in nest.polynomials]
    merged, shared = [], band.shared
    for nest in band.nests:
        sizes, values = merge_loops(parallel, nest.sizes, polynomials, range(band.shared))
        shared = band.shared - (len(nest.sizes) - len(sizes))
        merged.append(nest if shared == band.shared else nest.reindex(sizes, values))
    return Band(tuple(nest.coalesce(shared) for nest in merged), shared)


def tiles(band: Band, budget: int, target: Target) -> dict[str, Cut]:
    first, row = band.nests[0], row_bytes(band.nests, band.shared)
    has_vectors = any(len(nest.sizes) == band.shared for nest in band.nests)
    least = _LEAST_BLOCK if has_vectors or transposed_loads(first, target) else 1
    if magnitude(row) > 64 and (len(band.nests) > 1 or first.reductions):
        least = _reduction_block(band, target) if has_vectors else 1
    return box(dict(list(first.loops.items())[: band.shared]), budget, least, row)


def _reduction_block(band: Band, target: Target) -> int:
    """As many rows as a reduction takes at once, where it is vectorized across them."""
    sweeps = [Sweeps(target).sweep(nest) for nest in band.nests if nest.reductions]
    return max((s.width for s in sweeps if len(s.nest.sizes) == band.shared), default=1)


def band_kernel(band: Band, target: Target, prefetch_bytes: int = 0) -> Kernel:
    cuts, sweeps = tiles(band, target.tile_bytes, target), Sweeps(target, prefetch_bytes)
    steps = [s for nest in band.nests for s in sweeps.steps(nest.restrict(ranges(cuts)).coalesce())]
    return Kernel(
        "band" if len(band.nests) > 1 else "loop", tuple(cuts.values()), (*steps,), band.work
    )
