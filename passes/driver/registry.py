"""Every pass by name. Nothing is imported until it is asked for, so the tools start quickly."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

PASSES = {
    "abut-raise": "legalize.raising.RaisePass",
    "abut-refine-shapes": "driver.guarded.RefineShapesPass",
    "canonicalize": "driver.guarded.CanonicalizePass",
    "abut-propagate-layout": "optimize.layout.PropagateLayoutPass",
    "abut-vjp": "optimize.vjp.VjpPass",
    "abut-cut-results": "optimize.cut_results.CutResultsPass",
    "abut-simplify-state": "bufferize.state.SimplifyStatePass",
    "abut-rows-at-a-time": "optimize.rows.RowsAtATimePass",
    "abut-bufferize": "bufferize.BufferizePass",
    "abut-drop-annotations": "legalize.drop_annotations.DropAnnotationsPass",
    "abut-decompose": "legalize.decompose.DecomposePass",
    "abut-inline": "legalize.inline.InlinePass",
    "abut-insert-checks": "checks.insert_checks.InsertChecksPass",
    "abut-signless": "legalize.signless.SignlessPass",
    "abut-lower-random": "legalize.lower_random.LowerRandomPass",
    "abut-lower-to-linalg": "legalize.lower_to_linalg.LowerToLinalgPass",
    "abut-lower-checks": "legalize.lower_to_linalg.LowerChecksPass",
    "abut-specialize": "legalize.specialize.SpecializePass",
    "abut-codegen": "codegen.CodegenPass",
}
LEVELS = {
    "linalg": "upstream ops on tensors",
    "buffers": "upstream ops on memrefs, with each remaining copy a memref.copy",
    "llvm": "the LLVM dialect, tuned for this machine",
}


def pass_named(name: str) -> type[ModulePass]:
    module, _, kind = PASSES[name].rpartition(".")
    return getattr(import_module(f"..{module}", __package__), kind)
