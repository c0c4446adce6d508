"""`abut.load`: a saved program. It needs numpy and ml_dtypes, and nothing of the compiler."""

from __future__ import annotations

import json
import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..core.diagnostics import Error, listed
from ..core.threads import thread_count
from . import arrays
from .arrays import Array, address
from .edits import StateShapes, kept_length, row_numbers
from .inputs import Interface
from .library import Library, library_at
from .library_file import EXPLANATION


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> SavedProgram:
    """Loads what `Program.save` or `abut-compile -o model.so` has written.

    The file is native code, so load only one that you trust. `threads` defaults to the usable CPUs.
    """
    return SavedProgram(os.fspath(path), thread_count(threads))


class SavedExplanation:
    """The text, the JSON, the picture and the totals of an explanation, as they were saved."""

    def __init__(self, saved: dict[str, str]):
        self._saved = saved
        vars(self).update(json.loads(saved["json"])["totals"])

    def __str__(self) -> str:
        return self._saved["text"]

    def json(self) -> str:
        return self._saved["json"]

    def svg(self) -> str:
        return self._saved["svg"]


class SavedProgram:
    """It is called as a `Program` is, by any number of threads."""

    def __init__(self, path: str, threads: int):
        self._library, self._threads = library_at(path), threads
        self._path, self._interface = os.path.abspath(path), Interface(self._library.signature)
        self.inputs, self.outputs = self._interface.inputs, self._interface.outputs
        self._workspaces: list[Array] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedProgram, (self._path, self._threads)

    def __call__(self, *arguments: Any, out: Any = None, key: int | None = None) -> Any:
        given = list(map(arrays.contiguous, self._interface.of_call.accept(arguments, key)))
        results = self._as_step(given) if self._library.signature.states else self._run(given)
        if out is not None:
            results = self._copied(results, list(out) if isinstance(out, list | tuple) else [out])
        return results[0] if len(results) == 1 else tuple(results)

    def stream(self, initial: Mapping[Any, Any] | None = None) -> SavedStream:
        if not self._library.signature.states:
            raise Error("a stream needs state: give `state=` to compile, or `--state` to a tool")
        stream = SavedStream(self, *self._library.numbers("stream_new", 1))
        stream.state._start_from({} if initial is None else initial)
        return stream

    def explain(self, shapes: None = None) -> SavedExplanation:
        if shapes is not None:
            raise Error("a saved program cannot count dynamic sizes; compile it to give `shapes`")
        return SavedExplanation(self._library.file.section(EXPLANATION))

    def _run(self, given: list[Array]) -> list[Array]:
        (size,) = self._library.numbers("workspace_size", 1, *self._library.sizing(given))
        try:
            workspace = self._workspaces.pop()
        except IndexError:
            workspace = None
        if workspace is None or workspace.size < size:
            del workspace  # The old one goes first, for a lower peak.
            workspace = arrays.empty([size], np.dtype(np.uint8), "the temporaries", align=True)
        try:
            return self._library.run("run", (), given, (address(workspace), self._threads))
        finally:
            self._workspaces.append(workspace)

    def _as_step(self, given: list[Array]) -> list[Array]:
        """A plain call of a program with state is one step of a new stream."""
        stream, states = self.stream(), {s.positions[0] for s in self._library.signature.states}
        for i in states:
            stream.state._set(i, given[i])
        results = stream._step([array for i, array in enumerate(given) if i not in states])
        for state in self._interface.returned:
            results.insert(state.positions[1], stream.state[state.name])
        return results

    def _copied(self, results: list[Array], out: list[Any]) -> list[Any]:
        if len(out) != len(results):
            raise Error(f"`out` has {len(out)} arrays, but there are {len(results)} results")
        targets = [
            arrays.accept_target(out[j], self._interface.results[j], result.shape, f"out[{j}]")
            for j, result in enumerate(results)
        ]
        for target, result in zip(targets, results, strict=True):
            target[...] = result.view(target.dtype)
        return out


