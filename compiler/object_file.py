"""Ahead-of-time compilation: an object file with a plain C interface, and its header."""

from __future__ import annotations

import re
from functools import partial

from ..backend.machine_code import emit, translate
from ..backend.memory.store import Store
from ..backend.support.support import support_module, template
from ..backend.upstream import is_definition, link
from ..bridge.mlir import ir, ops_named, run_passes
from ..core.diagnostics import Error
from ..core.signature import CACHE_LINE, ENTRY, WEIGHTS
from ..core.source import Source
from .api import COMPILING
from .building import bufferized
from .header import c_functions, header_text
from .limits import within_limit
from .request import Observer, Request
from .wrappers import wrappers

_MAX_WEIGHT_BYTES = 2**31 - 2**27
"""Code must reach all the data of a static program with 32-bit offsets."""
_MARK = "\x00abut.weights\x00\x01\x02\x03"


def compile_object(
    source: Source, request: Request, prefix: str, observer: Observer, has_pool: bool = True
) -> tuple[bytearray, str]:
    """Returns the object file and its header. Every exported name starts with `prefix`."""
    build = partial(_compile, source, request, prefix, observer, has_pool)
    return within_limit(request.memory_limit, build)


def _compile(
    source: Source, request: Request, prefix: str, observer: Observer, has_pool: bool, memory: int
) -> tuple[bytearray, str]:
    target = request.target
    with COMPILING, (program := bufferized(source, request, observer, memory)).unit.active():
        generator, store = program.generator(request), Store()
        with program.unit.timed("abut-codegen"):
            module, (signature,) = generator.module, generator.generate([ENTRY], store)
            signature.may_write_arguments = program.may_write_arguments
            functions = c_functions(signature, prefix)
            link(module, support_module(target, bool(signature.states)))
            if not has_pool:
                link(module, template(target, "single_thread.mlir"))
            link(module, wrappers(functions, prefix, signature, target))
            _keep_only(module, {f"{prefix}_{each.stem}" for each in functions})
        with program.unit.timed("llvm"):
            weights = store.contents()
            text = _with_room_for_weights(translate(module, target), weights.size)
            code = bytearray(emit(text, target, generator.has_plain_loops))
    if (start := code.find(_MARK.encode())) >= 0:
        code[start : start + weights.size] = weights.data
    return code, header_text(signature, functions, prefix, source.name, target)


def _with_room_for_weights(text: str, size: int) -> str:
    """As text the weights would take three times their size, so they go into the object later."""
    if size > _MAX_WEIGHT_BYTES:
        raise Error(f"the weights have {size} bytes, too many for an object; write a .so instead")
    head, tail = f"[{len(_MARK)} x i8]", f"[{size} x i8]"
    mark = "".join(f"\\{byte:02x}" for byte in _MARK.encode())
    value = f'<{{ {head}, {tail} }}> <{{ {head} c"{mark}", {tail} zeroinitializer }}>'
    room = f"@{WEIGHTS} = internal externally_initialized constant {value}, align {CACHE_LINE}"
    return re.sub(rf"(?m)^@{WEIGHTS} = .*", lambda _: room, text)


def _keep_only(module: ir.Module, exported: set[str]) -> None:
    """Hides all other names, so that several objects link together, and drops what none needs."""
    for op in ops_named(module, "llvm.func", "llvm.mlir.global"):
        name = op.attributes["sym_name"].value
        # Only LLVM's own code calls the functions whose names start so.
        if name not in exported and not name.startswith("__"):
            op.attributes["sym_visibility"] = ir.StringAttr.get("private")
        if name not in exported and is_definition(op):
            op.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
    run_passes(module, "symbol-dce")
