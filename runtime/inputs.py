"""Takes the arguments of a call or a step, in any of the forms that users give them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.diagnostics import Error
from ..core.signature import Parameter, Signature, State
from . import arrays, ports
from .arrays import Array


class Inputs:
    def __init__(self, callee: str, parameters: Sequence[Parameter], names: Sequence[str]):
        """The key of random draws may come last in `parameters`, and has no name."""
        self.callee, self.names = callee, names
        self.parameters = list(parameters[: len(names)])
        self._takes_key = len(names) < len(parameters)

    def check_count(self, count: int, what: str) -> None:
        if count != (wanted := len(self.names)):
            culprit = f"argument {min(count, wanted)} is {'missing' if count < wanted else 'extra'}"
            raise Error(f"{self.callee} takes {wanted} {what}, but got {count}: {culprit}")

    def accept(self, arguments: Sequence[Any], key: int | None) -> list[Array]:
        if len(arguments) == 1 and isinstance(arguments[0], Mapping):
            arguments = ports.in_order(arguments[0], self.names, "input")
        self.check_count(len(arguments), "arguments")
        given = [
            value
            if type(value) is np.ndarray and value.dtype is each.dtype and value.shape == each.shape
            else arrays.accept(value, each, f"argument {i}")
            for i, (value, each) in enumerate(zip(arguments, self.parameters, strict=True))
        ]
        if key is not None and not isinstance(key, int | np.integer):
            raise Error(f"key is {key!r}, but must be an integer")
        if self._takes_key:
            # The system's source needs no seed, and a child of a fork does not repeat its parent.
            key = int.from_bytes(os.urandom(8)) if key is None else int(key)
            given.append(np.array(key % 2**64, np.uint64))
        return given


class Interface:
    """What a plain call and a step take and give. A plain call also passes the states."""

    def __init__(self, signature: Signature):
        returned = (state for state in signature.states if state.is_returned)
        self.returned = sorted(returned, key=lambda each: each.positions[1])
        parameters = _with_states(signature.arguments, signature.states, 0)
        self.results = _with_states(signature.results, self.returned, 1)
        self.inputs = ports.ports([each for each in parameters if not each.is_key], "in")
        self.outputs = ports.ports(self.results, "out")
        names, states = [port.name for port in self.inputs], {s.name for s in signature.states}
        self.of_call = Inputs(f"@{signature.name}", parameters, names)
        others = [name for name in names if name not in states]
        self.of_step = Inputs(f"a step of @{signature.name}", signature.arguments, others)


def _with_states(others: list[Parameter], states: list[State], side: int) -> list[Parameter]:
    """The arguments, or on side 1 the results, of a plain call."""
    parameters = list(others)
    for state in sorted(states, key=lambda each: each.positions[side]):
        parameters.insert(state.positions[side], (state.argument, state.result)[side])
    return parameters
