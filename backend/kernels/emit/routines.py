"""The routines that move whole tiles. Their parameters are named in `steps`."""

from __future__ import annotations

from collections.abc import Sequence

from ....core.polynomial import ZERO, Poly
from ....core.signature import CACHE_LINE
from ..schedule.steps import StreamingCopy, Transpose
from ..schedule.sweeps import TRANSPOSE_BLOCK
from .code import POINTER, Code, vector_type
from .vectors import shuffle

_ROWS, _COLUMNS = map(Poly.of, ("rows", "columns"))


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


def _stream_state(code: Code, source: str) -> list[str]:
    """Where it keeps how many bytes wait, and the address at which they end."""
    return [code.pointer(source, at - StreamingCopy.HEADER, "i8") for at in (0, 8)]


def start_stream(code: Code, source: str) -> None:
    for place in _stream_state(code, source):
        code.store(code.integer(0), place, "i64")


def stream(code: Code) -> None:
    """A null target without bytes ends the stream."""
    state, count = _stream_state(code, "source"), Poly.of("bytes")
    waiting, expected = (Poly.of(code.load(place, "i64")) for place in state)
    target = Poly.of(code.convert("ptrtoint", "target", POINTER, "i64"))
    with code.when(code.compare(target, "ne", expected)):
        _copy_past_the_cache(code, -waiting, expected - waiting, waiting)
    before = code.select(code.compare(target, "eq", expected), waiting, 0)
    left = code.minimum(code.remainder(target + count, CACHE_LINE), before + count)
    _copy_past_the_cache(code, -before, target - before, before + count - left)
    with code.when(code.compare(left, "sgt", 0)):
        line = vector_type("i32", CACHE_LINE // 4)
        last = code.load(code.pointer("source", count - CACHE_LINE, "i8"), line, 1)
        code.store(last, code.pointer("source", -CACHE_LINE, "i8"), line, CACHE_LINE)
    for place, value in zip(state, (left, target + count), strict=True):
        code.store(code.integer(value), place, "i64")


def _copy_past_the_cache(code: Code, start: Poly, address: Poly, total: Poly) -> None:
    source, done = code.pointer("source", start, "i8"), ZERO
    target = code.convert("inttoptr", code.integer(address), "i64", POINTER)
    line = vector_type("i32", CACHE_LINE // 4)
    # Each width copies up to the alignment of the next wider one, and then back down to the end.
    for width, wider in ((1, 4), (4, CACHE_LINE), (CACHE_LINE, 1), (4, 1), (1, 1)):
        left = total - done
        amount = left - code.remainder(left, width)
        if wider > width:
            amount = code.minimum(amount, code.remainder(-(address + done), wider))
        type = {1: "i8", 4: "i32"}.get(width, line)
        with code.loop(done, done + amount, width) as at:
            value = code.load(code.pointer(source, at, "i8"), type, 1)
            flags = f"alignment = {width}" + (", nontemporal" if width > 1 else "")
            place = code.pointer(target, at, "i8")
            code.line(f"llvm.store %{value}, %{place} {{{flags}}} : {type}, {POINTER}")
        done = Poly.of(code.integer(done + amount))
