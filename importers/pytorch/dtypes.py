"""PyTorch's element types and tensors, as numpy's."""

# pyright: reportMissingImports=false
from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...core.diagnostics import Error
from ...core.dtypes import BY_NUMPY_NAME
from ..arrays.dtypes import BFLOAT16, DType

_HARDLY_SUPPORTED = ("uint16", "uint32", "uint64")
"""PyTorch itself has almost no ops for these."""
_DTYPES = {
    getattr(torch, name): np.dtype(name) for name in BY_NUMPY_NAME if name not in _HARDLY_SUPPORTED
}


def numpy_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise Error(f"has a tensor of {dtype}")
    return _DTYPES[dtype]


def dtype_of(tensor: torch.Tensor) -> DType:
    """Refuses all but plain tensors on the CPU."""
    if tensor.device.type != "cpu":
        raise Error(f"has a tensor on {tensor.device.type}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise Error("has a sparse or nested tensor")
    return numpy_dtype(tensor.dtype)


def as_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    """It shares the tensor's memory, unless a conjugation or a negation is pending."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    # `Tensor.numpy` would forbid the user to resize the tensor afterwards.
    if tensor.dtype == torch.bfloat16:
        return np.from_dlpack(tensor.view(torch.int16)).view(BFLOAT16)
    return np.from_dlpack(tensor)
