"""Matmuls and convolutions: one register-blocked kernel for any strides.

One factor is packed and read as vectors along the *columns*. The other stays where it is and is
broadcast, a few *rows* at a time. Sums collect in a tile on the stack, from which the rest of the
nest, such as a bias and an activation, is computed into the real destination.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ...dialect.polynomial import ONE, ZERO, Poly, row_major_strides
from .expressions import ITEM_BYTES, Access, Buffer, Expr, load, substitute, walk
from .footprints import guess
from .host import CACHE_LINE, Host
from .microkernel import ROWS, Microkernel
from .nests import Nest
from .products import Factor, Product, product_of
from .tasks import Tasks, Tile, Tiling
from .tiles import TileWriter

_PANEL_BYTES = 20 * 1024
"""A panel of the packed factor stays in the first-level cache while all rows pass over it."""
_TILE_BYTES = 96 * 1024
_TASKS_PER_THREAD = 4

Allocate = Callable[[str, Poly], Buffer]


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _pitch(elements: int, element: str) -> int:
    """An odd number of cache lines, so that rows spread over all sets of the cache."""
    line = CACHE_LINE // ITEM_BYTES[element]
    return (-(-elements // line) | 1) * line


def _is_constant(value: Expr) -> bool:
    return all(e.data.buffer.contents for e in walk([value]) if e.op == "load")


@dataclass(frozen=True)
class Contraction:
    nest: Nest
    """What to compute from the sums, which its reduction stands for."""
    reduction: Expr
    broadcast: Expr
    vector: Expr
    rows: Mapping[str, Poly]
    columns: Mapping[str, Poly]
    width: int
    """The columns of one panel."""
    lanes: int
    threads: int
    packed: Access | None = None
    """The vector factor at column 0, if it is packed once for all tasks."""

    @property
    def depth(self) -> dict[str, Poly]:
        return self.reduction.data.loops

    @property
    def cycles(self) -> Poly:
        return self.nest.count * Poly.product(self.depth.values())

    @property
    def batch(self) -> dict[str, Poly]:
        return {n: s for n, s in self.nest.loops.items() if n not in (*self.rows, *self.columns)}

    def tilings(self) -> tuple[Tiling, Tiling]:
        """Of the rows and of the columns: as large as the cache allows, but enough for all threads."""
        size = ITEM_BYTES[self.reduction.type]
        batch = math.prod(map(guess, self.batch.values()))
        best = None
        for most_columns in (self.width * n for n in (12, 8, 6, 4, 3, 2, 1)):
            if most_columns * size > 768 and most_columns > self.width:
                continue
            columns = Tiling.fit(self.columns, most_columns, self.width)
            limit = _TILE_BYTES // size // _round_up(columns.capacity, self.width)
            for most_rows in (limit, limit // 2, limit // 4, limit // 8):
                rows = Tiling.fit(self.rows, max(most_rows, 2 * ROWS), ROWS)
                cost = self._cost(rows, columns, batch)
                if best is None or cost < best[0]:
                    best = cost, rows, columns
        assert best is not None
        return best[1], best[2]

    def _cost(self, rows: Tiling, columns: Tiling, batch: int) -> float:
        """In multiply-adds, until the last thread is done."""

        def count(tiling: Tiling) -> int:
            outer = [guess(s) for n, s in tiling.loops.items() if n not in tiling.inner]
            return math.prod(outer[:-1]) * -(-outer[-1] // tiling.block)

        tasks = batch * count(rows) * count(columns)
        height, width = max(rows.capacity, ROWS), _round_up(columns.capacity, self.width)
        # Bringing in a panel, or a row of the other factor, costs about this many rows or columns.
        task = (height + (3 if self.packed else 8)) * (width + 3)
        return task * (-(-tasks // self.threads) + (self.threads > 1) / _TASKS_PER_THREAD)

    def write(self, tasks: Tasks, writer: TileWriter) -> None:
        code, element = writer.code, self.reduction.type
        row_tiling, column_tiling = self.tilings()
        steps = Tiling.fit(self.depth, _PANEL_BYTES // (self.width * ITEM_BYTES[element]))
        pitch = _pitch(_round_up(column_tiling.capacity, self.width), element)
        sums = writer.scratch(element, pitch * _round_up(row_tiling.capacity + ROWS, 8))
        address = self.broadcast.data.address
        inner = [(size, address.coefficient(name)) for name, size in steps.inner.items()]
        micro = Microkernel(
            element, self.width, self.lanes, self.width if self.packed else pitch, inner
        )
        batch_tiling = Tiling(self.batch, next(reversed(self.batch), ""), 1)
        with tasks.each([batch_tiling, column_tiling, row_tiling], writer) as (
            batch,
            columns,
            rows,
        ):
            table = self._row_offsets(rows, writer)
            with writer.loops(steps.counts(code)) as numbers:
                depth = steps.tile(numbers, writer)
                start = batch.starts | columns.starts | rows.starts | depth.starts
                panels, advance = self._panels(start, columns, depth, pitch, writer)
                is_later = code.select(code.compare(Poly.sum(numbers.values()), "ne", 0), 1, 0)
                with code.loop(0, columns.count, self.width) as column:
                    micro.call(
                        writer,
                        self.broadcast.data.substitute(start),
                        table,
                        rows.count,
                        Access(panels.buffer, panels.address + column * advance),
                        Access(sums, column),
                        pitch,
                        depth.length,
                        address.coefficient(steps.blocked),
                        is_later,
                    )
            total = load(self._finished(sums, pitch, rows, columns, writer))
            add = self.reduction.updates[0].op
            nest = self.nest.rewrite(
                lambda e: Expr(add, element, [e.initials[0], total]) if e.op == "reduce" else None
            )
            writer.write(batch.restrict(rows.restrict(columns.restrict(nest))))

    def _row_offsets(self, rows: Tile, writer: TileWriter) -> Buffer:
        """Where each row of the broadcast factor starts. Rows past the end repeat the last."""
        code, table = writer.code, writer.scratch("i64", rows.tiling.capacity + ROWS)
        with code.loop(0, rows.count + ROWS) as row:
            indices = code.unravel(code.minimum(row, rows.count - 1), list(rows.sizes.values()))
            strides = map(self.broadcast.data.address.coefficient, rows.sizes)
            offset = Poly.sum(i * stride for i, stride in zip(indices, strides, strict=True))
            code.store(code.integer(offset), code.pointer(table.root, row, "i64"), "i64")
        return table

    def _panels(
        self, start: dict[str, Poly], columns: Tile, depth: Tile, pitch: int, writer: TileWriter
    ) -> tuple[Access, Poly]:
        """The packed factor for this tile, and how far it advances for each column."""
        if self.packed:
            advance = Poly.product(self.depth.values())
            first = columns.starts[columns.tiling.blocked] * advance
            return Access(
                self.packed.buffer, self.packed.address.substitute(start) + first
            ), advance
        element = self.reduction.type
        panels = writer.scratch(element, pitch * depth.tiling.capacity)
        if not columns.count.exact_quotient(Poly.of(self.width)):
            # Unused lanes must not hold subnormal numbers, which slow some CPUs down.
            last = writer.code.quotient(columns.count - 1, self.width) * self.width
            place = Access(panels, Poly.of("i0") * pitch + Poly.of("i1") + last)
            writer.write(Nest((depth.count, Poly.of(self.width)), {place: _zero(element)}))
        target = Access(panels, depth.position * pitch + columns.position)
        writer.write(_copy_nest(self.vector, target, depth.sizes | columns.sizes, start))
        return Access(panels, ZERO), ONE

    def _finished(
        self, sums: Buffer, pitch: int, rows: Tile, columns: Tile, writer: TileWriter
    ) -> Access:
        """The sums, laid out so that the destination's innermost loop reads them in order."""
        if list(self.nest.loops)[-1] not in self.rows:
            return Access(sums, rows.position * pitch + columns.position)
        new_pitch = _pitch(_round_up(rows.tiling.capacity, 8), sums.element)
        turned = writer.scratch(sums.element, new_pitch * _round_up(columns.tiling.capacity, 8))
        shape = [writer.code.ceiling(tile.count, 8) * 8 for tile in (rows, columns)]
        writer.transpose(
            Access(sums, ZERO), Poly.of(pitch), Access(turned, ZERO), new_pitch, *shape
        )
        return Access(turned, columns.position * new_pitch + rows.position)


