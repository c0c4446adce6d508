"""Generated code that walks a frame and the records of its states."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...core.polynomial import Poly
from ...core.signature import Dimension, Record, Word
from ..kernels.emit.code import FRAME, POINTER, Code, Integer


class FrameCode(Code):
    """Indexing it reads and writes the words of the frame. Addresses are integers."""

    def word(self, word: Integer) -> str:
        return self.pointer(FRAME, word if isinstance(word, Poly) else int(word), "i64")

    def __getitem__(self, word: Integer) -> Poly:
        return Poly.of(self.load(self.word(word), "i64"))

    def __setitem__(self, word: Integer, value: Integer) -> None:
        self.store(self.integer(value), self.word(word), "i64")

    def at(self, address: Integer) -> str:
        return self.convert("inttoptr", self.integer(address), "i64", POINTER)

    def peek(self, address: Poly) -> Poly:
        return Poly.of(self.load(self.at(address), "i64", alignment=1))

    def poke(self, address: Poly, value: Integer) -> None:
        self.store(self.integer(value), self.at(address), "i64", alignment=1)

    def copy(self, target: Poly, source: Poly, count: Poly) -> None:
        self._fill("memcpy", target, (self.at(source), POINTER), count)

    def clear(self, target: Poly, count: Poly) -> None:
        self._fill("memset", target, (self.constant(0, "i8"), "i8"), count)

    def _fill(self, name: str, target: Poly, source: tuple[str, str], count: Poly) -> None:
        operands = f"%{self.at(target)}, %{source[0]}, %{self.integer(count)}"
        types = f"({POINTER}, {source[1]}, i64) -> ()"
        self.line(f'"llvm.intr.{name}"({operands}) <{{isVolatile = false}}> : {types}')

    @contextmanager
    def until_zero(self, first: Poly) -> Iterator[list[Poly]]:
        """A loop on one value, which the body replaces in the list that it is given."""
        test, body, after = self.name(), self.name(), self.name()
        self.line(f"llvm.br ^{test}(%{self.integer(first)} : i64)")
        now = [Poly.of(each) for each in self._label(test, ["i64"])]
        with self._scope():
            goes_on = self.compare(now[0], "ne", 0)
            self.line(f"llvm.cond_br %{goes_on}, ^{body}, ^{after}\n^{body}:")
            yield now
            self.line(f"llvm.br ^{test}(%{self.integer(now[0])} : i64)\n^{after}:")

    @contextmanager
    def records(self) -> Iterator[Poly]:
        with self.until_zero(self[Word.STATES]) as now:
            yield now[0]
            now[0] = self[now[0] + Record.LINK]

    @contextmanager
    def dimensions(self, record: Poly) -> Iterator[tuple[Poly, Poly]]:
        """The number of each, and its first word."""
        with self.loop(0, self[record + Record.RANK]) as d:
            yield d, record + Record.DIMENSIONS + d * len(Dimension)
