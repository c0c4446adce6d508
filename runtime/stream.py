"""A program's state, kept from one step to the next."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..core.diagnostics import Error, listed
from ..core.signature import State, Word
from . import arrays
from .arrays import Array, address
from .calls import Caller, Frame, Shape
from .inputs import Inputs
from .profile import Profile, measure


class States(Mapping[str, Array]):
    """A stream's state by the names, or the positions, of its inputs. Each lookup gives a copy."""

    def __init__(self, caller: Caller, frame: Frame):
        self._linker, self._frame = caller.linker, frame
        self._named = {state.name: state for state in caller.signature.states}
        self._keyed = self._named | {state.positions[0]: state for state in caller.signature.states}
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._named)

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __contains__(self, key: object) -> bool:
        return key in self._keyed

    def __getitem__(self, key: str | int) -> Array:
        state = self._keyed[key]
        with self._lock:
            array = arrays.empty(self._shape(state), state.argument.dtype, f"state {state.name!r}")
            self._linker.state_get(self._frame.address, state.record, address(array))
        return array

    def __repr__(self) -> str:
        with self._lock:
            return f"<states {', '.join(f'{n}: {self._shape(s)}' for n, s in self._named.items())}>"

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


class Stream:
    """Call it with the inputs that are no state. It returns the outputs that are none.

    A step that fails leaves the state as it was. Two threads on one stream take turns.
    """

    def __init__(self, caller: Caller, inputs: Inputs, initial: Mapping[Any, Any] | None):
        self._caller, self._inputs, self._frame = caller, inputs, caller.new_frame()
        self._states = States(caller, self._frame)
        self._states._start_from({} if initial is None else initial)

    @property
    def state(self) -> States:
        return self._states

    def __call__(self, *arguments: Any, key: int | None = None) -> Any:
        results = self._step(self._inputs.accept(arguments, key))
        return results[0] if len(results) == 1 else tuple(results)

    def profile(self, *arguments: Any, key: int | None = None) -> Profile:
        """Times each kernel of the next step, on forks, so that this stream stays where it is."""
        return self._profile(self._inputs.accept(arguments, key))

    def _profile(self, given: Sequence[Array]) -> Profile:
        forks = [Stream(self._caller, self._inputs, self.state) for _ in range(2)]
        calls = [(fork._frame, partial(fork._step, given)) for fork in forks]
        return measure(self._caller.signature, calls)

    def _step(self, given: Sequence[Array]) -> list[Array]:
        if self._caller.signature.may_write_arguments:
            given = [array.copy() for array in given]
        with self._states._lock:
            return self._caller.run(self._frame, list(map(arrays.contiguous, given)))
