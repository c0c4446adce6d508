"""The routines that move and transform whole tiles. Their parameters are named in `steps`."""

from __future__ import annotations

from collections.abc import Sequence

from ....core.polynomial import ZERO, Poly
from ....core.signature import CACHE_LINE
from ..schedule.steps import Transpose, WinogradInput, WinogradOutput
from ..schedule.sweeps import TRANSPOSE_BLOCK
from .code import POINTER, Code, vector_type
from .vectors import shuffle

_ROWS, _COLUMNS, _PITCH = map(Poly.of, ("rows", "columns", "pitch"))


def transpose(routine: Transpose, code: Code) -> None:
    n, size = TRANSPOSE_BLOCK, routine.item_bytes
    raw = {1: "i8", 2: "i16", 4: "f32", 8: "f64"}[size]

    def places(row: Poly, column: Poly) -> tuple[str, str]:
        source = code.pointer("source", row * Poly.of("source_pitch") + column, raw)
        return source, code.pointer("target", column * Poly.of("target_pitch") + row, raw)

    def mix(a: str, b: str, picked: Sequence[int], start: int) -> str:
        """The same four lanes of each half."""
        return shuffle(code, a, b, [start + i + half for half in (0, 4) for i in picked], raw, n)

    def block(row: Poly, column: Poly) -> None:
        # Half rows are paired first, so that no later shuffle crosses the middle of a vector.
        type, half = vector_type(raw, n // 2), n // 2
        for side in (0, half):
            halves = [code.load(places(row + i, column + side)[0], type, size) for i in range(n)]
            rows = [
                shuffle(code, halves[i], halves[i + half], range(n), raw, half) for i in range(half)
            ]
            pairs = [mix(rows[i], rows[i + 1], (0, 8, 1, 9), k) for k in (0, 2) for i in (0, 2)]
            for j in range(half):
                whole = mix(pairs[j // 2 * 2], pairs[j // 2 * 2 + 1], (0, 1, 8, 9), j % 2 * 2)
                code.store(whole, places(row, column + side + j)[1], vector_type(raw, n), size)

    fits = code.compare(code.minimum(_ROWS, _COLUMNS), "sge", n)
    # The last block of each direction overlaps the one before.
    with code.when(fits), code.loop(0, _ROWS, n) as row, code.loop(0, _COLUMNS, n) as column:
        block(*(code.minimum(at, end - n) for at, end in ((row, _ROWS), (column, _COLUMNS))))
    with code.loop(0, code.select(fits, ZERO, _ROWS)) as row, code.loop(0, _COLUMNS) as column:
        source, target = places(row, column)
        code.store(code.load(source, raw, size), target, raw, size)


def stream(code: Code) -> None:
    done, total = ZERO, Poly.of("bytes")
    address = Poly.of(code.convert("ptrtoint", "target", POINTER, "i64"))
    line = vector_type("i32", CACHE_LINE // 4)
    # Each width copies up to the alignment of the next wider one, and then back down to the end.
    for width, wider in ((1, 4), (4, CACHE_LINE), (CACHE_LINE, 1), (4, 1), (1, 1)):
        left = total - done
        amount = left - code.remainder(left, width)
        if wider > width:
            amount = code.minimum(amount, code.remainder(-(address + done), wider))
        type = {1: "i8", 4: "i32"}.get(width, line)
        with code.loop(done, done + amount, width) as at:
            value = code.load(code.pointer("source", at, "i8"), type, 1)
            flags = f"alignment = {width}" + (", nontemporal" if width > 1 else "")
            target = code.pointer("target", at, "i8")
            code.line(f"llvm.store %{value}, %{target} {{{flags}}} : {type}, {POINTER}")
        done = Poly.of(code.integer(done + amount))


def winograd_input(routine: WinogradInput, code: Code) -> None:
    type, channels = vector_type("f32", routine.lanes), Poly.of("channels")

    def spread(a: str, b: str, c: str, d: str) -> list[str]:
        steps = ("fsub", a, c), ("fadd", b, c), ("fsub", c, b), ("fsub", b, d)
        return [code.op(name, type, x, y) for name, x, y in steps]

    def offsets(first: Poly, extent: Poly, stride: str) -> list[Poly]:
        """Past an odd extent it repeats the last line, which only an unused output depends on."""
        lines = [first, first + 1, first + 2, code.minimum(first + 3, extent + 1)]
        return [Poly.of(code.integer(line * Poly.of(stride))) for line in lines]

    across = code.ceiling(_COLUMNS, 2)
    with code.loop(0, code.ceiling(_ROWS, 2)) as y, code.loop(0, across) as x:
        rows = [code.pointer("source", at, "f32") for at in offsets(y * 2, _ROWS, "row_stride")]
        columns = offsets(x * 2, _COLUMNS, "column_stride")
        target = code.pointer("target", (y * across + x) * channels, "f32")
        with code.loop(0, channels, routine.lanes) as channel:
            patch = [
                spread(
                    *(code.load(code.pointer(row, at + channel, "f32"), type, 4) for row in rows)
                )
                for at in columns
            ]
            place = code.pointer(target, channel, "f32")
            for value in (value for line in zip(*patch, strict=True) for value in spread(*line)):
                code.store(value, place, type, 4)
                place = code.pointer(place, _PITCH, "f32")


def winograd_output(routine: WinogradOutput, code: Code) -> None:
    type, width = vector_type("f32", routine.lanes), routine.width

    def gather(a: str, b: str, c: str, d: str) -> list[str]:
        first = code.op("fadd", type, code.op("fadd", type, a, b), c)
        return [first, code.op("fsub", type, code.op("fsub", type, b, c), d)]

    across, row_stride = code.ceiling(_COLUMNS, 2), Poly.of("row_stride")
    with (
        code.loop(0, code.ceiling(_ROWS, 2)) as y,
        code.loop(0, across) as x,
        code.loop(0, width, routine.lanes) as lane,
    ):
        source = code.pointer("source", (y * across + x) * width + lane, "f32")
        sums = [
            code.load(code.pointer(source, i * routine.pitch, "f32"), type, 4) for i in range(16)
        ]
        lines = [gather(*sums[4 * i : 4 * i + 4]) for i in range(4)]
        for j, column in enumerate(zip(*lines, strict=True)):
            for i, value in enumerate(gather(*column)):
                place = (y * 2 + i) * row_stride + (x * 2 + j) * width + lane
                code.store(value, code.pointer("target", place, "f32"), type, 4)
