"""The support functions that work on the records of a stream's states, for Python and C alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...core.limits import MAX_TENSOR_BYTES
from ...core.polynomial import Poly
from ...core.signature import CACHE_LINE, Dimension, Record, Word
from ..kernels.emit.code import FRAME, POINTER, Integer
from .frame_code import FrameCode

_FRAME = FRAME, POINTER
_WORD = 8
_BLOCK_SIZE = -6 * _WORD
"""Where the header of a heap block holds its size, counted from its data."""
_SMALL_WINDOW = 16 * 1024
"""A window's old buffer is kept for the next move up to this size. Above it, memory counts."""


class StateBlocks(NamedTuple):
    """A state as `outer` by `length` blocks of `inner` bytes. Without an axis, it is one block."""

    outer: Poly
    length: Poly
    inner: Poly


class _SupportFunction(FrameCode):
    """Takes the frame, and then integers."""

    def __init__(self, name: str, *parameters: str):
        super().__init__()
        self._name, self._parameters = name, parameters
        self.parameters = [Poly.of(each) for each in parameters]

    def finished(self, result: Integer | None = None) -> str:
        self.line("llvm.return" if result is None else f"llvm.return %{self.integer(result)} : i64")
        listed = ", ".join([f"%{FRAME}: {POINTER}", *(f"%{n}: i64" for n in self._parameters)])
        return f"llvm.func @{self._name}({listed}){' -> i64' * (result is not None)} {{\n{self}\n}}"

    @contextmanager
    def leaving_if(self, condition: str, result: int | None = None) -> Iterator[None]:
        with self.when(condition):
            yield
            value = "" if result is None else f" %{self.integer(result)} : i64"
            self.line(f"llvm.return{value}\n^{self.name()}:")

    def blocks(self, record: Poly, size: Dimension) -> StateBlocks:
        axis = self[record + Record.AXIS]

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

    def allocate(self, blocks: StateBlocks, capacity: Poly) -> tuple[Poly, Poly]:
        """The address or 0, and the bytes."""
        size = Poly.of(self.times(Poly.of(self.times(blocks.outer, capacity)), blocks.inner))
        return Poly.of(self.call("abut_allocate", _FRAME, size, result="i64")), size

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

    def advance(self, record: Poly) -> None:
        """Makes the next value the state."""
        old, new = self[record + Record.POINTER], self[record + Record.NEXT_POINTER]
        was_set = self.compare(self[record + Record.IS_SET], "ne", 0)
        with self.when(self.compare(self.select(was_set, old, 0), "ne", new)):
            self.call("abut_keep", new)
            is_window = self.compare(self[record + Record.AXIS], "sge", 0)
            with self.when(was_set):
                self.call("abut_drop", _FRAME, old, self.select(is_window, _SMALL_WINDOW, -1))
        self[record + Record.POINTER], self[record + Record.IS_SET] = new, 1
        self[record + Record.START] = self[record + Record.NEXT_START]
        self[record + Record.CAPACITY] = self[record + Record.NEXT_CAPACITY]
        with self.dimensions(record) as (_, words):
            self[words + Dimension.SIZE] = self[words + Dimension.NEXT_SIZE]


def _begin() -> str:
    """Gives zeros to each state that is not set, for this step only."""
    f = _SupportFunction("abut_begin")
    with f.records() as record, f.when(f.compare(f[record + Record.IS_SET], "eq", 0)):
        failure = f[record + Record.FAILURE]
        with f.dimensions(record) as (d, words):
            source = f[words + Dimension.DEFAULT_WORD]
            with f.leaving_if(f.compare(source, "slt", 0)):
                f.call("abut_fail", _FRAME, failure, d, 0, 0, 0)
            f[words + Dimension.SIZE] = f[source] + f[words + Dimension.DEFAULT_CONSTANT]
        blocks = f.blocks(record, Dimension.SIZE)
        address, size = f.allocate(blocks, blocks.length)
        with f.leaving_if(f.compare(address, "eq", 0)):
            f.call("abut_fail", _FRAME, failure + 1, size, 0, 0, 0)
        f.clear(address, size)
        f[record + Record.POINTER], f[record + Record.CAPACITY] = address, blocks.length
    return f.finished()


def _commit() -> str:
    f = _SupportFunction("abut_commit")
    with f.records() as record:
        f.advance(record)
    f[Word.LOG_BYTES] = 0
    return f.finished()


