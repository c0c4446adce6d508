"""The one entrance to code generation: from bufferized functions to the LLVM dialect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..bridge.mlir import ir, ops_in, ops_named, position_of, run_passes
from ..bridge.unit import Unit
from ..core.diagnostics import Error
from ..core.signature import CACHE_LINE, WEIGHTS, Signature
from ..core.threads import usable_cpus
from . import upstream
from .entry.entry import EntryFunction
from .entry.launching import TABLE, Tables
from .kernels.emit.kernels import KernelEmitter
from .kernels.ir.printing import Printer
from .kernels.schedule.printing import print_launches
from .kernels.schedule.scheduler import Scheduler
from .kernels.target import Target
from .kernels.transforms import TRANSFORMS
from .memory.store import Array, Globals, Store, lift_constants
from .options import CodegenOptions
from .plain_sums import widen_long_sums
from .support import support

EXTRACTED, SCHEDULED = "extract", "schedule"
STAGES = (EXTRACTED, *TRANSFORMS, SCHEDULED)


@dataclass
class Generator:
    """Consumes a module whose constants are `lifted`. It keeps only the functions in `names`."""

    module: ir.Module
    lifted: Mapping[str, Array]
    names: Sequence[str]
    options: CodegenOptions
    has_plain_loops: bool = False
    """Whether some linalg op was left to upstream's lowering, and so is not tuned yet."""

    def plan(self, last: str = SCHEDULED) -> list[EntryFunction]:
        """Everything up to the stage `last`, with nothing emitted."""
        functions = _only(self.module, self.names)
        run_passes(self.module, upstream.STRUCTURED)
        if not self.options.tune:
            widen_long_sums(self.module)
        globals, stages = Globals(self.module, self.lifted), [EXTRACTED, *self.options.transforms]
        scheduler = Scheduler(self.options.target, forms_bands=self.options.fuse)
        entries = [EntryFunction(function, globals, self.options) for function in functions]
        for entry in entries:
            entry.transform(stages[1:] if last == SCHEDULED else stages[1 : stages.index(last) + 1])
            if last == SCHEDULED:
                entry.schedule(scheduler)
        return entries

    def text(self, last: str) -> str:
        """The kernel IR after that stage."""
        lines = []
        for entry in self.plan(last):
            lines.append(f"func @{entry.signature.name}")
            printer = Printer()
            for segment in entry.segments.found:
                nests = [line for nest in segment.nests for line in printer.nest(nest)]
                lines += [
                    *(print_launches(segment.launches, printer) if last == SCHEDULED else nests),
                    "",
                ]
        return "\n".join(lines)

    def generate(self, symbols: Sequence[str], store: Store) -> list[Signature]:
        """The functions get these names. The support code and the weights are only declared."""
        module, tables = self.module, Tables(KernelEmitter(self.options.target), store)
        entries = self.plan()
        for entry, symbol in zip(entries, symbols, strict=True):
            entry.emit(tables)
            entry.function.attributes["sym_name"] = ir.StringAttr.get(symbol)
        library = tables.kernels.library
        weights = f"llvm.mlir.global external constant @{WEIGHTS}() : i8"
        declarations = [support.DECLARATIONS, weights, _table(tables.launches), library.headers()]
        upstream.link(module, ir.Module.parse("\n".join(declarations)))
        upstream.place_deallocations(module)
        functions = {op.attributes["sym_name"].value: op for op in ops_named(module, "func.func")}
        for entry, symbol in zip(entries, symbols, strict=True):
            entry.heap.serve(functions[symbol])
        _drop_unused_globals(module)
        self.has_plain_loops = bool(ops_named(module, "linalg.yield"))
        has_bfloat = "bf16" in module.operation.get_asm(
            large_elements_limit=0, assume_verified=True
        )
        upstream.to_llvm(module)
        upstream.link(module, ir.Module.parse(support.DECLARATIONS + str(library)))
        if has_bfloat:
            upstream.link(module, support.template(self.options.target, "bfloat.mlir"))
        return [entry.signature for entry in entries]


def generator_for(
    unit: Unit, target: Target | None = None, tune: bool = True, fuse: bool = True
) -> Generator:
    """For all public functions of a bufferized unit."""
    functions = (op for op in ops_in(unit.mlir().body) if op.name == "func.func")
    names = [op.attributes["sym_name"].value for op in functions if _is_public(op)]
    target = target or Target.host().for_threads(usable_cpus())
    lifted = lift_constants(unit.mlir(), unit.weights.arrays)
    return Generator(
        unit.mlir(), lifted, names, CodegenOptions(target, tune, fuse, unit.check_buffers)
    )


def _is_public(function: ir.Operation) -> bool:
    visibility = function.attributes.get("sym_visibility")
    return upstream.is_definition(function) and (
        visibility is None or visibility.value != "private"
    )


def make_standalone(module: ir.Module, weights: Array, target: Target, has_streams: bool) -> None:
    """Adds the support code and the weights."""
    upstream.link(module, support.support_module(target, has_streams))
    definition = f"llvm.mlir.global private constant @{WEIGHTS}() {{alignment = {CACHE_LINE}}}"
    data = weights if weights.size else np.zeros(1, np.uint8)
    holder = ir.Module.parse(f"{definition} : !llvm.array<{data.size} x i8>")
    type = ir.Type.parse(f"tensor<{data.size}xi8>")
    resource = ir.DenseResourceElementsAttr.get_from_buffer(data, WEIGHTS, type)
    holder.body.operations[0].attributes["value"] = resource
    upstream.link(module, holder)


def _table(words: list[int]) -> str:
    data, count = np.array(words or [0], "<i8").tobytes().hex(), max(len(words), 1)
    value = f'dense<"0x{data}"> : tensor<{count}xi64>'
    return f"llvm.mlir.global private constant @{TABLE}({value}) : !llvm.array<{count} x i64>"


def _drop_unused_globals(module: ir.Module) -> None:
    used = {op.attributes["name"].value for op in ops_named(module, "memref.get_global")}
    for op in ops_in(module.body):
        if op.name == "memref.global" and op.attributes["sym_name"].value not in used:
            op.erase()


def _only(module: ir.Module, names: Sequence[str]) -> list[ir.Operation]:
    ops = (op for op in ops_in(module.body) if op.name == "func.func")
    functions = {op.attributes["sym_name"].value: op for op in ops}
    for name in names:
        _refuse_calls(functions[name])
    for name in functions.keys() - set(names):
        functions[name].erase()
    return [functions[name] for name in names]


def _refuse_calls(function: ir.Operation) -> None:
    for op in ops_named(function, "func.call", "func.call_indirect", "llvm.call"):
        message = "cannot compile a call that was not inlined: its callee is external or recursive"
        raise Error(message, position_of(op.location))
    if len(function.regions[0].blocks) != 1:
        message = "cannot compile a function without structured control flow"
        raise Error(message, position_of(function.location))
