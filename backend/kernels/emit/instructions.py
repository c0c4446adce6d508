"""The LLVM instruction, intrinsic or library call for each primitive op."""

from __future__ import annotations

from collections.abc import Sequence

from ....core.polynomial import Poly
from ..ir.expressions import Apply
from . import vectors
from .code import Code, vector_type

_INSTRUCTIONS = {
    **{f"{name}f": f"f{name}" for name in ("add", "sub", "mul", "div", "rem", "neg")},
    **{f"{name}i": name for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{f"{name}{sign}i": f"{sign}{name}" for name in ("div", "rem") for sign in "su"},
    "shrui": "lshr",
    "shrsi": "ashr",
}
_CASTS = {
    **{name: name for name in ("sitofp", "uitofp", "fptosi", "fptoui", "bitcast")},
    "extsi": "sext",
    "extui": "zext",
    "trunci": "trunc",
    "extf": "fpext",
    "truncf": "fptrunc",
}
_INTRINSICS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "round", "roundeven", "trunc")},
    **{name: name for name in ("copysign", "fma", "fmuladd", "ctpop")},
    **{f"{name}f": name for name in ("maximum", "minimum", "maxnum", "minnum")},
    **{f"{name}{sign}i": f"{sign}{name}" for name in ("max", "min") for sign in "su"},
    "absf": "fabs",
}
_FLAGGED = {
    "absi": ("abs", "is_int_min_poison"),
    "ctlz": ("ctlz", "is_zero_poison"),
    "cttz": ("cttz", "is_zero_poison"),
}
LIBM = {
    **{
        f"{a}{name}{h}": f"{a}{name}{h}"
        for name in ("sin", "cos", "tan")
        for a in ("", "a")
        for h in ("", "h")
    },
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: name for name in ("atan2", "cbrt", "erf", "erfc")},
    "powf": "pow",
}
PRIMITIVES = {*_INSTRUCTIONS, *_CASTS, *_INTRINSICS, *_FLAGGED, *LIBM, "cmpi", "cmpf", "select"}


def instruction(code: Code, expr: Apply, args: Sequence[str], width: int) -> str:
    op, type, source = (
        expr.op,
        vector_type(expr.type, width),
        vector_type(expr.args[-1].type, width),
    )
    if op in _INSTRUCTIONS:
        return code.op(_INSTRUCTIONS[op], type, *args)
    if op in _INTRINSICS:
        return code.intrinsic(_INTRINSICS[op], type, *((arg, type) for arg in args))
    if op in ("cmpi", "cmpf"):
        predicate = f"_{expr.mode}" if expr.mode in ("true", "false") else expr.mode
        return code.op(f'{op[-1]}cmp "{predicate}"', source, *args)
    if op == "select":
        return code.op("select", f"{vector_type('i1', width)}, {type}", *args)
    if op in _CASTS:
        return _cast(code, expr, args[0], width)
    if op in _FLAGGED:
        name, flag = _FLAGGED[op]
        return code.intrinsic(name, type, (args[0], type), attributes=f"<{{{flag} = false}}> ")
    return _call_libm(code, expr, args, width)


def _cast(code: Code, expr: Apply, value: str, width: int) -> str:
    source, target = vector_type(expr.args[0].type, width), vector_type(expr.type, width)
    half = "f16" if width == 1 else f"vector<{width}xf16>"
    if expr.op == "extf" and expr.args[0].type == "f16":
        return code.convert("fpext", code.convert("bitcast", value, source, half), half, target)
    if expr.op == "truncf" and expr.type == "f16":
        return code.convert("bitcast", code.convert("fptrunc", value, source, half), half, target)
    return code.convert(_CASTS[expr.op], value, source, target)


def _call_libm(code: Code, expr: Apply, args: Sequence[str], width: int) -> str:
    element, function = expr.type, LIBM[expr.op] + "f" * (expr.type == "f32")
    code.declarations.add(f"llvm.func @{function}({', '.join([element] * len(args))}) -> {element}")

    def call(i: Poly | int) -> str:
        operands = [(vectors.lane(code, arg, i, element, width), element) for arg in args]
        return code.call(function, *operands, result=element)

    if width == 1:
        return call(0)
    type = vector_type(element, width)

    def each_lane(i: Poly, now: list[str]) -> list[str]:
        place = f"%{now[0]}[%{code.integer(i)} : i64]"
        return [code.value(f"llvm.insertelement %{call(i)}, {place} : {type}")]

    if not code.can_branch:
        return vectors.from_lanes(code, list(map(call, range(width))), element, width)
    return code.fold(0, width, 1, [(args[0], type)], each_lane)[0]
