"""Runs one executable on arrays that are known to fit it."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..dialect.diagnostics import Error
from ..dialect.ops import with_values
from ..passes.codegen.frame import Field, Parameter
from . import arrays
from .arrays import Array, address
from .jit import Executable, packed

_STATUS, _POINTERS, _WORKSPACE = int(Field.STATUS), int(Field.POINTERS), int(Field.WORKSPACE)


class _Frame:
    """The frame and the workspace of one call at a time."""

    def __init__(self, words: int, threads: int):
        self.words = (ctypes.c_int64 * words)()
        self.packed = packed(self.words)
        self.words[Field.THREADS] = threads
        self.workspace: Array | None = None
        self.capacity = -1

    def reserve(self, size: int) -> None:
        if size > self.capacity:
            self.workspace, self.capacity = None, -1
            self.workspace = arrays.empty([size], np.dtype(np.uint8), "the program's temporaries")
            self.words[_WORKSPACE], self.capacity = address(self.workspace), size


class Caller:
    def __init__(self, executable: Executable, threads: int, sources: Mapping[str, str]):
        self.executable, self.signature = executable, executable.signature
        self._threads, self._sources = threads, sources
        self._is_static = self.signature.is_static
        self._parameters = [*self.signature.arguments, *self.signature.results]
        self._is_strided = any(parameter.strides for parameter in self._parameters)
        self._idle: list[_Frame] = []

    def _acquire(self) -> _Frame:
        try:
            return self._idle.pop()
        except IndexError:
            return _Frame(self.signature.words, self._threads)

    def result_shapes(
        self, arguments: Sequence[Array], frame: _Frame | None = None
    ) -> list[tuple[int, ...]]:
        """Also runs the checks on extents. The shape of a late result is not known yet."""
        frame = frame or _Frame(self.signature.words, self._threads)
        words = frame.words
        if not self._is_static:
            for parameter, array in zip(self.signature.arguments, arguments, strict=True):
                words[parameter.pointer] = address(array)
                for d, word in parameter.extents.items():
                    words[word] = array.shape[d]
            words[Field.MEASURE] = 1
            self.executable.run(frame.packed)
            words[Field.MEASURE] = 0
            if words[_STATUS]:
                raise self._failure(frame)
        return [_shape(parameter, frame) for parameter in self.signature.results]

    def __call__(
        self, arguments: Sequence[Array], out: Sequence[Array] | None = None
    ) -> list[Array]:
        signature, frame = self.signature, self._acquire()
        words = frame.words
        try:
            if self._is_static:
                shapes = [each.shape for each in signature.results]
                frame.reserve(signature.workspace_bytes or 0)
            else:
                shapes = self.result_shapes(arguments, frame)
                frame.reserve(words[Field.WORKSPACE_BYTES])
            results = (
                list(out)
                if out
                else [
                    arrays.empty(() if each.is_late else shape, each.dtype, "a result")  # pyright: ignore[reportArgumentType]
                    for each, shape in zip(signature.results, shapes, strict=True)
                ]
            )
            everything = [*arguments, *results]
            words[_POINTERS : _POINTERS + len(everything)] = list(map(address, everything))
            if self._is_strided:
                for parameter, array in zip(self._parameters, everything, strict=True):
                    for d, word in parameter.strides.items():
                        words[word] = array.strides[d] // array.itemsize
            self.executable.run(frame.packed)
            if words[_STATUS]:
                raise self._failure(frame)
            if signature.uses_heap:
                pairs = zip(signature.results, results, strict=True)
                return [_fetch(each, frame) if each.is_late else array for each, array in pairs]
            return results
        finally:
            if signature.uses_heap:
                self.executable.release(frame.packed)
            self._idle.append(frame)

    def _failure(self, frame: _Frame) -> Error:
        failure, frame.words[_STATUS] = self.signature.failures[frame.words[_STATUS] - 1], 0
        message = with_values(failure.message, frame.words[_STATUS + 1 : Field.HEAP])
        return Error(message, failure.position).quoting(self._sources)


def _shape(parameter: Parameter, frame: _Frame) -> tuple[int, ...]:
    sizes = enumerate(parameter.shape)
    return tuple(frame.words[parameter.extents[d]] if n is None else n for d, n in sizes)


def _fetch(parameter: Parameter, frame: _Frame) -> Array:
    shape = _shape(parameter, frame)
    array = arrays.empty(shape, parameter.dtype, "a result")
    ctypes.memmove(
        address(array), frame.words[parameter.pointer], math.prod(shape) * array.itemsize
    )
    return array
