"""Finds a program whose workspace fits `memory_limit`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..backend.memory.limit import OverLimitError

Built = TypeVar("Built")
_LEANEST = 1
_MOST_RETRIES, _MARGIN = 3, 0.9


def within_limit(limit: int | None, build: Callable[[int], Built]) -> Built:
    """`build` takes the bytes that the choice of strips aims for.

    That choice goes by a model, and only the planned workspace tells whether it fits.
    """
    try:
        return build(limit or 0)
    except OverLimitError as error:
        closest = error
    try:
        leanest = build(_LEANEST)
    except OverLimitError as error:
        raise min(closest, error, key=lambda each: each.needed) from None
    aim = closest.limit
    for _ in range(_MOST_RETRIES):
        aim = max(int(aim * _MARGIN * closest.limit / closest.needed), _LEANEST)
        try:
            return build(aim)
        except OverLimitError as error:
            closest = error
    return leanest
