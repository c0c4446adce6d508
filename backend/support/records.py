"""The support functions that work on the records of a stream's states, for Python and C alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...core.limits import MAX_TENSOR_BYTES
from ...core.polynomial import Poly
from ...core.signature import Dimension, Record, Word
from ..kernels.emit.code import FRAME
from .blocks import BYTES, IS_MAPPED, push, spare, unlink
from .frame_code import THE_FRAME, WORD, SupportFunction

_SMALL_WINDOW = 16 * 1024
"""A window's old buffer is kept for the next move up to this size. Above it, memory counts."""
_NEXT = {
    Record.POINTER: Record.NEXT_POINTER,
    Record.START: Record.NEXT_START,
    Record.CAPACITY: Record.NEXT_CAPACITY,
}


class StateBlocks(NamedTuple):
    """A state as `outer` by `length` blocks of `inner` bytes. Without an axis, it is one block."""

    outer: Poly
    length: Poly
    inner: Poly


class RecordFunction(SupportFunction):
    """A support function that knows how a record describes its state's memory."""

    def blocks(self, record: Poly, size: Dimension, axis: Poly | None = None) -> StateBlocks:
        """The state as blocks along `axis`, which by default is that of its window."""
        axis = self[record + Record.AXIS] if axis is None else axis

        def include(d: Poly, products: list[str]) -> Sequence[str]:
            extent = self[record + Record.DIMENSIONS + d * len(Dimension) + size]
            tests = (self.compare(d, predicate, axis) for predicate in ("slt", "eq", "sgt"))
            factors = (self.select(test, extent, 1) for test in tests)
            return [self.times(Poly.of(a), b) for a, b in zip(products, factors, strict=True)]

        start = [(self.integer(n), "i64") for n in (1, 1, self[record + Record.ITEM_BYTES])]
        return StateBlocks(
            *map(Poly.of, self.fold(0, self[record + Record.RANK], 1, start, include))
        )

    def times(self, a: Poly, b: Poly) -> str:
        """It stops just above the largest size of a tensor, which no allocation is granted."""
        wide = [self.convert("zext", self.integer(each), "i64", "i128") for each in (a, b)]
        most = self.convert("zext", self.integer(MAX_TENSOR_BYTES + 1), "i64", "i128")
        product = self.op("mul", "i128", *wide)
        least = self.intrinsic("umin", "i128", (product, "i128"), (most, "i128"))
        return self.convert("trunc", least, "i128", "i64")

    def allocate(self, record: Poly, size: Dimension) -> tuple[Poly, Poly]:
        """A block with the record's next capacity, or 0, and its bytes."""
        outer, _, inner = self.blocks(record, size)
        lines = Poly.of(self.times(outer, self[record + Record.NEXT_CAPACITY]))
        count = Poly.of(self.times(lines, inner))
        return self.ask("abut_allocate_state", THE_FRAME, count), count

    @contextmanager
    def runs(self, record: Poly) -> Iterator[tuple[Poly, Poly, Poly]]:
        """The address of each contiguous run, its place in a row-major array, and its bytes."""
        outer, length, inner = self.blocks(record, Dimension.SIZE)
        is_first = self.compare(self[record + Record.IS_AXIS_FIRST], "ne", 0)
        across = self.select(is_first, 1, self[record + Record.CAPACITY])
        along, step = self.select(is_first, outer, 1), self.select(is_first, 1, length)
        start, pointer = self[record + Record.START], self[record + Record.POINTER]
        with self.loop(0, outer) as row, self.loop(0, length, step) as at:
            stored = (row * across + (start + at) * along) * inner
            yield pointer + stored, (row * length + at) * inner, step * inner

    def ready(self, record: Poly) -> Poly:
        """Allocates the next value for its sizes, with room if it is a window. 0 if it cannot."""
        length = self.blocks(record, Dimension.NEXT_SIZE).length
        is_window = self.compare(self[record + Record.AXIS], "sge", 0)
        self[record + Record.NEXT_CAPACITY] = self.select(is_window, length * 2 + 1, 1)
        block, _ = self.allocate(record, Dimension.NEXT_SIZE)
        self[record + Record.NEXT_POINTER], self[record + Record.NEXT_START] = block, 0
        return block

    def has_parts(self, record: Poly) -> str:
        """Whether a declared state is stored in parts."""
        return self.compare(self[record + Record.NEXT_PART], "ne", 0)

    def keep_as_next(self, record: Poly) -> None:
        """Makes the next value the same as the state."""
        for now, following in _NEXT.items():
            self[record + following] = self[record + now]
        with self.dimensions(record) as (_, words):
            self[words + Dimension.NEXT_SIZE] = self[words + Dimension.SIZE]

    def end_step(self) -> None:
        self.call("abut_release", THE_FRAME)
        for word in (Word.LOG, Word.LOG_BYTES, Word.LOG_CAPACITY, Word.LENDER):
            self[word] = 0


