"""The ops that are no single instruction, in terms of simpler ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from ....core.dtypes import numpy_dtype
from ..ir.buffers import HALVES
from ..ir.expressions import DOTS, Apply, Expr, apply, compare, convert, number, select
from . import rounding
from .approximations import approximate
from .instructions import PRIMITIVES
from .rounding import as_bits, from_bits


def expand(expr: Apply) -> Expr | None:
    """None for a primitive. The result may need expanding in turn."""
    op, args = expr.op, expr.args
    if op in ("truncf", "extf", "convertf"):
        return rounding.convert_float(expr)
    if (expr.mode and op not in ("cmpi", "cmpf")) or (op == "fma" and expr.type in HALVES):
        return rounding.directed_arithmetic(expr)
    if op in _ON_BITS and expr.type in HALVES:
        return from_bits(_ON_BITS[op](*map(as_bits, args)), expr.type)
    if op in _RULES:
        return _RULES[op](*args)
    if op not in ("select", "bitcast") and any(e.type in HALVES for e in (expr, *args)):
        return _in_a_wider_type(expr)
    if op in _WIDENED_RULES:
        return _WIDENED_RULES[op](*args)
    return approximate(expr)


def _in_a_wider_type(expr: Apply) -> Expr:
    """Rounds once to the half type. f32 has enough digits for that, but not from an integer."""
    wide = "f64" if expr.op in ("sitofp", "uitofp") else "f32"
    args = tuple(convert("extf", a, wide) if a.type in HALVES else a for a in expr.args)
    if expr.type not in HALVES:
        return expr.with_args(args)
    return convert("truncf", Apply(wide, args, expr.op, expr.mode), expr.type)


def _smallest_normal(x: Expr) -> float:
    type = "f32" if x.type == "bf16" else x.type  # They have the same exponents.
    return float(np.finfo(np.dtype(numpy_dtype(type))).smallest_normal)


def _size_is(x: Expr, predicate: str, limit: float) -> Expr:
    return compare(apply("absf", x), predicate, limit)


def _flush_denormals(x: Expr) -> Expr:
    return select(_size_is(x, "olt", _smallest_normal(x)), apply("copysign", 0, x), x)


def _rounded_quotient(step: int, when_signs: str) -> Callable[[Expr, Expr], Expr]:
    def rule(a: Expr, b: Expr) -> Expr:
        rest = apply("remsi", a, b)
        moves = apply("andi", compare(rest, "ne", 0), compare(apply("xori", a, b), when_signs, 0))
        return apply("addi", apply("divsi", a, b), select(moves, number(step, a.type), 0))

    return rule


def _ceiling_unsigned(a: Expr, b: Expr) -> Expr:
    is_inexact = compare(apply("remui", a, b), "ne", 0)
    return apply("addi", apply("divui", a, b), convert("extui", is_inexact, a.type))


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    """By squaring. Of the negative powers only those of 1 and -1 are not 0."""
    power, square = number(1, base.type), base
    for bit in range(int(base.type[1:]) - 1):
        is_set = compare(apply("andi", exponent, 1 << bit), "ne", 0)
        power, square = (
            select(is_set, apply("muli", power, square), power),
            apply("muli", square, square),
        )
    is_unit = compare(apply("absi", base), "eq", 1)
    return select(apply("ori", compare(exponent, "sge", 0), is_unit), power, 0)


def _float_power(base: Expr, exponent: Expr) -> Expr:
    wide = apply("powf", convert("extf", base, "f64"), convert("sitofp", exponent, "f64"))
    return convert("truncf", wide, base.type)


def _portable_pair_dot(halves: Expr, pair: Expr, total: Expr) -> Expr:
    word = convert("extsi", pair, "i32")
    low = apply("shrsi", apply("shli", halves, 16), 16), apply("shrsi", apply("shli", word, 24), 24)
    high = apply("shrsi", halves, 16), apply("shrsi", word, 8)
    return apply("addi", total, apply("addi", apply("muli", *low), apply("muli", *high)))


def _portable_dot(unsigned: Expr, signed: Expr, total: Expr) -> Expr:
    def byte(word: Expr, i: int, shift_right: str) -> Expr:
        return apply(shift_right, apply("shli", word, 24 - 8 * i), 24)

    terms = [apply("muli", byte(unsigned, i, "shrui"), byte(signed, i, "shrsi")) for i in range(4)]
    return reduce(lambda a, b: apply("addi", a, b), terms, total)


_SIGN = 0x8000
_ON_BITS: dict[str, Callable[..., Expr]] = {
    "negf": lambda x: apply("xori", x, _SIGN),
    "absf": lambda x: apply("andi", x, _SIGN - 1),
    "copysign": lambda x, y: apply("ori", apply("andi", x, _SIGN - 1), apply("andi", y, _SIGN)),
}
_RULES: dict[str, Callable[..., Expr]] = {
    "isnan": lambda x: compare(x, "uno", x),
    "isinf": lambda x: _size_is(x, "oeq", math.inf),
    "isfinite": lambda x: _size_is(x, "olt", math.inf),
    "isnormal": lambda x: apply(
        "andi", _size_is(x, "oge", _smallest_normal(x)), _size_is(x, "olt", math.inf)
    ),
    "flush_denormals": _flush_denormals,
    "clampf": lambda x, low, high: apply("maximumf", apply("minimumf", x, high), low),
    "fpowi": _float_power,
    "ipowi": _integer_power,
    "floordivsi": _rounded_quotient(-1, "slt"),
    "ceildivsi": _rounded_quotient(1, "sge"),
    "ceildivui": _ceiling_unsigned,
    **dict.fromkeys(DOTS, _portable_dot),
    "pair_dot": _portable_pair_dot,
}
_WIDENED_RULES: dict[str, Callable[..., Expr]] = {
    "rsqrt": lambda x: apply("divf", 1, apply("sqrt", x)),
}
OPS = frozenset({*PRIMITIVES, *_RULES, *_WIDENED_RULES, "convertf"} - {*DOTS, "fmuladd"})
"""The ops of `arith` and `math` that kernels can hold."""
