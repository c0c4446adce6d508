"""What the ops on scalars compute."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...bridge.elements import elements_of
from ...bridge.mlir import ir
from ...core.dtypes import numpy_dtype
from .labels import UNSPECIFIED, derived
from .nodes import BeyondError, OpInfo
from .run import Run
from .scalars import ONE, RELATIONS, ZERO, Tracked, blend, compare

_INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
# Where the `index` dialect's names differ from those of `arith`.
_INDEX_NAMES = {"casts": "index_cast", "castu": "index_castui"}


def _toward_zero(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _upward(a: int, b: int) -> int:
    return -(-a // b)


_QUOTIENTS = {
    "divsi": _toward_zero,
    "divui": operator.floordiv,
    "floordivsi": operator.floordiv,
    "ceildivsi": _upward,
    "ceildivui": _upward,
}
_REMAINDERS = {"remsi": lambda a, b: a - b * _toward_zero(a, b), "remui": operator.mod}
_LINEAR = {"addi": operator.add, "subi": operator.sub, "muli": operator.mul}
_BITWISE = {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor}
_CHOICES = {"minsi": "slt", "minui": "ult", "maxsi": "sgt", "maxui": "ugt"}
_CONVERSIONS = ("extsi", "extui", "trunci", "index_cast", "index_castui")
_FLOATS: dict[str, Callable[..., Any]] = {
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "negf": np.negative,
    "minimumf": np.minimum,
    "maximumf": np.maximum,
    "minnumf": np.fmin,
    "maxnumf": np.fmax,
    **dict.fromkeys(["extf", "truncf", "sitofp", "uitofp"], np.positive),
}


def compute(run: Run, node: OpInfo, *operands: Tracked) -> list[Tracked]:
    """Any op that has only scalars or vectors for operands and results."""
    is_plain = len(node.results) == 1 and not isinstance(node.results[0].type, ir.VectorType)
    result = None
    if is_plain and all(each.value is not None for each in operands):
        result = _interpreted(run, node, node.fact(_arith_name), operands)
    if result is None:
        return [_uninterpreted(run, node, i, operands) for i in range(len(node.results))]
    # Upstream may fold an op that changes nothing, so such an op must keep the label too.
    for operand, value in zip(operands, node.operands, strict=True):
        is_same = operand.label is not None and operand.value == result.value
        if is_same and value.type == node.results[0].type:
            return [replace(result, label=operand.label)]
    return [result]


def _arith_name(node: OpInfo) -> str:
    dialect, _, name = node.name.partition(".")
    if dialect == "index":
        return _INDEX_NAMES.get(name, name + "i")
    return name if dialect == "arith" else ""


def _interpreted(
    run: Run, node: OpInfo, name: str, operands: tuple[Tracked, ...]
) -> Tracked | None:
    if name == "cmpi":
        attributes = node.op.attributes
        is_index = "pred" in attributes
        predicate = (
            str(attributes["pred"]).strip(">").replace("<", " ").split()[-1]
            if is_index
            else _INTEGER_PREDICATES[attributes["predicate"].value]
        )
        return compare(operands[0], predicate, operands[1])
    if name == "cmpf":
        predicate = _FLOAT_PREDICATES[node.op.attributes["predicate"].value]
        holds = _compare_floats(operands[0].value, predicate, operands[1].value)
        return Tracked(int(holds), _dependence(operands))
    if not name or not operands:
        return None
    if name.endswith(("ui", "uitofp")) and name not in _CHOICES:
        modulus = 2 ** width_of(node.operands[0].type)
        operands = tuple(Tracked(each.value % modulus, each.slopes) for each in operands)
    elif name in ("extsi", "index_cast", "sitofp") and width_of(node.operands[0].type) == 1:
        operands = (ZERO - operands[0],)
    type = node.results[0].type
    if (
        name in _FLOATS
        and (dtype := numpy_dtype(type))
        and "roundingmode" not in node.op.attributes
    ):
        with np.errstate(all="ignore"):
            exact = _FLOATS[name](*(np.float64(each.value) for each in operands))
            return Tracked(float(np.asarray(exact).astype(dtype)), _dependence(operands))
    result = _integer(run, node, name, operands)
    return result and replace(result, value=wrapped(result.value, width_of(type)), label=None)


def _integer(run: Run, node: OpInfo, name: str, operands: tuple[Tracked, ...]) -> Tracked | None:
    a, b = operands[0], operands[-1]
    if name in _LINEAR:
        return _LINEAR[name](a, b)
    if name in _CONVERSIONS:
        return a
    if name in _CHOICES:
        chosen = a if compare(a, _CHOICES[name], b).value else b
        return Tracked(chosen.value, {**_dependence(operands), **chosen.slopes})
    if name in _BITWISE:
        return Tracked(_BITWISE[name](a.value, b.value), _dependence(operands), origin=(name, a, b))
    if name in ("shli", "shrsi", "shrui") and 0 <= b.value < 128:
        power = Tracked(2**b.value, _dependence([b]))
        return a * power if name == "shli" else _divided(operator.floordiv, a, power)
    if name in _QUOTIENTS or name in _REMAINDERS:
        if not run.require(compare(b, "ne", ZERO), node, "divides by zero"):
            return ZERO
        if name in _QUOTIENTS:
            return _divided(_QUOTIENTS[name], a, b)
        return Tracked(_REMAINDERS[name](a.value, b.value), a.slopes)
    if name in ("fptosi", "fptoui") and math.isfinite(a.value):
        return Tracked(int(a.value), a.slopes)
    return None


def _divided(divide: Callable[[int, int], int], a: Tracked, b: Tracked) -> Tracked:
    return Tracked(divide(a.value, b.value), blend((a, 1 / b.value), (b, -a.value / b.value**2)))


def _compare_floats(a: float, predicate: str, b: float) -> bool:
    if math.isnan(a) or math.isnan(b):
        return predicate[0] in "ut"
    relation = RELATIONS.get(predicate[1:])
    return relation(a, b) if relation else predicate in ("ord", "true")


def _dependence(operands: Any) -> Any:
    return blend(*((each, 0) for each in operands))


def _uninterpreted(run: Run, node: OpInfo, result: int, operands: tuple[Tracked, ...]) -> Tracked:
    """Its label follows from those of its operands, unless upstream could fold it."""
    pairs = zip(operands, node.operands, strict=True)
    labels = [run.label_if_any(operand, value.type) for operand, value in pairs]
    if UNSPECIFIED in labels:
        return Tracked(None, label=UNSPECIFIED)
    if None in labels or not any(each.slopes or each.value is None for each in operands):
        return Tracked(None)
    return Tracked(None, _dependence(operands), derived(node.name, result, labels))


def width_of(type: ir.Type) -> int:
    return getattr(type, "width", 64)


def wrapped(value: int, width: int) -> int:
    half = 2 ** (width - 1) if width > 1 else 0
    return (value + half) % 2**width - half


def constant(run: Run, node: OpInfo) -> Tracked:
    attribute, type = node.op.attributes["value"], node.results[0].type
    if isinstance(attribute, ir.IntegerAttr | ir.BoolAttr):
        return Tracked(wrapped(int(attribute.value), width_of(type)))
    if isinstance(type, ir.VectorType):
        is_mask = type.element_type == ir.IntegerType.get_signless(1) and attribute.is_splat
        return Tracked(
            [n * bool(attribute.get_splat_value()) for n in type.shape] if is_mask else None
        )
    parts = [
        elements_of(each)
        for each in (attribute if isinstance(attribute, ir.ArrayAttr) else [attribute])
    ]
    if any(part is None for part in parts):
        return Tracked(None, label=run.constants.of_odd_scalar(attribute))
    return run.scalar_of_bits(b"".join(np.asarray(part).tobytes() for part in parts), type)


def same_bits(run: Run, node: OpInfo, source: Tracked) -> Tracked:
    label = run.label_if_any(source, node.operands[0].type)
    if label in run.constants.bits:
        return run.scalar_of_bits(run.constants.bits[label], node.results[0].type)
    return replace(
        source, value=source.value if node.name.startswith("builtin.") else None, label=label
    )


def _complex(run: Run, node: OpInfo, *parts: Tracked) -> Tracked | list[Tracked]:
    bits = [
        run.constants.bits.get(run.label_if_any(each, node.operands[0].type) or 0) for each in parts
    ]
    if bits[0] is None or bits[1] is None:
        return compute(run, node, *parts)
    return run.scalar_of_bits(bits[0] + bits[1], node.results[0].type)


def _affine(run: Run, node: OpInfo, *operands: Tracked) -> Tracked:
    map = node.op.attributes["map"].value
    known = [run.known(each, node) for each in operands]

    def evaluate(expression: Any) -> Tracked:
        if isinstance(expression, ir.AffineConstantExpr):
            return Tracked(expression.value)
        if isinstance(expression, ir.AffineDimExpr | ir.AffineSymbolExpr):
            return known[
                expression.position + map.n_dims * isinstance(expression, ir.AffineSymbolExpr)
            ]
        a, b = evaluate(expression.lhs), evaluate(expression.rhs)
        if isinstance(expression, ir.AffineAddExpr | ir.AffineMulExpr):
            return a + b if isinstance(expression, ir.AffineAddExpr) else a * b
        if not run.require(compare(b, "sge", ONE), node, "divides by a number below 1"):
            return ZERO
        if isinstance(expression, ir.AffineModExpr):
            return Tracked(a.value % b.value, a.slopes)
        return _divided(
            _upward if isinstance(expression, ir.AffineCeilDivExpr) else operator.floordiv, a, b
        )

    choose = max if node.name == "affine.max" else min
    return choose((evaluate(each) for each in map.results), key=lambda each: each.value)


def _check(run: Run, node: OpInfo, condition: Tracked, *_: Tracked) -> None:
    if condition.value is not None:
        run.require(condition, node, "fails, though the checks on tensors pass")


def _mask(run: Run, node: OpInfo, *sizes: Tracked) -> Tracked:
    """Its value is the size of the box that is set."""
    if node.name == "vector.constant_mask":
        return Tracked(node.integers("mask_dim_sizes"))
    return Tracked([run.known(size, node).value for size in sizes])


def _effect(run: Run, node: OpInfo, *_: Tracked) -> None:
    raise BeyondError(node.name, node)


OPS: dict[str, Callable[..., Any]] = {
    "abut.check": _check,
    "cf.assert": _check,
    "complex.constant": constant,
    "complex.create": _complex,
    "index.constant": constant,
    "arith.bitcast": same_bits,
    "affine.apply": _affine,
    "affine.max": _affine,
    "affine.min": _affine,
    "vector.constant_mask": _mask,
    "vector.create_mask": _mask,
    "func.call_indirect": _effect,
    "llvm.call": _effect,
    "llvm.store": _effect,
}
