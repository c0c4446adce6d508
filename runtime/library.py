"""A saved library in this process, called through its documented C functions."""

from __future__ import annotations

import ctypes
import os
import platform
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.diagnostics import Error, Position
from ..core.signature import Parameter
from . import arrays
from .arrays import Array, address
from .library_file import DESCRIPTION, FORMAT, LibraryFile, signature_of

_loaded: dict[tuple[int, int], tuple[Library, tuple[int, int]]] = {}
"""By device and inode, with the file's size and time. A library's workers keep it loaded."""
_LOADING = threading.Lock()
os.register_at_fork(
    before=_LOADING.acquire, after_in_parent=_LOADING.release, after_in_child=_LOADING.release
)


def library_at(path: str) -> Library:
    try:
        with _LOADING, open(path, "rb") as file:
            status = os.fstat(file.fileno())
            identity = status.st_dev, status.st_ino
            version = status.st_size, status.st_mtime_ns
            if identity not in _loaded:
                _loaded[identity] = Library(file.fileno(), path), version
    except OSError as error:
        raise Error(f"cannot load the file: {error.strerror or error}", Position(path)) from None
    if _loaded[identity][1] != version:
        message = "the file was overwritten while it was loaded; replace a library by renaming"
        raise Error(message, Position(path))
    return _loaded[identity][0]


class Library:
    def __init__(self, descriptor: int, name: str):
        description = LibraryFile(descriptor, name).section(DESCRIPTION)
        if description["format"] > FORMAT:
            message = f"the file has format {description['format']}, so it needs a later abut"
            raise Error(message, Position(name))
        if (architecture := description["architecture"]) != platform.machine():
            message = f"the program is for {architecture}, but this is {platform.machine()}"
            raise Error(message, Position(name))
        # The loader remembers a library by its name, and a path may name another file by now.
        self.file = LibraryFile(own := os.dup(descriptor), name)
        self._code, self._prefix = ctypes.CDLL(f"/proc/self/fd/{own}"), description["prefix"]
        self.signature = signature_of(description)
        if self.function("check_cpu")():
            needs = f"{description['cpu']}, with {' '.join(description['features'])}"
            message = f"this CPU lacks a feature of the one that the program is for: {needs}"
            raise Error(message, Position(name))

    def function(self, stem: str) -> Any:
        return getattr(self._code, f"{self._prefix}_{stem}")

    def call(self, stem: str, *arguments: int) -> None:
        """Every parameter is a pointer or an `int64_t`, which the ABI passes alike."""
        if status := self.function(stem)(*map(ctypes.c_int64, arguments)):
            raise Error.of([self.signature.failures[status - 1]])

    def numbers(self, stem: str, count: int, *arguments: int) -> list[int]:
        """Calls a function that stores `count` words through its last parameter."""
        found = np.zeros(count, np.int64)
        self.call(stem, *arguments, address(found))
        return found.tolist()

    def sizing(self, given: Sequence[Array]) -> list[int]:
        """The parameters of the functions that only measure."""
        return [
            word
            for each, array in zip(self.signature.arguments, given, strict=True)
            for word in ([address(array)] if each.is_scalar else _extents(each, array))
        ]

    def result_shapes(self, given: Sequence[Array], *stream: int) -> list[list[int]]:
        ranks = [len(each.shape) for each in self.signature.results]
        found = iter(self.numbers("result_extents", sum(ranks), *stream, *self.sizing(given)))
        return [[next(found) for _ in range(rank)] for rank in ranks]

    def run(
        self, stem: str, stream: Sequence[int], given: Sequence[Array], last: Sequence[int]
    ) -> list[Array]:
        """Calls a function whose parameters are the stream, the arrays, and then `last`."""
        parameters, results = list(stream), []
        for each, array in zip(self.signature.arguments, given, strict=True):
            parameters += [address(array), *_extents(each, array)]
        pairs = zip(self.signature.results, self.result_shapes(given, *stream), strict=True)
        for each, shape in pairs:
            if each.is_late:  # The library stores its address and then its extents here.
                results.append(np.zeros(1 + len(shape), np.int64))
                parameters += [address(results[-1]), address(results[-1]) + 8]
            else:
                results.append(arrays.empty(shape, each.dtype, "a result"))
                parameters.append(address(results[-1]))
        pairs = list(zip(self.signature.results, results, strict=True))
        try:
            self.call(stem, *parameters, *last)
            return [_fetched(each, array) if each.is_late else array for each, array in pairs]
        finally:
            for words in (array for each, array in pairs if each.is_late):
                self.call("result_free", int(words[0]))


def _extents(parameter: Parameter, array: Array) -> list[int]:
    return [n for n, static in zip(array.shape, parameter.shape, strict=True) if static is None]


def _fetched(parameter: Parameter, words: Array) -> Array:
    data, *shape = words.tolist()
    array = arrays.empty(shape, parameter.dtype, "a result")
    ctypes.memmove(address(array), data, array.nbytes)
    return array
