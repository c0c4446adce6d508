"""Which loop nests must keep their order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .buffers import Buffer, Role
from .footprints import Footprint
from .nests import Nest

WINDOW = 24
"""How far a nest looks for a partner, which keeps the time linear."""


def _touch(first: set[Buffer], second: set[Buffer]) -> bool:
    if not first.isdisjoint(second):
        return True
    unknown = any(buffer.role is Role.UNKNOWN for buffer in first | second)
    return unknown and any(a.may_alias(b) for a in first for b in second)


def overlapping(
    first: Iterable[Footprint], second: Iterable[Footprint]
) -> Iterator[tuple[Footprint, Footprint]]:
    second = list(second)
    return ((a, b) for a in first for b in second if a.may_overlap(b))


def conflicts(earlier: Nest, later: Nest) -> Iterator[tuple[Footprint, Footprint]]:
    """Pairs of accesses, at least one a store, that may touch the same element."""
    for first, second in (
        (earlier.written, later.read),
        (earlier.read, later.written),
        (earlier.written, later.written),
    ):
        is_quick = min(len(first.footprints), len(second.footprints)) == 1
        if _touch(first.buffers, second.buffers) and (
            is_quick or any(overlapping(first.hulls, second.hulls))
        ):
            yield from overlapping(first.footprints, second.footprints)


def depends(earlier: Nest, later: Nest) -> bool:
    return next(conflicts(earlier, later), None) is not None


def part_around(
    earlier: Nest, between: list[Nest], later: Nest
) -> tuple[list[Nest], list[Nest]] | None:
    """Sorts `between` into what can go before and after the two, so that they become neighbours."""
    before: list[Nest] = []
    after: list[Nest] = []
    for nest in reversed(between):
        is_needed = any(depends(nest, each) for each in (later, *before))
        if is_needed and depends(earlier, nest):
            return None
        (before if is_needed else after).append(nest)
    return before[::-1], after[::-1]
