"""Writes MLIR text. Upstream prints it all; the abut ops are then respelled in their own syntax."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from io import BytesIO

from xdsl.context import Context
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from ..core.diagnostics import Error
from .mlir import OPT_TOOL, find_ops, ir
from .reading import OPS
from .registration import with_plain_names
from .scanning import outermost

_GENERIC = re.compile(r'^( *(?:%[^"\n]* = )?)"(abut\.\w+)"\(([^)]*)\) (.*)$', re.MULTILINE)


def print_module(
    module: ir.Module, generic: bool = False, locations: bool = False, flags: Sequence[str] = ()
) -> str:
    """`flags` are further ones of `mlir-opt`'s printer."""
    if flags:
        own = ["--mlir-print-op-generic"] * generic + ["--mlir-print-debuginfo"] * locations
        text = _printed_by_tool(module, [*own, *flags])
    else:
        text = module.operation.get_asm(print_generic_op_form=generic, enable_debug_info=locations)
    text = with_plain_names(text)
    return text if generic else _GENERIC.sub(_custom_form, text)


def bytecode_of(module: ir.Module) -> bytes:
    """The abut ops are in it under their plain names, as ops that upstream does not know."""
    if find_ops(module, lambda name: with_plain_names(name) != name):
        module = ir.Module.parse(print_module(module, generic=True, locations=True))
    module.operation.write_bytecode(stream := BytesIO())
    return stream.getvalue()


def _printed_by_tool(module: ir.Module, flags: Sequence[str]) -> str:
    """The bindings reach only some options of the printer, but their wheel has an `mlir-opt`."""
    command = [OPT_TOOL, "--allow-unregistered-dialect", *flags]
    done = subprocess.run(command, input=bytecode_of(module), capture_output=True, check=False)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").partition("\n")[0].partition(": ")[2]
        raise Error(f"cannot print with {' '.join(flags)}: {reason}")
    return done.stdout.decode().removesuffix("\n")


def _custom_form(statement: re.Match[str]) -> str:
    results, name, operands, rest = statement.groups()
    if name not in OPS:
        return statement[0]
    kind, (items, signature) = OPS[name], _split_attributes(rest)
    properties, others = {}, []
    for item in items:
        key, _, value = item.partition(" = ")
        if key != kind.FLAG and key not in kind.KEYWORDS:
            others.append(item)
            continue
        try:
            parser = Parser(Context(allow_unregistered=True), value or "unit")
            properties[key] = parser.parse_attribute()
        except ParseError:
            return statement[0]  # A value that only upstream can read, such as an alias.
    head = kind.format_head(operands.split(", ") if operands else [], properties)
    attributes = f" {{{', '.join(others)}}}" if others else ""
    return f"{results}{name}{head}{attributes} {signature}"


def _split_attributes(text: str) -> tuple[list[str], str]:
    """The items of the dictionary that `text` may start with, and what follows it."""
    if not text.startswith("{"):
        return [], text
    ends = list(outermost(text, 1, ","))
    items = [text[start + 1 : end].strip() for start, end in zip([0, *ends], ends, strict=False)]
    return items, text[ends[-1] + 1 :].lstrip()
