"""The table of rules, and what a rule is told."""

# pyright: reportMissingImports=false
from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ...arrays.dtypes import DType
from ...arrays.scalars import Constant, Scalar
from ...arrays.sizes import Extent, Size, as_scalar
from ...arrays.tensors import Tensor
from ...arrays.views import reshape
from ..dtypes import dtype_of
from ..symbols import TorchSymbols

Rule = TypeVar("Rule", bound=Callable[..., Any])
Number = bool | int | float | complex | Size | Scalar

RULES: dict[Any, Callable[..., Any]] = {}
"""For all overloads of an op. A rule takes a `Call`, and then the arguments of the op's schema.
It may give None for a result that only the gradient needs.
"""
PREFERRED: set[Any] = set()
"""The ops whose decomposition PyTorch lists as eager mode's, although that has a kernel."""


def rule(*names: str, is_preferred: bool = False) -> Callable[[Rule], Rule]:
    """Registers a rule for ops of `aten`, unless a name has another namespace."""

    def register(function: Rule) -> Rule:
        for name in names:
            namespace, _, op = name.rpartition(".")
            RULES[packet := getattr(getattr(torch.ops, namespace or "aten"), op)] = function
            PREFERRED.update([packet] if is_preferred else [])
        return function

    return register


@dataclass(frozen=True)
class Call:
    """An op as PyTorch traced it, on fake tensors."""

    args: list[Any]
    result: Any
    symbols: TorchSymbols

    @property
    def _first(self) -> torch.Tensor:
        return self.result if torch.is_tensor(self.result) else self.result[0]

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        return dtype_of(self._first)

    @property
    def shape(self) -> list[Extent]:
        """Of the first result."""
        return self.sizes(self._first.shape)

    def sizes(self, traced: Any) -> list[Extent]:
        return [self.symbols.value_of(size) for size in traced]


def scalar(number: Number | Tensor, dtype: DType) -> Scalar:
    if isinstance(number, Tensor):
        return number.item().cast(dtype)
    if isinstance(number, Size | Scalar):
        return as_scalar(number, dtype)
    return Constant(number, dtype)


def axis_of(x: Tensor, dim: int) -> int:
    """PyTorch lets a tensor of rank 0 have the dimensions 0 and -1."""
    return dim % max(x.rank, 1)


def as_lines(x: Tensor) -> Tensor:
    """Gives a tensor of rank 0 that dimension."""
    return x if x.rank else reshape(x, [1])
