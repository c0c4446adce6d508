"""The passes that could break an `inplace` concat. They ask placement, and so stand above it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..checks.insert_checks import InsertChecksPass
from ..legalize.inline import InlinePass
from ..optimize.canonicalize import apply_rules, pinning_materializations
from ..optimize.refine_shapes import refine_results, refuse_failing_checks, specialize
from .base import BridgedPass

if TYPE_CHECKING:
    from .compilation import Compilation


@dataclass(frozen=True)
class CanonicalizePass(BridgedPass):
    """Applies abut's canonical rewrites and upstream's in turn, to a fixed point.

    With `cse=true` it also merges equal ops. If the result would break an `inplace` concat that
    could be satisfied before, the program is left as it was.

    `patterns` chooses among upstream's. `all` leaves out only those that are known to miscompile.
    `shapes`, as in the pipelines for another compiler, makes types static and drops what is dead;
    `cse` then merges no tensors. `arithmetic`, as for native code, also merges transposes,
    branches and integer constants.
    """

    name = "canonicalize"
    cse: bool = False
    patterns: str = "all"

    def run(self, unit: Compilation) -> None:
        from ...bridge.mlir import merge_equal_ops, run_passes
        from ..bufferize.guarantee import keeping_inplace

        with pinning_materializations(unit):
            with keeping_inplace(unit):
                apply_rules(unit.xdsl())
            changed = True
            while changed:
                with keeping_inplace(unit) as attempt:
                    run_passes(unit.mlir(), "canonicalize", patterns=self.patterns)
                    if self.cse:
                        merge_equal_ops(unit.mlir(), tensors=self.patterns != "shapes")
                    changed = apply_rules(unit.xdsl())
                changed = changed and attempt.kept


@dataclass(frozen=True)
class RefineShapesPass(BridgedPass):
    """Propagates static extents through each function, up to its result types.

    `shapes="2x3,?x5"` first specializes the tensor arguments of the function `entry`, which
    defaults as in `abut.compile`; `_` leaves one as it is. The pass inlines, inserts the run-time
    checks and canonicalizes. A check that can no longer pass is an error.
    """

    name = "abut-refine-shapes"
    shapes: str | None = None
    entry: str | None = None

    def run(self, unit: Compilation) -> None:
        unit.apply(InlinePass())
        unit.apply(InsertChecksPass())
        if self.shapes is not None:
            specialize(unit.xdsl(), self.entry, self.shapes.split(","))
        refuse_failing_checks(unit.xdsl())
        unit.apply(CanonicalizePass(patterns="shapes"))
        refine_results(unit.xdsl())


@dataclass(frozen=True)
class UpstreamPass(BridgedPass):
    """Runs a pipeline of upstream MLIR's passes on the module."""

    name = "upstream"
    pipeline: str

    def run(self, unit: Compilation) -> None:
        from ...bridge.mlir import run_passes
        from ..bufferize.guarantee import keeping_inplace

        with keeping_inplace(unit):
            run_passes(unit.mlir(), f"builtin.module({self.pipeline})", patterns="all")
