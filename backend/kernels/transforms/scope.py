from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from ..ir.buffers import Buffer
from ..target import Target


@dataclass(frozen=True)
class Scope:
    """What a transformation must know about the program around a straight run of nests."""

    target: Target
    read_elsewhere: Set[Buffer] = frozenset()
    """By other runs, or by this one in the next iteration of a loop."""
    written_elsewhere: Set[Buffer] = frozenset()

    def is_local(self, buffer: Buffer) -> bool:
        """Whether nothing else can read it."""
        return buffer.is_private and buffer not in self.read_elsewhere
