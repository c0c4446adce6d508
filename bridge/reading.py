"""Reads MLIR. xDSL respells the head of each abut op in generic form; upstream parses it all."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import replace
from functools import cached_property
from typing import Any

from xdsl.context import Context
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input

from ..core.diagnostics import Diagnostic, Error, Position
from ..dialect import Abut
from .attributes import UNNAMED_FILE
from .mlir import ir, located_errors
from .scanning import GAP, STRING, properties_at
from .workarounds.screening import hazards

OPS: dict[str, Any] = {op.name: op for op in Abut.operations}
_OP_NAME = re.compile(
    rf'(?P<generic>"abut\.\w+"(?={GAP}\())|{STRING}|//[^\r\n]*'
    rf"|(?P<custom>abut\.(?<![\w$.%@#!^-]abut\.)[\w.$]++(?!{GAP}[=,}}]))"
)
_ATTRIBUTES = re.compile(rf"{GAP}\{{(?P<empty>(?={GAP}\}}))?")
_CLOSING_ANGLE = re.compile(rf"{GAP}>")


class _Lines:
    """Converts between offsets in a text and its lines and columns, which count from 1."""

    def __init__(self, text: str):
        self.text = text

    @cached_property
    def starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer("\n", self.text))]

    def place(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self.starts, offset)
        return line, offset - self.starts[line - 1] + 1

    def offset(self, line: int, byte_column: int) -> int:
        start, count = self.starts[min(line, len(self.starts)) - 1], max(byte_column - 1, 0)
        if not self.text.isascii():
            count = len(self.text[start : start + count].encode()[:count].decode(errors="ignore"))
        return start + count


class TextReader:
    """Parses one text, and knows where each part of what upstream saw was written."""

    def __init__(self, text: str, file: str):
        self._text, self._file = text, file
        self._pieces: list[str] = []
        # The offset of each piece in the respelled text, and in the user's.
        self._starts, self._origins = [0], list[int]()
        self._done = 0
        self._written, self._respelled = _Lines(text), _Lines("")

    def parse(self) -> ir.Module:
        for offset, message in hazards(self._text):
            raise self._error(message, offset)
        self._respelled = _Lines(self._generic_text())
        try:
            with located_errors():
                return ir.Module.parse(self._respelled.text)
        except Error as error:
            raise Error.of([self._relocate(each) for each in error.diagnostics]) from None

    def original_place(self, line: int, column: int) -> tuple[int, int]:
        """The line and the column in the user's text, for those that upstream reports."""
        offset = self._respelled.offset(line, column)
        i = bisect_right(self._starts, offset, hi=len(self._origins)) - 1
        return self._written.place(min(self._origins[i] + offset - self._starts[i], self._done))

    def _generic_text(self) -> str:
        parser, at = Parser(Context(allow_unregistered=True), ""), 0
        parser.lexer.input = Input(self._text, self._file)
        while token := _OP_NAME.search(self._text, at):
            if token["generic"]:
                self._respell_properties(token.start())
            elif token["custom"]:
                self._respell_head(token, parser)
            at = max(token.end(), self._done)
        self._copy_until(len(self._text))
        return "".join(self._pieces)

    def _add(self, piece: str, origin: int) -> None:
        self._pieces.append(piece)
        self._origins.append(origin)
        self._starts.append(self._starts[-1] + len(piece))

    def _copy_until(self, end: int) -> None:
        self._add(self._text[self._done : end], self._done)
        self._done = end

    def _respell_head(self, token: re.Match[str], parser: Parser) -> None:
        name, start = token[0], token.start()
        if name not in OPS:
            raise self._error(f"unknown op '{name}'; abut has {', '.join(OPS)}", start)
        try:
            parser._resume_from(token.end())
            head = OPS[name].parse_head(parser)
        except ParseError as error:
            raise self._error(f"{name}: {error.msg}", error.span.start) from None
        except (DiagnosticException, ValueError, OverflowError, NotImplementedError) as error:
            raise self._error(f"{name}: {error}", start) from None
        if not self._text.startswith((":", "{"), parser.pos):
            expected = [f"'{keyword} ='" for keyword in OPS[name].KEYWORDS]
            raise self._error(f"{name}: expected {' or '.join([*expected, repr(':')])}", parser.pos)
        self._copy_until(start)
        self._add(f'"{name}"(', start)
        for i, operand in enumerate(head.operands):
            result = f"#{operand.index}" if operand.index else ""
            separator = ", " if i < len(head.operands) - 1 else ""
            self._add(operand.span.text + result + separator, operand.span.start)
        self._add(")", start)
        items = ", ".join(f"{key} = {value}" for key, value in head.properties.items())
        self._add_attributes(items, start, resume=parser.pos)

    def _respell_properties(self, name: int) -> None:
        """xDSL prints `<{properties}>`, where upstream takes only `{attributes}`."""
        braces = properties_at(self._text, name)
        if braces and (closing := _CLOSING_ANGLE.match(self._text, braces.stop)):
            self._copy_until(self._text.rindex("<", name, braces.start))
            self._add_attributes(self._text[braces][1:-1], braces.start, resume=closing.end())

    def _add_attributes(self, items: str, origin: int, resume: int) -> None:
        """Adds `items` to the attribute dictionary at `resume`, which may be absent."""
        more = _ATTRIBUTES.match(self._text, resume)
        needs_comma = more and more["empty"] is None and items.strip()
        self._add("{" + items + ("," if needs_comma else "" if more else "}"), origin)
        self._done = more.end() if more else resume

    def _error(self, message: str, offset: int) -> Error:
        return Error(message, Position(self._file, *self._written.place(offset)))

    def _relocate(self, diagnostic: Diagnostic) -> Diagnostic:
        at, notes = diagnostic.position, tuple(map(self._relocate, diagnostic.notes))
        if at and at.file == UNNAMED_FILE:
            at = Position(self._file, *self.original_place(at.line, at.column))
        return replace(diagnostic, position=at or Position(self._file), notes=notes)
