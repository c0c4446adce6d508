"""Takes one function of a program down to an artifact."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO

from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.rewriter import Rewriter

from ..backend.kernels.target import Target
from ..backend.lowering import Generator
from ..backend.machine_code import object_code
from ..backend.memory.limit import OverLimitError
from ..backend.memory.store import Array, Store, lift_constants
from ..backend.options import CodegenOptions
from ..backend.support.support import support_module
from ..bridge.mlir import ir, located_errors, new_context
from ..core.serialization import decode, encode
from ..core.signature import ENTRY, Signature, UnsupportedVariantError, Variant
from ..core.source import Source
from ..dialect.analysis.functions import callees, entry_function
from ..passes.driver import pipelines
from ..passes.driver.compilation import Compilation
from ..passes.driver.explanation import explain
from ..passes.legalize.outputs import select_outputs
from ..passes.legalize.state import mark_states
from ..runtime.artifact import Artifact, Executable
from .limits import within_limit
from .loading import load
from .request import Observer, Request


@dataclass
class Bufferized:
    """A program on memrefs, of which only the entry is left. Use it inside `unit.active()`."""

    unit: Compilation
    name: str
    may_write_arguments: bool
    constants: dict[str, Array]

    def generator(self, request: Request) -> Generator:
        return Generator(self.unit.mlir(), self.constants, [self.name], _options(request))


def bufferized(source: Source, request: Request, observer: Observer, memory: int) -> Bufferized:
    """`memory` is the number of bytes that strips of rows aim for, or 0 for no limit."""
    unit = load(source, progress=observer.progress, dims=request.dims)
    observer.timings += unit.timings
    unit.timings = observer.timings
    with unit.active():
        function = entry_function(unit.xdsl(), request.entry)
        function.sym_visibility = None
        name = function.sym_name.data
        takes_memrefs = any(isinstance(each.type, MemRefType) for each in function.args)
        _drop_unreachable(unit.xdsl(), function)
        if request.state:
            mark_states(function, request.state)
        if request.outputs is not None:
            select_outputs(function, request.outputs)
        backend = request.backend
        aim = memory if backend.strips else None
        unit.run(pipelines.for_native_code(backend.place, backend.canonicalize, aim))
        return Bufferized(
            unit, name, takes_memrefs, lift_constants(unit.mlir(), unit.weights.arrays)
        )


def _options(request: Request) -> CodegenOptions:
    tune, fuse = request.backend.tune, request.backend.fuse
    return CodegenOptions(request.target, tune, fuse, request.check, request.memory_limit)


def _drop_unreachable(module: ModuleOp, entry: FuncOp) -> None:
    named = {f.sym_name.data: f for f in module.ops if isinstance(f, FuncOp)}
    pending = [named.pop(entry.sym_name.data)]
    while pending:
        pending += [named.pop(name) for name in callees(pending.pop()) if name in named]
    for function in named.values():
        Rewriter.erase_op(function)


def build(source: Source, request: Request, observer: Observer) -> tuple[Artifact, list[str]]:
    """Gives the artifact, and the names of the files that were read besides the source."""
    return within_limit(request.memory_limit, partial(_build, source, request, observer))


def _build(
    source: Source, request: Request, observer: Observer, memory: int
) -> tuple[Artifact, list[str]]:
    program, store = bufferized(source, request, observer, memory), Store()
    with (unit := program.unit).active():
        with unit.timed("explain"):
            explanation = explain(unit)
            unit.mlir().operation.write_bytecode(buffers := BytesIO())
        with unit.timed("abut-codegen"):
            (signature,) = (generator := program.generator(request)).generate([ENTRY], store)
        signature.may_write_arguments = program.may_write_arguments
        signature.failures = [failure.quoting(unit.sources) for failure in signature.failures]
        with unit.timed("llvm"):
            code = object_code(generator.module, request.target, generator.has_plain_loops)
        with unit.timed("weights"):
            weights = store.contents()
    executable = Executable(code, signature)
    parts = weights, encode(explanation), buffers.getvalue(), store.offsets
    artifact = Artifact(executable, *parts, request.target.threads, source.name, source.name)
    return artifact, unit.external_files


def build_variant(artifact: Artifact, request: Request, variant: Variant) -> Executable | None:
    """Gives None if the caller has to pass contiguous copies instead."""
    request = request.for_threads(artifact.tile_threads)
    plain, options = artifact.executable.signature, replace(_options(request), variant=variant)
    with new_context(), ir.Location.unknown(), located_errors():
        generator = Generator(ir.Module.parse(artifact.buffers), {}, [plain.name], options)
        try:
            (signature,) = generator.generate([ENTRY], Store(artifact.offsets, is_closed=True))
        except (UnsupportedVariantError, OverLimitError):
            return None
        signature = decode(encode(signature), artifact.renamed_files)
        _quote_like(signature, plain)
        return Executable(
            object_code(generator.module, request.target, generator.has_plain_loops), signature
        )


def _quote_like(signature: Signature, plain: Signature) -> None:
    """The source is never read again, but the same ops can fail."""
    lines = {failure.position: failure.source_line for failure in plain.failures}
    signature.failures = [replace(f, source_line=lines.get(f.position)) for f in signature.failures]


def build_support() -> bytes:
    with new_context(), ir.Location.unknown():
        return object_code(support_module(host := Target.host()), host, is_optimized=False)