def _advance() -> str:
    """Makes the next value the state. It frees nothing, so that it takes next to no time."""
    f = RecordFunction("abut_advance", FRAME, "record")
    (record,) = f.parameters
    old, new = f[record + Record.POINTER], f[record + Record.NEXT_POINTER]
    was_set = f.compare(f[record + Record.IS_SET], "ne", 0)
    with f.when(f.compare(f.select(was_set, old, 0), "ne", new)):
        unlink(f, new)
        with f.when(was_set):
            most = f.select(f.compare(f[record + Record.AXIS], "sge", 0), _SMALL_WINDOW, -1)
            is_plain = f.compare(f.peek(old + IS_MAPPED), "eq", 0)
            stays = f.all_of(is_plain, f.compare(f.peek(old + BYTES), "ule", most))
            push(f, f.select(stays, spare(f, Word.IDLE), spare(f, Word.SPENT)), old)
    for now, following in _NEXT.items():
        f[record + now] = f[record + following]
    f[record + Record.IS_SET] = 1
    with f.dimensions(record) as (_, words):
        f[words + Dimension.SIZE] = f[words + Dimension.NEXT_SIZE]
    return f.finished()


def _begin() -> str:
    """Readies the states for a step. One that is not set gets zeros, for this step only."""
    f = RecordFunction("abut_begin", FRAME)
    f.call("abut_trim", spare(f, Word.SPENT), 0, -1)
    with f.records() as record:
        failure = f[record + Record.FAILURE]
        with f.when(f.compare(f[record + Record.IS_SET], "eq", 0)):
            with f.dimensions(record) as (d, words):
                source = f[words + Dimension.DEFAULT_WORD]
                with f.leaving_if(f.compare(source, "slt", 0)):
                    f.call("abut_fail", THE_FRAME, failure, d, 0, 0, 0)
                f[words + Dimension.SIZE] = f[source] + f[words + Dimension.DEFAULT_CONSTANT]
            length = f.blocks(record, Dimension.SIZE).length
            f[record + Record.CAPACITY] = f[record + Record.NEXT_CAPACITY] = length
            block, size = f.allocate(record, Dimension.SIZE)
            with f.leaving_if(f.compare(block, "eq", 0)):
                f.call("abut_fail", THE_FRAME, failure + 1, size, 0, 0, 0)
            # Mapped pages are zeros already, and take no memory until they are used.
            with f.when(f.compare(f.peek(block + IS_MAPPED), "eq", 0)):
                f.clear(block, size)
            f[record + Record.POINTER] = block
        block = f[record + Record.POINTER]
        with f.leaving_if(f.compare(f.ask("abut_own", block), "eq", 0)):
            f.call("abut_fail", THE_FRAME, failure + 1, f.peek(block + BYTES), 0, 0, 0)
    return f.finished()


def _commit() -> str:
    """Ends a step that went well. Until then, its caller can still undo it."""
    f = RecordFunction("abut_commit", FRAME)
    with f.records() as record:
        f.call("abut_advance", THE_FRAME, record)
    f.end_step()
    return f.finished()


