"""Finds the way through MLIR text by its brackets alone, without parsing it."""

from __future__ import annotations

import re
from collections.abc import Iterator

STRING = r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9a-fA-F]{2})*+"'
GAP = r"(?:\s|//[^\r\n]*)*+"
BRACKETS = rf"{STRING}|//[^\r\n]*|(?P<open>[({{\[<])|->|>=|(?P<close>[)}}\]>])"
"""Also matches, without a group, all that only looks as if it held a bracket."""

_PUNCTUATION = re.compile(rf"{BRACKETS}|[,:]")
_BEFORE_PROPERTIES = re.compile(rf"{STRING}{GAP}\([^)]*\){GAP}(?:\[[^\]]*\]{GAP})?<{GAP}(?=\{{)")


def outermost(text: str, start: int, wanted: str) -> Iterator[int]:
    """The offsets of the `wanted` punctuation outside brackets, then of the enclosing bracket."""
    depth = 0
    for token in _PUNCTUATION.finditer(text, start):
        depth += bool(token["open"]) - bool(token["close"])
        if depth < 0:
            yield token.start()
            return
        if depth == 0 and token[0] == wanted:
            yield token.start()
    yield len(text)


def end_of_brackets(text: str, start: int) -> int:
    """The offset after the bracket that closes the one at `start`."""
    return next(outermost(text, start + 1, "")) + 1


def properties_at(text: str, name: int) -> slice | None:
    """Where the `{...}` between `<` and `>` is, in the generic op whose name starts at `name`."""
    before = _BEFORE_PROPERTIES.match(text, name)
    return before and slice(before.end(), end_of_brackets(text, before.end()))
