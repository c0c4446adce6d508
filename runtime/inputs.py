"""Takes the arguments of a call or a step, in any of the forms that users give them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.diagnostics import Error
from ..core.signature import Parameter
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
