"""Reads MLIR text. xDSL respells the head of each abut op in generic form; upstream parses it all."""

from __future__ import annotations

import re
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from typing import Any

from xdsl.context import Context
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input

from ..dialect import Abut
from ..dialect.diagnostics import Diagnostic, Error, Position
from ..dialect.limits import MAX_AFFINE_LENGTH, MAX_NESTING
from .attributes import UNNAMED_FILE
from .crossing import properties_in
from .mlir import ir, located_errors

_OPS: dict[str, Any] = {op.name: op for op in Abut.operations}
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_TOKEN = re.compile(
    rf'(?P<generic>"(?:abut\.\w+|tensor\.concat)"(?=\s*\())|{_STRING}|//[^\n]*'
    r"|(?P<open>[({\[<])|->|>=|(?P<close>[)}\]>])"
    r"|(?<![\w$.%@#!^-])(?P<name>abut\.[\w.$]+(?![\w.$]|\s*[=,}])|tensor\.concat\b|affine_\w+)"
)
_GAP = r"(?:\s|//[^\n]*)*+"
_CONCAT_DIM = re.compile(rf"{_GAP}dim{_GAP}\({_GAP}([^\s)]*)")
_CONCAT_DIM_PROPERTY = re.compile(rf'[^:]*?\bdim"?{_GAP}={_GAP}([^\s:,}}]*)')
_LONG_AFFINE = re.compile(rf"(?>->|>=|[^>]){{{MAX_AFFINE_LENGTH}}}")


def parse_text(text: str, file: str) -> ir.Module:
    respelled = _Respelling(text, file)
    try:
        with located_errors():
            return ir.Module.parse(respelled.generic_text())
    except Error as error:
        raise Error.of([respelled.relocate(each) for each in error.diagnostics]) from None


def parse_bytecode(data: bytes) -> ir.Module:
    with located_errors():
        return ir.Module.parse(data)


