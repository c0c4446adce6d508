"""Passes that need upstream MLIR. Importing one does not load the bindings; running it does."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...core.source import Source

if TYPE_CHECKING:
    from .compilation import Compilation


def load_dialects(context: Context) -> None:
    """Lets a user's context name the ops that abut emits."""
    from xdsl.dialects import get_all_dialects

    known = get_all_dialects()
    for name in ("arith", "bufferization", "cf", "func", "linalg", "math", "memref", "scf"):
        if name not in context.registered_dialect_names:
            context.register_dialect(name, known[name])


class BridgedPass(ModulePass):
    """A pass that needs upstream MLIR. In a user's own xDSL pipeline it crosses there and back."""

    @abstractmethod
    def run(self, unit: Compilation) -> None: ...

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        from .compilation import Compilation

        unit = Compilation(Source.of(op), allow_unregistered=True)
        unit.run([self])
        load_dialects(ctx)
        with unit.active():
            result = unit.export(ctx)
        op.detach_region(0)
        op.add_region(result.detach_region(0))
