"""Ahead-of-time compilation: an object file with a plain C interface, and its header."""

from __future__ import annotations

import re

from ..backend.lowering import make_standalone
from ..backend.machine_code import object_code
from ..backend.memory.store import Store
from ..backend.upstream import is_definition, link
from ..bridge.mlir import ir, ops_named
from ..core.diagnostics import Error
from ..core.signature import ENTRY, Signature
from ..core.source import Source
from .api import COMPILING
from .building import bufferized
from .header import c_functions, header_text
from .request import Observer, Request
from .wrappers import wrappers


def compile_object(
    source: Source, request: Request, prefix: str, observer: Observer
) -> tuple[bytes, str]:
    """The object file and its header. Every exported name holds `prefix`."""
    if not re.fullmatch(r"[A-Za-z_]\w*", prefix, re.ASCII):
        raise Error(f"the prefix {prefix!r} is not a C identifier")
    with COMPILING, (program := bufferized(source, request, observer)).unit.active():
        if program.may_write_arguments:
            raise Error("an object file needs a function on tensors, not on memrefs")
        generator, store = program.generator(request), Store()
        with program.unit.timed("abut-codegen"):
            (signature,) = generator.generate([ENTRY], store)
            _refuse_late_results(signature)
            functions = c_functions(signature, prefix)
            make_standalone(
                generator.module, store.contents(), request.target, bool(signature.states)
            )
            link(generator.module, wrappers(functions, prefix, signature, request.target))
            _hide_all_but(generator.module, {f"{prefix}_{each.stem}" for each in functions})
        with program.unit.timed("llvm"):
            code = object_code(generator.module, request.target, generator.has_plain_loops)
    return code, header_text(signature, functions, prefix, source.name, request.target)


def _refuse_late_results(signature: Signature) -> None:
    for i, result in enumerate(signature.results):
        if result.is_late:
            message = f"the shape of result {i} depends on data, so C code cannot allocate it"
            raise Error(message, result.position)


def _hide_all_but(module: ir.Module, exported: set[str]) -> None:
    """So that any number of objects link into one program."""
    for op in ops_named(module, "llvm.func", "llvm.mlir.global"):
        if is_definition(op) and op.attributes["sym_name"].value not in exported:
            op.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
