"""The innermost loops of a product, with a block of sums held in registers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import product

from ....core.polynomial import ZERO, Poly
from ....core.signature import CACHE_LINE
from ..ir.buffers import ITEM_BYTES, Buffer
from ..ir.expressions import Accumulator, Expr, Load, loads
from ..ir.variables import Loops, reduced
from ..schedule.products import DEPTH_LOOPS
from ..schedule.steps import Multiply
from ..target import Target
from . import vectors
from .code import POINTER, Code, vector_type
from .lanes import Lanes
from .sums import ReductionLoops


def multiply(routine: Multiply, code: Code, target: Target) -> None:
    """All rows with one panel: in the tallest blocks first, and the rest in shorter ones."""
    kernel, done, rows = _Microkernel(routine, code, target), ZERO, Poly.of("rows")
    for height in routine.heights:
        end = rows - code.remainder(rows - done, height)
        with code.loop(done, end, height) as row:
            kernel.block(row, height)
        done = Poly.of(code.integer(end))


@dataclass(frozen=True)
class _Microkernel:
    routine: Multiply
    code: Code
    target: Target

    def block(self, row: Poly, height: int) -> None:
        routine, code, element = self.routine, self.code, self.routine.update.type
        type, size = vector_type(element, routine.lanes), ITEM_BYTES[element]
        count = height * routine.vectors
        first = code.pointer("sums", row * routine.vectors * routine.lanes, element)
        places = [code.pointer(first, i * routine.lanes, element) for i in range(count)]
        initial = code.choose(
            code.compare(Poly.of("accumulate"), "eq", 0),
            [type] * count,
            lambda: [code.constant(0, element, routine.lanes)] * count,
            lambda: [code.load(place, type, size) for place in places],
        )
        bases = [self.row_pointers(row + i) for i in range(height)]
        for i, length in enumerate(routine.upcoming):
            for j, line in product(range(height), range(0, length, CACHE_LINE)):
                vectors.prefetch(code, f"next{i}", (row + j) * Poly.of(f"pitch{i}") + line)
        loops: Loops = {reduced(d): Poly.of(f"depth{d}") for d in range(DEPTH_LOOPS)}
        shapes = [(element, routine.lanes)] * count
        if routine.prefetched and height == routine.heights[0]:
            ahead, share = self.share_of_next_panel(routine.prefetched, row, loops)

            def step(at: Loops, now: list[str]) -> list[str]:
                vectors.prefetch(code, code.convert("inttoptr", now[-1], "i64", POINTER))
                return [*self.step(bases, at, now[:-1]), code.integer(Poly.of(now[-1]) + share)]

            depth = ReductionLoops(code, [*shapes, ("i64", 1)], block=0)
            *sums, _ = depth.fold_nest(loops, [*initial, code.integer(ahead)], step)
        else:
            depth = ReductionLoops(code, shapes, block=0)
            sums = depth.fold_nest(loops, initial, partial(self.step, bases))
        for value, place in zip(sums, places, strict=True):
            code.store(value, place, type, CACHE_LINE // 4)

    def share_of_next_panel(self, panel: Buffer, row: Poly, loops: Loops) -> tuple[Poly, Poly]:
        """The address from which this block of rows prefetches, and the bytes for each term."""
        routine, code, height = self.routine, self.code, self.routine.heights[0]
        own = [leaf for leaf in loads([routine.update]) if leaf.access.buffer is panel]
        step = len(own) * routine.vectors * routine.lanes * ITEM_BYTES[panel.element]
        share = code.minimum(code.ceiling(step, code.quotient(Poly.of("rows"), height)), CACHE_LINE)
        start = Poly.of(code.convert("ptrtoint", panel.name, POINTER, "i64"))
        terms = Poly.product(loops.values())
        return start + terms * (code.quotient(row, height) * share + step), share

    def row_pointers(self, row: Poly) -> dict[Buffer, str]:
        code, pointers = self.code, {}
        for buffer in self.routine.tabled:
            offset = code.load(code.pointer(f"{buffer.name}_rows", row, "i64"), "i64")
            pointers[buffer] = code.pointer(buffer.name, Poly.of(offset), buffer.element)
        return pointers

    def step(self, bases: list[dict[Buffer, str]], at: Loops, sums: list[str]) -> list[str]:
        routine, update = self.routine, self.routine.update
        leaves, accumulator = loads([update]), Accumulator(update.type, (), 0)
        panel = [leaf for leaf in leaves if leaf.access.buffer in routine.panels]
        columns = [self.read(panel, {}, at, j * routine.lanes, 1) for j in range(routine.vectors)]
        remaining, updated = iter(sums), []
        for pointers in bases:
            row = self.read([leaf for leaf in leaves if leaf not in panel], pointers, at, 0, 0)
            for column in columns:
                values = {**row, **column, accumulator: next(remaining)}
                lanes = Lanes(self.code, self.target, at, width=routine.lanes, values=values)
                updated += lanes.evaluate([update])
        return updated

    def read(
        self, leaves: list[Load], pointers: dict[Buffer, str], at: Loops, offset: int, stride: int
    ) -> dict[Expr, str]:
        values: dict[Expr, str] = {}
        for leaf in leaves:
            buffer, address = leaf.access.moved(offset).substitute(at)
            pointer = self.code.pointer(pointers.get(buffer, buffer.name), address, buffer.element)
            values[leaf] = vectors.read(
                self.code, pointer, Poly.of(stride), leaf.type, self.routine.lanes
            )
        return values
