"""The support functions that edit a stream between its steps, for Python and C alike.

Each reports an `EditFailure` as a step reports a failed check, and has then changed nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from ...core.polynomial import Poly
from ...core.signature import Dimension, EditFailure, Record, Word
from ..kernels.emit.code import FRAME, Integer, padded
from .blocks import unlink
from .frame_code import THE_FRAME, WORD
from .records import RecordFunction

_FIRST = Record.DIMENSIONS
"""Where the words of the first dimension start in a record."""


class _RowRuns(NamedTuple):
    """Each row is `number` runs of `bytes`. The strides and the offset are in bytes too."""

    number: Poly
    bytes: Poly
    offset: Poly
    row_stride: Poly
    run_stride: Poly


class _Edit(RecordFunction):
    def __init__(self, name: str, *parameters: str):
        super().__init__(name, FRAME, *parameters)
        self[Word.STATUS] = 0

    def refuse(self, condition: str, failure: EditFailure, *shown: Integer) -> None:
        with self.leaving_if(condition):
            report = [self.integer(each) for each in (int(failure), *shown)]
            self.call("abut_fail", THE_FRAME, *padded(report))
            self.call("abut_close", THE_FRAME)

    def granted(self, answer: Poly) -> Poly:
        """The answer of a function that gives 0 if there is no memory."""
        self.refuse(self.compare(answer, "eq", 0), EditFailure.NO_MEMORY)
        return answer

    def holds(self, word: Poly) -> str:
        return self.compare(self[word], "ne", 0)

    @contextmanager
    def growing(self) -> Iterator[tuple[Poly, Poly, Poly]]:
        """The record, the number and the first word of each dimension that grows."""
        with (
            self.records() as record,
            self.dimensions(record) as (d, words),
            self.when(self.holds(words + Dimension.GROWS)),
        ):
            yield record, d, words

    @contextmanager
    def with_rows(self) -> Iterator[Poly]:
        """The record of each state that is set and has rows."""
        with self.records() as record:
            conditions = self.holds(record + Record.HAS_ROWS), self.holds(record + Record.IS_SET)
            with self.when(self.all_of(*conditions)):
                yield record

    def row_runs(self, record: Poly, rows: Poly) -> _RowRuns:
        """Where the rows of a state lie, in a block that is laid out for `rows` of them."""
        outer, length, inner = self.blocks(record, Dimension.SIZE)
        axis, old = self[record + Record.AXIS], self.maximum(self[record + _FIRST], 1)
        start, line = self[record + Record.START], self[record + Record.CAPACITY] * inner
        lines = self.quotient(outer, old)
        flat = self.select(self.compare(axis, "eq", 0), inner, self.quotient(inner, old))
        across, step = lines * inner, rows * lines * inner
        layouts = zip(
            (1, flat, start * inner, flat, 0),
            (lines, length * inner, start * inner, lines * line, line),
            (length, across, start * step, across, step),
            strict=True,
        )
        is_flat, is_first = self.compare(axis, "sle", 0), self.holds(record + Record.IS_AXIS_FIRST)
        return _RowRuns(
            *(self.select(is_flat, a, self.select(is_first, c, b)) for a, b, c in layouts)
        )

    def copy_row(
        self, runs: _RowRuns, target: tuple[Poly, Poly], source: tuple[Poly, Poly]
    ) -> None:
        """Each side is the address of the row's first run, and the stride of its runs."""
        with self.loop(0, runs.number) as i:
            self.copy(target[0] + i * target[1], source[0] + i * source[1], runs.bytes)


def _truncate() -> str:
    """Keeps the first `length` positions of each dimension that grows."""
    f = _Edit("abut_truncate", "length")
    (length,), longest = f.parameters, f.variable(-1)
    with f.growing() as (record, _, words):
        size = f.select(f.holds(record + Record.IS_SET), f[words + Dimension.SIZE], 0)
        f.poke(longest, f.maximum(f.peek(longest), size))
        with f.when(
            f.all_of(f.compare(f[record + Record.AXIS], "slt", 0), f.compare(size, "ne", 0))
        ):
            f.granted(f.ask("abut_own", f[record + Record.POINTER]))
    most = f.peek(longest)
    f.refuse(f.compare(most, "slt", 0), EditFailure.NOTHING_GROWS)
    f.refuse(f.compare(length, "ugt", most), EditFailure.TOO_LONG, length, most)
    with f.growing() as (record, d, words):
        is_longer = f.compare(f[words + Dimension.SIZE], "sgt", length)
        with f.when(f.all_of(f.holds(record + Record.IS_SET), is_longer)):
            # A state that is no window is contiguous, so what it keeps has to close up.
            with f.when(f.compare(f[record + Record.AXIS], "slt", 0)):
                outer, old, inner = f.blocks(record, Dimension.SIZE, d)
                data, kept = f[record + Record.POINTER], length * inner
                with f.loop(1, outer) as i:
                    f.copy(data + i * kept, data + i * old * inner, kept, may_overlap=True)
            f[words + Dimension.SIZE] = length
    return f.finished()


