"""Lays out a kernel's scratch: the tiles and panels that each thread has for itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ....core.signature import CACHE_LINE, WORKER_SCRATCH
from ..ir.buffers import ITEM_BYTES, Access, Buffer, Role
from .steps import Blocks, Either, Kernel, RoutineCall, Step, Sweep
from .tiling import round_up

_STACK_BYTES = 4096
"""Up to this much scratch stays on the stack, of which a calling thread may have little."""


@dataclass(frozen=True)
class Scratch:
    offsets: dict[Buffer, int]
    bytes: int

    @staticmethod
    def of(kernel: Kernel) -> Scratch:
        offsets, end = {}, 0
        for buffer in dict.fromkeys(_buffers(kernel.steps)):
            if buffer.role is Role.SCRATCH:
                offsets[buffer] = end
                end += round_up(buffer.count.estimate(0) * ITEM_BYTES[buffer.element], CACHE_LINE)
        assert end <= WORKER_SCRATCH
        return Scratch(offsets, end) if end > _STACK_BYTES else Scratch({}, 0)


def _buffers(steps: Sequence[Step]) -> Iterator[Buffer]:
    """All that a step may write."""
    for step in steps:
        match step:
            case Sweep():
                yield from (access.buffer for access in step.nest.stores)
            case Blocks():
                yield from _buffers(step.steps)
            case Either():
                yield from _buffers((*step.then, *step.otherwise))
            case RoutineCall():
                yield from (x.buffer for x in step.arguments.values() if isinstance(x, Access))
