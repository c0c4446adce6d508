"""Writes MLIR text. Upstream prints it all; the abut ops are then respelled in their own syntax."""

from __future__ import annotations

import re
from typing import Any

from xdsl.context import Context
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from ..dialect import Abut
from .mlir import ir
from .registration import with_plain_names

_OPS: dict[str, Any] = {op.name: op for op in Abut.operations}
_GENERIC = re.compile(r'^( *(?:%[^"\n]* = )?)"(abut\.\w+)"\(([^)]*)\)(.*)$', re.MULTILINE)


def print_module(module: ir.Module, generic: bool = False, locations: bool = False) -> str:
    text = module.operation.get_asm(print_generic_op_form=generic, enable_debug_info=locations)
    text = with_plain_names(text)
    return text if generic else _GENERIC.sub(_custom_form, text)


def _custom_form(statement: re.Match[str]) -> str:
    results, name, operands, rest = statement.groups()
    kind, parser = _OPS[name], Parser(Context(allow_unregistered=True), rest)
    properties, others = {}, []

    def entry() -> None:
        start = parser.pos
        key = parser.parse_optional_identifier() or parser.parse_str_literal()
        value = parser.parse_attribute() if parser.parse_optional_punctuation("=") else None
        if key == kind.FLAG or key in kind.KEYWORDS:
            properties[key] = value
        else:
            others.append(rest[start : parser.pos].strip())

    try:
        parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry)
    except ParseError:
        return statement[0]  # An attribute that only upstream can read, such as an alias.
    head = kind.format_head(operands.split(", ") if operands else [], properties)
    attributes = f" {{{', '.join(others)}}}" if others else ""
    return f"{results}{name}{head}{attributes} {rest[parser.pos :]}"
