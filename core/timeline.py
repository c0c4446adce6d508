"""When buffers are live, and when each slot in them is written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .diagnostics import Position
from .polynomial import Poly

_MOST_LISTED = 8


@dataclass(frozen=True)
class Interval:
    """A buffer that is live from step `first` to step `last`, both included."""

    first: int
    last: int
    bytes: int


def peak_step(intervals: Sequence[Interval]) -> int:
    """The first step at which the most bytes are live."""
    events = [(each.first, 0, each.bytes) for each in intervals]
    events = sorted(events + [(each.last, 1, -each.bytes) for each in intervals])
    return events[np.cumsum([change for *_, change in events]).argmax()][0] if events else 0


def live_at_peak(intervals: Sequence[Interval]) -> list[int]:
    """The positions of the buffers that take room at that step, the largest first."""
    step = peak_step(intervals)
    live = (i for i, each in enumerate(intervals) if each.first <= step <= each.last and each.bytes)
    return sorted(live, key=lambda i: -intervals[i].bytes)


def peak_bytes(intervals: Sequence[Interval]) -> int:
    """The most bytes that are live at once, which no plan can beat."""
    return sum(intervals[i].bytes for i in live_at_peak(intervals))


@dataclass
class LiveValue:
    """A buffer that is live at a peak, and the op that makes its contents."""

    type: str
    bytes: int
    position: Position | None

    def __str__(self) -> str:
        text = f"{self.bytes} bytes: {self.type}"
        return self.position.naming_node(f"{text}, from {self.position}") if self.position else text


def listed(values: Sequence[LiveValue]) -> list[str]:
    """A line for each of the first few, and one for all the others."""
    rest = [each.bytes for each in values[_MOST_LISTED:]]
    last = [f"{sum(rest)} bytes: {len(rest)} more"] if rest else []
    return [*map(str, values[:_MOST_LISTED]), *last]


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

    @property
    def interval(self) -> Interval:
        return Interval(self.first, self.last, self.bytes or 0)

    @property
    def value(self) -> LiveValue:
        """Ops may share the empty tensor that they start from, so a sole writer says more."""
        position = self.slots[0].position if len(self.slots) == 1 else None
        return LiveValue(f"tensor<{self.type}>", self.bytes or 0, position or self.position)
