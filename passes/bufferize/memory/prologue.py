"""The start of a function: what follows from its arguments' extents and scalars alone."""

from __future__ import annotations

import math
from functools import reduce

from ....backend.memory.arena import aligned
from ....backend.memory.estimates import MAX_ESTIMATE, Estimates
from ....bridge.mlir import create, defining_op, ir, ops_in
from ....core.dtypes import element_bytes
from ....dialect.analysis.op_table import MEMREF_VIEWS, SCALAR_DIALECTS
from .aliases import is_pure

Bytes = int | ir.Value

_CHECKS = ("abut_ir.check", "cf.assert")
_EARLY = (*SCALAR_DIALECTS, *MEMREF_VIEWS, "memref.dim", "affine.apply", "affine.m")


class Prologue:
    """It ends at `end`, a mark that its user erases.

    With `hoists`, all that can run there moves there, the run-time checks included.
    """

    def __init__(self, block: ir.Block, hoists: bool, alignment: int):
        self.block, self.alignment = block, alignment
        with ir.InsertionPoint.at_block_begin(block):
            self.end = create("builtin.unrealized_conversion_cast", [], ["index"])
        self._known: set[ir.Value] = set(block.arguments)
        self._estimates = Estimates()
        self._made: dict[object, ir.Value] = {}
        for op in ops_in(block) if hoists else ():
            if op.name.startswith(_EARLY + _CHECKS) and self._known.issuperset(op.operands):
                self._take(op)

    @property
    def ops(self) -> list[ir.Operation]:
        ops = ops_in(self.block)
        return ops[: ops.index(self.end)]

    def _take(self, op: ir.Operation) -> None:
        self._known.update(op.results)
        op.move_before(self.end)

    def knows(self, value: ir.Value) -> bool:
        """If it can be computed here, it now is, even if a loop or a branch had it."""
        if value in self._known:
            return True
        op = defining_op(value)
        if not op or op.block == self.block or not (op.name.startswith(_EARLY) and is_pure(op)):
            return False
        if is_known := all(map(self.knows, op.operands)):
            self._take(op)
        return is_known

    def estimate(self, alloc: ir.Operation) -> int:
        """The aligned bytes of an allocation, for typical extents."""
        dynamic = math.prod(max(self._estimates[size], 1) for size in alloc.operands)
        size = _static_bytes(alloc) * dynamic
        return aligned(min(size, MAX_ESTIMATE) if len(alloc.operands) else size, self.alignment)

    def size(self, alloc: ir.Operation) -> Bytes:
        """The aligned bytes of an allocation. An extent may be negative where it is not reached."""
        static = _static_bytes(alloc)
        if not len(alloc.operands) or static == 0:
            return aligned(static, self.alignment)
        extents = [self.compute("maxsi", each, 0) for each in alloc.operands]
        count = reduce(lambda a, b: self.compute("muli", a, b), extents)
        size = self.compute("muli", count, static)
        if static % self.alignment == 0:
            return size
        return self.compute("andi", self.compute("addi", size, self.alignment - 1), -self.alignment)

    def compute(self, name: str, a: Bytes, b: Bytes) -> ir.Value:
        operands = self.value(a), self.value(b)
        if (name, operands) not in self._made:
            with ir.InsertionPoint(self.end):
                self._made[name, operands] = create(f"arith.{name}", operands, ["index"]).result
        return self._made[name, operands]

    def value(self, number: Bytes) -> ir.Value:
        if not isinstance(number, int):
            return number
        if (key := ("constant", number)) not in self._made:
            with ir.InsertionPoint(self.end):
                constant = create("arith.constant", [], ["index"], value=f"{number} : index")
            self._made[key] = constant.result
        return self._made[key]


def _static_bytes(alloc: ir.Operation) -> int:
    type = alloc.result.type
    return math.prod(n for n in type.shape if n >= 0) * element_bytes(type.element_type)
