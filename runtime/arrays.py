"""The caller's arrays: accepting them, describing their layout, and allocating results."""

from __future__ import annotations

import ctypes
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.diagnostics import Error
from ..core.dtypes import numpy_dtype
from ..core.signature import CACHE_LINE, Parameter, Spacing

Array = NDArray[Any]

_NUMBER = int | float | complex
_WORTH_ALIGNING = 16 * 1024
_read_word = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__


def address(array: Array) -> int:
    """Reads the first field of numpy's C struct. `array.ctypes.data` takes ten times as long."""
    return _read_word(id(array) + _DATA_FIELD).value


def empty(shape: Sequence[int], dtype: np.dtype[Any], what: str, align: bool = False) -> Array:
    size = math.prod(shape) * dtype.itemsize
    try:
        if size < _WORTH_ALIGNING and not align:
            return np.empty(shape, dtype)
        block = np.empty(size + CACHE_LINE, np.uint8)
        return np.ndarray(shape, dtype, block, -address(block) % CACHE_LINE)
    except (MemoryError, ValueError):
        raise Error(f"cannot allocate {size} bytes for {what}") from None


def zeros(shape: Sequence[int], dtype: np.dtype[Any], what: str) -> Array:
    array = empty(shape, dtype, what)
    array[...] = 0
    return array


def describe(shape: Sequence[int | None]) -> str:
    return str(tuple(shape)).replace("None", "?")


def accept(value: Any, parameter: Parameter, what: str) -> Array:
    """`value` as a numpy array that shares its memory, if it has the right dtype and shape."""
    array, wanted = _as_numpy(value, parameter, what), parameter.dtype
    if not array.dtype.isnative:
        message = f"{what} has dtype {array.dtype.str}, whose byte order is not this machine's"
        raise Error(message, parameter.position)
    same_bits = array.dtype.kind == "u" and array.itemsize == wanted.itemsize
    if array.dtype != wanted and not (parameter.is_signless and same_bits):
        raise Error(f"{what} has dtype {array.dtype}, but must be {wanted}", parameter.position)
    check_shape(array.shape, parameter.shape, what, parameter)
    return array


def accept_target(value: Any, parameter: Parameter, shape: Sequence[int], what: str) -> Array:
    """As `accept`, for an array that receives a result of this shape."""
    array = accept(value, parameter, what)
    check_shape(array.shape, shape, what, parameter)
    if not array.flags.writeable or isinstance(value, _NUMBER | np.generic):
        raise Error(f"{what} is read-only")
    if not array.flags.c_contiguous and _may_repeat(array):
        raise Error(f"{what} repeats elements, or its strides interleave")
    if torch := _torch_of(value):
        # Autograd goes by the version to refuse a tensor that has changed since it was saved.
        torch.autograd.graph.increment_version(value)
    return array


def _may_repeat(array: Array) -> bool:
    span = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < span:
            return True
        span += stride * (extent - 1)
    return False


def blank(shape: Any, parameter: Parameter, what: str) -> Array:
    """Zeros that take no memory, to stand for an argument of which only the shape is known."""
    if shape is None and parameter.extents:
        raise Error(f"{what} is dynamic, so allocate() needs its shape in `shapes`")
    extents: Any = parameter.shape if shape is None else shape
    try:
        sizes = tuple(map(operator.index, extents))
        check_shape(sizes, parameter.shape, what, parameter)
        return np.broadcast_to(np.zeros((), parameter.dtype), sizes)
    except (TypeError, ValueError):
        raise Error(f"the shape of {what} is {shape!r}, which no array can have") from None


def check_shape(
    shape: Sequence[int], wanted: Sequence[int | None], what: str, parameter: Parameter
) -> None:
    if shape == wanted:
        return
    pairs = zip(shape, wanted, strict=False)
    if len(shape) != len(wanted) or any(b not in (a, None) or a < 0 for a, b in pairs):
        message = f"{what} has shape {describe(shape)}, but must have shape {describe(wanted)}"
        raise Error(message, parameter.position)


def _as_numpy(value: Any, parameter: Parameter, what: str) -> Array:
    if type(value) is np.ndarray:
        return value
    try:
        if isinstance(value, np.ndarray | np.generic):
            if hasattr(value, "mask"):
                raise TypeError("its mask would be ignored")
            return np.asarray(value)
        if isinstance(value, _NUMBER):
            return _from_number(value, parameter.dtype)
        if torch := _torch_of(value):
            return _from_torch(value.detach(), torch)
        if str(getattr(value, "dtype", None)) == "bfloat16":
            return np.asarray(value)  # numpy's DLPack import does not know this type.
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value)
        return np.asarray(memoryview(value))
    except (TypeError, ValueError, BufferError, RuntimeError, ArithmeticError) as error:
        kind = f"{type(value).__name__} that cannot be read as a CPU array of {parameter.dtype}"
        raise Error(f"{what} is a {kind}: {error}", parameter.position) from None


def _from_number(number: complex, dtype: np.dtype[Any]) -> Array:
    """A Python number has no width, so it takes the parameter's, if it is of that kind."""
    kinds = "b" if isinstance(number, bool) else "iufVc" if isinstance(number, int) else "fVc"
    with np.errstate(over="raise"):
        return np.array(number, dtype if dtype.kind in kinds else None)


def _torch_of(value: Any) -> Any:
    """The module `torch` if the value is one of its tensors, and else None."""
    torch = sys.modules.get("torch")
    return torch if torch and isinstance(value, torch.Tensor) else None


def _from_torch(tensor: Any, torch: Any) -> Array:
    if tensor.is_neg():
        raise ValueError("DLPack would drop its pending negation; call resolve_neg()")
    if tensor.dtype == torch.bfloat16:
        return np.from_dlpack(tensor.view(torch.int16)).view(np.dtype(numpy_dtype("bf16")))
    return np.from_dlpack(tensor)


def spacing_of(array: Array) -> Spacing | None:
    """None if only a copy can be used."""
    if not array.flags.aligned:
        return None
    if array.flags.c_contiguous:
        return Spacing()
    strides = [stride // array.itemsize for stride in array.strides]
    step = strides[-1] if array.shape[-1] > 1 else 1
    if step < 1 or min(strides) < 0 or any(stride % array.itemsize for stride in array.strides):
        return None
    padded, expected = [], step * array.shape[-1]
    for d in reversed(range(array.ndim - 1)):
        if array.shape[d] > 1 and strides[d] != expected:
            if strides[d] < expected:
                return None
            padded.append(d)
            expected = strides[d]
        expected *= array.shape[d]
    return Spacing(tuple(padded), step)


def contiguous(array: Array) -> Array:
    if (flags := array.flags).c_contiguous and flags.aligned:
        return array
    copy = empty(array.shape, array.dtype, "a contiguous copy of an array")
    copy[...] = array
    return copy


def overlap(first: Array, second: Array) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=100_000))  # pyright: ignore[reportArgumentType]
    except np.exceptions.TooHardError:
        return True
