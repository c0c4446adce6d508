"""PyTorch's symbolic numbers, which are sympy expressions, as sizes, conditions and scalars."""

# pyright: reportMissingImports=false
from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy
import torch

from ...core.diagnostics import Error
from ..arrays.checks import require, unify
from ..arrays.dtypes import FLOAT64
from ..arrays.lifting import as_size
from ..arrays.scalars import Constant, Scalar
from ..arrays.sizes import (
    Extent,
    Size,
    as_scalar,
    ceil_div,
    choose,
    equal,
    maximum,
    minimum,
    negation,
    product,
    refined,
)


def _divisor(size: Extent) -> Extent:
    require(size > 0, "divides a size by {}", size)
    return size


def _real(value: Any) -> Scalar:
    return as_scalar(value, FLOAT64)


def _power(base: Extent, exponent: Extent) -> Extent:
    if not isinstance(exponent, int) or exponent < 0:
        raise Error("has a size that is a power")
    return product([base] * exponent)


def _chain(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(combine, operands)


# Both tables go by the names of sympy's classes, and of those that PyTorch adds.
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "Add": _chain(operator.add),
    "Mul": _chain(operator.mul),
    "Max": _chain(maximum),
    "Min": _chain(minimum),
    "Pow": _power,
    "PowByNatural": _power,
    "Abs": lambda a: maximum(a, -a),
    "Identity": lambda a: a,
    "FloorDiv": lambda a, b: a // _divisor(b),
    "CleanDiv": lambda a, b: a // _divisor(b),
    "CeilDiv": lambda a, b: ceil_div(a, _divisor(b)),
    "Mod": lambda a, b: a % _divisor(b),
    "PythonMod": lambda a, b: a % _divisor(b),
    "Where": choose,
    "Equality": equal,
    "Unequality": lambda a, b: negation(equal(a, b)),
    "LessThan": operator.le,
    "GreaterThan": operator.ge,
    "StrictLessThan": operator.lt,
    "StrictGreaterThan": operator.gt,
}
_ON_CONDITIONS = {"And": _chain(operator.and_), "Or": _chain(operator.or_), "Not": negation}
_ON_REALS: dict[str, Callable[..., Any]] = {
    **{name: _ON_SIZES[name] for name in _ON_SIZES if name.endswith(("Than", "Add", "Mul"))},
    "Equality": Scalar.eq,
    "Unequality": Scalar.ne,
    "Max": _chain(Scalar.max),
    "Min": _chain(Scalar.min),
    "Abs": abs,
    "Pow": operator.pow,
    "FloatPow": operator.pow,
    "ToFloat": lambda a: a,
    "FloatTrueDiv": operator.truediv,
    "IntTrueDiv": operator.truediv,
    "OpaqueUnaryFn_sqrt": lambda a: a.call("sqrt"),
    "TruncToInt": as_size,
    "FloorToInt": lambda a: as_size(a.call("floor")),
    "CeilToInt": lambda a: as_size(a.call("ceil")),
    "RoundToInt": lambda a: as_size(a.call("round")),
}


class TorchSymbols:
    """`ask` gives the value of a symbol that no shape has shown yet."""

    def __init__(self, ask: Callable[[sympy.Symbol], Any]):
        self.values: dict[sympy.Symbol, Any] = {}
        self._ask = ask

    def value_of(self, number: Any) -> Any:
        """A Python number stays as it is."""
        if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
            return self.evaluate(number.node.expr)
        return number

    def evaluate(self, expression: Any) -> Any:
        if isinstance(expression, sympy.Symbol):
            if expression not in self.values:
                self.values[expression] = self._ask(expression)
            value = self.values[expression]
            return refined(value) if isinstance(value, Size) else value
        if isinstance(expression, sympy.Number):
            return (
                int(expression) if expression.is_Integer else Constant(float(expression), FLOAT64)
            )
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        name, operands = type(expression).__name__, list(map(self.evaluate, expression.args))
        if name in _ON_CONDITIONS:
            return _ON_CONDITIONS[name](*operands)
        has_reals = any(isinstance(each, Scalar) and each.dtype.kind == "f" for each in operands)
        if name in _ON_SIZES and not has_reals:
            return _ON_SIZES[name](*operands)
        if name in _ON_REALS:
            return _ON_REALS[name](*map(_real, operands))
        raise Error(f"cannot compute {expression}")

    def match(self, traced: Any, extent: Extent, message: str) -> None:
        """Learns a symbol from an extent, or else checks that it is what was traced."""
        if isinstance(traced, torch.SymInt):
            expression: Any = traced.node.expr
            if len(missing := expression.free_symbols - self.values.keys()) == 1:
                offset, term = expression.as_coeff_Add()
                factor, symbol = term.as_coeff_Mul()
                if symbol in missing and factor > 0:
                    self.values[symbol] = (extent - int(offset)) // int(factor)
        unify(extent, self.value_of(traced), message)
