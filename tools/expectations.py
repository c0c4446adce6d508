"""`--verify-diagnostics`: matches diagnostics with the `expected-error` comments of their source."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..bridge.source import Source
from ..dialect.diagnostics import Diagnostic, Position

_EXPECTATION = re.compile(
    r"expected-(error|warning|note|remark)(-re)? *(?:@([+-]\d+|above|below|unknown))? *\{\{(.*)\}\}\s*$"
)


@dataclass(frozen=True, eq=False)
class _Expectation:
    severity: str
    line: int
    text: str
    pattern: str
    written_at: int


def _expectations(text: str) -> list[_Expectation]:
    found = [_EXPECTATION.search(line) for line in text.split("\n")]
    expectations = []
    for i, match in enumerate(found):
        if not match:
            continue
        severity, is_regex, where, message = match.groups()
        target = i + (int(where) if where and where[0] in "+-" else 0)
        while where in ("above", "below") and 0 <= target < len(found) and found[target]:
            target += 1 if where == "below" else -1
        # Literal text and {{regular expressions}} alternate.
        parts = re.split(r"\{\{(.*?)\}\}", message) if is_regex else [message]
        pattern = "".join(
            f"(?:{part})" if j % 2 else re.escape(part) for j, part in enumerate(parts)
        )
        expectations.append(
            _Expectation(severity, 0 if where == "unknown" else target + 1, message, pattern, i + 1)
        )
    return expectations


def mismatches(source: Source, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """An error for each unexpected diagnostic and each unmet expectation. Notes may go unmentioned."""
    text = source.content if isinstance(source.content, str) else ""
    unmet, problems = _expectations(text), []
    for diagnostic in (each for top in diagnostics for each in (top, *top.notes)):
        line = diagnostic.position.line if diagnostic.position else 0
        candidates = (e for e in unmet if (e.severity, e.line) == (diagnostic.severity, line))
        try:
            met = next((e for e in candidates if re.search(e.pattern, diagnostic.message)), None)
        except re.error as error:
            return [
                Diagnostic("error", f"invalid regular expression: {error}", diagnostic.position)
            ]
        if met:
            unmet.remove(met)
        elif diagnostic.severity != "note":
            message = f"unexpected {diagnostic.severity}: {diagnostic.message}"
            problems.append(Diagnostic("error", message, diagnostic.position))
    for each in unmet:
        message = f'expected {each.severity} "{each.text}" was not produced'
        problems.append(Diagnostic("error", message, Position(source.name, each.written_at, 1)))
    return [problem.quoting({source.name: text}) for problem in problems]
