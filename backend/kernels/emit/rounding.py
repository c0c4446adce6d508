"""Conversions between float types, and the rounding modes. The CPU is left in its default mode."""

from __future__ import annotations

from typing import NamedTuple

from ..ir.buffers import HALVES, ITEM_BYTES
from ..ir.expressions import Apply, Expr, apply, compare, convert, number, select


class _Nearest(NamedTuple):
    """The nearest value to an exact one, and which way it errs."""

    value: Expr
    is_too_large: Expr
    is_too_small: Expr
    """In size, whatever the sign."""
    is_tie: Expr


def as_bits(x: Expr) -> Expr:
    return convert("bitcast", x, f"i{8 * ITEM_BYTES[x.type]}")


def from_bits(bits: Expr, type: str) -> Expr:
    return convert("bitcast", bits, type)


def convert_float(expr: Apply) -> Expr | None:
    """None if LLVM's instruction is right."""
    (x,), type = expr.args, expr.type
    if expr.op == "convertf":
        return Apply(type, (convert("extf", x, "f32"),), "truncf", expr.mode)
    if expr.mode:
        return _directed(_narrowed(x, type), expr.mode)
    if x.type == "bf16":
        single = from_bits(apply("shli", convert("extui", as_bits(x), "i32"), 16), "f32")
        return convert("extf", single, type)
    if x.type == "f64" and type in HALVES:
        return convert("truncf", _to_odd(_narrowed(x, "f32")), type)
    return _to_bfloat(x) if type == "bf16" else None


def _to_bfloat(x: Expr) -> Expr:
    """A NaN stays one, even if all of its payload is cut off."""
    bits = as_bits(x)
    is_odd = apply("andi", apply("shrui", bits, 16), 1)
    rounded = apply("addi", bits, apply("addi", is_odd, 0x7FFF))
    chosen = select(compare(x, "uno", x), apply("ori", bits, 0x400000), rounded)
    return from_bits(convert("trunci", apply("shrui", chosen, 16), "i16"), "bf16")


def _step(x: Expr, away: Expr, back: Expr | None = None) -> Expr:
    """The next value from zero where `away` holds, and toward it where `back` does."""
    bits = as_bits(x)
    bits = apply("addi", bits, convert("extui", away, bits.type))
    return from_bits(
        apply("subi", bits, convert("extui", back, bits.type)) if back else bits, x.type
    )


def _narrowed(x: Expr, type: str) -> _Nearest:
    value = convert("truncf", x, type)
    exact, size = apply("absf", x), apply("absf", convert("extf", value, x.type))
    is_too_small = compare(size, "olt", exact)
    above = apply("absf", convert("extf", _step(value, is_too_small), x.type))
    is_tie = compare(apply("subf", exact, size), "oeq", apply("subf", above, exact))
    return _Nearest(value, compare(size, "ogt", exact), is_too_small, is_tie)


def _to_odd(near: _Nearest) -> Expr:
    """If inexact, the neighbour whose last bit is set. A second rounding is then the only one."""
    bits = as_bits(near.value)
    toward_zero = apply("subi", bits, convert("extui", near.is_too_large, bits.type))
    is_inexact = convert("extui", apply("ori", near.is_too_large, near.is_too_small), bits.type)
    return from_bits(apply("ori", toward_zero, is_inexact), near.value.type)


def _is_negative(x: Expr) -> Expr:
    return compare(as_bits(x), "slt", 0)


def _directed(near: _Nearest, mode: str) -> Expr:
    if mode == "to_nearest_away":
        return _step(near.value, apply("andi", near.is_too_small, near.is_tie))
    is_negative = _is_negative(near.value)
    goes_away = {
        "downward": is_negative,
        "upward": apply("xori", is_negative, 1),
        "toward_zero": apply("andi", is_negative, 0),
    }[mode]
    away = apply("andi", near.is_too_small, goes_away)
    return _step(near.value, away, apply("andi", near.is_too_large, apply("xori", goes_away, 1)))


def directed_arithmetic(expr: Apply) -> Expr:
    """`addf`, `subf`, `mulf`, `divf` or `fma`, from the nearest f64 and the sign of its error."""
    op, (a, b, *rest) = expr.op, (convert("extf", arg, "f64") for arg in expr.args)
    if op == "fma":
        op, a, b = "addf", apply("mulf", a, b), rest[0]  # In f64, the product is exact.
    elif op == "subf":
        op, b = "addf", apply("negf", b)
    if op == "addf" and expr.mode == "downward":
        # By symmetry, which also gives x - x the sign that it has in this mode.
        negated = Apply("f64", (apply("negf", a), apply("negf", b)), "addf", "upward")
        return apply("negf", _rounded(negated, expr.type))
    return _rounded(Apply("f64", (a, b), op, expr.mode), expr.type)


def _rounded(wide: Apply, type: str) -> Expr:
    value, (a, b) = apply(wide.op, *wide.args), wide.args
    error, opposite = (_error(wide.op, a, b, value, sign) for sign in (1, -1))
    # An error that underflows is a zero, but it keeps its sign.
    is_below, is_above = (
        apply("andi", _is_negative(x), compare(x, "ord", x)) for x in (error, opposite)
    )
    is_negative = _is_negative(value)
    is_too_small = select(is_negative, is_below, is_above)
    is_tie = _is_tie(wide.op, a, b, value, apply("subf", _step(value, is_too_small), value))
    near = _Nearest(value, select(is_negative, is_above, is_below), is_too_small, is_tie)
    if type == "f64":
        return _directed(near, wide.mode)
    return Apply(type, (_to_odd(near),), "truncf", wide.mode)


def _is_tie(op: str, a: Expr, b: Expr, value: Expr, gap: Expr) -> Expr:
    """Whether the exact result is half of `gap` on from `value`."""
    if op == "addf":
        return compare(apply("mulf", _error(op, a, b, value, 1), 2), "oeq", gap)
    # The error of a tiny result would underflow, so all is scaled up.
    is_tiny = compare(apply("absf", value), "olt", 2.0**-900)
    scale = select(is_tiny, number(2.0**200, "f64"), 1)
    if op == "mulf":
        is_larger = compare(apply("absf", a), "oge", apply("absf", b))
        a, b = select(is_larger, b, a), select(is_larger, a, b)
    a, value, gap = (apply("mulf", each, scale) for each in (a, value, gap))
    twice = apply("mulf", _error(op, a, b, value, 1), 2)
    if op == "mulf":
        return compare(twice, "oeq", gap)
    return apply("andi", is_tiny, compare(twice, "oeq", apply("mulf", gap, apply("absf", b))))


def _error(op: str, a: Expr, b: Expr, value: Expr, sign: int) -> Expr:
    """A value with the sign of `sign * (exact - value)`, which is +0 or NaN if those are equal."""

    def signed(x: Expr, factor: int = 1) -> Expr:
        return x if sign * factor > 0 else apply("negf", x)

    if op == "mulf":
        return apply("fma", signed(a), b, signed(value, -1))
    if op == "divf":
        a, b = select(_is_negative(b), apply("negf", a), a), apply("absf", b)
        return apply("fma", signed(value, -1), b, signed(a))
    is_larger = compare(apply("absf", a), "oge", apply("absf", b))
    large, small = select(is_larger, a, b), select(is_larger, b, a)
    return apply("addf", signed(apply("subf", small, apply("subf", value, large))), 0)
