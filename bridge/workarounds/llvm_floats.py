"""The bindings write LLVM IR's newer float literals, which the LLVM of llvmlite cannot read."""

from __future__ import annotations

import re
from fractions import Fraction
from functools import cache

_FORMATS = {"half": (5, 10), "bfloat": (8, 7), "float": (8, 23), "double": (11, 52)}
"""Each type has this many bits of exponent and of fraction."""
_TOKEN = re.compile(
    rf'"[^"]*"|(?<=[ <\[({{])(?:(?P<type>{"|".join(_FORMATS)})\b|'
    r"(?P<literal>f0x\w+|[+-](?:inf|qnan|s?nan\(\w+\))|-?\d+\.\d+e[+-]\d+))"
)


def floats_as_bits(text: str) -> str:
    """Respells each literal as a cast of its bits. Its type is the last one that was named."""
    type = ""

    def respelled(token: re.Match[str]) -> str:
        nonlocal type
        type = token["type"] or type
        if not token["literal"]:
            return token[0]
        return f"bitcast (i{1 + sum(_FORMATS[type])} {_bits(token[0], type)} to {type})"

    return _TOKEN.sub(respelled, text)


@cache
def _bits(literal: str, type: str) -> int:
    if literal.startswith("f0x"):
        return int(literal[1:], 16)
    exponent_bits, fraction_bits = _FORMATS[type]
    sign, magnitude = literal.startswith("-") << exponent_bits + fraction_bits, literal.lstrip("+-")
    if not magnitude[0].isdigit():
        kind, _, payload = magnitude.rstrip(")").partition("(")
        quiet = (kind in ("qnan", "nan")) << fraction_bits - 1
        return sign | 2**exponent_bits - 1 << fraction_bits | quiet | int(payload or "0", 16)
    if not (value := Fraction(magnitude)):
        return sign
    # A Python float would round a second time.
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    least = 2 - 2 ** (exponent_bits - 1)
    exponent = max(exponent - (value < Fraction(2) ** exponent), least)
    steps = round(value / Fraction(2) ** (exponent - fraction_bits))
    return sign | (exponent - least << fraction_bits) + steps
