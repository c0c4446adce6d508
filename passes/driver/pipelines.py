"""The orders in which the passes run. Each pipeline starts from the source."""

from __future__ import annotations

from typing import Any

from xdsl.passes import ModulePass

from ...core.diagnostics import Error
from ..bufferize import BufferizePass
from ..bufferize.state import SimplifyStatePass
from ..codegen import CodegenPass
from ..legalize.drop_annotations import DropAnnotationsPass
from ..legalize.lower_to_linalg import LowerChecksPass, LowerToLinalgPass
from ..legalize.specialize import SpecializePass
from ..optimize.prerequisites import legalize
from ..optimize.rows import RowsAtATimePass
from .guarded import CanonicalizePass


def for_native_code(
    place: bool = True, canonicalize: bool = True, memory: int | None = 0
) -> list[ModulePass]:
    """To buffers. The checks stay `abut.check`, which can show run-time values.

    `memory` is the limit of `abut-rows-at-a-time`. With None, all tensors stay whole.
    """
    passes = legalize(raising=True, is_native=True)
    passes += [CanonicalizePass(cse=True, patterns="arithmetic")] if canonicalize else []
    passes += [SimplifyStatePass(patterns="arithmetic")] if canonicalize and place else []
    if canonicalize and place and memory is not None:
        passes.append(RowsAtATimePass(limit=memory, standalone=False))
    last = BufferizePass(place, standalone=False, allow_unknown_ops=False, native=True)
    return [DropAnnotationsPass(), *passes, last]


def for_stage(**options: Any) -> list[ModulePass]:
    """The same for another compiler, which has its say through the options of `abut-bufferize`."""
    return [*_on_tensors(), SimplifyStatePass(), BufferizePass(standalone=False, **options)]


def to_level(
    level: str,
    out_params: bool = False,
    deallocate: bool = False,
    arena: bool = False,
    checks: bool = True,
    slot_alignment: int = 1,
) -> list[ModulePass]:
    of_buffers = {"out_params": out_params, "deallocate": deallocate, "arena": arena}
    if level == "buffers":
        passes = for_stage(checks=checks, slot_alignment=slot_alignment, **of_buffers)
        return [*passes, LowerChecksPass(), SpecializePass()]
    if any(of_buffers.values()) or slot_alignment != 1:
        names = f"{', '.join(of_buffers)} and slot_alignment"
        raise Error(f"{names} are options of the level buffers, not of {level}")
    if level == "llvm" and not checks:
        raise Error("the level llvm keeps its checks; only linalg and buffers can leave them out")
    if level == "llvm":
        return [*for_native_code(), CodegenPass()]
    return [*_on_tensors(), LowerToLinalgPass(), LowerChecksPass(drop=not checks), SpecializePass()]


def _on_tensors() -> list[ModulePass]:
    return [*legalize(raising=True), CanonicalizePass(cse=True, patterns="shapes")]
