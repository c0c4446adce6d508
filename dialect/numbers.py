"""The numbers 0 and 1 in element types that numpy lacks, such as `i4` and the 8-bit floats."""

from __future__ import annotations

import re

from xdsl.dialects.builtin import ComplexType, IndexType, IntegerType, Signedness
from xdsl.ir import Attribute

from .quantized import expressed_type

_FLOAT = re.compile(r"(?:b?f|tf)\d+\w*")
_WITHOUT_ZERO = "f8E8M0FNU"


def is_float(element: Attribute) -> bool:
    """Whether it is a float type. The name decides, since xDSL lacks a class for some."""
    return _FLOAT.fullmatch(str(element)) is not None


def holds(element: Attribute, number: int) -> bool:
    if isinstance(element, ComplexType):
        return is_float(element.element_type)
    if isinstance(element, IntegerType):
        bits = element.width.data - (element.signedness.data is Signedness.SIGNED)
        return number < 2**bits
    if is_float(element):
        return number != 0 or str(element) != _WITHOUT_ZERO
    return isinstance(element, IndexType) or expressed_type(element) is not None
