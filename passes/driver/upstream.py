from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .base import BridgedPass

if TYPE_CHECKING:
    from .compilation import Compilation


@dataclass(frozen=True)
class UpstreamPass(BridgedPass):
    """Runs a pipeline of upstream MLIR's passes on the module."""

    name = "upstream"
    pipeline: str

    def run(self, unit: Compilation) -> None:
        from ...bridge.mlir import run_passes
        from ..bufferize.guarantee import keeping_inplace

        with keeping_inplace(unit):
            run_passes(unit.mlir(), f"builtin.module({self.pipeline})")
