"""When buffers are live, and when each slot in them is written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .diagnostics import Position
from .polynomial import Poly


@dataclass(frozen=True)
class Interval:
    """A buffer that is live from step `first` to step `last`, both included."""

    first: int
    last: int
    bytes: int


def peak_bytes(intervals: Sequence[Interval]) -> int:
    """The most bytes that are live at once, which no plan can beat."""
    events = [(each.first, 0, each.bytes) for each in intervals]
    events += [(each.last, 1, -each.bytes) for each in intervals]
    return int(np.cumsum([0] + [change for *_, change in sorted(events)]).max())


@dataclass
class SlotSpan:
    offset: int
    bytes: int
    first: int
    action: str
    """One of computed, filled and copied."""
    position: Position | None


@dataclass
class BufferSpan:
    """The life of a buffer. Steps count the ops that touch memory, and a loop is one step."""

    type: str
    bytes: int | None
    position: Position | None
    first: int = -1
    last: int = -1
    slots: list[SlotSpan] = field(default_factory=list)
    formula: Poly | None = None
    """Its bytes, if they are dynamic and follow from the extents of the arguments."""
