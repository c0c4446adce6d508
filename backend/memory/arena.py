"""Packs the temporaries into one workspace, where buffers that never live together share bytes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...core.diagnostics import Error
from ...core.signature import CACHE_LINE
from ...core.timeline import Interval


def aligned(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def plan_offsets(intervals: Sequence[Interval]) -> list[int]:
    """The largest buffers choose first, each the lowest gap that holds it."""
    first, last = (np.array([getattr(i, end) for i in intervals]) for end in ("first", "last"))
    sizes = np.array([aligned(each.bytes) for each in intervals], np.int64)
    offsets = np.full(len(intervals), -1, np.int64)
    for i in np.argsort(-sizes, kind="stable"):
        rivals = np.flatnonzero((offsets >= 0) & (first <= last[i]) & (last >= first[i]))
        rivals = rivals[np.argsort(offsets[rivals])]
        gaps = np.concatenate([[0], np.maximum.accumulate(offsets[rivals] + sizes[rivals])])
        fits = np.append(offsets[rivals] - gaps[:-1] >= sizes[i], True)
        offsets[i] = gaps[np.argmax(fits)]
    return offsets.tolist()


def extent(intervals: Sequence[Interval], offsets: Sequence[int]) -> int:
    """The bytes that a plan takes."""
    ends = (offset + each.bytes for each, offset in zip(intervals, offsets, strict=True))
    return aligned(max(ends, default=0))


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
