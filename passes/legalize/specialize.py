"""Named linalg ops for the next compiler, which finds matmuls and convolutions by name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...dialect.attribute_names import SPECIALIZE
from ..driver.base import BridgedPass

if TYPE_CHECKING:
    from ..driver.compilation import Compilation


@dataclass(frozen=True)
class SpecializePass(BridgedPass):
    """Turns the convolutions, matmuls and pools of an importer into upstream's named ops.

    It takes each `linalg.generic` that has the attribute `abut.specialize`. The batch dimensions of
    a product are merged where its operands' strides allow, and one that is still no matmul becomes
    `linalg.contract`. What no named op computes, such as a product with zero points, stays generic.
    """

    name = "abut-specialize"

    def run(self, unit: Compilation) -> None:
        from ...bridge.named_ops import specialize

        specialize(unit.mlir(), SPECIALIZE)
