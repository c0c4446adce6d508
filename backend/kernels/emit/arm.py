"""The ops that some AArch64 CPUs have an instruction for. All have a portable expansion too."""

from __future__ import annotations

from collections.abc import Sequence

from ..target import Target
from .code import Code, vector_type

_WORDS, _BYTES = vector_type("i32", 4), vector_type("i8", 16)


def native(op: str, code: Code, target: Target, args: Sequence[str], width: int) -> str | None:
    has_dots = {"dotprod", "i8mm"} & set(target.features)
    if op not in ("dot", "nibble_dot") or width != 4 or not has_dots:
        return None

    def dot(name: str, total: str, left: str, right: str) -> str:
        operands = f"(%{total}, %{left}, %{right}) : ({_WORDS}, {_BYTES}, {_BYTES})"
        return code.pure(f'llvm.call_intrinsic "llvm.aarch64.neon.{name}"{operands} -> {_WORDS}')

    unsigned, signed = (code.convert("bitcast", each, _WORDS, _BYTES) for each in args[:2])
    if "i8mm" in target.features:
        return dot("usdot", args[2], unsigned, signed)
    # This instruction takes signed bytes only, and u * s is (u - 128) * s - (-128 * s).
    least = code.constant(-128, "i8", 16)
    total = dot("sdot", args[2], code.op("xor", _BYTES, unsigned, least), signed)
    return code.op("sub", _WORDS, total, dot("sdot", code.constant(0, "i32", 4), least, signed))
