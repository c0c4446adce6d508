"""The orders in which the passes run. Each pipeline starts from the source."""

from __future__ import annotations

from xdsl.passes import ModulePass

from ...core.diagnostics import Error
from ..bufferize import BufferizePass
from ..codegen import CodegenPass
from ..legalize.drop_annotations import DropAnnotationsPass
from ..legalize.lower_to_linalg import LowerChecksPass, LowerToLinalgPass
from ..optimize.prerequisites import legalize
from .guarded import CanonicalizePass


def for_native_code(place: bool = True, canonicalize: bool = True) -> list[ModulePass]:
    """To buffers. The checks stay `abut.check`, which can show run-time values."""
    passes = legalize(raising=True, is_native=True)
    passes += [CanonicalizePass(cse=True, patterns="arithmetic")] if canonicalize else []
    last = BufferizePass(place, standalone=False, allow_unknown_ops=False)
    return [DropAnnotationsPass(), *passes, last]


def for_stage(out_params: bool = False, deallocate: bool = False) -> list[ModulePass]:
    """The same for another compiler, which has its say on the boundary."""
    last = BufferizePass(standalone=False, out_params=out_params, deallocate=deallocate)
    return [*_on_tensors(), last]


def to_level(level: str, out_params: bool = False, deallocate: bool = False) -> list[ModulePass]:
    if level == "buffers":
        return [*for_stage(out_params, deallocate), LowerChecksPass()]
    if out_params or deallocate:
        raise Error(f"out_params and deallocate are options of the level buffers, not of {level}")
    if level == "llvm":
        return [*for_native_code(), CodegenPass()]
    return [*_on_tensors(), LowerToLinalgPass(), LowerChecksPass()]


def _on_tensors() -> list[ModulePass]:
    return [*legalize(raising=True), CanonicalizePass(cse=True, patterns="shapes")]
