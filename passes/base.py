"""The two kinds of pass: on xDSL alone, and with the help of upstream MLIR."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialect.diagnostics import Error

if TYPE_CHECKING:
    from .compilation import Compilation


def functions(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.walk() if isinstance(op, FuncOp) and op.body.blocks]


def public_functions(module: ModuleOp) -> list[FuncOp]:
    defined = (f for f in functions(module) if f.parent_op() is module)
    return [f for f in defined if f.sym_visibility != StringAttr("private")]


def callees(root: Operation) -> set[str]:
    return {op.callee.string_value() for op in root.walk() if isinstance(op, CallOp)}


def entry_function(module: ModuleOp, name: str | None) -> FuncOp:
    """The function `name`, or else `main` or the only public one."""
    defined = {f.sym_name.data: f for f in functions(module) if f.parent_op() is module}
    if name is None and "main" not in defined and len(public := public_functions(module)) == 1:
        return public[0]
    if (name := name or "main") not in defined:
        choices = f"choose one of {', '.join(defined)} as the entry" if defined else "it has none"
        raise Error(f"the program has no function named {name!r}; {choices}")
    return defined[name]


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
        from ..bridge.source import Source
        from .compilation import Compilation

        unit = Compilation(Source.of(op), allow_unregistered=True)
        unit.run([self])
        load_dialects(ctx)
        with unit.active():
            result = unit.export(ctx)
        op.detach_region(0)
        op.add_region(result.detach_region(0))


@dataclass(frozen=True)
class UpstreamPass(BridgedPass):
    """Runs a pipeline of upstream MLIR's passes, as `--pass-pipeline` does."""

    name = "upstream"
    pipeline: str

    def run(self, unit: Compilation) -> None:
        from ..bridge.mlir import run_passes
        from .bufferize.guarantee import keeping_inplace

        with keeping_inplace(unit):
            run_passes(unit.mlir(), self.pipeline)