class _Selection(_Edit):
    """Makes row `rows[i]` of each state its row `i`."""

    def __init__(self) -> None:
        super().__init__("abut_select", "rows", "count")
        self.rows, self.count = self.parameters

    def text(self) -> str:
        self._check()
        self._ready_packed()
        scratch = self._reserve()
        with self._packed() as record:
            self.call("abut_copy_parts", THE_FRAME, record, self[record + Record.NEXT_POINTER], 1)
        with self.with_rows() as record:
            is_new = self.compare(
                self[record + Record.NEXT_POINTER], "ne", self[record + Record.POINTER]
            )
            with self.when(is_new):
                self._gather(record)
            with self.when(
                self.compare(
                    self[record + Record.NEXT_POINTER], "eq", self[record + Record.POINTER]
                )
            ):
                self._permute(record, scratch)
            self.call("abut_advance", THE_FRAME, record)
        self.call("abut_close", THE_FRAME)
        return self.finished()

    def _source(self, row: Poly) -> Poly:
        return self.peek(self.rows + row * WORD)

    def _declared(self) -> AbstractContextManager[Poly]:
        return self.records(Word.DECLARED_STATES, Record.NEXT_DECLARED)

    @contextmanager
    def _packed(self) -> Iterator[Poly]:
        """Each declared state whose rows change, and are not the rows of its parts."""
        moved = self.variable(0)
        with self.loop(0, self.count) as i, self.when(self.compare(self._source(i), "ne", i)):
            self.poke(moved, 1)
        with self._declared() as record, self.when(self.has_parts(record)):
            is_other = self.compare(
                self[self[record + Record.NEXT_PART] + Record.HAS_ROWS], "eq", 0
            )
            size = self.select(self.compare(self.peek(moved), "eq", 0), self[record + _FIRST], -1)
            conditions = (self.holds(record + each) for each in (Record.HAS_ROWS, Record.IS_SET))
            with self.when(
                self.all_of(*conditions, is_other, self.compare(size, "ne", self.count))
            ):
                yield record

    def _ready_packed(self) -> None:
        """Gathers the rows of such a state in its declared form, and allocates its new parts."""
        with self._packed() as record:
            _, size, row = self.blocks(record, Dimension.SIZE, Poly.of(0))
            old, new = (
                self.granted(self.ask("abut_allocate", THE_FRAME, Poly.of(self.times(n, row))))
                for n in (size, self.count)
            )
            self.call("abut_copy_parts", THE_FRAME, record, old, 0)
            with self.loop(0, self.count) as i:
                self.copy(new + i * row, old + self._source(i) * row, row)
            self.keep_as_next(record)
            self[record + _FIRST + Dimension.NEXT_SIZE] = self.count
            self[record + Record.NEXT_POINTER] = new
            self.granted(self.ask("abut_ready_parts", THE_FRAME, record))

    def _check(self) -> None:
        with self._declared() as record, self.when(self.holds(record + Record.HAS_ROWS)):
            self.call("abut_read_parts", THE_FRAME, record)
            fixed = self[record + _FIRST + Dimension.STATIC_SIZE]
            is_fixed, is_set = self.compare(fixed, "sge", 0), self.holds(record + Record.IS_SET)
            differs = self.all_of(is_fixed, self.compare(self.count, "ne", fixed))
            self.refuse(differs, EditFailure.FIXED_ROWS, self.count, fixed)
            size = self.select(is_set, self[record + _FIRST], fixed)
            # A state whose rows the first step will tell has the size -1, which any row is below.
            with self.loop(0, self.count) as i:
                row = self._source(i)
                is_outside = self.compare(
                    row, "uge", self.select(self.compare(row, "slt", 0), 0, size)
                )
                self.refuse(is_outside, EditFailure.NO_SUCH_ROW, row, self.maximum(size, 0))

    def _is_overwritten(self, row: Poly) -> str:
        """Whether the source of a row has changed by the row's turn, as they move in order."""
        source = self._source(row)
        own = self._source(self.minimum(source, row))
        return self.all_of(self.compare(source, "slt", row), self.compare(own, "ne", source))

    def _reserve(self) -> Poly:
        """Allocates all that is needed, and gives the scratch for the rows that must be saved."""
        saved, widest = self.variable(0), self.variable(0)
        with self.loop(0, self.count) as i:
            self.poke(saved, self.peek(saved) + self.select(self._is_overwritten(i), 1, 0))
        with self.with_rows() as record:
            self.keep_as_next(record)
            self[record + _FIRST + Dimension.NEXT_SIZE] = self.count
            old, is_first = self[record + _FIRST], self.holds(record + Record.IS_AXIS_FIRST)
            room = self.select(self.all_of(is_first, self.compare(self.count, "ne", old)), -1, old)
            with self.when(self.compare(self.count, "sgt", room)):
                with self.when(self.compare(self[record + Record.AXIS], "eq", 0)):
                    longer = self[record + Record.START] + self.count * 2 + 1
                    self[record + Record.NEXT_CAPACITY] = longer
                block, _ = self.allocate(record, Dimension.NEXT_SIZE)
                self[record + Record.NEXT_POINTER] = self.granted(block)
            with self.when(self.compare(self.count, "sle", room)):
                self.granted(self.ask("abut_own", self[record + Record.POINTER]))
                runs = self.row_runs(record, old)
                self.poke(widest, self.maximum(self.peek(widest), runs.number * runs.bytes))
        size = self.peek(saved) * self.peek(widest)
        return self.granted(self.ask("abut_allocate", THE_FRAME, size))

    def _gather(self, record: Poly) -> None:
        old, new = self.row_runs(record, self[record + _FIRST]), self.row_runs(record, self.count)
        source = self[record + Record.POINTER] + old.offset
        target = self[record + Record.NEXT_POINTER] + new.offset
        with self.loop(0, self.count) as i:
            row = source + self._source(i) * old.row_stride
            self.copy_row(old, (target + i * new.row_stride, new.run_stride), (row, old.run_stride))

    def _permute(self, record: Poly, scratch: Poly) -> None:
        runs = self.row_runs(record, self[record + _FIRST])

        def row(number: Poly) -> tuple[Poly, Poly]:
            first = self[record + Record.POINTER] + runs.offset + number * runs.row_stride
            return first, runs.run_stride

        def next_saved(cursor: Poly) -> tuple[Poly, Poly]:
            self.poke(cursor, (place := self.peek(cursor)) + runs.number * runs.bytes)
            return place, runs.bytes

        written, read = self.variable(scratch), self.variable(scratch)
        with self.loop(0, self.count) as i, self.when(self._is_overwritten(i)):
            self.copy_row(runs, next_saved(written), row(self._source(i)))
        with self.loop(0, self.count) as i, self.when(self.compare(self._source(i), "ne", i)):
            source = self.choose(
                self._is_overwritten(i),
                ["i64", "i64"],
                lambda: list(map(self.integer, next_saved(read))),
                lambda: list(map(self.integer, row(self._source(i)))),
            )
            self.copy_row(runs, row(i), (Poly.of(source[0]), Poly.of(source[1])))


