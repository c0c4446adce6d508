"""Reading and writing the words of the frame."""

from __future__ import annotations

from ....core.polynomial import Poly
from .code import FRAME, Code, Integer


def read_word(code: Code, word: int) -> Poly:
    return Poly.of(code.load(code.pointer(FRAME, int(word), "i64"), "i64"))


def write_word(code: Code, word: int, value: Integer) -> None:
    code.store(code.integer(value), code.pointer(FRAME, int(word), "i64"), "i64")
