"""The functions of an object's header. They pass their parameters on through a frame."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ..backend.kernels.emit.code import FRAME, POINTER, Integer
from ..backend.kernels.target import Target
from ..backend.support.frame_code import THE_FRAME, WORD, FrameCode
from ..bridge.mlir import ir
from ..core.polynomial import Poly
from ..core.signature import EDIT_MESSAGES, ENTRY, Dimension, Record, Signature, State, Word
from . import cpu_check
from .header import CFunction

_FIRST_WORDS = "abut_first_words"
_LENDERS = 64
"""A step borrows its workspace from one of this many frames, or else has one of its own."""
_TAKE_A_FRAME = (ENTRY, "abut_close", "abut_commit", "abut_forget", "abut_undo", "free")
_DECLARATIONS = f"""
llvm.func @malloc(i64) -> {POINTER}
llvm.func @getentropy(i64, i64) -> i32
llvm.func @abut_allocate({POINTER}, i64) -> i64
llvm.func @abut_state_extents({POINTER}, i64, i64)
llvm.func @abut_state_get({POINTER}, i64, i64)
llvm.func @abut_state_set({POINTER}, i64, i64, i64) -> i64
llvm.func @abut_truncate({POINTER}, i64)
llvm.func @abut_select({POINTER}, i64, i64)
llvm.func @abut_fork({POINTER}, i64, i64)
"""


class _Failures(NamedTuple):
    negative: int
    lacking: int
    memory: int
    no_state: int
    misfit: int
    no_entropy: int


def wrappers(
    functions: list[CFunction], prefix: str, signature: Signature, target: Target
) -> ir.Module:
    messages = (
        "an extent is negative",
        "this CPU lacks a feature that the object was built for",
        "out of memory",
        "there is no state of that number",
        "the state cannot have these extents",
        "the system gives no random key",
    )
    failures = _Failures(*(signature.new_failure(message, None) for message in messages))
    for message in EDIT_MESSAGES if signature.states else ():
        signature.new_failure(message, None)
    texts = [
        _Wrapper(each, signature, failures).text(prefix, cpu_check.any_cpu(target))
        for each in functions
    ]
    texts += [_DECLARATIONS, *(f"llvm.func @{name}({POINTER})" for name in _TAKE_A_FRAME)]
    if signature.states:
        texts.append(_words(f"constant @{_FIRST_WORDS}", signature.first_words()))
        texts.append(_words("@abut_lenders", [0] * _LENDERS * Word.POINTERS))
        texts.append(_words("@abut_streams", [0]))
    for state in (each for each in signature.states if each.initial is not None):
        texts.append(_initial_global(state))
    return ir.Module.parse("\n".join([*texts, cpu_check.cpu_check(target)]))


def _words(head: str, words: list[int]) -> str:
    value = f"dense<{words}> : tensor<{len(words)}xi64>"
    return f"llvm.mlir.global private {head}({value}) : !llvm.array<{len(words)} x i64>"


def _initial_global(state: State) -> str:
    """A constant that holds the extents of a state, and then the bytes that it starts from."""
    data = np.array(state.argument.shape, np.int64).tobytes() + (state.initial or b"")
    value = f'dense<"0x{data.hex()}"> : tensor<{len(data)}xi8>'
    head = f"llvm.mlir.global private constant @abut_initial{state.record}"
    return f"{head}({value}) : !llvm.array<{len(data)} x i8>"


class _Wrapper(FrameCode):
    """A stream is a frame on the heap. Without states, each call has one on its stack."""

    def __init__(self, function: CFunction, signature: Signature, failures: _Failures):
        super().__init__()
        self.function, self.signature, self.failures = function, signature, failures
        self.types = {p.name: POINTER if "*" in p.type else "i64" for p in function.parameters}

    def text(self, prefix: str, attributes: str) -> str:
        writers = {
            "check_cpu": self._check_cpu,
            "result_free": self._free_result,
            "step_end": lambda: self._end_step(self.compare(Poly.of("keeps"), "ne", 0)),
            "stream_new": self._new,
            "stream_free": self._free,
            "stream_fork": self._fork,
            "stream_truncate": lambda: self._edit("abut_truncate", Poly.of("length")),
            "stream_select": self._select,
            "state_extents": lambda: self._read("abut_state_extents", "extents"),
            "state_get": lambda: self._read("abut_state_get", "data"),
            "state_set": self._set,
        }
        self.leave(writers.get(self.function.stem, self._call)())
        listed = ", ".join(f"%{FRAME if n == 'stream' else n}: {t}" for n, t in self.types.items())
        return (
            f"llvm.func @{prefix}_{self.function.stem}({listed}) -> i32 {attributes} {{\n{self}\n}}"
        )

    def leave(self, result: Integer | None = None) -> None:
        status = self.convert("trunc", self.integer(result or 0), "i64", "i32")
        self.line(f"llvm.return %{status} : i32")

    def _check_cpu(self) -> None:
        fits = self.select(self.call(cpu_check.FUNCTION, result="i1"), 1, 0)
        self.leave_if(self.compare(fits, "eq", 0), self.failures.lacking)

    def _new_frame(self) -> str:
        frame = self.call("malloc", WORD * self.signature.words, result=POINTER)
        self.leave_if(self.compare(self.address(frame), "eq", 0), self.failures.memory)
        self.atomically("add", self.symbol("abut_streams"), 1)
        return frame

    def _new(self) -> None:
        self._check_cpu()
        frame = self._new_frame()
        self.copy(self.address(frame), self.symbol(_FIRST_WORDS), WORD * self.signature.words)
        for state in (each for each in self.signature.states if each.initial is not None):
            extents = self.symbol(f"abut_initial{state.record}")
            data = extents + WORD * len(state.argument.shape)
            is_set = self.ask("abut_state_set", (frame, POINTER), state.record, data, extents)
            with self.leaving_if(self.compare(is_set, "eq", 0), self.failures.memory):
                self._free_frame(frame)
        self.store(frame, "made", POINTER)

    def _free_result(self) -> None:
        self.call("free", ("result", POINTER))

    def _free(self) -> None:
        with self.when(self.compare(self.address(FRAME), "ne", 0)):
            self._free_frame(FRAME)

    def _free_frame(self, frame: str) -> None:
        """The workspaces go with the last stream."""
        for name in ("abut_forget", "free"):
            self.call(name, (frame, POINTER))
        is_last = self.compare(self.atomically("sub", self.symbol("abut_streams"), 1), "eq", 1)
        with self.when(is_last), self._each_lender() as lender, self.when(self._borrows(lender)):
            self.call("abut_close", (self.at(lender), POINTER))
            self._give_back(lender)

    @contextmanager
    def _each_lender(self) -> Iterator[Poly]:
        with self.loop(0, _LENDERS) as i:
            yield self.symbol("abut_lenders") + i * (WORD * Word.POINTERS)

    def _borrows(self, lender: Poly) -> str:
        """Tries to take a lender, whose first word tells whether it is taken."""
        return self.compare(self.atomically("xchg", lender, 1), "eq", 0)

    def _give_back(self, lender: Poly) -> None:
        self.atomically("xchg", lender, 0)

    def _edit(self, function: str, *arguments: Integer) -> Poly:
        """The messages of edits are the last of the signature's."""
        self.call(function, THE_FRAME, *arguments)
        status, before = self[Word.STATUS], len(self.signature.failures) - len(EDIT_MESSAGES)
        return self.select(self.compare(status, "eq", 0), 0, status + before)

    def _select(self) -> Poly:
        self.leave_if(self.compare(Poly.of("count"), "slt", 0), self.failures.negative)
        return self._edit("abut_select", self.address("rows"), Poly.of("count"))

    def _fork(self) -> None:
        frame = self._new_frame()
        status = self._edit("abut_fork", self.address(frame), self.signature.words)
        with self.leaving_if(self.compare(status, "ne", 0), status):
            self._free_frame(frame)
        self.store(frame, "made", POINTER)

    def _record(self) -> Poly:
        number, states = Poly.of("state"), self.signature.states
        self.leave_if(self.compare(number, "uge", len(states)), self.failures.no_state)
        first = [(self.integer(self[Word.DECLARED_STATES]), "i64")]

        def following(_: Poly, now: list[str]) -> list[str]:
            return [self.integer(self[Poly.of(now[0]) + Record.NEXT_DECLARED])]

        return Poly.of(self.fold(0, number, 1, first, following)[0])

    def _read(self, function: str, parameter: str) -> None:
        self.call(function, THE_FRAME, self._record(), self.address(parameter))

    def _set(self) -> Poly:
        record, extents = self._record(), self.address("extents")
        with self.dimensions(record) as (d, words):
            size, static = self.peek(extents + d * WORD), self[words + Dimension.STATIC_SIZE]
            self.leave_if(self.compare(size, "slt", 0), self.failures.negative)
            wanted = self.select(self.compare(static, "slt", 0), size, static)
            self.leave_if(self.compare(size, "ne", wanted), self.failures.misfit)
        data = self.address("data")
        is_set = self.ask("abut_state_set", THE_FRAME, record, data, extents)
        return self.select(self.compare(is_set, "ne", 0), 0, self.failures.memory)

    def _call(self) -> Poly:
        signature, written = self.signature, self.function.written
        if not signature.states:
            self._check_cpu()
            count = self.integer(signature.words)
            self.line(f"%{FRAME} = llvm.alloca %{count} x i64 : (i64) -> {POINTER}")
            self.clear(self.address(FRAME), WORD * signature.words)
        for each in self.function.parameters:
            if each.word is not None:
                self.store(each.name, self.word(each.word), self.types[each.name])
        for word in (word for each in signature.arguments for word in each.extents.values()):
            with self.leaving_if(self.compare(self[word], "slt", 0), self.failures.negative):
                self[Word.STATUS] = self.failures.negative
        for key in (each for each in signature.arguments if each.is_key):
            self._draw_unless_given(key.pointer)
        if signature.states and written is None:
            self._begin_step()
            if self.function.stem == "step":
                self._end_step(self.constant(1, "i1"))
        else:
            self._enter(only_measures=written is not None)
            if signature.uses_heap or signature.states:
                self.call("abut_close", THE_FRAME)
        for i, (word, constant) in enumerate(written or ()):
            place = self.address(self.function.parameters[-1].name) + WORD * i
            self.poke(place, constant if word is None else self[word])
        return self[Word.STATUS]

    def _draw_unless_given(self, key: int) -> None:
        with self.when(self.compare(self[key], "eq", 0)):
            self[key] = place = self.variable(0)
            error = self.ask("getentropy", place, WORD, result="i32")
            with self.leaving_if(self.compare(error, "ne", 0), self.failures.no_entropy):
                self[Word.STATUS] = self.failures.no_entropy

    def _enter(self, only_measures: bool) -> None:
        self[Word.STATUS], self[Word.MEASURE] = 0, int(only_measures)
        self.call(ENTRY, THE_FRAME)
        if not only_measures:
            self._copy_late_results()

    def _copy_late_results(self) -> None:
        """Their blocks belong to the frame, so the caller gets copies: all of them, or none."""
        late = {f"result{i}": r for i, r in enumerate(self.signature.results) if r.is_late}
        for name, result in late.items():
            self.poke(self.address(name), 0)
            with self.when(self.compare(self[Word.STATUS], "eq", 0)):
                size = Poly.of(result.dtype.itemsize)
                for d, static in enumerate(result.shape):
                    extent = self[result.extents[d]] if static is None else Poly.of(static)
                    self.poke(self.address(f"{name}_extents") + WORD * d, extent)
                    size *= extent
                copy = self.address(self.call("malloc", size + 1, result=POINTER))
                self.poke(self.address(name), copy)
                is_made = self.compare(copy, "ne", 0)
                self[Word.STATUS] = self.select(is_made, 0, self.failures.memory)
                with self.when(is_made):
                    self.copy(copy, self[result.pointer], size)
        for name in late:
            with self.when(self.compare(self[Word.STATUS], "ne", 0)):
                self.call("free", (self.at(self.peek(self.address(name))), POINTER))
                self.poke(self.address(name), 0)

    def _begin_step(self) -> None:
        with self._each_lender() as lender, self.when(self.compare(self[Word.LENDER], "eq", 0)):
            self[Word.LENDER] = self.select(self._borrows(lender), lender, 0)
        self._enter(only_measures=True)
        with self.when(self.compare(self[Word.STATUS], "eq", 0)):
            workspace = self.ask("abut_allocate", THE_FRAME, self[Word.WORKSPACE_BYTES])
            self[Word.WORKSPACE], self[Word.STATUS] = workspace, self.failures.memory
            with self.when(self.compare(workspace, "ne", 0)):
                self._enter(only_measures=False)

    def _end_step(self, keeps: str) -> None:
        lender = self[Word.LENDER]
        with self.when(self.all_of(keeps, self.compare(self[Word.STATUS], "eq", 0))):
            self.call("abut_commit", THE_FRAME)
        # A step that was committed has left nothing to undo.
        for name in ("abut_undo", "abut_close"):
            self.call(name, THE_FRAME)
        with self.when(self.compare(lender, "ne", 0)):
            self._give_back(lender)
