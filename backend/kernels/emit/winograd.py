"""The routines of Winograd's method. Their parameters are named in `steps`."""

from __future__ import annotations

from ....core.polynomial import Poly
from ..ir.expressions import number
from ..schedule.steps import OutlierTest, WinogradInput, WinogradOutput
from .code import Code, vector_type
from .vectors import broadcast

_ROWS, _COLUMNS, _CHANNELS, _PITCH = map(Poly.of, ("rows", "columns", "channels", "pitch"))
_OUTLIER_RATIO = 1024
"""The transforms mix neighbouring pixels, so a pixel loses ten bits beside one this much larger."""
_NEAR_OVERFLOW = 2.0**100


def _bits(size: float) -> int:
    """Sizes are compared by their bits, which puts infinities and NaN above all others."""
    return number(size, "f32").bits


def test_for_outliers(routine: OutlierTest, code: Code) -> None:
    lanes, type = routine.lanes, vector_type("i32", routine.lanes)
    row_stride, column_stride = Poly.of("row_stride"), Poly.of("column_stride")
    zeros = [(code.constant(0, "i32", lanes), type)]

    def sizes_at(offset: Poly) -> str:
        value = code.load(code.pointer("source", offset, "f32"), type, 4)
        return code.op("and", type, value, code.constant(2**31 - 1, "i32", lanes))

    def greatest(start: Poly, count: Poly, known: str) -> list[str]:
        def step(at: Poly, now: list[str]) -> list[str]:
            return [code.intrinsic("smax", type, (now[0], type), (sizes_at(start + at), type))]

        return code.fold(0, count, lanes, [(known, type)], step)

    def of_all_lanes(sizes: str) -> Poly:
        size = code.intrinsic("vector.reduce.smax", "i32", (sizes, type))
        return Poly.of(code.convert("zext", size, "i32", "i64"))

    # The pixels of a row are one run, unless other channels lie between them.
    is_dense = code.compare(column_stride, "eq", _CHANNELS)
    runs = code.select(is_dense, 1, _COLUMNS + 2)
    run = code.select(is_dense, (_COLUMNS + 2) * _CHANNELS, _CHANNELS)

    def greatest_in_row(y: Poly, known: list[str]) -> list[str]:
        def step(x: Poly, now: list[str]) -> list[str]:
            return greatest(y * row_stride + x * column_stride, run, now[0])

        return code.fold(0, runs, 1, [(known[0], type)], step)

    top = of_all_lanes(code.fold(0, _ROWS + 2, 1, zeros, greatest_in_row)[0])
    least = Poly.of(code.integer(top - _bits(_OUTLIER_RATIO) + _bits(1)))
    limit = broadcast(code, code.convert("trunc", code.integer(least), "i64", "i32"), "i32", lanes)
    is_extreme = code.compare(top, "sge", _bits(_NEAR_OVERFLOW))
    code.store(code.integer(code.select(is_extreme, 1, 0)), "verdict", "i64")
    with code.loop(0, _ROWS + 2) as y, code.loop(0, _COLUMNS + 2) as x:
        pixel = y * row_stride + x * column_stride
        # The first channels of a pixel nearly always settle it.
        are_small = code.op('icmp "slt"', type, sizes_at(pixel), limit)
        flags = (are_small, vector_type("i1", lanes))
        with code.when(code.intrinsic("vector.reduce.and", "i1", flags)):
            size = of_all_lanes(greatest(pixel, _CHANNELS, zeros[0][0])[0])
            # Zeros are mostly padding, beside which only a value past a million is out of place.
            size = code.select(code.compare(size, "eq", 0), _bits(_OUTLIER_RATIO), size)
            with code.when(code.compare(size, "slt", least)):
                code.store(code.integer(1), "verdict", "i64")


def transform_input(routine: WinogradInput, code: Code) -> None:
    type = vector_type("f32", routine.lanes)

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
        target = code.pointer("target", (y * across + x) * _CHANNELS, "f32")
        with code.loop(0, _CHANNELS, routine.lanes) as channel:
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


def transform_output(routine: WinogradOutput, code: Code) -> None:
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
