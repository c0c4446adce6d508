"""The functions of an object's header. They pass their parameters on through a frame."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ..backend.kernels.emit.code import FRAME, POINTER, Integer
from ..backend.kernels.target import Target
from ..backend.support.frame_code import FrameCode
from ..bridge.mlir import ir
from ..core.polynomial import Poly
from ..core.signature import ENTRY, Dimension, Record, Signature, State, Word
from . import cpu_check
from .header import CFunction

_FRAME = FRAME, POINTER
_FIRST_WORDS = "abut_first_words"
_TAKE_A_FRAME = (ENTRY, "abut_close", "abut_forget", "abut_release", "abut_undo", "free")
_DECLARATIONS = f"""
llvm.func @malloc(i64) -> {POINTER}
llvm.func @abut_allocate({POINTER}, i64) -> i64
llvm.func @abut_state_extents({POINTER}, i64, i64)
llvm.func @abut_state_get({POINTER}, i64, i64)
llvm.func @abut_state_set({POINTER}, i64, i64, i64) -> i64
"""


class _Failures(NamedTuple):
    negative: int
    lacking: int
    memory: int
    no_state: int
    misfit: int


def wrappers(
    functions: list[CFunction], prefix: str, signature: Signature, target: Target
) -> ir.Module:
    messages = (
        "an extent is negative",
        "this CPU lacks a feature that the object was built for",
        "out of memory",
        "there is no state of that number",
        "the state cannot have these extents",
    )
    failures = _Failures(*(signature.new_failure(message, None) for message in messages))
    texts = [
        _Wrapper(each, signature, failures).text(prefix, cpu_check.any_cpu(target))
        for each in functions
    ]
    texts += [_DECLARATIONS, *(f"llvm.func @{name}({POINTER})" for name in _TAKE_A_FRAME)]
    if signature.states:
        value = f"dense<{signature.first_words()}> : tensor<{signature.words}xi64>"
        type = f"!llvm.array<{signature.words} x i64>"
        texts.append(f"llvm.mlir.global private constant @{_FIRST_WORDS}({value}) : {type}")
    for state in (each for each in signature.states if each.initial is not None):
        texts.append(_initial_global(state))
    return ir.Module.parse("\n".join([*texts, cpu_check.cpu_check(target)]))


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
            "stream_new": self._new,
            "stream_free": self._free,
            "state_extents": lambda: self._ask("abut_state_extents", "extents"),
            "state_get": lambda: self._ask("abut_state_get", "data"),
            "state_set": self._set,
        }
        self._return(writers.get(self.function.stem, self._call)() or 0)
        listed = ", ".join(f"%{FRAME if n == 'stream' else n}: {t}" for n, t in self.types.items())
        return (
            f"llvm.func @{prefix}_{self.function.stem}({listed}) -> i32 {attributes} {{\n{self}\n}}"
        )

    def _return(self, status: Integer) -> None:
        self.line(f"llvm.return %{self.convert('trunc', self.integer(status), 'i64', 'i32')} : i32")

    @contextmanager
    def _leaving_if(self, condition: str) -> Iterator[None]:
        with self.when(condition):
            yield
            self.line(f"^{self.name()}:")

    def _refuse(self, condition: str, failure: int) -> None:
        with self._leaving_if(condition):
            self._return(failure)

    def _address(self, parameter: str) -> Poly:
        return Poly.of(self.convert("ptrtoint", parameter, POINTER, "i64"))

    def _check_cpu(self) -> None:
        fits = self.select(self.call(cpu_check.FUNCTION, result="i1"), 1, 0)
        self._refuse(self.compare(fits, "eq", 0), self.failures.lacking)

    def _new(self) -> None:
        self._check_cpu()
        size = Poly.of(8 * self.signature.words)
        frame = self.call("malloc", size, result=POINTER)
        self._refuse(self.compare(self._address(frame), "eq", 0), self.failures.memory)
        first = self.value(f"llvm.mlir.addressof @{_FIRST_WORDS} : {POINTER}")
        self.copy(self._address(frame), self._address(first), size)
        for state in (each for each in self.signature.states if each.initial is not None):
            self._start(frame, state)
        self.store(frame, "made", POINTER)

    def _start(self, frame: str, state: State) -> None:
        """Gives a state of a new stream its initial value."""
        constant = self.value(f"llvm.mlir.addressof @abut_initial{state.record} : {POINTER}")
        extents = self._address(constant)
        arguments = (frame, POINTER), state.record, extents + 8 * len(state.argument.shape), extents
        is_set = Poly.of(self.call("abut_state_set", *arguments, result="i64"))
        with self._leaving_if(self.compare(is_set, "eq", 0)):
            for name in ("abut_forget", "abut_close", "free"):
                self.call(name, (frame, POINTER))
            self._return(self.failures.memory)

    def _free(self) -> None:
        with self.when(self.compare(self._address(FRAME), "ne", 0)):
            for name in ("abut_forget", "abut_close", "free"):
                self.call(name, _FRAME)

    def _record(self) -> Poly:
        number, states = Poly.of("state"), self.signature.states
        self._refuse(self.compare(number, "uge", len(states)), self.failures.no_state)
        first = [(self.integer(self[Word.STATES]), "i64")]

        def following(_: Poly, now: list[str]) -> list[str]:
            return [self.integer(self[Poly.of(now[0]) + Record.LINK])]

        return Poly.of(self.fold(0, number, 1, first, following)[0])

    def _ask(self, function: str, parameter: str) -> None:
        self.call(function, _FRAME, self._record(), self._address(parameter))

    def _set(self) -> Poly:
        record, extents = self._record(), self._address("extents")
        with self.dimensions(record) as (d, words):
            size, static = self.peek(extents + d * 8), self[words + Dimension.STATIC_SIZE]
            self._refuse(self.compare(size, "slt", 0), self.failures.negative)
            wanted = self.select(self.compare(static, "slt", 0), size, static)
            self._refuse(self.compare(size, "ne", wanted), self.failures.misfit)
        data = self._address("data")
        is_set = Poly.of(self.call("abut_state_set", _FRAME, record, data, extents, result="i64"))
        return self.select(self.compare(is_set, "ne", 0), 0, self.failures.memory)

    def _call(self) -> Poly:
        signature, written = self.signature, self.function.written
        if not signature.states:
            self._check_cpu()
            count = self.integer(signature.words)
            self.line(f"%{FRAME} = llvm.alloca %{count} x i64 : (i64) -> {POINTER}")
            self.clear(self._address(FRAME), Poly.of(8 * signature.words))
        for each in self.function.parameters:
            if each.word is not None:
                self.store(each.name, self.word(each.word), self.types[each.name])
        for word in (word for each in signature.arguments for word in each.extents.values()):
            self._refuse(self.compare(self[word], "slt", 0), self.failures.negative)
        self[Word.STATUS], self[Word.MEASURE] = (
            0,
            int(written is not None or bool(signature.states)),
        )
        self.call(ENTRY, _FRAME)
        if signature.states and written is None:
            self._step()
        self.call("abut_release" if signature.states else "abut_close", _FRAME)
        for i, (word, constant) in enumerate(written or ()):
            place = self._address(self.function.parameters[-1].name) + 8 * i
            self.poke(place, constant if word is None else self[word])
        return self[Word.STATUS]

    def _step(self) -> None:
        """Once it is measured."""
        with self.when(self.compare(self[Word.STATUS], "eq", 0)):
            size = self[Word.WORKSPACE_BYTES]
            workspace = Poly.of(self.call("abut_allocate", _FRAME, size, result="i64"))
            self._refuse(self.compare(workspace, "eq", 0), self.failures.memory)
            self[Word.WORKSPACE], self[Word.MEASURE] = workspace, 0
            self.call(ENTRY, _FRAME)
            self.call("abut_undo", _FRAME)  # A step that went well has left nothing to undo.