@dataclass
class _Respelling:
    text: str
    file: str
    edits: list[tuple[int, int, str]] = field(default_factory=list)
    """The start and the end of each piece of the text to replace, and its replacement."""

    def generic_text(self) -> str:
        self._scan()
        pieces, done = [], 0
        for start, end, replacement in self.edits:
            pieces += [self.text[done:start], replacement]
            done = end
        return "".join([*pieces, self.text[done:]])

    def _scan(self) -> None:
        if (nul := self.text.find("\0")) >= 0:
            raise self._error("the file holds a NUL byte; MLIR text must be UTF-8", nul)
        parser, depth, at = Parser(Context(allow_unregistered=True), ""), 0, 0
        parser.lexer.input = Input(self.text, self.file)
        while token := _TOKEN.search(self.text, at):
            at, kind = token.end(), token.lastgroup
            if kind in ("open", "close"):
                depth = depth + 1 if kind == "open" else max(depth - 1, 0)
                if depth > MAX_NESTING:
                    raise self._error(
                        f"brackets nest deeper than the limit of {MAX_NESTING}", at - 1
                    )
            elif token[0].strip('"') == "tensor.concat" and kind:
                self._guard_concat(token)
            elif kind == "generic":
                self._respell_properties(token)
            elif kind == "name" and token[0].startswith("affine_"):
                self._guard_affine(token)
            elif kind == "name":
                at = self._respell_head(token, parser)
                depth += self.text[at - 1] == "{"

    def _guard_concat(self, token: re.Match[str]) -> None:
        """Upstream's verifier crashes on a `dim` that is negative as a 64-bit integer."""
        pattern = _CONCAT_DIM_PROPERTY if token["generic"] else _CONCAT_DIM
        dim = pattern.match(self.text, token.end())
        if dim and dim[1] and not re.fullmatch(r"\d{1,9}", dim[1]):
            message = f"tensor.concat has dim {dim[1]}, but needs a number in [0, rank)"
            raise self._error(f"{message}; abut.concat takes negative axes", token.start())

    def _guard_affine(self, token: re.Match[str]) -> None:
        """Upstream parses an affine expression recursively, without brackets too."""
        if _LONG_AFFINE.match(self.text, token.end()):
            message = f"an affine map is longer than the limit of {MAX_AFFINE_LENGTH} characters"
            raise self._error(message, token.start())

    def _respell_head(self, token: re.Match[str], parser: Parser) -> int:
        name, start = token[0], token.start()
        if name not in _OPS:
            raise self._error(f"unknown op '{name}'; abut has {', '.join(_OPS)}", start)
        try:
            parser._resume_from(token.end())
            head = _OPS[name].parse_head(parser)
        except ParseError as error:
            raise self._error(f"{name}: {error.msg}", error.span.start) from None
        except (DiagnosticException, ValueError, OverflowError) as error:
            raise self._error(f"{name}: {error}", start) from None
        end = parser.pos
        if not self.text.startswith((":", "{"), end):
            expected = ", ".join(f"'{keyword} ='" for keyword in _OPS[name].KEYWORDS)
            raise self._error(f"{name}: expected {expected} or ':'", end)
        entries = [f"{key} = {value}" for key, value in head.properties.items()]
        self._replace(start, end, name, head.operands, entries)
        return self.edits[-1][1]

    def _respell_properties(self, token: re.Match[str]) -> None:
        """xDSL prints `<{properties}>`, where upstream takes only `{attributes}`."""
        line_end = self.text.find("\n", token.start())
        line = self.text[token.start() : line_end if line_end >= 0 else None]
        if properties := properties_in(line):
            start = token.start() + line.index("<{")
            end = start + len(properties) + 2
            self._merge_attributes(start, end, "", [properties[1:-1]])

    def _replace(self, start: int, end: int, name: str, operands: Any, entries: list[str]) -> None:
        names = [o.span.text + (f"#{o.index}" if o.index else "") for o in operands]
        self._merge_attributes(start, end, f'"{name}"({", ".join(names)}) ', entries)

    def _merge_attributes(self, start: int, end: int, prefix: str, entries: list[str]) -> None:
        attributes = "{" + ", ".join(entries)
        if more := re.compile(r"\s*\{(?=(\s*\})?)").match(self.text, end):
            end, attributes = more.end(), attributes + ("," if any(entries) and not more[1] else "")
        else:
            attributes += "}"
        # The same number of lines, so that later locations stay right.
        self.edits.append(
            (start, end, prefix + attributes + "\n" * self.text.count("\n", start, end))
        )

    def _error(self, message: str, offset: int) -> Error:
        line_start = self.text.rfind("\n", 0, offset) + 1
        line = self.text.count("\n", 0, offset) + 1
        return Error(message, Position(self.file, line, offset - line_start + 1))

    def relocate(self, diagnostic: Diagnostic) -> Diagnostic:
        """Moves a position in the respelled text back to the user's."""
        at, notes = diagnostic.position, tuple(map(self.relocate, diagnostic.notes))
        if at and at.file == UNNAMED_FILE:
            at = Position(self.file, at.line, self._original_column(at))
        return replace(diagnostic, position=at or Position(self.file), notes=notes)

    def _original_column(self, at: Position) -> int:
        lines = self.text.split("\n", at.line)
        line_start = sum(len(line) + 1 for line in lines[: at.line - 1])
        offset = line_start + at.column - 1
        first = bisect_right(self.edits, line_start - 1, key=lambda edit: edit[0])
        for start, end, replacement in self.edits[first:]:
            if offset <= start:
                break
            if offset < start + len(replacement):
                name = re.match(r"%[\w$.-]+", replacement[offset - start :])
                found = self.text.find(name[0], start, end) if name else -1
                return max(found, start) - line_start + 1
            offset += end - start - len(replacement)
        return offset - line_start + 1