def _save() -> str:
    """Logs bytes that are about to be overwritten, and then their address and their count.

    It gives 0 if there is no memory for that.
    """
    f = _SupportFunction("abut_save", "record", "address", "count")
    record, address, count = f.parameters
    pointer, used = f[record + Record.POINTER], f[Word.LOG_BYTES]
    # What lies in a buffer that this step has made is no part of the old state.
    with f.leaving_if(
        f.compare(address - pointer, "uge", f.peek(pointer + _BLOCK_SIZE) - CACHE_LINE), 1
    ):
        pass
    needed = used + count + 2 * _WORD
    with f.when(f.compare(needed, "ugt", f[Word.LOG_CAPACITY])):
        larger = Poly.of(f.call("abut_allocate", _FRAME, needed * 2, result="i64"))
        with f.leaving_if(f.compare(larger, "eq", 0), 0):
            pass
        f.call("abut_keep", larger)
        with f.when(f.compare(old := f[Word.LOG], "ne", 0)):
            f.copy(larger, old, used)
            f.call("abut_drop", _FRAME, old, 0)
        f[Word.LOG], f[Word.LOG_CAPACITY] = larger, needed * 2
    end = f[Word.LOG] + needed
    f.copy(end - 2 * _WORD - count, address, count)
    f.poke(end - 2 * _WORD, address)
    f.poke(end - _WORD, count)
    f[Word.LOG_BYTES] = needed
    return f.finished(1)


def _undo() -> str:
    """After a failed step, puts the logged bytes back, the last first."""
    f = _SupportFunction("abut_undo")
    with f.until_zero(f[Word.LOG_BYTES]) as used:
        end = f[Word.LOG] + used[0]
        count = f.peek(end - _WORD)
        f.copy(f.peek(end - 2 * _WORD), end - 2 * _WORD - count, count)
        used[0] -= count + 2 * _WORD
    f[Word.LOG_BYTES] = 0
    return f.finished()


def _forget() -> str:
    """Frees the states."""
    f = _SupportFunction("abut_forget")
    with f.records() as record, f.when(f.compare(f[record + Record.IS_SET], "ne", 0)):
        f.call("abut_drop", _FRAME, f[record + Record.POINTER], 0)
        f[record + Record.IS_SET], f[record + Record.START] = 0, 0
    with f.when(f.compare(log := f[Word.LOG], "ne", 0)):
        f.call("abut_drop", _FRAME, log, 0)
    f[Word.LOG], f[Word.LOG_CAPACITY] = 0, 0
    return f.finished()


def _extents() -> str:
    """An extent that only the first step will tell is 0."""
    f = _SupportFunction("abut_state_extents", "record", "extents")
    record, extents = f.parameters
    is_set = f.compare(f[record + Record.IS_SET], "ne", 0)
    with f.dimensions(record) as (d, words):
        size = f.select(is_set, f[words + Dimension.SIZE], f[words + Dimension.DEFAULT_CONSTANT])
        f.poke(extents + d * _WORD, size)
    return f.finished()


def _get() -> str:
    """Copies a state to a row-major array."""
    f = _SupportFunction("abut_state_get", "record", "data")
    record, data = f.parameters
    with f.leaving_if(f.compare(f[record + Record.IS_SET], "eq", 0)):
        f.clear(data, Poly.product(f.blocks(record, Dimension.DEFAULT_CONSTANT)))
    with f.runs(record) as (stored, place, count):
        f.copy(data + place, stored, count)
    return f.finished()


def _set() -> str:
    """Copies a row-major array of these extents to a state. It gives 0 if there is no memory."""
    f = _SupportFunction("abut_state_set", "record", "data", "extents")
    record, data, extents = f.parameters
    with f.dimensions(record) as (d, words):
        f[words + Dimension.NEXT_SIZE] = f.peek(extents + d * _WORD)
    blocks = f.blocks(record, Dimension.NEXT_SIZE)
    is_window = f.compare(f[record + Record.AXIS], "sge", 0)
    capacity = f.select(is_window, blocks.length * 2 + 1, 1)
    address, _ = f.allocate(blocks, capacity)
    with f.leaving_if(f.compare(address, "eq", 0), 0):
        pass
    f[record + Record.NEXT_POINTER], f[record + Record.NEXT_START] = address, 0
    f[record + Record.NEXT_CAPACITY] = capacity
    f.advance(record)
    with f.runs(record) as (stored, place, count):
        f.copy(stored, data + place, count)
    return f.finished(1)


def record_functions() -> str:
    writers = (_begin, _commit, _save, _undo, _forget, _extents, _get, _set)
    return "\n".join(write() for write in writers)