def _zero(element: str) -> Expr:
    return Expr("constant", element, data=0)


def _copy_nest(
    value: Expr, target: Access, loops: Mapping[str, Poly], start: Mapping[str, Poly] | None = None
) -> Nest:
    """Stores `value` over `loops`, which may have any names, from the iteration `start`."""
    values = dict(start or {})
    values |= {name: Poly.of(f"i{d}") + values.get(name, ZERO) for d, name in enumerate(loops)}
    return Nest(tuple(loops.values()), {target.substitute(values): substitute([value], values)[0]})


def _dense(loops: Mapping[str, Poly]) -> Poly:
    strides = row_major_strides(loops.values())
    return Poly.sum(Poly.of(name) * stride for name, stride in zip(loops, strides, strict=True))


def plan_contraction(
    nest: Nest, host: Host, threads: int, allocate: Allocate
) -> tuple[list[Nest], Contraction] | None:
    """The kernel for `nest` if it is a contraction, after the nests that prepare its factors."""
    nest = nest.normalize().coalesce()
    if not (product := product_of(nest)):
        return None
    lanes = host.vector_bytes // ITEM_BYTES[product.reduction.type]
    orders = (product.factors, product.factors[::-1])
    broadcast, vector = min(
        orders, key=lambda pair: _orientation_cost(nest, product, *pair, lanes, host)
    )
    width = _panel_width(vector.extent, lanes, host)
    rows, columns = ({f"i{d}": nest.sizes[d] for d in each.loops} for each in (broadcast, vector))
    plan = Contraction(
        nest, product.reduction, broadcast.value, vector.value, rows, columns, width, lanes, threads
    )
    before = []
    if broadcast.value.op != "load":
        loops = {n: s for n, s in (nest.loops | plan.depth).items() if n in broadcast.value.names}
        loops = dict(sorted(loops.items(), key=lambda pair: -_stride(broadcast.value, pair[0])))
        stored = Access(
            allocate(product.reduction.type, Poly.product(loops.values())), _dense(loops)
        )
        before.append(_copy_nest(broadcast.value, stored, loops).normalize())
        plan = replace(plan, broadcast=load(stored))
    is_reused = broadcast.extent > 512 or any(n not in vector.value.names for n in plan.batch)
    is_reused |= broadcast.extent > 4 * vector.extent
    extent = nest.sizes[vector.loops[-1]].constant
    if extent and len(columns) == 1 and (is_reused or _is_constant(vector.value)):
        packing, packed = _pack(plan, extent, allocate)
        return before + packing, replace(plan, packed=packed)
    return before, plan


