"""What the edits of a stream take and give, for compiled and for saved programs alike."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..core.diagnostics import Error
from ..core.signature import State
from .arrays import Array


class StateShapes(dict[Any, tuple[int, ...]]):
    """The shape of each state by its name. The position of its input finds it too."""

    def __init__(self, states: Sequence[State], shapes: Iterable[tuple[int, ...]]):
        super().__init__(zip((each.name for each in states), shapes, strict=True))
        self._names = {each.positions[0]: each.name for each in states}

    def __missing__(self, key: int) -> tuple[int, ...]:
        return self[self._names[key]]


def kept_length(length: int) -> int:
    try:
        length = operator.index(length)
    except TypeError:
        raise Error(f"cannot keep {length!r} positions, which is no integer") from None
    if not 0 <= length < 2**63:
        raise Error(f"cannot keep {length} positions")
    return length


def row_numbers(rows: Sequence[int] | Array) -> Array:
    try:
        given = np.asarray(rows)
    except ValueError:
        given = np.empty(())
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise Error(f"rows is {rows!r}, but must be a sequence of row numbers")
    return given.astype(np.int64)
