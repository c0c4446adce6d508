"""The innermost loops of a contraction, with a block of sums held in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...dialect.polynomial import ZERO, Poly
from .code import POINTER, Code, Integer, vector_type
from .expressions import ITEM_BYTES, Access, Buffer
from .tiles import TileWriter
from .vectors import broadcast

ROWS = 6
"""As many row pointers as the integer registers hold. A block of one row fewer evens out the rest."""
_MAX_UNROLL = 9


@dataclass(frozen=True)
class Microkernel:
    element: str
    width: int
    lanes: int
    panel_pitch: int
    inner: Sequence[tuple[int, Poly]]
    """The size of each inner loop of the sum, and the broadcast factor's stride along it."""

    def call(
        self,
        writer: TileWriter,
        factor: Access,
        table: Buffer,
        rows: Poly,
        panel: Access,
        sums: Access,
        pitch: int,
        steps: Poly,
        stride: Poly,
        accumulate: Poly,
    ) -> None:
        """Adds `steps` steps of the sum for one panel and all rows. One function serves many layers."""
        pointers = {"factor": factor, "table": Access(table, ZERO), "panel": panel, "sums": sums}
        integers: dict[str, Integer] = {"rows": rows, "pitch": pitch, "steps": steps}
        integers |= {"stride": stride, "accumulate": accumulate}
        loops = [(Poly.of("steps"), Poly.of("stride"))]
        for d, (size, step) in enumerate(self.inner):
            if step.constant is None:
                integers[f"stride{d}"], step = step, Poly.of(f"stride{d}")
            loops.append((Poly.of(size), step))
        code, total = Code(), Poly.of("rows")
        short = code.minimum(
            code.remainder(code.ceiling(total, ROWS) * ROWS - total, ROWS) * (ROWS - 1), total
        )
        for first, end, height in ((ZERO, short, ROWS - 1), (short, total, ROWS)):
            with code.loop(first, end, height) as row:
                self._block(code, row, height, loops)
        parameters = [(name, POINTER) for name in pointers] + [(name, "i64") for name in integers]
        function = writer.library.define("multiply", parameters, code)
        writer.code.call(function, *map(writer.pointer, pointers.values()), *integers.values())

    def _block(self, code: Code, row: Poly, height: int, loops: list[tuple[Poly, Poly]]) -> None:
        element, size = self.element, ITEM_BYTES[self.element]
        type, columns = vector_type(element, self.lanes), range(0, self.width, self.lanes)
        offsets = [code.load(code.pointer("table", row + i, "i64"), "i64") for i in range(height)]
        starts = [code.pointer("factor", Poly.of(offset), element) for offset in offsets]
        types = [type] * (height * len(columns))

        def step(along: Poly, position: Poly, sums: list[str]) -> list[str]:
            at = position * self.panel_pitch
            panel = [code.load(code.pointer("panel", at + j, element), type, size) for j in columns]
            updated: list[str] = []
            for start in starts:
                scalar = code.load(code.pointer(start, along, element), element, size)
                spread = broadcast(code, scalar, element, self.lanes)
                updated += [
                    self._multiply_add(code, spread, vector, sums[len(updated) + j])
                    for j, vector in enumerate(panel)
                ]
            return updated

        def nest(depth: int, along: Poly, position: Poly, sums: list[str]) -> list[str]:
            if depth == len(loops):
                return step(along, position, sums)
            extent, stride = loops[depth]

            def body(i: Poly, now: list[str]) -> list[str]:
                return nest(depth + 1, along + i * stride, position * extent + i, now)

            if depth == 0 or math.prod(n.estimate(0) for n, _ in loops[depth:]) > _MAX_UNROLL:
                return code.fold((0, extent, 1), sums, types, body)
            for i in range(extent.estimate(0)):
                sums = body(Poly.of(i), sums)
            return sums

        sums = nest(0, ZERO, ZERO, [code.constant(0, element, self.lanes)] * len(types))
        places = [(row + i) * Poly.of("pitch") + j for i in range(height) for j in columns]
        add = "arith.addf" if "f" in element else "arith.addi"
        for predicate in ("eq", "ne"):
            with code.when(code.compare(Poly.of("accumulate"), predicate, 0)):
                for place, value in zip(places, sums, strict=True):
                    pointer = code.pointer("sums", place, element)
                    if predicate == "ne":
                        value = code.op(add, type, value, code.load(pointer, type, size))
                    code.store(value, pointer, type, size)

    def _multiply_add(self, code: Code, a: str, b: str, sum: str) -> str:
        type = vector_type(self.element, self.lanes)
        if "f" in self.element:
            return code.value(
                f"llvm.intr.fmuladd(%{a}, %{b}, %{sum}) : ({type}, {type}, {type}) -> {type}"
            )
        return code.op("arith.addi", type, sum, code.op("arith.muli", type, a, b))
