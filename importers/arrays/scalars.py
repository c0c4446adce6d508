"""Expressions on single elements. They fold constants, and become ops only when they are used."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects.arith import CMPF_COMPARISON_OPERATIONS, CMPI_COMPARISON_OPERATIONS
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint

from ...core.diagnostics import Error
from ...dialect.contents import Contents
from ...dialect.emitter import Emitter
from .builder import builder
from .dtypes import BFLOAT16, BOOL, FLOAT32, INT32, INT64, DType, is_float, type_name, wide


class _Row(NamedTuple):
    fold: Callable[..., Any]
    on_floats: str | None
    on_signed: str | None = None
    on_unsigned: str | None = None


def _divide(a: Any, b: Any) -> Any:
    if is_float(a.dtype):
        return a / b
    return abs(int(a)) // abs(int(b)) * (1 if (a < 0) == (b < 0) else -1)


def _remainder(a: Any, b: Any) -> Any:
    return np.fmod(a, b) if is_float(a.dtype) else int(a) - _divide(a, b) * int(b)


_FUNCTIONS = "exp expm1 log log1p sqrt floor ceil sin cos tan sinh cosh tanh".split()  # noqa: SIM905
_INVERSES = "sin cos tan sinh cosh tanh".split()  # noqa: SIM905
_ROWS = {
    "add": _Row(np.add, "arith.addf", "arith.addi", "arith.addi"),
    "sub": _Row(np.subtract, "arith.subf", "arith.subi", "arith.subi"),
    "mul": _Row(np.multiply, "arith.mulf", "arith.muli", "arith.muli"),
    "div": _Row(_divide, "arith.divf", "arith.divsi", "arith.divui"),
    "rem": _Row(_remainder, "arith.remf", "arith.remsi", "arith.remui"),
    "pow": _Row(np.power, "math.powf", "math.ipowi"),
    "min": _Row(np.minimum, "arith.minimumf", "arith.minsi", "arith.minui"),
    "max": _Row(np.maximum, "arith.maximumf", "arith.maxsi", "arith.maxui"),
    "and": _Row(np.bitwise_and, None, "arith.andi", "arith.andi"),
    "or": _Row(np.bitwise_or, None, "arith.ori", "arith.ori"),
    "xor": _Row(np.bitwise_xor, None, "arith.xori", "arith.xori"),
    "shl": _Row(np.left_shift, None, "arith.shli", "arith.shli"),
    "shr": _Row(np.right_shift, None, "arith.shrsi", "arith.shrui"),
    "neg": _Row(np.negative, "arith.negf"),
    "abs": _Row(np.abs, "math.absf", "math.absi"),
    "copysign": _Row(np.copysign, "math.copysign"),
    "round": _Row(np.rint, "math.roundeven"),
    "erf": _Row(math.erf, "math.erf"),
    "erfc": _Row(math.erfc, "math.erfc"),
    "atan2": _Row(np.arctan2, "math.atan2"),
    **{
        name: _Row(getattr(np, name), f"math.{name}") for name in ("exp2", "log2", "log10", "trunc")
    },
    **{name: _Row(getattr(np, name), f"math.{name}") for name in _FUNCTIONS},
    **{f"a{name}": _Row(getattr(np, f"arc{name}"), f"math.a{name}") for name in _INVERSES},
}
_COMPARISONS = {
    "eq": _Row(operator.eq, "oeq", "eq", "eq"),
    "ne": _Row(operator.ne, "une", "ne", "ne"),
    "lt": _Row(operator.lt, "olt", "slt", "ult"),
    "le": _Row(operator.le, "ole", "sle", "ule"),
    "gt": _Row(operator.gt, "ogt", "sgt", "ugt"),
    "ge": _Row(operator.ge, "oge", "sge", "uge"),
}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1, "or": 0, "xor": 0, "shl": 0, "shr": 0}
"""Right operands that change nothing, but for the float 0, which changes -0."""
_COMMUTATIVE = ("add", "mul", "and", "or", "xor")
_INTEGER_DIVISIONS = ("div", "rem", "pow")


def _forward(name: str) -> Callable[[Scalar, Operand], Scalar]:
    return lambda left, right: apply(name, left, right)


def _reflected(name: str) -> Callable[[Scalar, Operand], Scalar]:
    return lambda right, left: apply(name, left, right)


class Scalar:
    """Operators work as in C, on one dtype, except that the sum of two bools is their `or`.

    `==` is identity; `eq` and `ne` compare values.
    """

    dtype: DType
    reads_data = False
    """Whether it loads from a tensor whose elements are known only at run time."""
    height = 0

    def emit(self) -> SSAValue:
        return builder().once(self, self._emit)

    def _emit(self) -> SSAValue:
        raise NotImplementedError

    def emit_index(self) -> SSAValue:
        return builder().pure("arith.index_cast", [self.cast(INT64).emit()], "index")

    def __bool__(self) -> bool:
        raise TypeError("a value that is known only at run time cannot decide this")

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("div"), _reflected("div")
    __and__, __rand__ = _forward("and"), _reflected("and")
    __or__, __ror__ = _forward("or"), _reflected("or")
    __mod__, __xor__, __pow__ = _forward("rem"), _forward("xor"), _forward("pow")
    __lshift__, __rshift__ = _forward("shl"), _forward("shr")
    __lt__, __le__, __gt__, __ge__ = _forward("lt"), _forward("le"), _forward("gt"), _forward("ge")
    eq, ne, min, max = _forward("eq"), _forward("ne"), _forward("min"), _forward("max")

    def __neg__(self) -> Scalar:
        return apply("neg", self) if is_float(self.dtype) else 0 - self

    def __abs__(self) -> Scalar:
        return self if self.dtype.kind in "ub" else apply("abs", self)

    def __invert__(self) -> Scalar:
        return self ^ Constant(~np.zeros((), self.dtype), self.dtype)

    def call(self, name: str) -> Scalar:
        """A function of the math dialect, such as `exp`."""
        return apply(name, self)

    def clip(self, low: Operand, high: Operand) -> Scalar:
        """A NaN stays, and `high` wins over `low`."""
        raised = where(self < low, low, self)
        return where(raised > high, high, raised)

    def widen(self) -> Scalar:
        return self.cast(wide(self.dtype))

    def cast(self, dtype: DType) -> Scalar:
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.ne(0)
        if step := _step_between(self.dtype, dtype):
            return self.cast(step).cast(dtype)
        if isinstance(self, Constant):
            return Constant(self.number, dtype)
        return Primitive("cast", _conversion(self.dtype, dtype), dtype, (self,))

    def bitcast(self, dtype: DType) -> Scalar:
        if isinstance(self, Constant):
            return Constant(self.number.view(dtype), dtype)
        if type_name(dtype) == type_name(self.dtype):
            return self.cast(dtype)
        return Primitive("bitcast", "arith.bitcast", dtype, (self,))


Operand = Scalar | float


class Constant(Scalar):
    def __init__(self, number: Any, dtype: DType):
        self.dtype = dtype
        if type(number) is not dtype.type:
            with np.errstate(all="ignore"):
                number = np.asarray(number).astype(dtype)[()]
        self.number: Any = number

    def emit(self) -> SSAValue:
        build, bits = builder(), self.number.tobytes()
        root, key = build.scopes[0], (type_name(self.dtype), bits)
        if key not in root.memo:
            emit = Emitter(Builder(InsertPoint.at_end(root.block)), build.location)
            root.memo[key] = Contents(build.attribute(key[0]), bits).scalar(emit)
        return root.memo[key]


class Computed(Scalar):
    """A value that the IR already has."""

    reads_data = True

    def __init__(self, value: SSAValue, dtype: DType):
        self.value, self.dtype = value, dtype

    def emit(self) -> SSAValue:
        return self.value


class Primitive(Scalar):
    """One op. `name` says what it means, and `op` is its name or its predicate in the IR."""

    def __init__(self, name: str, op: str | None, dtype: DType, operands: tuple[Scalar, ...]):
        self.name, self.op, self.dtype, self.operands = name, op, dtype, operands
        self.reads_data = any(operand.reads_data for operand in operands)
        self.height = 1 + max(operand.height for operand in operands)

    def _emit(self) -> SSAValue:
        values = [operand.emit() for operand in self.operands]
        if self.op is None:
            return values[0]
        if self.name in _COMPARISONS:
            return emit_comparison(self.op, values[0], values[1], is_float(self.operands[0].dtype))
        may_fail = self.name in _INTEGER_DIVISIONS and not is_float(self.dtype)
        return builder().pure(self.op, values, type_name(self.dtype), may_fail)


def emit_comparison(predicate: str, left: SSAValue, right: SSAValue, floats: bool) -> SSAValue:
    codes = CMPF_COMPARISON_OPERATIONS if floats else CMPI_COMPARISON_OPERATIONS
    name = "arith.cmpf" if floats else "arith.cmpi"
    return builder().pure(name, [left, right], "i1", predicate=str(codes.index(predicate)))


def apply(name: str, *given: Operand) -> Scalar:
    operands = _of_one_dtype(given)
    name = "or" if name == "add" and operands[0].dtype == BOOL else name
    dtype, row = operands[0].dtype, _ROWS.get(name) or _COMPARISONS[name]
    result = BOOL if name in _COMPARISONS else dtype
    by_kind = {"i": row.on_signed, "u": row.on_unsigned, "b": row.on_unsigned}
    by_kind["c"] = f"complex.{name}" if name in ("add", "sub", "mul") else None
    if not (op := row.on_floats if is_float(dtype) else by_kind.get(dtype.kind)):
        raise Error(f"does not take {dtype}")
    numbers = [operand.number for operand in operands if isinstance(operand, Constant)]
    if len(numbers) == len(operands):
        try:
            with np.errstate(all="ignore"):
                return Constant(row.fold(*numbers), result)
        except (ZeroDivisionError, ValueError):
            pass  # It is for the run to report, if it gets here.
    elif numbers and (simpler := _simplified(name, *operands)) is not None:
        return simpler
    return Primitive(name, op, result, operands)


def _simplified(name: str, left: Scalar, right: Scalar) -> Scalar | None:
    if name in _COMMUTATIVE and isinstance(left, Constant):
        left, right = right, left
    if not isinstance(right, Constant):
        return None
    if right.dtype == BOOL and name in ("and", "or"):
        return left if right.number == (name == "and") else right
    if right.number == _NEUTRAL.get(name) and (right.number or right.dtype.kind in "iub"):
        return left
    return left * left if name == "pow" and right.number == 2 else None


def where(condition: Scalar | bool, chosen: Operand, other: Operand) -> Scalar:
    choices = _of_one_dtype((chosen, other))
    if not isinstance(condition, Scalar):
        return choices[0 if condition else 1]
    if condition.dtype != BOOL:
        raise Error(f"needs a condition of bool, but got {condition.dtype}")
    if isinstance(condition, Constant):
        return choices[0 if condition.number else 1]
    return Primitive("select", "arith.select", choices[0].dtype, (condition, *choices))


def _of_one_dtype(operands: tuple[Operand, ...]) -> tuple[Scalar, ...]:
    dtype, *others = (operand.dtype for operand in operands if isinstance(operand, Scalar))
    for other in others:
        if other != dtype:
            raise Error(f"needs operands of one type, but got {dtype} and {other}")
    return tuple(each if isinstance(each, Scalar) else Constant(each, dtype) for each in operands)


def _step_between(source: DType, target: DType) -> DType | None:
    """The type that a conversion goes through, if it is not direct."""
    if "c" in (source.kind, target.kind):
        raise Error(f"cannot convert {source} to {target}")
    if BFLOAT16 in (source, target) and not {FLOAT32, np.dtype("float64")} & {source, target}:
        return FLOAT32
    if is_float(source) and not is_float(target) and target.itemsize < 4:
        return INT32  # So that a value out of range wraps around, as it does in other runtimes.
    return None


def _conversion(source: DType, target: DType) -> str | None:
    if is_float(source):
        if is_float(target):
            return "arith.extf" if source.itemsize < target.itemsize else "arith.truncf"
        return "arith.fptosi" if target.kind == "i" else "arith.fptoui"
    if is_float(target):
        return "arith.sitofp" if source.kind == "i" else "arith.uitofp"
    if source.itemsize < target.itemsize or source == BOOL:
        return "arith.extsi" if source.kind == "i" else "arith.extui"
    return "arith.trunci" if source.itemsize > target.itemsize else None