class SavedStates(Mapping[str, Array]):
    """A stream's state by the names, or the positions, of its inputs. Each lookup gives a copy."""

    def __init__(self, library: Library, handle: int):
        self._library, self._handle, self._states = library, handle, library.signature.states
        self._numbers: dict[Any, int] = {each.name: i for i, each in enumerate(self._states)}
        self._numbers |= {each.positions[0]: i for i, each in enumerate(self._states)}
        self._lock, self._users = threading.RLock(), list[int]()
        weakref.finalize(self, _free, library, handle, self._users).atexit = False

    def __len__(self) -> int:
        return len(self._states)

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in self._states)

    def __contains__(self, key: object) -> bool:
        return key in self._numbers

    def __getitem__(self, key: str | int) -> Array:
        with self._held() as handle:
            dtype = self._states[self._numbers[key]].argument.dtype
            array = arrays.empty(self._shape(key), dtype, f"state {key!r}")
            self._library.call("state_get", handle, self._numbers[key], address(array))
        return array

    @contextmanager
    def _held(self) -> Iterator[int]:
        """Each user leaves its process id, so that the child of a fork does not wait for one."""
        if any(each != os.getpid() for each in self._users):
            raise Error("another thread used the stream when this process forked")
        self._users.append(os.getpid())
        try:
            with self._lock:
                yield self._handle
        finally:
            self._users.pop()

    def _shape(self, key: str | int) -> tuple[int, ...]:
        rank = len(self._states[number := self._numbers[key]].argument.shape)
        return tuple(self._library.numbers("state_extents", rank, self._handle, number))

    def _set(self, key: str | int, array: Array) -> None:
        data, extents = arrays.contiguous(array), np.array(array.shape, np.int64)
        places = address(data), address(extents)
        self._library.call("state_set", self._handle, self._numbers[key], *places)

    def _start_from(self, initial: Mapping[Any, Any]) -> None:
        if not isinstance(initial, Mapping):
            raise Error(f"initial is a {type(initial).__name__}, but must map states to arrays")
        if unknown := [key for key in initial if key not in self]:
            raise Error(f"unknown state {listed(unknown)}; the states are {listed(list(self))}")
        with initial._held() if isinstance(initial, SavedStates) else self._held():
            for key, value in initial.items():
                state = self._states[self._numbers[key]]
                array = arrays.accept(value, state.argument, f"state {state.name!r}")
                # An empty state that was never set still takes its other extents from a step.
                if array.size or array.shape != self._shape(key):
                    self._set(key, array)


def _free(library: Library, handle: int, users: list[int]) -> None:
    if not users:
        library.call("stream_free", handle)


class SavedStream:
    """It steps, and is edited, as a `Stream` is."""

    def __init__(self, program: SavedProgram, handle: int):
        self._program, self._library = program, program._library
        self.state = SavedStates(self._library, handle)

    def __call__(self, *arguments: Any, key: int | None = None) -> Any:
        given = self._program._interface.of_step.accept(arguments, key)
        results = self._step(list(map(arrays.contiguous, given)))
        return results[0] if len(results) == 1 else tuple(results)

    def _step(self, given: Sequence[Array]) -> list[Array]:
        """The states change last, so that Ctrl-C during a step leaves them as they were."""
        with self.state._held() as handle:
            try:
                results = self._library.run("step_begin", [handle], given, [self._program._threads])
            except BaseException:
                self._library.call("step_end", handle, False)
                raise
            self._library.call("step_end", handle, True)
        return results

    @property
    def shapes(self) -> StateShapes:
        with self.state._held():
            return StateShapes(self._library.signature.states, map(self.state._shape, self.state))

    def truncate(self, length: int) -> None:
        with self.state._held() as handle:
            self._library.call("stream_truncate", handle, kept_length(length))

    def select(self, rows: Sequence[int] | Array) -> None:
        numbers = row_numbers(rows)
        with self.state._held() as handle:
            self._library.call("stream_select", handle, address(numbers), len(numbers))

    def fork(self) -> SavedStream:
        with self.state._held() as handle:
            return SavedStream(self._program, *self._library.numbers("stream_fork", 1, handle))

    def __copy__(self) -> SavedStream:
        return self.fork()

    def __deepcopy__(self, memo: object) -> SavedStream:
        return self.fork()
