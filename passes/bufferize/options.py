"""The options of `abut-bufferize`, which its docstring describes."""

from __future__ import annotations

from dataclasses import dataclass

from ...core.diagnostics import Error

_MAX_ALIGNMENT = 2**30


@dataclass(frozen=True)
class BufferizeOptions:
    place: bool = True
    standalone: bool = True
    out_params: bool = False
    deallocate: bool = False
    allow_unknown_ops: bool = True
    arena: bool = False
    checks: bool = True
    slot_alignment: int = 1
    native: bool = False

    @property
    def is_planned(self) -> bool:
        """Whether temporaries will share an arena, where an allocation costs nothing."""
        return self.native or self.arena

    def __post_init__(self) -> None:
        n = self.slot_alignment
        if type(n) is not int or not 1 <= n <= _MAX_ALIGNMENT or n & (n - 1):
            raise Error(f"slot_alignment is {n!r}, but must be a power of two up to 2^30")
