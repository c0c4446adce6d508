"""The table of rules, and what a rule is told about its op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import NoneAttr, TensorType
from xdsl.ir import Attribute, Operation, Region

from ...bridge.elements import elements_of
from ...bridge.mlir import ir
from ...core.dtypes import numpy_dtype
from ...dialect.analysis.values import shape_of
from ..arrays.builder import builder
from ..arrays.dtypes import DType
from ..arrays.scalars import Scalar
from ..arrays.tensors import Tensor, from_scalar

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
"""A rule takes a `Statement` and the operands. It may leave the op to upstream by giving None."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    """For ops of `stablehlo`, unless the name has a dialect."""

    def register(function: Rule) -> Rule:
        RULES.update({name if "." in name else f"stablehlo.{name}": function for name in names})
        return function

    return register


def dtype_of(type: Attribute) -> DType | None:
    """None for all but the plain tensors that rules take."""
    is_plain = isinstance(type, TensorType) and isinstance(type.encoding, NoneAttr)
    return numpy_dtype(type.element_type) if is_plain else None  # pyright: ignore


def outline_of(value: Any) -> list[int | None]:
    return [None if extent == DYNAMIC else extent for extent in shape_of(value)]


@dataclass(frozen=True)
class Statement:
    op: Operation
    run: Callable[[Region, Sequence[Any]], list[Any]]
    """Lowers a region on these arguments."""
    callee: Callable[[str], Region]

    @property
    def dtype(self) -> Any:
        """Of the first result."""
        return dtype_of(self.op.results[0].type)

    @property
    def shape(self) -> Any:
        """Of the first result, with None for each dynamic extent."""
        return outline_of(self.op.results[0])

    def attribute(self, name: str) -> Any:
        found = self.op.get_attr_or_prop(name)
        return None if found is None else builder().unit.converter.attribute(found)

    def integer(self, name: str, default: int = 0) -> int:
        found = self.attribute(name)
        return default if found is None else found.value

    def integers(self, name: str, default: Sequence[int] = ()) -> list[int]:
        """Flat, if the attribute is a matrix."""
        found = self.attribute(name)
        if not isinstance(found, ir.DenseElementsAttr):
            return list(default if found is None else found)
        elements: Any = elements_of(found)
        return elements.tolist() * (len(found) if found.is_splat else 1)

    def on_scalars(self, region: Region, *scalars: Scalar) -> list[Scalar]:
        results: list[Tensor] = self.run(region, [from_scalar(each) for each in scalars])
        return [each.item() for each in results]
