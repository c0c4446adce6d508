"""Reads a factor of a product as `(integer - zero) * scale`."""

from __future__ import annotations

from dataclasses import dataclass

from .expressions import Apply, Expr, Immediate, convert, is_op, number
from .variables import Reduced

_EXTENSIONS = ("extsi", "extui")
_CONVERSIONS = {"sitofp": "extsi", "uitofp": "extui"}


@dataclass(frozen=True)
class Quantized:
    integer: Expr
    """An i32."""
    low: int
    high: int
    """The least and the greatest value that it can have."""
    zero: Expr
    scale: Expr | None

    @property
    def block_loops(self) -> set[str]:
        """The loops of the sum along which the zero or the scale changes."""
        names = self.zero.names | (self.scale or self.zero).names
        return {name for name in names if isinstance(name, Reduced)}


def quantized(factor: Expr) -> Quantized | None:
    """None unless the integer fits a byte."""
    scale = None
    if is_op(factor, "mulf"):
        factor, scale = sorted(factor.args, key=lambda arg: not is_op(arg, *_CONVERSIONS))
    if isinstance(factor, Apply) and factor.op in _CONVERSIONS and factor.args[0].type != "i64":
        factor = convert(_CONVERSIONS[factor.op], factor.args[0], "i32")
    integer, zero = factor.args if is_op(factor, "subi") else (factor, number(0, "i32"))
    if integer.type != "i32" or _range(zero) is None or (span := _range(integer)) is None:
        return None
    return Quantized(integer, *span, zero, scale)


def _range(expr: Expr) -> tuple[int, int] | None:
    """Of an integer that fits a signed or an unsigned byte."""
    if isinstance(expr, Immediate):
        value = expr.bits - (expr.bits >> 31 << 32)
        return (value, value) if -128 <= value <= 255 else None
    if is_op(expr, "andi"):
        masks = [arg.bits for arg in expr.args if isinstance(arg, Immediate) and arg.bits <= 255]
        return (0, min(masks)) if masks else None
    if is_op(expr, "shrsi") and isinstance(shift := expr.args[1], Immediate):
        bits = int(expr.type[1:]) - shift.bits
        return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if 0 < bits <= 8 else None
    if not is_op(expr, *_EXTENSIONS):
        return None
    (narrow,), is_signed = expr.args, is_op(expr, "extsi")
    if (inner := _range(narrow)) and inner[1] < 128 and (is_signed or inner[0] >= 0):
        return inner
    return ((-128, 127) if is_signed else (0, 255)) if narrow.type == "i8" else None
