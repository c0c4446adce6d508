"""Ops on single elements. As in PyTorch, half types are computed in f32 and rounded once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from ....core.diagnostics import Error
from ...arrays.dtypes import BOOL, FLOAT64, INT64, DType, is_float, wide
from ...arrays.nests import compute
from ...arrays.scalars import Constant, Scalar, apply, where
from ...arrays.tensors import Tensor
from .complexes import Complex
from .table import Call, Number, rule, scalar

Operand = Tensor | Number


def each_element(
    call: Call, formula: Callable[..., Any], *operands: Operand, dtype: DType | None = None
) -> Tensor:
    """Broadcasts the operands and converts them to `dtype`, by default that of the result."""
    shape, target, common = call.shape, call.dtype, dtype or call.dtype

    def convert(operand: Operand, at: Any) -> Any:
        if isinstance(operand, Tensor):
            element = operand.spread(at, shape)
            if "c" in (element.dtype.kind, common.kind):
                return Complex.of(element, common)
            is_promoted = dtype is not None or not is_float(element.dtype)
            return element.cast(common if is_promoted else wide(common)).widen()
        if common.kind == "c":
            return Complex.of(operand, common)
        return scalar(operand, dtype or wide(common)).widen()

    def element(*at: Any) -> Scalar:
        values = [convert(each, at) for each in operands]
        try:
            return formula(*values).cast(target)
        except (TypeError, AttributeError):
            if any(isinstance(each, Complex) for each in values):
                raise Error("has no lowering for complex numbers") from None
            raise

    return compute(shape, element)


def _function(name: str) -> Callable[[Scalar], Scalar]:
    return lambda x: x.call(name)


def _rounding(name: str) -> Callable[[Scalar], Scalar]:
    return lambda x: x.call(name) if is_float(x.dtype) else x


def _sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + (-x).call("exp"))


def _sign(x: Scalar) -> Scalar:
    return (
        (x > 0).cast(x.dtype) if x.dtype == BOOL else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    )


def _differs_in_sign(rest: Scalar, y: Scalar) -> Scalar:
    return rest.ne(0) & ((rest < 0) ^ (y < 0))


def _remainder(x: Scalar, y: Scalar) -> Scalar:
    rest = x % y
    return where(_differs_in_sign(rest, y), rest + y, rest)


def _floor_divide(x: Scalar, y: Scalar) -> Scalar:
    """As Python does it, which for floats is not the floor of the rounded quotient."""
    rest = x % y
    quotient = (x - rest) / y - _differs_in_sign(rest, y).cast(x.dtype)
    if not is_float(x.dtype):
        return quotient
    floor = quotient.call("floor")
    floor = where(quotient - floor > 0.5, floor + 1, floor)
    zero = apply("copysign", Constant(0, x.dtype), x / y)
    return where(y.eq(0), x / y, where(quotient.eq(0), zero, floor))


def _is_too_far(x: Scalar, amount: Scalar) -> Scalar:
    return (amount < 0) | (amount >= 8 * x.dtype.itemsize)


def _shift_left(x: Scalar, amount: Scalar) -> Scalar:
    return where(_is_too_far(x, amount), 0, x << amount)


def _shift_right(x: Scalar, amount: Scalar) -> Scalar:
    return where(_is_too_far(x, amount), -(x < 0).cast(x.dtype), x >> amount)


def _hypot(x: Scalar, y: Scalar) -> Scalar:
    if x.dtype == FLOAT64:
        raise Error("has no lowering for float64")
    x, y = x.cast(FLOAT64), y.cast(FLOAT64)
    return where(abs(x).eq(math.inf) | abs(y).eq(math.inf), math.inf, (x * x + y * y).call("sqrt"))


_MATH = "exp exp2 expm1 log log2 log10 log1p sqrt erf erfc sin cos tan sinh cosh tanh"
_INVERSES = "asin acos atan asinh acosh atanh"
_FORMULAS: dict[str, Callable[..., Scalar]] = {
    **{name: _function(name) for name in f"{_MATH} {_INVERSES}".split()},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc")},
    "neg": operator.neg,
    "sign": _sign,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.call("sqrt"),
    "sigmoid": _sigmoid,
    "silu": lambda x: x / (1 + (-x).call("exp")),
    "relu": lambda x: where(x < 0, 0, x),
    "mul": operator.mul,
    "fmod": operator.mod,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "maximum": Scalar.max,
    "minimum": Scalar.min,
    "fmax": lambda x, y: where(x.ne(x) | (y > x), y, x),
    "fmin": lambda x, y: where(x.ne(x) | (y < x), y, x),
    "atan2": lambda x, y: apply("atan2", x, y),
    "copysign": lambda x, y: apply("copysign", x, y),
    "hypot": _hypot,
    "bitwise_not": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift": _shift_left,
    "bitwise_right_shift": _shift_right,
    "__lshift__": _shift_left,
    "__rshift__": _shift_right,
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_LOGIC = {"not": operator.invert, "and": operator.and_, "or": operator.or_, "xor": operator.xor}


def _plain(formula: Callable[..., Scalar], dtype: DType | None = None) -> Callable[..., Tensor]:
    return lambda call, *operands: each_element(call, formula, *operands, dtype=dtype)


def _comparison(name: str) -> Callable[..., Tensor]:
    def compare(call: Call, x: Operand, y: Operand) -> Tensor:
        common = call.common_type
        method = name if name in ("eq", "ne") else f"__{name}__"
        return each_element(call, lambda a, b: getattr(a, method)(b), x, y, dtype=common)

    return compare


for _name, _formula in _FORMULAS.items():
    rule(_name, f"prims.{_name}")(_plain(_formula))
for _name in _COMPARISONS:
    rule(_name, f"prims.{_name}")(_comparison(_name))
for _name, _formula in _LOGIC.items():
    rule(f"logical_{_name}")(_plain(_formula, BOOL))


@rule("add", "prims.add")
def _add(call: Call, x: Operand, y: Operand, alpha: Number = 1) -> Tensor:
    return each_element(call, lambda a, b, scale: a + b * scale, x, y, alpha)


@rule("sub", "prims.sub")
def _subtract(call: Call, x: Operand, y: Operand, alpha: Number = 1) -> Tensor:
    return each_element(call, lambda a, b, scale: a - b * scale, x, y, alpha)


@rule("div", "prims.div")
def _divide(call: Call, x: Operand, y: Operand, rounding_mode: str | None = None) -> Tensor:
    formulas = {
        None: operator.truediv,
        "floor": _floor_divide,
        "trunc": lambda a, b: _rounding("trunc")(a / b),
    }
    # PyTorch rounds a half quotient before it truncates it.
    if rounding_mode == "trunc" and wide(call.dtype) != call.dtype:
        formulas["trunc"] = lambda a, b: (a / b).cast(call.dtype).widen().call("trunc")
    return each_element(call, formulas[rounding_mode], x, y)


@rule("abs", "prims.abs")
def _absolute(call: Call, x: Tensor) -> Tensor:
    return each_element(call, abs, x, dtype=x.dtype)


@rule("round", "prims.round")
def _round(call: Call, x: Tensor, decimals: int = 0) -> Tensor:
    power = 10.0 ** abs(decimals)
    if decimals < 0:
        return each_element(call, lambda a: (a / power).call("round") * power, x)
    return each_element(call, lambda a: _rounding("round")(a * power) / power, x)


_POWERS: dict[float, Callable[[Scalar], Scalar]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: _function("sqrt"),
    -0.5: _FORMULAS["rsqrt"],
    -1: _FORMULAS["reciprocal"],
    -2: lambda x: 1 / (x * x),
}


@rule("pow", "prims.pow")
def _power(call: Call, base: Operand, exponent: Operand) -> Tensor:
    def raised(x: Scalar, y: Scalar) -> Scalar:
        if is_float(x.dtype):
            return x**y
        x, y = x.cast(INT64), y.cast(INT64)
        return where(x.eq(0) & (y < 0), 0, where(x.eq(0) & (y < 0), 1, x) ** y)

    if isinstance(exponent, int | float) and exponent in _POWERS:
        return each_element(call, _POWERS[exponent], base)
    return each_element(call, raised, base, exponent)


@rule("gelu")
def _gelu(call: Call, x: Tensor, approximate: str) -> Tensor:
    def gate(a: Scalar) -> Scalar:
        if approximate == "tanh":
            return (math.sqrt(2 / math.pi) * (a + 0.044715 * a * a * a)).call("tanh")
        return (a * math.sqrt(0.5)).call("erf")

    return each_element(call, lambda a: a * 0.5 * (1 + gate(a)), x)


@rule("clamp")
def _clamp(call: Call, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    if low is None or high is None:
        bound: Any = high if low is None else low
        return each_element(call, Scalar.min if low is None else Scalar.max, x, bound)
    return each_element(call, lambda a, least, most: a.max(least).min(most), x, low, high)


@rule("where", "prims.where")
def select(call: Call, condition: Tensor, chosen: Operand, other: Operand) -> Tensor:
    shape, dtype = call.shape, call.dtype

    def choose(*at: Any) -> Scalar:
        choices = [
            each.spread(at, shape).cast(dtype) if isinstance(each, Tensor) else scalar(each, dtype)
            for each in (chosen, other)
        ]
        return where(condition.spread(at, shape).cast(BOOL), *choices)

    return compute(shape, choose)


@rule("masked_fill")
def _masked_fill(call: Call, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return select(call, mask, value, x)


@rule("signbit", "prims.signbit")
def _signbit(call: Call, x: Tensor) -> Tensor:
    def is_negative(a: Scalar) -> Scalar:
        return (apply("copysign", Constant(1, a.dtype), a) if is_float(a.dtype) else a) < 0

    return each_element(call, is_negative, x, dtype=x.dtype)


@rule("prims.isfinite")
def _is_finite(call: Call, x: Tensor) -> Tensor:
    return each_element(call, lambda a: (a - a).eq(0), x, dtype=x.dtype)


@rule("_to_copy", "prims.convert_element_type")
def _convert(call: Call, x: Tensor, dtype: DType | None) -> Tensor:
    if x.dtype == call.dtype:
        return x
    return each_element(
        call, lambda a: a, x, dtype=call.dtype if call.dtype.kind == "c" else x.dtype
    )
