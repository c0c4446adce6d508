"""The steps of a product's kernel, the same for any strides.

A task multiplies a tile of rows with one panel of columns. The sums collect in scratch, and the
rest of the nest, such as a bias and an activation, is computed from there into the destination.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ....core.polynomial import ONE, ZERO, Poly
from ..ir import expressions as e
from ..ir.buffers import FLOATS, ITEM_BYTES, Access, Buffer
from ..ir.expressions import Expr, Load
from ..ir.nests import Nest, storing
from ..ir.products import product_along
from ..ir.variables import Loops, NonNegative, Parallel, is_index, position_in, reduced
from ..target import Target
from . import factors
from .binding import Binder
from .products import DEPTH_LOOPS, HEAVY_HEIGHTS, Tiled, is_heavy, with_reduction
from .steps import (
    Argument,
    Blocks,
    Carry,
    Cut,
    Define,
    Kernel,
    Multiply,
    RoutineCall,
    Step,
    Sweep,
    Tail,
)
from .sweeps import Sweeps
from .tiling import lengths, ranges, starts

_LANE = Parallel("lane")
_MOST_PREFETCHED = 3


def product_kernel(nest: Nest, tiled: Tiled, target: Target) -> Kernel:
    sweeps, (reduction,) = Sweeps(target), nest.reductions
    cuts, depth = ({cut.name: cut for cut in each} for each in (tiled.cuts, tiled.depth))
    rows, panel = ({name: cuts[name].length for name in each} for each in (tiled.rows, tiled.panel))
    sums = Access(sweeps.scratch(reduction.type, target.tile_rows * tiled.width), ZERO)
    update, staging = reduction.updates[0], []
    if tiled.is_staged:
        update, staging = _staged(nest, tiled, cuts | depth, sweeps)
    block = RegisterBlock(tiled.panel[-1], tiled.width, rows, lengths(depth), sweeps)
    tables, call = block.multiply(update, starts(cuts | depth), sums, not tiled.is_staged)
    call = _prefetching(call, nest, tiled, cuts)
    place = position_in(rows) * tiled.width + position_in(panel)
    count = Poly.product(rows.values()) * tiled.width
    steps = [
        *(_clearing(sums, Poly.product(reduction.sizes), sweeps) if tiled.may_be_empty else []),
        *tables,
        Blocks(tiled.depth, (*staging, call, *carrying(sums, count, tiled.depth, sweeps))),
        *finishing(nest, sums.moved(place), ranges(cuts), sweeps),
    ]
    return Kernel("product", tiled.cuts, tuple(steps), nest.count * Poly.product(reduction.sizes))


def _prefetching(call: RoutineCall, nest: Nest, tiled: Tiled, cuts: dict[str, Cut]) -> RoutineCall:
    """The result and any residual come into the cache while the sums are made.

    It is only a hint, so the rows are taken to be evenly spaced.
    """
    outside = (x.access for x in e.walk(nest.roots, into_loops=False) if isinstance(x, Load))
    upcoming = [
        access
        for access in dict.fromkeys([*nest.stores, *outside])
        if tiled.rows and access.stride(tiled.rows[-1]) != 0 and access.stride(tiled.panel[-1]) == 1
    ][:_MOST_PREFETCHED]
    arguments, sizes = dict(call.arguments), [ITEM_BYTES[x.buffer.element] for x in upcoming]
    for i, (access, size) in enumerate(zip(upcoming, sizes, strict=True)):
        arguments[f"next{i}"] = access.substitute(starts(cuts))
        arguments[f"pitch{i}"] = access.stride(tiled.rows[-1]) * size
    assert isinstance(call.routine, Multiply)
    routine = replace(call.routine, upcoming=tuple(size * tiled.width for size in sizes))
    return RoutineCall(routine, arguments)


def carrying(sums: Access, count: Poly, depth: Sequence[Cut], sweeps: Sweeps) -> list[Step]:
    """What must follow each block of terms, so that rounding does not add up over the blocks."""
    if (element := sums.buffer.element) not in FLOATS or all(cut.is_whole for cut in depth):
        return []
    arguments: dict[str, Argument] = {
        "sums": sums,
        "totals": Access(sweeps.scratch(element, sums.buffer.count.estimate(0)), ZERO),
        "count": count,
        "before": Poly.sum(cut.start for cut in depth),
        "after": Poly.sum(cut.extent - cut.start - cut.length for cut in depth),
    }
    return [RoutineCall(Carry(element, sweeps.target.lanes(ITEM_BYTES[element])), arguments)]


def _clearing(sums: Access, terms: Poly, sweeps: Sweeps) -> list[Step]:
    """Zeroes the sums if no block of terms will set them."""
    count, is_empty = NonNegative("cleared"), e.compare(e.index(terms), "eq", 0)
    zero = e.number(0, sums.buffer.element)
    fill = storing(zero, sums.moved(Poly.of(_LANE)), {_LANE: Poly.of(count)})
    return [Define(count, e.select(is_empty, e.index(sums.buffer.count), 0)), sweeps.sweep(fill)]


def _staged(
    nest: Nest, tiled: Tiled, cuts: dict[str, Cut], sweeps: Sweeps
) -> tuple[Expr, list[Step]]:
    """The update on panels in scratch, and the steps that pack those for one block of terms."""
    (along,), (update,) = tiled.panel, nest.reductions[0].updates
    _, columns = factors.sides(product_along(nest, along), update)
    depth, length = {cut.name: cut.length for cut in tiled.depth}, cuts[along].length
    capacity = sweeps.target.panel_bytes // sum(ITEM_BYTES[value.type] for value in columns)
    steps: list[Step] = []
    panels: dict[Expr, Expr] = {}
    for value in columns:
        place = position_in(depth) * tiled.width + Poly.of(along)
        panel = Access(sweeps.scratch(value.type, capacity), place)
        packing = storing(value, panel, {**depth, along: length}, starts(cuts))
        steps += sweeps.steps(packing.restrict({}))
        if length != tiled.width:
            # Unused lanes must not hold subnormal numbers, which slow some CPUs down.
            unused = {**depth, along: Poly.of(tiled.width) - length}
            zeros = storing(e.number(0, value.type), panel.moved(length), unused)
            steps.append(sweeps.sweep(zeros.restrict({})))
        panels[value] = e.load(from_the_start(panel, starts(cuts)))
    return e.replace(update, panels), steps


def from_the_start(access: Access, start: Loops) -> Access:
    """An access in the variables of a tile, in those of the whole loops."""
    return access.substitute({name: Poly.of(name) - at for name, at in start.items()})


@dataclass(frozen=True)
class RegisterBlock:
    along: str
    width: int
    rows: Loops
    depth: Loops
    sweeps: Sweeps

    def multiply(
        self, update: Expr, start: Loops, sums: Access, is_packed: bool = False
    ) -> tuple[list[Step], RoutineCall]:
        """The steps that tabulate where rows start, and the call for the block at `start`."""
        target, binder = self.sweeps.target, Binder(is_generic=True)
        inner = [""] * DEPTH_LOOPS + [name for name, size in self.depth.items() if size != 1]
        inner = inner[-DEPTH_LOOPS:]
        streams: dict[Buffer, tuple[Access, Access]] = {}

        def bound(expr: Expr) -> Expr | None:
            if isinstance(expr, e.Index):
                moved = {n: at + _variable(inner, n) for n, at in start.items()}
                return binder.change(e.index(expr.poly.substitute(moved)))
            if not isinstance(expr, Load):
                return binder.change(expr) if isinstance(expr, e.Invariant) else None
            constant = expr.access.address.terms.get((), 0)
            if (buffer := expr.access.buffer) not in streams:
                source = expr.access.moved(-constant)
                streams[buffer] = source, _stream(source, start, inner, binder)
            return e.load(streams[buffer][1].moved(constant), expr.type)

        (update,) = e.rewrite([update], bound)
        panels = [
            local.buffer for own, local in streams.values() if self.along in own.address.names
        ]
        steps, tables = self._tables(list(streams.values()))
        lanes = target.lanes(ITEM_BYTES[update.type])
        heights = HEAVY_HEIGHTS if is_heavy(update) else target.block_rows
        prefetched = panels[0] if is_packed and len(panels) == 1 else None
        routine = Multiply(
            update, tuple(panels), tuple(tables), heights, self.width // lanes, lanes, prefetched
        )
        arguments: dict[str, Argument] = {
            "sums": sums,
            "rows": Poly.product(self.rows.values()),
            "accumulate": Poly.sum(start[name] for name in self.depth),
            **{f"depth{d}": self.depth.get(name, ONE) for d, name in enumerate(inner)},
            **binder.arguments,
            **{f"{buffer.name}_rows": table for buffer, table in tables.items()},
        }
        return steps, RoutineCall(routine, arguments)

    def _tables(
        self, streams: list[tuple[Access, Access]]
    ) -> tuple[list[Step], dict[Buffer, Access]]:
        steps: list[Step] = []
        tables = {}
        for own, local in streams:
            offset = Poly.sum(own.stride(name) * Poly.of(name) for name in self.rows)
            if offset != 0:
                table = Access(self.sweeps.scratch("i64", self.sweeps.target.tile_rows), ZERO)
                nest = storing(e.index(offset), table.moved(position_in(self.rows)), self.rows)
                steps.append(Sweep(nest.restrict({}), 1, Tail.NONE))
                tables[local.buffer] = table
        return steps, tables


def _variable(inner: list[str], name: str) -> Poly:
    return Poly.of(reduced(inner.index(name))) if name in inner else ZERO


def _stream(source: Access, start: Loops, inner: list[str], binder: Binder) -> Access:
    """A pointer to the first element of a block, and its strides along the kernel's loops."""
    first = source.substitute({n: start.get(n, ZERO) for n in source.address.names if is_index(n)})
    pointer, (*outer, last) = binder.pointer(first), map(source.stride, inner)
    strides = [*(binder.fresh(each, is_size=False) for each in outer), binder.stride(last)]
    return Access(pointer, Poly.sum(s * Poly.of(reduced(d)) for d, s in enumerate(strides)))


def finishing(
    nest: Nest, sums: Access, tile: Mapping[str, tuple[Poly, Poly]], sweeps: Sweeps
) -> list[Step]:
    """Computes the rest of the nest from the sums, whose address is in the tile's variables."""
    (initial,) = nest.reductions[0].initials
    total: Expr = e.load(from_the_start(sums, {name: at for name, (at, _) in tile.items()}))
    if initial is not e.number(0, initial.type):
        total = e.apply("addf" if initial.type in FLOATS else "addi", initial, total)
    return sweeps.steps(with_reduction(nest, total).restrict(tile))