def _fork() -> str:
    """Makes `other` a frame of `words` words that has the same states, as its own."""
    f = _Edit("abut_fork", "other", "words")
    other, words = f.parameters
    f.copy(other, f.address(FRAME), words * WORD)
    with f.records() as record:
        f.poke(other + (record + Record.IS_SET) * WORD, 0)
    with f.records() as record, f.when(f.holds(record + Record.IS_SET)):
        old = f[record + Record.POINTER]
        twin = f.variable(f.ask("abut_share", old))
        with f.when(f.compare(f.peek(twin), "eq", 0)):
            f.keep_as_next(record)
            copy = f.granted(f.allocate(record, Dimension.SIZE)[0])
            unlink(f, copy)
            with f.runs(record) as (stored, _, count):
                f.copy(copy + stored - old, stored, count)
            f.poke(twin, copy)
            # If the copy can be shared, the stream moves there too, and its next fork is free.
            with f.when(f.compare(shared := f.ask("abut_share", copy), "ne", 0)):
                f[record + Record.POINTER] = shared
                f.call("abut_discard", old)
        f.poke(other + (record + Record.POINTER) * WORD, f.peek(twin))
        f.poke(other + (record + Record.IS_SET) * WORD, 1)
    return f.finished()


def edit_functions() -> list[str]:
    return [_truncate(), _Selection().text(), _fork()]
