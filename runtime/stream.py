"""A program's state, kept from one step to the next."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.diagnostics import Error, listed, with_values
from ..core.signature import EDIT_MESSAGES, State, Word
from . import arrays
from .arrays import Array, address
from .calls import Caller, Shape
from .edits import StateShapes, kept_length, row_numbers
from .inputs import Inputs
from .profile import Profile, measure

_LENDER = int(Word.LENDER)


class States(Mapping[str, Array]):
    """A stream's state by the names, or the positions, of its inputs. Each lookup gives a copy."""

    def __init__(self, caller: Caller):
        self._linker, self._frame = caller.linker, caller.new_frame()
        self._named = {state.name: state for state in caller.signature.states}
        self._keyed = self._named | {state.positions[0]: state for state in caller.signature.states}
        self._lock = threading.RLock()
        _LIVE[id(self)] = self

    def __len__(self) -> int:
        return len(self._named)

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __contains__(self, key: object) -> bool:
        return key in self._keyed

    def __getitem__(self, key: str | int) -> Array:
        state = self._keyed[key]
        with self._lock:
            self._check_idle()
            array = arrays.empty(self._shape(state), state.argument.dtype, f"state {state.name!r}")
            self._linker.state_get(self._frame.address, state.record, address(array))
        return array

    def __repr__(self) -> str:
        with self._lock:
            return f"<states {', '.join(f'{n}: {self._shape(s)}' for n, s in self._named.items())}>"

    def _check_idle(self) -> None:
        """Whoever holds the lock calls this before using the frame."""
        if self._frame.words[_LENDER]:
            cause = (
                "a signal has interrupted it, or another thread used it when this process forked"
            )
            raise Error(f"the stream is in the middle of a step: {cause}")

    def _edit(self, function: Any, *arguments: int) -> None:
        with self._lock:
            self._check_idle()
            function(self._frame.address, *arguments)
            if status := self._frame.words[Word.STATUS]:
                raise Error(with_values(EDIT_MESSAGES[status - 1], self._frame.shown_values()))

    def _shape(self, state: State) -> Shape:
        extents = np.zeros(len(state.argument.shape), np.int64)
        self._linker.state_extents(self._frame.address, state.record, address(extents))
        return tuple(extents.tolist())

    def _set(self, state: State, array: Array) -> None:
        data, extents = arrays.contiguous(array), np.array(array.shape, np.int64)
        places = address(data), address(extents)
        if not self._linker.state_set(self._frame.address, state.record, *places):
            raise Error(f"cannot allocate {array.nbytes} bytes for state {state.name!r}")

    def _start_from(self, initial: Mapping[Any, Any]) -> None:
        if not isinstance(initial, Mapping):
            raise Error(f"initial is a {type(initial).__name__}, but must map states to arrays")
        if unknown := [key for key in initial if key not in self]:
            raise Error(f"unknown state {listed(unknown)}; the states are {listed(list(self))}")
        given = {self._keyed[key].name for key in initial}
        for name, state in self._named.items():
            if state.initial is not None and name not in given:
                flat = np.frombuffer(state.initial, state.argument.dtype)
                self._set(state, flat.reshape(self._shape(state)))
        # Another stream must not take a step between two lookups.
        with initial._lock if isinstance(initial, States) else self._lock:
            for key in initial:
                state = self._keyed[key]
                array = arrays.accept(initial[key], state.argument, f"state {state.name!r}")
                if not _awaits_extents(state, array):
                    self._set(state, array)


def _awaits_extents(state: State, array: Array) -> bool:
    """Whether it is what a lookup gives before the first step has told an extent."""
    pairs = list(zip(array.shape, state.defaults, strict=True))
    is_open = any(default is not None and default[0] != Word.ZERO for _, default in pairs)
    return is_open and all(size == (default[1] if default else 0) for size, default in pairs)


_LIVE: weakref.WeakValueDictionary[int, States] = weakref.WeakValueDictionary()


def _give_up_busy_streams() -> None:
    """The child of a fork has none of the other threads, so what they were doing never ends."""
    for states in list(_LIVE.values()):
        if states._lock.acquire(blocking=False):
            states._lock.release()
        else:
            states._lock, states._frame.words[_LENDER] = threading.RLock(), 1
            states._frame.finalizer.detach()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_give_up_busy_streams)


class Stream:
    """Call it with the inputs that are no state. It returns the outputs that are none.

    A step or an edit that fails leaves the state as it was. Two threads on one stream take turns.
    """

    def __init__(self, caller: Caller, inputs: Inputs):
        self._caller, self._inputs, self._states = caller, inputs, States(caller)

    @property
    def state(self) -> States:
        return self._states

    @property
    def shapes(self) -> StateShapes:
        """The shape that each state has now. No state is copied."""
        with self._states._lock:
            self._states._check_idle()
            states = self._caller.signature.states
            return StateShapes(states, map(self._states._shape, states))

    def __call__(self, *arguments: Any, key: int | None = None) -> Any:
        results = self._step(self._inputs.accept(arguments, key))
        return results[0] if len(results) == 1 else tuple(results)

    def truncate(self, length: int) -> None:
        """Keeps the first `length` positions of each state that grows."""
        self._states._edit(self._caller.linker.truncate, kept_length(length))

    def select(self, rows: Sequence[int] | Array) -> None:
        """Replaces each state by `state[rows]`, which reorders, repeats or drops its rows."""
        numbers = row_numbers(rows)
        self._states._edit(self._caller.linker.select, address(numbers), len(numbers))

    def fork(self) -> Stream:
        """An independent stream with the same state. They share the memory that neither changes."""
        fork = Stream(self._caller, self._inputs)
        frame = fork._states._frame
        self._states._edit(self._caller.linker.fork, frame.address, len(frame.words))
        return fork

    def __copy__(self) -> Stream:
        return self.fork()

    def __deepcopy__(self, memo: object) -> Stream:
        return self.fork()

    def profile(self, *arguments: Any, key: int | None = None) -> Profile:
        """Times each kernel of the next step, and then undoes it."""
        return self._profile(self._inputs.accept(arguments, key))

    def _profile(self, given: Sequence[Array]) -> Profile:
        with self._states._lock:
            self._states._check_idle()
            return measure(self._caller, self._prepared(given), self._states._frame)

    def _step(self, given: Sequence[Array]) -> list[Array]:
        states, given = self._states, self._prepared(given)
        with states._lock:
            states._check_idle()
            return self._caller.step(states._frame, given)

    def _prepared(self, given: Sequence[Array]) -> list[Array]:
        if self._caller.signature.may_write_arguments:
            given = [array.copy() for array in given]
        return list(map(arrays.contiguous, given))
