"""Generated code that walks a frame and the records of its states."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from ...core.polynomial import Poly
from ...core.signature import SUPPORT, Dimension, Record, Word
from ..kernels.emit.code import FRAME, POINTER, Code, Integer, Typed

THE_FRAME = FRAME, POINTER
WORD = 8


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

    def address(self, pointer: str) -> Poly:
        return Poly.of(self.convert("ptrtoint", pointer, POINTER, "i64"))

    def symbol(self, name: str) -> Poly:
        """The address of a global or a function."""
        return self.address(self.pure(f"llvm.mlir.addressof @{name} : {POINTER}"))

    def ask(self, function: str, *arguments: Typed | Integer, result: str = "i64") -> Poly:
        """Calls a function that returns an integer."""
        answer = self.call(function, *arguments, result=result)
        return Poly.of(self.convert("sext", answer, result, "i64"))

    def atomically(self, operation: str, address: Poly, value: Integer) -> Poly:
        """Changes a word that other threads use too, and gives what it held."""
        operands = f"%{self.at(address)}, %{self.integer(value)}"
        text = f"llvm.atomicrmw {operation} {operands} acq_rel : {POINTER}, i64"
        return Poly.of(self.value(text))

    def all_of(self, *conditions: str) -> str:
        return reduce(lambda a, b: self.op("and", "i1", a, b), conditions)

    def copy(self, target: Poly, source: Poly, count: Integer, may_overlap: bool = False) -> None:
        name = "memmove" if may_overlap else "memcpy"
        self._fill(name, target, (self.at(source), POINTER), count)

    def clear(self, target: Poly, count: Integer) -> None:
        self._fill("memset", target, (self.constant(0, "i8"), "i8"), count)

    def _fill(self, name: str, target: Poly, source: Typed, count: Integer) -> None:
        operands = f"%{self.at(target)}, %{source[0]}, %{self.integer(count)}"
        types = f"({POINTER}, {source[1]}, i64) -> ()"
        self.line(f'"llvm.intr.{name}"({operands}) <{{isVolatile = false}}> : {types}')

    def leave(self, result: Integer | None = None) -> None:
        self.line("llvm.return" if result is None else f"llvm.return %{self.integer(result)} : i64")

    @contextmanager
    def leaving_if(self, condition: str, result: Integer | None = None) -> Iterator[None]:
        """If the condition holds, runs the body and then returns."""
        with self.when(condition):
            yield
            self.leave(result)
            self.line(f"^{self.name()}:")

    def leave_if(self, condition: str, result: Integer | None = None) -> None:
        with self.leaving_if(condition, result):
            pass

    def variable(self, first: Integer) -> Poly:
        """The address of a word on the stack."""
        self.poke(place := self.address(self.stack("i64", 1)), first)
        return place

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
    def records(self, first: Integer = Word.STATES, link: Record = Record.LINK) -> Iterator[Poly]:
        """Each record of the list that starts in the word `first`, by default the stored ones."""
        with self.until_zero(self[first]) as now:
            yield now[0]
            now[0] = self[now[0] + link]

    @contextmanager
    def dimensions(self, record: Poly) -> Iterator[tuple[Poly, Poly]]:
        """The number of each, and its first word."""
        with self.loop(0, self[record + Record.RANK]) as d:
            yield d, record + Record.DIMENSIONS + d * len(Dimension)


class SupportFunction(FrameCode):
    """A function of the support code. Its parameters are integers, and the frame if it is named."""

    def __init__(self, name: str, *parameters: str):
        super().__init__()
        self._name, self._parameters = name, parameters
        self.parameters = [Poly.of(each) for each in parameters if each != FRAME]

    def finished(self, result: Integer | None = None) -> str:
        self.leave(result)
        listed = ", ".join(f"%{n}: {POINTER if n == FRAME else 'i64'}" for n in self._parameters)
        linkage = "" if self._name in SUPPORT else "internal "
        head = f"llvm.func {linkage}@{self._name}({listed}){' -> i64' * (result is not None)}"
        return f"{head} {{\n{self}\n}}"
