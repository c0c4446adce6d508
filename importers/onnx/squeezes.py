"""Finds how many dynamic extents each Squeeze without axes drops.

Ranks must be static, and such a Squeeze keeps its dynamic extents at first. If a later node then
fails, or contradicts a declared rank, the import starts again with fewer kept. The choice is
checked on each call.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any

from .structure import producers

_MAX_TRIALS = 16


@dataclass
class Squeezes:
    """A Squeeze goes by the position of the main graph's node that it is, or that it is in."""

    nodes: Sequence[Any]
    dropped: dict[int, int] = field(default_factory=dict)
    """How many dynamic extents each drops in this attempt."""
    droppable: dict[int, int] = field(default_factory=dict)
    """The most that each could drop."""
    _settled: set[int] = field(default_factory=set)
    _trials: list[dict[int, int]] = field(default_factory=list)
    _objector: int | None = None
    """The node that the trials are meant to satisfy."""

    def passed(self, position: int) -> None:
        if position == self._objector:
            self._trials, self._objector = [], None

    def revise(self, position: int) -> bool:
        """Takes the next choice that could satisfy this node. False if there is none."""
        if not self._trials:
            if not (suspects := self._suspects(position)):
                return False
            first = {each: self.dropped.get(each, 0) for each in suspects}
            ranges = [range(first[each], self.droppable[each] + 1) for each in suspects]
            others = sorted(islice(product(*ranges), 1, _MAX_TRIALS), key=sum)
            others.append(tuple(counts[-1] for counts in ranges))
            # A stale declaration is satisfied by no choice, so the last trial is the first again.
            self._trials = [dict(zip(suspects, each, strict=True)) for each in others] + [first]
            self._objector = position
        self.dropped |= (trial := self._trials.pop(0))
        if not self._trials:
            self._settled.update(trial)
        return True

    def _suspects(self, position: int) -> list[int]:
        """The Squeezes that this node depends on, and that could drop more."""
        spare = {each for each, most in self.droppable.items() if self.dropped.get(each, 0) < most}
        if not (spare := spare - self._settled):
            return []
        sources, found, pending = producers(self.nodes), {position}, [position]
        while pending:
            pending += (new := sources[pending.pop()] - found)
            found |= new
        return sorted(spare & found)
