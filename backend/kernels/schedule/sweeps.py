"""Chooses the vectors for one nest, and turns awkward operands around in scratch."""

from __future__ import annotations

from itertools import count

from ....core.polynomial import ONE, ZERO, Poly
from ..ir.buffers import HALVES, ITEM_BYTES, Access, Buffer, Role
from ..ir.dependences import overlapping
from ..ir.expressions import Checked, Expr, Gather, Load, Reduce, is_op, load, loads, walk
from ..ir.nests import Nest
from ..ir.products import combined_term
from ..ir.variables import Signed, magnitude, parallel
from ..target import Target
from .steps import Blocks, Cut, RoutineCall, Step, Sweep, Tail, Transpose
from .tiling import ranges, starts

TRANSPOSE_BLOCK = 8
DOT_LANES = 8
"""How many dot products run side by side, which share the work of adding up their lanes."""
ASSOCIATIVE = (
    *("addf", "mulf", "addi", "muli", "xori", "andi", "ori"),
    *("maximumf", "minimumf", "maxnumf", "minnumf", "maxsi", "minsi", "maxui", "minui"),
)
_MAX_TRANSPOSED = 8
_STENCIL_VECTORS = 6
_LIGHT_BODY, _LIGHT_SUM = 24, 10
_MAY_TRAP = ("divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi")


def transposed_loads(nest: Nest, target: Target) -> tuple[int, list[Load]] | None:
    """An outer loop, and the loads that are contiguous along it but not along the innermost."""
    if len(nest.sizes) < 2 or nest.reductions or magnitude(nest.sizes[-1]) < TRANSPOSE_BLOCK:
        return None
    along = nest.innermost
    scattered = [e for e in nest.loads if magnitude(e.access.stride(along)) > target.interleave]
    for d in reversed(range(len(nest.sizes) - 1)):
        found = [each for each in scattered if each.access.stride(parallel(d)) == 1]
        if found and magnitude(nest.sizes[d]) >= TRANSPOSE_BLOCK:
            return d, found[:_MAX_TRANSPOSED]
    return None


def reduces_across_lanes(reduction: Reduce) -> bool:
    """Whether its own innermost loop is contiguous, and its order of operations free."""
    term = combined_term(reduction)
    if not term or not reduction.sizes or not is_op(reduction.updates[0], *ASSOCIATIVE):
        return False
    name, size = list(reduction.loops.items())[-1]
    is_contiguous = any(each.access.stride(name) == 1 for each in loads([term]))
    return reduction.type not in HALVES and magnitude(size) >= 8 and is_contiguous


def can_mask(roots: list[Expr], stores: list[Access], name: str, target: Target) -> bool:
    """Whether lanes past the end of this loop can be left out, and do no harm."""
    nodes = list(walk(roots))
    if any(isinstance(e, Gather | Checked) or is_op(e, *_MAY_TRAP) for e in nodes):
        return False
    moving = [e.access for e in nodes if isinstance(e, Load) and name in e.names]
    are_dense = all(a.stride(name) == 1 for a in stores) and all(
        a.stride(name) == 1 or is_chosen_at_run_time(a.stride(name)) for a in moving
    )
    sizes = [ITEM_BYTES[access.buffer.element] for access in (*moving, *stores)]
    return are_dense and all(map(target.can_mask, sizes))


def is_chosen_at_run_time(stride: Poly) -> bool:
    """Whether it is likely to be 0 or 1, as where a dynamic extent may broadcast."""
    names = list(stride.names)
    return len(names) == 1 and isinstance(names[0], Signed) and stride == Poly.of(names[0])