def _pack(plan: Contraction, extent: int, allocate: Allocate) -> tuple[list[Nest], Access]:
    """Lays the vector factor out panel by panel, with zeros past its last column."""
    (name,), width, element = plan.columns, plan.width, plan.reduction.type
    batch = {n: size for n, size in plan.batch.items() if n in plan.vector.names}
    layout = {**batch, "panel": Poly.of(-(-extent // width)), **plan.depth, "lane": Poly.of(width)}
    target = Access(allocate(element, Poly.product(layout.values())), _dense(layout))
    (value,) = substitute([plan.vector], {name: Poly.of("panel") * width + Poly.of("lane")})
    whole, rest = divmod(extent, width)
    pieces = [(value, 0, whole, 0, width), (value, whole, 1, 0, rest)]
    pieces += [(_zero(element), whole, 1, rest, width - rest)] if rest else []
    nests = [
        _copy_nest(
            source,
            target,
            layout | {"panel": Poly.of(panels), "lane": Poly.of(count)},
            {"panel": Poly.of(panel), "lane": Poly.of(first)},
        ).normalize()
        for source, panel, panels, first, count in pieces
        if panels and count
    ]
    return nests, Access(target.buffer, target.address.without(["panel", "lane"]))


def _stride(value: Expr, name: str) -> int:
    """The widest stride along a loop among the loads of `value`."""
    loads = (expr.data.address for expr in walk([value]) if expr.op == "load")
    return max((abs(guess(address.coefficient(name))) for address in loads), default=0)


def _panel_width(extent: int, lanes: int, host: Host) -> int:
    most = (host.vector_registers - 4) // ROWS
    choices = range(most, 0, -1)
    return lanes * min(choices, key=lambda n: _round_up(extent, n * lanes) * (1 + 1.5 / n**3))


def _orientation_cost(
    nest: Nest, product: Product, broadcast: Factor, vector: Factor, lanes: int, host: Host
) -> float:
    """Rough cycles for each vector of multiply-adds."""
    loops = product.reduction.data.loops
    depth, width = math.prod(map(guess, loops.values())), _panel_width(vector.extent, lanes, host)
    cost = 0.5 * _round_up(vector.extent, width) / vector.extent * (1.4 if width == lanes else 1)
    cost *= max(1, (ROWS - 1) / broadcast.extent)
    if min(_stride(broadcast.value, name) for name in loops) > 16:
        cost *= 1.1  # Each step reads another cache line.
    if broadcast.value.op != "load":
        cost += 4 / vector.extent
    if len(nest.sizes) - 1 not in vector.loops:
        cost += 4 / depth
    if not _is_constant(vector.value):
        along = f"i{vector.loops[-1]}"
        run = guess(nest.loops[along])
        packing = 2 * _round_up(run, lanes) / run if _stride(vector.value, along) == 1 else 5
        cost += packing / broadcast.extent
    return cost
