"""Float ops that upstream's lowering would get wrong, or leave to a library that is not there."""

from __future__ import annotations

from ...bridge.mlir import ir, ops_named
from .code import Code
from .splicing import Splicer

EXPM1_DECLARATION = "llvm.func @expm1(f64) -> f64"


def keep_precision(module: ir.Module) -> None:
    _call_expm1(module)
    _round_once(module)


def _call_expm1(module: ir.Module) -> None:
    """Upstream computes exp(x) - 1, which loses all digits near 0."""
    for op in ops_named(module, "math.expm1"):
        if isinstance(type := op.result.type, ir.FloatType):
            code, splicer = Code(), Splicer()
            wide = code.convert("arith.extf", splicer.name(op.operands[0]), str(type), "f64")
            value = code.convert(
                "arith.truncf", code.call("expm1", (wide, "f64"), result="f64"), "f64", str(type)
            )
            op.result.replace_all_uses_with(splicer.insert(code, op, [(value, type)])[0])
            op.erase()


def _round_once(module: ir.Module) -> None:
    """Takes f64 to 16 bits through f32, rounded to odd so that only the second rounding shows."""
    for op in ops_named(module, "arith.truncf"):
        if str(op.operands[0].type) != "f64" or str(op.result.type) not in ("f16", "bf16"):
            continue
        code, splicer = Code(), Splicer()
        exact = splicer.name(op.operands[0])
        nearest = code.convert("arith.truncf", exact, "f64", "f32")
        sizes = [
            code.op("math.absf", "f64", v)
            for v in (code.convert("arith.extf", nearest, "f32", "f64"), exact)
        ]
        is_above, is_inexact = (
            code.convert("arith.extui", code.op(f"arith.cmpf {test},", "f64", *sizes), "i1", "i32")
            for test in ("ogt", "one")
        )
        toward_zero = code.op(
            "arith.subi", "i32", code.convert("arith.bitcast", nearest, "f32", "i32"), is_above
        )
        odd = code.convert(
            "arith.bitcast", code.op("arith.ori", "i32", toward_zero, is_inexact), "i32", "f32"
        )
        op.operands[0] = splicer.insert(code, op, [(odd, "f32")])[0]
