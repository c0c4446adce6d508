"""The one table of element types: their names in MLIR, numpy, ONNX and C, and their sizes."""

from __future__ import annotations

import math
import re
from functools import cache
from typing import Any, NamedTuple

import numpy as np


class ElementType(NamedTuple):
    mlir: str
    numpy: str
    onnx: int
    c: str
    """The type that a C caller's pointer to such elements points to."""


ELEMENT_TYPES = (
    ElementType("i1", "bool", 9, "uint8_t"),
    ElementType("i8", "int8", 3, "int8_t"),
    ElementType("i16", "int16", 5, "int16_t"),
    ElementType("i32", "int32", 6, "int32_t"),
    ElementType("i64", "int64", 7, "int64_t"),
    ElementType("ui8", "uint8", 2, "uint8_t"),
    ElementType("ui16", "uint16", 4, "uint16_t"),
    ElementType("ui32", "uint32", 12, "uint32_t"),
    ElementType("ui64", "uint64", 13, "uint64_t"),
    ElementType("f16", "float16", 10, "uint16_t"),
    ElementType("bf16", "bfloat16", 16, "uint16_t"),
    ElementType("f32", "float32", 1, "float"),
    ElementType("f64", "float64", 11, "double"),
    ElementType("complex<f32>", "complex64", 14, "float"),
    ElementType("complex<f64>", "complex128", 15, "double"),
)
BY_NUMPY_NAME = {row.numpy: row for row in ELEMENT_TYPES}

_NUMPY_NAMES = {row.mlir: row.numpy for row in ELEMENT_TYPES}
_NUMPY_NAMES |= {"index": "int64", **{f"si{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}}
_NUMBER = re.compile(r"(?:[su]?i|b?f|tf)(\d+)\w*")
_SHAPED = re.compile(r"(complex|vector|memref)<((?:[\d?*\[\]]+x)*)(.+)>")
_WORD = 8


def numpy_dtype(element: object) -> np.dtype[Any] | None:
    """The dtype of anything that prints as an MLIR element type, if numpy has one."""
    if (name := _NUMPY_NAMES.get(str(element))) == "bfloat16":
        import ml_dtypes  # It can take a second to load, and most programs do without it.

        return np.dtype(ml_dtypes.bfloat16)
    return None if name is None else np.dtype(name)


def element_bytes(element: object) -> int:
    """The distance between two elements of a buffer, for anything that prints as their type.

    It is LLVM's, which pads a number, and each row of a vector, to a power of two of bytes.
    """
    return _bytes_of(str(element))


@cache
def _bytes_of(name: str) -> int:
    if not (shaped := _SHAPED.fullmatch(name)):
        return _padded(element_bits(name))
    kind, shape, element = shaped.groups()
    if kind == "complex":
        return 2 * _bytes_of(element)
    if kind == "memref":  # Two pointers and an offset, then a size and a stride for each dimension.
        return _WORD * (2 if "*" in shape else 3 + 2 * shape.count("x"))
    *rows, lanes = map(int, re.findall(r"\d+", shape) or [1])
    return math.prod(rows) * _padded(lanes * element_bits(element))


def element_bits(name: str) -> int:
    """The width of a number. Any other type is taken for an index or a pointer."""
    return int(number[1]) if (number := _NUMBER.fullmatch(name)) else 8 * _WORD


def _padded(bits: int) -> int:
    return 1 << max((bits - 1).bit_length() - 3, 0)