def _save() -> str:
    """Logs bytes that are about to be overwritten, and then their address and their count.

    It gives 0 if there is no memory for that.
    """
    f = RecordFunction("abut_save", FRAME, "record", "address", "count")
    record, address, count = f.parameters
    pointer, used = f[record + Record.POINTER], f[Word.LOG_BYTES]
    # What lies in a buffer that this step has made is no part of the old state.
    f.leave_if(f.compare(address - pointer, "uge", f.peek(pointer + BYTES)), 1)
    needed = used + count + 2 * WORD
    with f.when(f.compare(needed, "ugt", f[Word.LOG_CAPACITY])):
        larger = f.ask("abut_allocate", THE_FRAME, needed * 2)
        f.leave_if(f.compare(larger, "eq", 0), 0)
        with f.when(f.compare(old := f[Word.LOG], "ne", 0)):
            f.copy(larger, old, used)
            f.call("abut_free", THE_FRAME, old)
        f[Word.LOG], f[Word.LOG_CAPACITY] = larger, f.peek(larger + BYTES)
    end = f[Word.LOG] + needed
    f.copy(end - 2 * WORD - count, address, count)
    f.poke(end - 2 * WORD, address)
    f.poke(end - WORD, count)
    f[Word.LOG_BYTES] = needed
    return f.finished(1)


def _undo() -> str:
    """Ends a step that is not to count: puts the logged bytes back, the last first."""
    f = RecordFunction("abut_undo", FRAME)
    with f.until_zero(f[Word.LOG_BYTES]) as used:
        end = f[Word.LOG] + used[0]
        count, address = f.peek(end - WORD), f.peek(end - 2 * WORD)
        f.copy(address, end - 2 * WORD - count, count)
        used[0] -= count + 2 * WORD
    f.end_step()
    return f.finished()


def _forget() -> str:
    """Frees all that a frame holds, with its states."""
    f = RecordFunction("abut_forget", FRAME)
    with f.records() as record, f.when(f.compare(f[record + Record.IS_SET], "ne", 0)):
        f.call("abut_discard", f[record + Record.POINTER])
    f.call("abut_close", THE_FRAME)
    return f.finished()


def _extents() -> str:
    """An extent that only the first step will tell is 0."""
    f = RecordFunction("abut_state_extents", FRAME, "record", "extents")
    record, extents = f.parameters
    f.call("abut_read_parts", THE_FRAME, record)
    is_set = f.compare(f[record + Record.IS_SET], "ne", 0)
    with f.dimensions(record) as (d, words):
        size = f.select(is_set, f[words + Dimension.SIZE], f[words + Dimension.DEFAULT_CONSTANT])
        f.poke(extents + d * WORD, size)
    return f.finished()


def _get() -> str:
    """Copies a state to a row-major array."""
    f = RecordFunction("abut_state_get", FRAME, "record", "data")
    record, data = f.parameters
    f.call("abut_read_parts", THE_FRAME, record)
    with f.leaving_if(f.compare(f[record + Record.IS_SET], "eq", 0)):
        f.clear(data, Poly.product(f.blocks(record, Dimension.DEFAULT_CONSTANT)))
    with f.leaving_if(f.has_parts(record)):
        f.call("abut_copy_parts", THE_FRAME, record, data, 0)
    with f.runs(record) as (stored, place, count):
        f.copy(data + place, stored, count)
    return f.finished()


def _set() -> str:
    """Copies a row-major array of these extents to a state. It gives 0 if there is no memory."""
    f = RecordFunction("abut_state_set", FRAME, "record", "data", "extents")
    record, data, extents = f.parameters
    with f.dimensions(record) as (d, words):
        f[words + Dimension.NEXT_SIZE] = f.peek(extents + d * WORD)
    with f.leaving_if(f.has_parts(record), 1):
        with f.leaving_if(f.compare(f.ask("abut_ready_parts", THE_FRAME, record), "eq", 0), 0):
            f.call("abut_release", THE_FRAME)
        f.call("abut_copy_parts", THE_FRAME, record, data, 1)
        f.call("abut_tidy", THE_FRAME)
    f.leave_if(f.compare(f.ready(record), "eq", 0), 0)
    f.call("abut_advance", THE_FRAME, record)
    with f.runs(record) as (stored, place, count):
        f.copy(stored, data + place, count)
    f.call("abut_tidy", THE_FRAME)
    return f.finished(1)


def record_functions() -> list[str]:
    writers = (_advance, _begin, _commit, _save, _undo, _forget, _extents, _get, _set)
    return [write() for write in writers]
