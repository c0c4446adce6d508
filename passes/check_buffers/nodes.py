"""Upstream's ops, read once into objects that are quick to run many times."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from ...bridge.mlir import ir, ops_in, position_of
from ...bridge.registration import with_plain_names
from ...core.diagnostics import Position

DYNAMIC = ir.ShapedType.get_dynamic_size()

T = TypeVar("T")


class OpInfo:
    def __init__(self, op: ir.Operation):
        self.op, self.name = op, with_plain_names(op.name)
        self.operands, self.results = list(op.operands), list(op.results)
        self._facts: dict[object, Any] = {}

    @cached_property
    def blocks(self) -> list[Body]:
        """That of each region. An `scf.if` without `else` has only one."""
        if any(len(region.blocks) > 1 for region in self.op.regions):
            raise BeyondError("a region of several blocks", self)
        return [Body(block) for region in self.op.regions for block in region.blocks]

    @cached_property
    def is_on_scalars(self) -> bool:
        has_array = any(is_array(value.type) for value in (*self.operands, *self.results))
        return not has_array and not len(self.op.regions)

    @property
    def position(self) -> Position | None:
        return position_of(self.op.location)

    def fact(self, find: Callable[[OpInfo], T]) -> T:
        """What `find` says of this op. It is asked once."""
        if find not in self._facts:
            self._facts[find] = find(self)
        return self._facts[find]

    def integers(self, name: str) -> list[Any]:
        """An attribute that is a list of integers, or a list of such lists."""
        if name not in self._facts:
            self._facts[name] = _unpacked(self.op.attributes[name])
        return self._facts[name]

    def segments(self, operands: list[T]) -> list[list[T]]:
        remaining = iter(operands)
        sizes = self.integers("operandSegmentSizes")
        return [[next(remaining) for _ in range(size)] for size in sizes]


class Body:
    def __init__(self, block: ir.Block):
        self.arguments = list(block.arguments)
        *self.nodes, self.end = map(OpInfo, ops_in(block))


class BeyondError(Exception):
    """The program holds something that the checker cannot run."""

    def __init__(self, what: str, node: OpInfo):
        self.reason, self.position = f"{what} is beyond the checker", node.position


def is_array(type: ir.Type) -> bool:
    return isinstance(type, ir.ShapedType) and not isinstance(type, ir.VectorType)


def _unpacked(attribute: Any) -> Any:
    if isinstance(attribute, ir.IntegerAttr):
        return attribute.value
    return attribute if isinstance(attribute, int) else [_unpacked(each) for each in attribute]
