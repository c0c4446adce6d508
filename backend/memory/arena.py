"""Packs buffers into one arena, where those that are never live together share bytes.

Native code plans its workspace with this, and `abut-bufferize{arena}` the arenas of a stage.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import cache, reduce
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ...core.diagnostics import Error
from ...core.signature import CACHE_LINE
from ...core.timeline import Interval, peak_bytes

Computed = TypeVar("Computed", bound=Hashable)
"""A number of bytes that is known only at run time, in the caller's own terms."""


def aligned(size: int, alignment: int = CACHE_LINE) -> int:
    return -(-size // alignment) * alignment


def _columns(intervals: Sequence[Interval]) -> NDArray[np.int64]:
    rows = [(each.first, each.last, each.bytes) for each in intervals]
    return np.array(rows, np.int64).reshape(-1, 3).T


def plan_offsets(intervals: Sequence[Interval]) -> list[int]:
    """Offsets at which no two live buffers overlap. Each is a sum of other buffers' sizes.

    Each buffer in turn takes the lowest gap that holds it. Of a few orders, the best is kept.
    """
    first, last, sizes = _columns(intervals)
    least, plans = peak_bytes(intervals), []
    for priority in (-sizes, -sizes * (last - first + 1.0), first, -last):
        offsets = np.full(len(intervals), -1, np.int64)
        for i in np.argsort(priority, kind="stable"):
            rivals = np.flatnonzero((offsets >= 0) & (first <= last[i]) & (last >= first[i]))
            rivals = rivals[np.argsort(offsets[rivals])]
            gaps = np.concatenate([[0], np.maximum.accumulate(offsets[rivals] + sizes[rivals])])
            fits = np.append(offsets[rivals] - gaps[:-1] >= sizes[i], True)
            offsets[i] = gaps[np.argmax(fits)]
        plans.append(((offsets + sizes).max(initial=0), offsets.tolist()))
        if plans[-1][0] <= least:
            break
    return min(plans, key=lambda plan: plan[0])[1]


def plan_arena(
    intervals: Sequence[Interval],
    sizes: Sequence[int | Computed],
    plus: Callable[[int | Computed, int | Computed], Computed],
    larger: Callable[[int | Computed, int | Computed], Computed],
    check: bool = False,
) -> tuple[list[int | Computed], int | Computed]:
    """The offset of each buffer and the size of the arena, for `sizes` that are aligned already.

    Where a size is computed, its interval has a positive estimate. The plan for the estimates says
    which of two buffers lies lower, and each buffer then starts where the highest of those below it
    ends. That is right for any sizes, and as tight as a static plan for sizes in that proportion.
    """
    planned = plan_offsets(intervals)
    if check:
        check_offsets(intervals, planned)
    if all(isinstance(size, int) for size in sizes):
        ends = (at + each.bytes for at, each in zip(planned, intervals, strict=True))
        return list(planned), max(ends, default=0)
    add, highest = _folding(operator.add, plus), _folding(max, larger)
    (first, last, _), order = _columns(intervals), np.argsort(planned, kind="stable")
    offsets: list[int | Computed] = [0] * len(intervals)
    tops, uncovered = list(offsets), dict.fromkeys(order.tolist())
    for rank, i in enumerate(order.tolist()):
        lower, supports = order[:rank][::-1], []
        for j in lower[(first[lower] <= last[i]) & (last[lower] >= first[i])].tolist():
            uncovered.pop(j, None)
            # One that is live together with a higher one ends below that.
            if all(last[j] < first[k] or last[k] < first[j] for k in supports):
                supports.append(j)
        offsets[i] = reduce(highest, dict.fromkeys(tops[j] for j in supports), 0)
        tops[i] = add(offsets[i], sizes[i])
    return offsets, reduce(highest, dict.fromkeys(tops[i] for i in uncovered), 0)


def _folding(
    fold: Callable[[int, int], int], compute: Callable[[int | Computed, int | Computed], Computed]
) -> Callable[[int | Computed, int | Computed], int | Computed]:
    """`compute`, which is called once for each pair, and only where the result is not known."""

    @cache
    def folded(a: int | Computed, b: int | Computed) -> int | Computed:
        if isinstance(a, int) and isinstance(b, int):
            return fold(a, b)
        is_zero = [isinstance(each, int) and each == 0 for each in (a, b)]
        return b if is_zero[0] else a if is_zero[1] else compute(a, b)

    return folded


def check_offsets(intervals: Sequence[Interval], offsets: Sequence[int]) -> None:
    """Replays the steps, and refuses a plan in which a buffer starts on bytes that are in use."""
    live: list[tuple[Interval, int]] = []
    for interval, offset in sorted(zip(intervals, offsets, strict=True), key=lambda p: p[0].first):
        live = [(other, at) for other, at in live if other.last >= interval.first]
        for other, at in live:
            if max(at, offset) < min(at + other.bytes, offset + interval.bytes):
                raise Error(
                    f"storage is reused too early: byte {max(at, offset)} of the workspace is taken"
                    f" at step {interval.first}, but is live until step {other.last}"
                )
        live.append((interval, offset))
