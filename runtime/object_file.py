"""Ahead-of-time compilation: an object file with a plain C interface, and its header."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from ..bridge.mlir import ExecutionEngine, ir, ops_in, ops_named
from ..dialect.diagnostics import Error
from ..dialect.polynomial import Poly
from ..passes.codegen.code import POINTER, Code
from ..passes.codegen.frame import FRAME, Field, Signature, read_field, write_field
from ..passes.codegen.lowering import finish, thread_pool
from .entry import SYMBOL, Entry
from .header import CFunction, c_functions, header_text
from .jit import OPTIMIZATION_LEVEL


def compile_object(entry: Entry, prefix: str) -> tuple[bytes, str]:
    """The object file and its header. Every exported name starts with `prefix`."""
    if not re.fullmatch(r"[A-Za-z_]\w*", prefix, re.ASCII):
        raise Error(f"the prefix {prefix!r} is not a C identifier")
    with entry.unit.active():
        if entry.may_write_arguments:
            raise Error("an object file needs a function on tensors, not on memrefs")
        module, signature = entry.lower(thread_pool())
        for i, result in enumerate(signature.results):
            if result.is_late:
                message = (
                    f"the shape of result {i} depends on data, so a C caller cannot allocate it"
                )
                raise Error(message, result.position)
        for op in ops_named(module, "llvm.func"):
            if len(op.regions[0].blocks):
                op.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
        functions = c_functions(signature, prefix)
        declarations = [f"llvm.func @{name}({POINTER})" for name in (SYMBOL, "abut_release")]
        wrappers = ir.Module.parse(
            "\n".join([*(_wrapper(f, signature) for f in functions), *declarations])
        )
        finish(wrappers)
        for op in ops_in(wrappers.body)[: len(functions)]:
            module.body.append(op)
        with entry.unit.timed("llvm"), tempfile.TemporaryDirectory() as folder:
            engine = ExecutionEngine(module, OPTIMIZATION_LEVEL, enable_pic=True)
            engine.raw_lookup(functions[0].name)
            engine.dump_to_object_file(str(path := Path(folder, "model.o")))
            return path.read_bytes(), header_text(signature, functions, prefix, entry.unit.name)


def _wrapper(function: CFunction, signature: Signature) -> str:
    code = Code()
    code.line(f"%{FRAME} = llvm.alloca %{code.integer(signature.words)} x i64 : (i64) -> {POINTER}")
    with code.loop(0, signature.words) as word:
        code.store(code.integer(0), code.pointer(FRAME, word, "i64"), "i64")
    write_field(code, Field.MEASURE, Poly.of(int(bool(function.output))))
    types = {p.name: POINTER if "*" in p.type else "i64" for p in function.parameters}
    for parameter in function.parameters:
        code.store(
            parameter.name, code.pointer(FRAME, parameter.word, "i64"), types[parameter.name]
        )
    for name in (SYMBOL, "abut_release"):
        code.call(name, (FRAME, POINTER))
    for i, value in enumerate(function.written):
        value = read_field(code, value.word) if value.word is not None else value.constant
        code.store(code.integer(value), code.pointer(function.output, i, "i64"), "i64")
    status = code.convert(
        "arith.trunci", code.integer(read_field(code, Field.STATUS)), "i64", "i32"
    )
    types |= {function.output: POINTER} if function.output else {}
    parameters = ", ".join(f"%{name}: {type}" for name, type in types.items())
    return f"llvm.func @{function.name}({parameters}) -> i32 {{\n{code}\nllvm.return %{status} : i32\n}}"
