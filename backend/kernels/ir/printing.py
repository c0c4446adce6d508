"""The text form of the kernel IR."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np

from ....core.dtypes import numpy_dtype
from ....core.polynomial import Poly
from .buffers import FLOATS, Access, Buffer, Role
from .expressions import (
    Accumulator,
    Apply,
    Checked,
    Expr,
    Gather,
    Immediate,
    Index,
    Invariant,
    Load,
    Reduce,
    walk,
)
from .nests import Nest
from .variables import Loops, is_index

_INFIX = {"addf": "+", "addi": "+", "subf": "-", "subi": "-", "mulf": "*", "muli": "*", "divf": "/"}
_STEMS = {Role.CONSTANT: "const", Role.SCRATCH: "scratch", Role.UNKNOWN: "carried"}


def spell(poly: Poly) -> str:
    """The terms of the loops first, from the outermost, and the constant last."""

    def order(monomial: tuple[str, ...]) -> tuple[bool, list[str], bool, tuple[str, ...]]:
        indices = [name for name in monomial if is_index(name)]
        return not indices, indices, not monomial, monomial

    text = ""
    for monomial in sorted(poly.terms, key=order):
        factor = poly.terms[monomial]
        scale = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
        sign = (" - " if text else "-") if factor < 0 else " + " if text else ""
        text += sign + "*".join([*scale, *sorted(monomial, key=is_index)])
    return text or "0"


def spell_loops(loops: Loops) -> str:
    return ", ".join(f"{name} < {spell(size)}" for name, size in loops.items())


class Printer:
    """Buffers without a name are numbered as they appear."""

    def __init__(self) -> None:
        self.names: dict[Buffer, str] = {}
        self._counts: Counter[str] = Counter()

    def buffer(self, buffer: Buffer) -> str:
        if buffer not in self.names:
            stem = _STEMS.get(buffer.role, "tmp")
            self.names[buffer] = buffer.name or f"{stem}{self._counts[stem]}"
            self._counts[stem] += not buffer.name
        return self.names[buffer]

    def access(self, access: Access) -> str:
        return f"{self.buffer(access.buffer)}[{spell(access.address)}]"

    def nest(self, nest: Nest) -> list[str]:
        lines, texts = self.expressions(nest.roots)
        count = len(nest.assertions)
        lines += [f"assert {text}" for text in texts[:count]]
        pairs = zip(nest.stores, texts[count:], strict=True)
        lines += [f"{self.access(target)} = {text}" for target, text in pairs]
        return [f"nest {spell_loops(nest.loops)}".rstrip(), *indent(lines)]

    def expressions(self, roots: list[Expr]) -> tuple[list[str], list[str]]:
        """A line for each value that is used twice, and the text of each root."""
        nodes = list(walk(roots))
        uses = Counter([*roots, *(arg for expr in nodes for arg in expr.args)])
        lines: list[str] = []
        texts: dict[Expr, str] = {}
        operands: dict[Expr, str] = {}
        for expr in nodes:
            text = self._spell(
                expr, [texts[a] for a in expr.args], [operands[a] for a in expr.args]
            )
            texts[expr], operands[expr] = text, f"({text})" if _is_compound(expr) else text
            if expr.args and uses[expr] > 1:
                texts[expr] = operands[expr] = name = f"t{len(lines)}"
                lines.append(f"{name} = {text}")
        return lines, [texts[root] for root in roots]

    def _spell(self, expr: Expr, args: list[str], operands: list[str]) -> str:
        match expr:
            case Immediate():
                return _literal(expr)
            case Invariant():
                return expr.name
            case Index():
                return spell(expr.poly)
            case Load():
                is_wide = expr.type != expr.access.buffer.element
                return self.access(expr.access) + f":{expr.type}" * is_wide
            case Gather():
                return f"{self.buffer(expr.buffer)}[{' + '.join(args)}]"
            case Accumulator():
                return f"acc{expr.number}"
            case Reduce():
                starts = zip(expr.numbers, args, args[len(expr.numbers) :], strict=False)
                steps = "; ".join(f"acc{n} = {first} then {next}" for n, first, next in starts)
                return f"reduce({spell_loops(expr.loops)}; {steps})"
            case Checked():
                return f"checked({args[0]}, {args[1]})"
        assert isinstance(expr, Apply)
        if expr.op in _INFIX and not expr.mode:
            return f" {_INFIX[expr.op]} ".join(operands)
        is_cast = len(args) == 1 and expr.type != expr.args[0].type
        name = ".".join(filter(None, [expr.op, expr.type * is_cast, expr.mode]))
        return f"{name}({', '.join(args)})"


def _is_compound(expr: Expr) -> bool:
    if isinstance(expr, Index):
        return len(expr.poly.terms) > 1
    return isinstance(expr, Apply) and expr.op in _INFIX and not expr.mode


def _literal(constant: Immediate) -> str:
    dtype = np.dtype(numpy_dtype(constant.type))
    value = np.array(constant.bits, f"u{dtype.itemsize}").view(dtype)[()]
    is_nan = constant.type in FLOATS and value != value
    return f"nan({constant.bits:#x})" if is_nan else str(value)


def indent(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
