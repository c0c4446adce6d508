"""Finds the input that would crash or hang a parser, or upstream's verifier."""

from __future__ import annotations

import re
from collections.abc import Iterator

from xdsl.dialects.builtin import IntegerAttr, ModuleOp

from ...core.diagnostics import Error
from ...core.limits import MAX_AFFINE_LENGTH, MAX_NESTING
from ...dialect.analysis.values import name_of, walk
from ..scanning import BRACKETS, GAP, STRING, outermost

_TOKEN = re.compile(
    rf'(?P<concat>"tensor\.concat"(?={GAP}\()|(?<![\w$.%@#!^-])tensor\.concat\b)|{BRACKETS}'
    r"|(?P<alias>[#!][\w$.-]+)(?P<defines>\s*=)?|(?P<affine>\baffine_(?:map|set)\b)"
    r'|(?P<stray_quote>")'
)
_DIM = re.compile(rf'(?:"dim"|(?<![\w$.%])dim){GAP}[(=]{GAP}([^\s:,)}}]*)|{STRING}|//[^\r\n]*')
_NUMBER = rf"{GAP}-?(?:0x[0-9a-fA-F]{{1,15}}|\d{{1,18}}){GAP}"
_BAD_DIMENSIONS = re.compile(
    rf"{GAP}(permutation|dimensions){GAP}={GAP}(?!\[(?:{_NUMBER}(?:,{_NUMBER})*+|{GAP})\])"
)
_SMALL_NUMBER = re.compile(r"\d{1,9}|0x[0-9a-fA-F]{1,7}")
_WRONG_DIM = (
    "tensor.concat has dim {}, but needs a number in [0, rank); abut.concat takes negative axes"
)
_LONG_AFFINE = re.compile(rf"(?>->|>=|[^>]){{{MAX_AFFINE_LENGTH}}}")


def hazards(text: str) -> Iterator[tuple[int, str]]:
    """The offset and the description of each."""
    if (nul := text.find("\0")) >= 0:
        yield nul, "the file holds a NUL byte; MLIR text must be UTF-8"
    depth, alias_depths, defining = 0, dict[str, int](), None
    for token in _TOKEN.finditer(text):
        reach = 0
        if token["open"]:
            reach = depth = depth + 1
        elif token["close"]:
            depth = max(depth - 1, 0)
            defining = defining if depth else None
            # linalg's transpose, broadcast and reduce go on after they fail to parse their list.
            if token[0] == ")" and (bad := _BAD_DIMENSIONS.match(text, token.end())):
                yield bad.end(), f"expected a list of integers after '{bad[1]} ='"
        elif token["defines"] and not depth:
            defining = token["alias"]
        elif token["alias"] and defining:
            reach = depth + alias_depths.get(token["alias"], 0)
        elif token["stray_quote"]:
            # xDSL's lexer takes exponential time to give up on one.
            yield token.start(), "this string does not end on its line, or has an unknown escape"
        elif token["concat"]:
            yield from _concat_hazards(text, token.start())
        elif token["affine"] and _LONG_AFFINE.match(text, token.end()):
            # Upstream parses an affine expression recursively, without brackets too.
            limit = f"the limit of {MAX_AFFINE_LENGTH} characters"
            yield token.start(), f"an affine map is longer than {limit}"
        if reach > MAX_NESTING:
            yield token.start(), f"brackets nest deeper than the limit of {MAX_NESTING}"
        if defining:
            alias_depths[defining] = max(alias_depths.get(defining, 0), reach)


def _concat_hazards(text: str, start: int) -> Iterator[tuple[int, str]]:
    """Upstream's verifier crashes on a `dim` that is negative as a 64-bit integer."""
    types = next(outermost(text, start, ":"))
    dims = [found[1] for found in _DIM.finditer(text, start, types) if found[1] is not None]
    if not dims:
        yield start, "tensor.concat needs a dim"
    for dim in dims:
        if not _SMALL_NUMBER.fullmatch(dim):
            yield start, _WRONG_DIM.format(dim)


def screen_module(module: ModuleOp) -> None:
    """Refuses the same `dim` in a module that never was text."""
    for op in walk(module):
        dim = op.get_attr_or_prop("dim") if name_of(op) == "tensor.concat" else None
        if isinstance(dim, IntegerAttr) and not 0 <= dim.value.data < 2**63:
            raise Error(_WRONG_DIM.format(dim.value.data), op)
