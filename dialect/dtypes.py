"""Element types as xDSL's attributes, found by any of the names in `core/dtypes.py`."""

from __future__ import annotations

from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.builtin import IndexType, IntegerType
from xdsl.ir import Attribute
from xdsl.parser import Parser

from ..core.diagnostics import Error
from ..core.dtypes import ELEMENT_TYPES


def _parsed(name: str) -> Attribute:
    return Parser(Context(), name).parse_type()


_BY_NAME = {row.mlir: _parsed(row.mlir) for row in ELEMENT_TYPES} | {"index": IndexType()}
_BY_NUMPY_NAME = {row.numpy: _BY_NAME[row.mlir] for row in ELEMENT_TYPES}
_BY_ONNX_CODE = {row.onnx: _BY_NAME[row.mlir] for row in ELEMENT_TYPES}
_UNSUPPORTED_ONNX_TYPES = {
    0: "UNDEFINED",
    8: "STRING",
    17: "FLOAT8E4M3FN",
    18: "FLOAT8E4M3FNUZ",
    19: "FLOAT8E5M2",
    20: "FLOAT8E5M2FNUZ",
    21: "UINT4",
    22: "INT4",
    23: "FLOAT4E2M1",
    24: "FLOAT8E8M0",
    25: "UINT2",
    26: "INT2",
}
FLOAT_TYPES: tuple[Attribute, ...] = (builtin.f16, builtin.bf16, builtin.f32, builtin.f64)


def element_type(dtype: Any) -> Attribute:
    """The element type that an MLIR type or its name, a numpy dtype or an ONNX code stands for."""
    if isinstance(dtype, Attribute):
        return dtype
    if isinstance(dtype, int | np.integer) and not isinstance(dtype, bool):
        if int(dtype) in _BY_ONNX_CODE:
            return _BY_ONNX_CODE[int(dtype)]
        name = _UNSUPPORTED_ONNX_TYPES.get(int(dtype), "unknown")
        raise Error(f"ONNX dtype code {dtype} ({name}) has no element type in abut (like L2)")
    # Of numpy's names only the full ones count: it would read "i8" as eight bytes.
    if isinstance(dtype, type | np.dtype) and np.dtype(dtype).isnative:
        found = _BY_NUMPY_NAME.get(np.dtype(dtype).name)
    else:
        found = _BY_NAME.get(dtype, _BY_NUMPY_NAME.get(dtype)) if isinstance(dtype, str) else None
    if found is None:
        kinds = "an MLIR type, a supported numpy dtype or an ONNX code"
        raise Error(f"{dtype!r} is not {kinds} (like L2)")
    return found


def signless(element: Attribute) -> Attribute:
    return IntegerType(element.width.data) if isinstance(element, IntegerType) else element


def is_integer(element: Attribute) -> bool:
    return isinstance(element, IntegerType | IndexType)
