"""Numpy's basic indices, with which `outputs=` cuts a result, and their text."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from typing import Any

from .diagnostics import Error
from .pairing import Key, key_of

Outputs = tuple[tuple[Key, str], ...]
"""The name or the position of each wanted output, and its index as text, such as `:, -1:`."""
WHOLE = slice(None)

_NUMBER = r"\s*(-?\d+)?\s*"
_SLICE = re.compile(rf"{_NUMBER}:{_NUMBER}(?::\s*([1-9]\d*)?\s*)?")
_LARGEST = 2**62


def outputs_of(outputs: Any) -> Outputs | None:
    """Takes a mapping from outputs to indices, or a list of outputs that are wanted whole."""
    if outputs is None:
        return None
    if not isinstance(outputs, Mapping | list | tuple):
        raise Error(f"outputs is {outputs!r}, but must list outputs or map them to indices")
    pairs = outputs.items() if isinstance(outputs, Mapping) else [(key, ...) for key in outputs]
    return tuple((key_of(key, "outputs"), _spelled(index)) for key, index in pairs)


def _spelled(index: Any) -> str:
    def number(value: Any) -> str:
        if isinstance(value, bool):
            raise TypeError
        return str(operator.index(value))

    def item(each: Any) -> str:
        if not isinstance(each, slice):
            return "..." if each is ... else number(each)
        return ":".join("" if n is None else number(n) for n in (each.start, each.stop, each.step))

    if index is None or isinstance(index, str):
        return index or "..."
    try:
        return ", ".join(map(item, index if isinstance(index, tuple) else [index]))
    except TypeError:
        raise Error(f"the index {index!r} may hold only integers, slices and `...`") from None


def parse_index(text: str, rank: int) -> list[int | slice]:
    """One integer or slice for each dimension."""
    items = [each.strip() for each in text.split(",")] if text.strip() else []
    count = len(items) - items.count("...")
    if count > rank or len(items) > count + 1:
        raise Error(f"the index [{text}] does not fit a tensor of rank {rank}")
    at = items.index("...") if "..." in items else count
    items[at : at + 1] = [":"] * (rank - count)
    return [_item(each, text) for each in items]


def _item(item: str, text: str) -> int | slice:
    def number(digits: str) -> int:
        return max(-_LARGEST, min(int(digits), _LARGEST))

    if found := _SLICE.fullmatch(item):
        start, stop, step = (None if each is None else number(each) for each in found.groups())
        return slice(start or None, stop, None if step == 1 else step)
    if re.fullmatch(r"-?\d+", item):
        return number(item)
    raise Error(f"the index [{text}] may hold only integers, `...` and slices with a positive step")
