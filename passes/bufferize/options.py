"""The options of `abut-bufferize`, which its docstring describes."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class BufferizeOptions:
    place: bool = True
    standalone: bool = True
    out_params: bool = False
    deallocate: bool = False
    allow_unknown_ops: bool = True
    arena: bool = False
    checks: bool = True
