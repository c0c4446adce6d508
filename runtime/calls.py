"""Runs one executable on arrays that are known to fit it."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.diagnostics import Error, with_values
from ..core.signature import Parameter, Signature, Word
from . import arrays
from .arrays import Array, address
from .artifact import Executable
from .linking import Linker

Shape = tuple[int, ...]
Allocator = Callable[[Shape, np.dtype[Any], str], Array]
"""Makes a contiguous array for a result, as `arrays.empty` does."""
# Plain ints, since looking up a member of an enum is slow for a path that takes microseconds.
_STATUS, _POINTERS, _MEASURE = int(Word.STATUS), int(Word.POINTERS), int(Word.MEASURE)
_WORKSPACE, _WORKSPACE_BYTES = int(Word.WORKSPACE), int(Word.WORKSPACE_BYTES)
_LENDER = int(Word.LENDER)


class Frame:
    """The words of one call at a time, with its workspace and idle heap blocks, or of a stream."""

    def __init__(self, first_words: Any, linker: Linker):
        self.words = type(first_words).from_buffer_copy(first_words)
        self.address = ctypes.addressof(self.words)
        self._workspace: Array | None = None
        self._capacity, self._workspace_address = -1, 0
        self.finalizer = weakref.finalize(self, linker.forget, self.words)
        self.finalizer.atexit = False

    def workspace(self, size: int) -> int:
        """The address of at least that many bytes."""
        if size > self._capacity:
            # Sizes that grow with each call, as with a cache, must not allocate with each.
            size = max(size, self._capacity + self._capacity // 4)
            self._workspace, self._capacity = None, -1
            self._workspace = self._allocate(size)
            self._workspace_address, self._capacity = address(self._workspace), size
        return self._workspace_address

    def _allocate(self, size: int) -> Array:
        return arrays.empty([size], np.dtype(np.uint8), "the program's temporaries", align=True)

    def shown_values(self) -> list[int]:
        """The values that belong in the message of the failure."""
        return self.words[_STATUS + 1 : Word.HEAP]


class Caller:
    """Keeps a frame for each call that may run at once. A stream's step borrows from one."""

    def __init__(self, executable: Executable, weights: Array, threads: int, linker: Linker):
        self.signature, self.linker = executable.signature, linker
        self._first_words = (ctypes.c_int64 * self.signature.words)(*self.signature.first_words())
        self._first_words[Word.THREADS] = threads
        self._entry = linker.entry(executable.code, weights)
        self._parameters = [*self.signature.arguments, *self.signature.results]
        self._pointers = slice(_POINTERS, _POINTERS + len(self._parameters))
        self._is_strided = any(parameter.strides for parameter in self._parameters)
        self._has_late_results = any(result.is_late for result in self.signature.results)
        self._static_shapes = (
            _early_shapes(self.signature, []) if self.signature.is_static else None
        )
        self._idle: list[Frame] = []

    def new_frame(self) -> Frame:
        return Frame(self._first_words, self.linker)

    def result_shapes(self, arguments: Sequence[Array]) -> list[Shape]:
        """The shapes of the results of a call, once its checks on extents have passed."""
        with self.trial() as (frame, _):
            return self._measure(arguments, frame)

    def __call__(
        self, arguments: Sequence[Array], out: list[Array] | Allocator = arrays.empty
    ) -> list[Array]:
        frame = self._acquire()
        try:
            return self.run(frame, frame, arguments, out)
        finally:
            if self.signature.uses_heap:
                self.linker.release(frame.address)
            self._idle.append(frame)

    def step(self, frame: Frame, arguments: Sequence[Array]) -> list[Array]:
        """The states change last, so that no exception can leave them changed, not even Ctrl-C."""
        lender = self._acquire()
        try:
            frame.words[_LENDER] = lender.address
            results = self.run(frame, lender, arguments)
            self.linker.commit(frame.address)
        except BaseException:
            self.linker.undo(frame.address)
            raise
        finally:
            self._idle.append(lender)
        return results

    @contextmanager
    def trial(self, stream: Frame | None = None) -> Iterator[tuple[Frame, Frame]]:
        """The frame and its lender for a call, or for a step of a stream, that does not count."""
        lender = self._acquire()
        frame = stream or lender
        try:
            frame.words[_LENDER] = lender.address
            yield frame, lender
        finally:
            self.linker.undo(frame.address)
            self._idle.append(lender)

    def run(
        self,
        frame: Frame,
        lender: Frame,
        arguments: Sequence[Array],
        out: list[Array] | Allocator = arrays.empty,
    ) -> list[Array]:
        """Runs the function. What it has taken from the heap is left for the caller to release."""
        signature, words = self.signature, frame.words
        shapes = self._measure(arguments, frame)
        words[_WORKSPACE] = lender.workspace(signature.workspace_bytes or words[_WORKSPACE_BYTES])
        empty, results = (arrays.empty, out) if isinstance(out, list) else (out, None)
        results = results or [
            empty(shape, each.dtype, "a result")
            for each, shape in zip(signature.results, shapes, strict=True)
        ]
        everything = [*arguments, *results]
        words[self._pointers] = list(map(address, everything))
        if self._is_strided:
            for parameter, array in zip(self._parameters, everything, strict=True):
                for d, word in parameter.strides.items():
                    words[word] = array.strides[d] // array.itemsize
        self._enter(frame)
        if not self._has_late_results:
            return results
        pairs = zip(signature.results, results, strict=True)
        return [_fetch(each, frame, empty) if each.is_late else array for each, array in pairs]

    def _acquire(self) -> Frame:
        try:
            return self._idle.pop()
        except IndexError:
            return self.new_frame()

    def _measure(self, arguments: Sequence[Array], frame: Frame) -> list[Shape]:
        if self._static_shapes is not None:
            return self._static_shapes
        words = frame.words
        for parameter, array in zip(self.signature.arguments, arguments, strict=True):
            words[parameter.pointer] = address(array)
            for d, word in parameter.extents.items():
                words[word] = array.shape[d]
        words[_MEASURE] = 1
        try:
            self._enter(frame)
        finally:
            words[_MEASURE] = 0
        return _early_shapes(self.signature, words)

    def _enter(self, frame: Frame) -> None:
        words = frame.words
        words[_STATUS] = 0
        self._entry(frame.address)
        if status := words[_STATUS]:
            failure = self.signature.failures[status - 1]
            message = with_values(failure.message, frame.shown_values())
            raise Error.of([replace(failure, message=message)])


def _early_shapes(signature: Signature, words: Any) -> list[Shape]:
    """A late result has no shape yet, and a placeholder of rank 0 keeps its position."""
    return [() if each.is_late else _shape_of(each, words) for each in signature.results]


def _shape_of(parameter: Parameter, words: Any) -> Shape:
    sizes = enumerate(parameter.shape)
    return tuple([words[parameter.extents[d]] if n is None else n for d, n in sizes])


def _fetch(parameter: Parameter, frame: Frame, empty: Allocator) -> Array:
    array = empty(_shape_of(parameter, frame.words), parameter.dtype, "a result")
    ctypes.memmove(address(array), frame.words[parameter.pointer], array.nbytes)
    return array
