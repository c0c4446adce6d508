"""The table of rules, and what a rule is told."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from ...arrays.dtypes import DType
from ...arrays.scalars import Constant, Scalar
from ...arrays.sizes import Extent, Size, as_scalar
from ...arrays.tensors import Tensor
from ...arrays.views import reshape

Rule = TypeVar("Rule", bound=Callable[..., Any])
Number = bool | int | float | complex | Size | Scalar

RULES: dict[str, Callable[..., Any]] = {}
"""For all overloads of an op. A rule takes a `Call`, and then the arguments of the op's schema.
It may give None for a result that only the gradient needs.
"""
PREFERRED: set[str] = set()
"""The ops whose decomposition PyTorch lists as eager mode's, although that has a kernel."""


def rule(*names: str, is_preferred: bool = False) -> Callable[[Rule], Rule]:
    """Registers a rule for ops of `aten`, unless a name has another namespace."""

    def register(function: Rule) -> Rule:
        qualified = [name if "." in name else f"aten.{name}" for name in names]
        RULES.update(dict.fromkeys(qualified, function))
        PREFERRED.update(qualified if is_preferred else [])
        return function

    return register


class Call(Protocol):
    """What a rule is told about its op, by a traced graph or by the `torch` dialect."""

    @property
    def dtypes(self) -> list[DType]:
        """The dtype of each result."""
        ...

    @property
    def dtype(self) -> DType:
        return self.dtypes[0]

    @property
    def shape(self) -> list[Extent]:
        """The shape of the first result."""
        ...

    @property
    def common_type(self) -> DType:
        """The dtype that the first two arguments are promoted to."""
        ...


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
