"""The ops that some x86 CPUs have an instruction for. All have a portable expansion too."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ..target import Target
from . import vectors
from .code import Code, Typed, vector_type

_PAIR_SUMS = {
    128: ("ssse3", "ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
    256: ("avx2", "avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    512: ("avx512bw", "avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
}
"""For each vector size: the feature, and the instructions for 8-bit and for 16-bit factors."""
_CURRENT_ROUNDING = 4


def native(op: str, code: Code, target: Target, args: Sequence[str], width: int) -> str | None:
    dots = {"dot": _dot, "nibble_dot": partial(_dot, is_small=True), "pair_dot": _pair_dot}
    function = {**dots, "scale": _scale}.get(op)
    return function(code, target, args, width) if function else None


def _call(code: Code, name: str, result: str, *operands: Typed) -> str:
    listed, types = ", ".join(f"%{n}" for n, _ in operands), ", ".join(t for _, t in operands)
    return code.pure(f'llvm.call_intrinsic "llvm.x86.{name}"({listed}) : ({types}) -> {result}')


def _scale(code: Code, target: Target, args: Sequence[str], width: int) -> str | None:
    if "avx512f" not in target.features or width % 16:
        return None
    type, parts = vector_type("f32", 16), []
    options = (
        (code.constant(0xFFFF, "i16"), "i16"),
        (code.constant(_CURRENT_ROUNDING, "i32"), "i32"),
    )
    for first in range(0, width, 16):
        lanes = range(first, first + 16)
        value, power = ((vectors.shuffle(code, x, x, lanes, "f32", width), type) for x in args)
        parts.append(_call(code, "avx512.mask.scalef.ps.512", type, value, power, value, *options))
    return vectors.join(code, parts, "f32", 16)


def _pair_dot(code: Code, target: Target, args: Sequence[str], width: int) -> str | None:
    (left, pairs, total), bits = args, 32 * width
    if bits != 128 and (bits != 256 or "avx2" not in target.features):
        return None
    words, halves = vector_type("i32", width), vector_type("i16", 2 * width)
    octets = vector_type("i8", 2 * width)
    right = code.convert("bitcast", pairs, vector_type("i16", width), octets)
    both = code.convert("bitcast", left, words, halves), code.convert("sext", right, octets, halves)
    sums = _call(code, _PAIR_SUMS[bits][2], words, *((each, halves) for each in both))
    return code.op("add", words, total, sums)


def _dot(
    code: Code, target: Target, args: Sequence[str], width: int, is_small: bool = False
) -> str | None:
    (unsigned, signed, total), features, bits = args, target.features, 32 * width
    words, halves, octets = (vector_type(f"i{n}", bits // n) for n in (32, 16, 8))

    def as_type(value: str, type: str) -> Typed:
        return code.convert("bitcast", value, words, type), type

    def bytes_of(value: str, shift_right: str) -> list[Typed]:
        """The even and the odd bytes, each in 16 bits."""
        pairs, eight = as_type(value, halves)[0], code.constant(8, "i16", 2 * width)
        both = code.op("shl", halves, pairs, eight), pairs
        return [(code.op(shift_right, halves, each, eight), halves) for each in both]

    if bits not in _PAIR_SUMS:
        return None
    needs, of_bytes, of_halves = _PAIR_SUMS[bits]
    operands = as_type(unsigned, octets), as_type(signed, octets)
    if "avx512vnni" in features or ("avxvnni" in features and bits < 512):
        return _call(code, f"avx512.vpdpbusd.{bits}", words, (total, words), *operands)
    if needs not in features:
        return None
    if is_small:  # Whole bytes would saturate this instruction.
        sums = _call(code, of_bytes, halves, *operands)
        pairs = [((sums, halves), (code.constant(1, "i16", 2 * width), halves))]
    else:
        pairs = list(zip(bytes_of(unsigned, "lshr"), bytes_of(signed, "ashr"), strict=True))
    for pair in pairs:
        total = code.op("add", words, total, _call(code, of_halves, words, *pair))
    return total
