"""When the storage of each tensor of a block is read and written, through all of its views."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass

from xdsl.dialects.builtin import AffineMapAttr, IndexType, IntegerType
from xdsl.ir import Block, Operation, OpResult, SSAValue, Use
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineMap

from ....dialect.analysis.op_table import (
    ALLOCATIONS,
    ASSEMBLIES,
    BRANCHES,
    MATERIALIZE,
    MEMREF_ALIASES,
    READS,
    REPLACEMENTS,
    UPDATES,
    VIEWS,
)
from ....dialect.analysis.values import (
    declares_destinations,
    destination_positions,
    destinations,
    indexing_maps,
    is_structured,
    is_tensor,
    name_of,
    shape_of,
)
from ....dialect.attribute_names import OVERWRITES
from ....dialect.constants import constant_integer

_NEVER_ALIAS = (*ASSEMBLIES, *ALLOCATIONS, *READS, *REPLACEMENTS, *UPDATES, MATERIALIZE)
_SCALARS = (IndexType, IntegerType)


@dataclass
class Lifetime:
    """Times count the ops of the block. What happens inside an op has that op's time."""

    last_use: float = -1
    last_user: Operation | None = None
    first_write: float = math.inf
    """The first op that may overwrite it in place."""
    last_update: float = -1
    """The last op that would have to copy it if it were read-only."""
    is_carried: bool = False
    """Whether it may leave the block for somewhere that can write to it unseen."""
    leaves: bool = False
    """Whether it may leave the block at all."""

    def include(self, other: Lifetime) -> None:
        if other.last_use > self.last_use:
            self.last_use, self.last_user = other.last_use, other.last_user
        self.first_write = min(self.first_write, other.first_write)
        self.last_update = max(self.last_update, other.last_update)
        self.is_carried |= other.is_carried
        self.leaves |= other.leaves


def reads_destination(op: Operation, result: int) -> bool:
    """False if `op` sets every element of that result without looking at its destination."""
    if declares_destinations(op):
        return OVERWRITES not in op.attributes
    if name_of(op) in REPLACEMENTS:
        return False
    if name_of(op) == "vector.transfer_write":
        return not _writes_whole_tensor(op)
    if not writes_each_element_once(op, result):
        return True
    arguments, position = op.regions[0].block.args, destination_positions(op)[result]
    return len(arguments) == len(op.operands) and arguments[position].first_use is not None


def _writes_whole_tensor(transfer: Operation) -> bool:
    vector, tensor, *rest = transfer.operands
    order, shape = transfer.get_attr_or_prop("permutation_map"), shape_of(tensor)
    is_plain = isinstance(order, AffineMapAttr) and order.data == AffineMap.identity(len(shape))
    # With a mask, there is one operand more than there are indices.
    at_start = [constant_integer(index) for index in rest] == [0] * len(shape)
    return (
        is_plain
        and at_start
        and str(vector.type) == str(tensor.type).replace("tensor", "vector", 1)
    )


def writes_each_element_once(op: Operation, result: int) -> bool:
    if not (maps := indexing_maps(op) if is_structured(op) else None):
        return False
    position = destination_positions(op)[result]
    indices = zip(maps[position].results, shape_of(op.results[result]), strict=True)
    loops = [index for index, extent in indices if (index, extent) != (AffineConstantExpr(0), 1)]
    is_plain = all(isinstance(index, AffineDimExpr) for index in loops)
    return is_plain and len(set(loops)) == len(loops) == maps[position].num_dims


def is_elementwise_update(op: Operation) -> bool:
    """Whether it is a generic that could as well read its destination as one more input."""
    if op.name != "linalg.generic" or len(op.results) != 1 or not is_tensor(op.results[0]):
        return False
    return op.regions[0].block.args[-1].first_use is not None and writes_each_element_once(op, 0)


def is_updated(value: SSAValue) -> bool:
    """Whether some op starts from it, and needs what it holds."""
    tied = ((use.operation, destination_index(use)) for use in value.uses)
    return any(i is not None and reads_destination(op, i) for op, i in tied)


def buffer_of(value: SSAValue) -> SSAValue:
    """The tensor or the memref whose buffer `value` lies in, if all updates are in place."""
    while isinstance(value, OpResult):
        if name_of(value.op) in (*VIEWS, *MEMREF_ALIASES, "bufferization.to_tensor"):
            value = value.op.operands[0]
        elif tied := destinations(value.op):
            value = tied[value.index]
        else:
            break
    return value


def never_aliases(op: Operation) -> bool:
    """Whether no result of `op` can share the storage of an operand that is read-only."""
    return is_structured(op) or name_of(op) in _NEVER_ALIAS or declares_destinations(op)


def destination_index(use: Use) -> int | None:
    """The result that starts from this operand."""
    positions = destination_positions(use.operation)
    return positions.index(use.index) if use.index in positions else None


class Lifetimes:
    def __init__(
        self, block: Block, returns_to_caller: bool, delivered: Container[tuple[Operation, int]]
    ):
        """The operands of the terminator that are `delivered` end in a slot, and do not leave."""
        self.block, self.returns_to_caller, self.delivered = block, returns_to_caller, delivered
        self.ops = list(block.ops)
        self.time: dict[object, int] = {op: i for i, op in enumerate(self.ops)}
        self._known: dict[SSAValue, Lifetime] = {}
        for op in reversed(block.ops):
            for result in op.results:
                if type(result.type) not in _SCALARS:
                    self._known[result] = self.of(result)

    def of(self, value: SSAValue, ignoring: Use | None = None) -> Lifetime:
        if ignoring is None and value in self._known:
            return self._known[value]
        lifetime = Lifetime()
        for use in value.uses:
            if use is not ignoring and name_of(use.operation) != "tensor.dim":
                lifetime.include(self._of_use(use))
        return lifetime

    def _of_use(self, use: Use) -> Lifetime:
        user = use.operation
        op = self.block.find_ancestor_op_in_block(user)
        if op is None:
            return Lifetime(math.inf, user, -1, -1, is_carried=True, leaves=True)
        name, now = name_of(op), self.time[op]
        lifetime = Lifetime(now, user)
        tied = destination_index(use)
        is_plain = never_aliases(op)
        is_view = name.startswith("tensor.") or name == "abut.split"
        if tied is not None or not (is_plain or is_view or op is self.block.last_op):
            lifetime.first_write = now
        if tied is not None and reads_destination(user, tied) and not is_elementwise_update(user):
            lifetime.last_update = now
        if op is self.block.last_op and (user, use.index) not in self.delivered:
            parent = self.block.parent_op()
            is_seen = parent is not None and name_of(parent) in BRANCHES
            lifetime.leaves = True
            lifetime.is_carried = not is_seen and (name != "func.return" or self.returns_to_caller)
            lifetime.first_write = min(lifetime.first_write, now if is_seen else math.inf)
        if not is_plain:
            for result in filter(self._known.__contains__, op.results):
                lifetime.include(self._known[result])
        return lifetime