class Sweeps:
    """Makes the steps of one kernel."""

    def __init__(self, target: Target, prefetch_bytes: int = 0):
        self.target, self.prefetch_bytes = target, prefetch_bytes
        self._numbers = count()

    def scratch(self, element: str, elements: int) -> Buffer:
        return Buffer(Role.SCRATCH, element, Poly.of(elements))

    def steps(self, nest: Nest) -> list[Step]:
        """For a nest whose loops are in the order in which they should run."""
        if found := transposed_loads(nest, self.target):
            return [self._transposing(nest, *found)]
        return [self.sweep(nest)]

    def sweep(self, nest: Nest) -> Sweep:
        width, across = self._widths(nest)
        size, tail = nest.sizes[-1] if nest.sizes else ONE, Tail.NONE
        if not size.exact_quotient(Poly.of(width)) and size != 0:
            pieces = ((size.constant or 0) % width).bit_count()
            is_short = 0 < pieces <= self.target.tail_pieces
            masks = can_mask(nest.roots, list(nest.stores), nest.innermost, self.target)
            tail = Tail.MASKED if masks and not across and not is_short else Tail.NARROW
        loads_first = any(overlapping(nest.reads, nest.writes))
        ahead = 0 if nest.reductions else self.prefetch_bytes
        is_turned, sum_block = self._is_stencil(nest), self.target.summed_terms
        return Sweep(nest, width, tail, across, loads_first, ahead, is_turned, sum_block)

    def _is_stencil(self, nest: Nest) -> bool:
        """Whether many vectors, such as those of a filter, are the same for all of a row."""
        row, along = parallel(len(nest.sizes) - 2), nest.innermost
        kept = [each for each in nest.loads if along in each.names and row not in each.names]
        return len(nest.sizes) > 1 and not nest.reductions and len(kept) >= _STENCIL_VECTORS

    def _widths(self, nest: Nest) -> tuple[int, int]:
        moved = [e.type for e in nest.nodes if isinstance(e, Load | Gather)]
        moved += [access.buffer.element for access in nest.stores]
        lanes = self.target.lanes(max(map(ITEM_BYTES.__getitem__, moved), default=4))
        along, size = nest.innermost, magnitude(nest.sizes[-1]) if nest.sizes else 1
        if nest.reductions and all(map(reduces_across_lanes, nest.reductions)):
            terms = [update for each in nest.reductions for update in each.updates]
            if size == 1 or any(magnitude(e.access.stride(along)) > 1 for e in loads(terms)):
                return self._widths_across(nest, size, len(list(walk(terms))))
        if not nest.sizes:
            return 1, 0
        is_dense = all(poly.coefficient(along) in (0, 1) for poly in nest.polynomials)
        # Several vectors at once hide the latency of a reduction or of a long polynomial, and the
        # cost of a short loop.
        is_deep = 0 < sum(is_op(expr, "exp", "erf", "tanh") for expr in nest.nodes) < 3
        is_light = len(nest.nodes) < _LIGHT_BODY * (1 + is_deep)
        factor = 4 if nest.reductions else 2 if is_dense and is_light else 1
        while factor > 1 and size < lanes * factor * (1 if nest.reductions or is_deep else 2):
            factor //= 2
        return lanes * factor, 0

    def _widths_across(self, nest: Nest, size: int, nodes: int) -> tuple[int, int]:
        first, is_product = nest.reductions[0], len(loads(nest.reductions[0].updates)) > 1
        width = DOT_LANES if size >= DOT_LANES and is_product and nodes <= _LIGHT_SUM else 1
        across = self.target.lanes(ITEM_BYTES[first.type]) * (4 if width == 1 else 1)
        terms = magnitude(first.sizes[-1])
        while across > 4 and terms < 4 * across and terms % across:
            across //= 2
        return width, across

    def _transposing(self, nest: Nest, d: int, turned: list[Load]) -> Step:
        across, along = parallel(d), nest.innermost
        blocks = dict(zip((across, along), self.target.transposed_tile, strict=True))
        order = [*(name for name in nest.loops if name not in blocks), across, along]
        prefix = f"t{next(self._numbers)}"
        cuts = {name: _cut(prefix + name, nest.loops[name], blocks.get(name, 1)) for name in order}
        rows, columns = cuts[across].length, cuts[along].length

        def transpose(source: Access, target: Access, pitch: Poly) -> RoutineCall:
            arguments = {
                "source": source.substitute(starts(cuts)),
                "source_pitch": source.stride(along),
                "target": target,
                "target_pitch": pitch,
                "rows": columns,
                "columns": rows,
            }
            return RoutineCall(Transpose(ITEM_BYTES[source.buffer.element]), arguments)

        (value, *others), stored = nest.roots, next(iter(nest.stores), None)
        is_copy = not others and value is turned[0] and value.type != "i1"
        if is_copy and stored and stored.stride(along) == 1:
            call = transpose(
                turned[0].access, stored.substitute(starts(cuts)), stored.stride(across)
            )
            return Blocks(tuple(cuts.values()), (call,))
        pitch = self.target.spread(blocks[along], 4)
        row, column = (Poly.of(name) - cuts[name].start for name in (across, along))
        calls, staged = [], {}
        for each in turned:
            tile = self.scratch(each.type, blocks[across] * pitch)
            calls.append(transpose(each.access, Access(tile, ZERO), Poly.of(pitch)))
            staged[each] = load(Access(tile, row * pitch + column))
        inner = self.sweep(nest.rewrite(staged.get).restrict(ranges(cuts)))
        return Blocks(tuple(cuts.values()), (*calls, inner))


def _cut(name: str, extent: Poly, block: int) -> Cut:
    is_short = extent.constant is not None and 0 < extent.constant <= block
    return Cut(name, extent, extent if is_short else Poly.of(block))
