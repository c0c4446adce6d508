"""Reads the ops of `arith` and `math` as expressions, with checks where they could trap."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ...bridge.elements import elements_of
from ...bridge.mlir import ir, position_of
from ...core.diagnostics import Error
from ...core.polynomial import Poly
from ...core.signature import Signature
from ..kernels.emit.approximations import small_power
from ..kernels.emit.expansions import OPS
from ..kernels.ir import expressions as e
from ..kernels.ir.buffers import ITEM_BYTES
from ..kernels.ir.expressions import Apply, Checked, Expr, Immediate, Index, apply, compare, convert

_PREDICATES = {
    "cmpi": ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"),
    "cmpf": (
        *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
        *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
    ),
}
_ROUNDING_MODES = ("", "downward", "upward", "toward_zero", "to_nearest_away")
_SIGNED_QUOTIENTS = ("divsi", "ceildivsi", "floordivsi")
DIVISIONS = (*_SIGNED_QUOTIENTS, "remsi", "divui", "remui", "ceildivui")
_MAX_MULTIPLIED_POWER = 4


class UnsupportedError(Exception):
    """The kernel IR cannot hold this, so it is left to upstream's lowering."""


def element_of(type: object) -> str:
    if (name := str(type).replace("index", "i64")) not in ITEM_BYTES:
        raise UnsupportedError
    return name


def short_name(name: str) -> str | None:
    """Of an op that `ScalarReader` may be able to read."""
    dialect, _, short = name.partition(".")
    if dialect == "index":
        return f"{short}i" if f"{short}i" in DIVISIONS else None
    is_known = short in OPS or short in ("index_cast", "index_castui", "sincos")
    return short if is_known and dialect in ("arith", "math") else None


def constant(attribute: ir.Attribute, type: str) -> Expr:
    if type == "i64":
        return e.index(attribute.value)
    if (array := elements_of(attribute)) is not None:
        return Immediate(type, (), int.from_bytes(array.tobytes(), "little"))
    return e.number(attribute.value, type)


def _integer(expr: Expr) -> int | None:
    if isinstance(expr, Immediate):
        half = 2 ** (int(expr.type[1:]) - 1)
        return (expr.bits + half) % (2 * half) - half
    return expr.poly.constant if isinstance(expr, Index) else None


class ScalarReader:
    def __init__(self, signature: Signature):
        self.signature = signature

    def checked(self, op: ir.Operation, value: Expr, holds: Expr, text: str, *shown: Expr) -> Expr:
        number = self.signature.new_failure(text, position_of(op.location))
        return Checked(value.type, (value, holds, e.index(number), *shown))

    def assertion(self, op: ir.Operation, args: Sequence[Expr]) -> Expr:
        """For `abut.check` and `cf.assert`."""
        is_own = op.name != "cf.assert"
        text = op.attributes["message" if is_own else "msg"].value_bytes.decode(errors="replace")
        message = text if is_own else f"assertion failed: {text.replace('{}', '{ }')}"
        return self.checked(op, args[0], args[0], message, *args[1:])

    def in_bounds(
        self, op: ir.Operation, index: Expr, d: int, extent: Poly, unless: Expr | None = None
    ) -> Expr:
        holds = compare(index, "ult", e.index(extent))
        message = f"index {{}} is out of bounds in dimension {d}, which has size {{}}"
        holds = apply("ori", holds, unless) if unless else holds
        return self.checked(op, index, holds, message, index, e.index(extent))

    def read(self, op: ir.Operation, name: str, args: Sequence[Expr], type: str) -> list[Expr]:
        """One expression for each result, which has this element type."""
        if name == "sincos":
            return [apply("sin", *args), apply("cos", *args)]
        if name in ("index_cast", "index_castui"):
            extend = "extsi" if name == "index_cast" else "extui"
            return [convert(extend if type == "i64" else "trunci", args[0], type)]
        if name in DIVISIONS:
            args = [args[0], self._divisor(op, name, *args)]
        elif name == "ipowi" and (_integer(args[1]) or -1) < 0:
            defined = apply("ori", compare(args[0], "ne", 0), compare(args[1], "sge", 0))
            message = "integer division by zero: 0 is raised to a negative power"
            args = [self.checked(op, args[0], defined, message), args[1]]
        elif name in ("powf", "fpowi") and (power := _product(name, *args)):
            return [power]
        return [Apply(type, tuple(args), name, _mode(op, name, type))]

    def _divisor(self, op: ir.Operation, name: str, dividend: Expr, divisor: Expr) -> Expr:
        if (_integer(divisor) or 0) > 0:
            return divisor
        divisor = self.checked(op, divisor, compare(divisor, "ne", 0), "integer division by zero")
        is_plain = compare(divisor, "ne", -1)
        if name == "remsi":
            return e.select(is_plain, divisor, 1)  # The remainder by -1 is that by 1.
        if name not in _SIGNED_QUOTIENTS:
            return divisor
        fits = apply("ori", is_plain, compare(dividend, "ne", 2 ** (int(divisor.type[1:]) - 1)))
        type = getattr(op.result.type, "element_type", op.result.type)
        message = f"integer division overflows: the least {type} is divided by -1"
        return self.checked(op, divisor, fits, message)


def _product(name: str, base: Expr, exponent: Expr) -> Expr | None:
    if base.type == "f32":
        return small_power(base, exponent)
    count = _integer(exponent) if name == "fpowi" else None
    if not count or not 0 < count <= _MAX_MULTIPLIED_POWER:
        return None
    wide = base if base.type == "f64" else convert("extf", base, "f32")
    return convert("truncf", reduce(lambda a, b: apply("mulf", a, b), [wide] * count), base.type)


def rounding_mode(op: ir.Operation) -> str:
    mode = op.attributes.get("roundingmode")
    return "" if mode is None else _ROUNDING_MODES[mode.value]


def _mode(op: ir.Operation, name: str, type: str) -> str:
    if name in _PREDICATES:
        return _PREDICATES[name][op.attributes["predicate"].value]
    if (mode := rounding_mode(op)) and name == "fma" and type == "f64":
        raise Error(f"math.fma on f64 cannot be rounded {mode}", position_of(op.location))
    return mode
