"""Cuts nests where the parts of a concat or a split meet, so that each part fuses on its own."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

from ....core.polynomial import ZERO, Poly
from ..ir.buffers import Buffer
from ..ir.dependences import WINDOW
from ..ir.expressions import Load
from ..ir.footprints import ANYWHERE, Footprint
from ..ir.nests import Nest
from ..ir.variables import at_most, bounds, magnitude, stays_within
from .fusion import fuse_chains
from .scope import Scope

_MAX_PIECES = 32


def cut_at_seams(nests: list[Nest], scope: Scope) -> list[Nest]:
    """Cuts the reader of a concat where its producers meet, and a producer where it is split."""
    done: list[Nest] = []
    for at, nest in enumerate(nests):
        cut = None if nest.reductions else _cut(nest, done[-WINDOW:], nests[at + 1 : at + WINDOW])
        if cut is None:
            done.append(nest)
            continue
        name, seams = cut
        done += [nest.restrict({name: (start, end - start)}) for start, end in pairwise(seams)]
    return nests if len(done) == len(nests) else fuse_chains(done, scope)


def _cut(nest: Nest, before: list[Nest], after: list[Nest]) -> tuple[str, list[Poly]] | None:
    def written(buffer: Buffer) -> list[Footprint]:
        makers = [n for n in before if buffer in n.written.buffers and not n.reductions]
        return [write for each in makers for write in each.writes]

    def read(buffer: Buffer) -> list[Footprint]:
        users = [n for n in after if buffer in n.read.buffers and not n.reductions]
        return [footprint for each in users for footprint in each.reads]

    cuts = [_seams(whole, written(whole.buffer), must_tile=True) for whole in nest.reads]
    cuts += [_seams(whole, read(whole.buffer), must_tile=False) for whole in nest.writes]
    if _is_copy(nest):
        sources = (each.writes[0] for each in before if _is_copy(each))
        cuts += [_end_of(source, nest.reads[0]) for source in sources]
    return next(filter(None, cuts), None)


def _is_copy(nest: Nest) -> bool:
    return len(nest.roots) == 1 and isinstance(nest.roots[0], Load)


def _end_of(part: Footprint, window: Footprint) -> tuple[str, list[Poly]] | None:
    """Where a window that starts inside a part of a concat runs out of it."""
    digits = window.digits_in(part) if window.buffer is part.buffer else None
    beyond = [
        n for n, x in (digits or {}).items() if not stays_within(x, window.loops, part.loops[n])
    ]
    if not digits or len(beyond) != 1:
        return None
    start = (digit := digits[beyond[0]]).without(window.loops)
    for name, size in window.loops.items():
        seams = [ZERO, part.loops[beyond[0]] - start, size]
        is_inside = at_most(ZERO, start) and all(at_most(a + 1, b) for a, b in pairwise(seams))
        if digit == Poly.of(name) + start and is_inside:
            return name, seams
    return None


def _seams(
    whole: Footprint, parts: list[Footprint], must_tile: bool
) -> tuple[str, list[Poly]] | None:
    """A loop of `whole` along which some of `parts` are slabs of it, and where they meet."""
    if not parts or len(whole.strides) != len(whole.loops) or ANYWHERE in whole.loops:
        return None
    for name, ends in _slabs(whole, parts).items():
        seams, size = [ZERO], whole.loops[name]
        if must_tile:
            while seams[-1] in ends:
                seams.append(ends.pop(seams[-1]))
        elif all(point.constant is not None for point in (*ends, *ends.values(), size)):
            seams = sorted({ZERO, *ends, *ends.values(), size}, key=magnitude)
            if any(seams.index(end) != seams.index(start) + 1 for start, end in ends.items()):
                continue  # Overlapping windows, as of a stencil, are not parts.
        if seams[-1] == size and 2 < len(seams) <= _MAX_PIECES + 1:
            return name, seams
    return None


def _slabs(whole: Footprint, parts: list[Footprint]) -> dict[str, dict[Poly, Poly]]:
    """For each loop, the end of each part that is all of `whole` but along it, by its start."""
    slabs: dict[str, dict[Poly, Poly]] = defaultdict(dict)
    for part in parts:
        is_dense = part.count == Poly.product(part.loops.values())
        if part.buffer is not whole.buffer or not is_dense or part.count == whole.count:
            continue
        coordinates = part.coordinates_in(whole) or {}
        spans = {name: bounds(value, part.loops) for name, value in coordinates.items()}
        partial = [
            (n, span) for n, span in spans.items() if span and span != (ZERO, whole.loops[n])
        ]
        if len(partial) == 1:
            ((name, (start, end)),) = partial
            if part.count * whole.loops[name] == whole.count * (end - start):
                slabs[name][start] = end
    return slabs
