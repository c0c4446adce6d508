"""The tensors that bufferization may leave in another one's storage."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.dialects.bufferization import AllocTensorOp
from xdsl.ir import Block, Operation, OpResult, SSAValue, Use

from ....dialect.analysis.op_table import BRANCHES, SLICES
from ....dialect.analysis.values import is_ranked, name_of
from ....dialect.emitter import Emitter, segments
from ..place.lifetimes import never_aliases

CUTS = (*SLICES, "tensor.cast")


def aliases(values: Iterable[SSAValue], block: Block) -> set[SSAValue]:
    """The tensors of `block` that may lie in the storage of these read-only values."""
    found = set(pending := list(values))
    while pending:
        for use in pending.pop().uses:
            user = use.operation
            if user is block.last_op or never_aliases(user):
                continue
            new = set(results_from(use)) - found
            found |= new
            pending += new
    return found


def results_from(use: Use) -> list[OpResult]:
    """The results that may be this operand: its op's, or for a terminator the enclosing op's."""
    user = use.operation
    if (owner := user.parent_op() if user.next_op is None else user) is None:
        return []
    is_yielded = owner is not user and name_of(owner) in BRANCHES
    return list(filter(is_ranked, [owner.results[use.index]] if is_yielded else owner.results))


def copy_of(value: SSAValue, emit: Emitter) -> Operation:
    """An op that gives the elements of `value` in storage of their own."""
    copy = AllocTensorOp.create(
        operands=[value], result_types=[value.type], properties=segments(0, 1, 0)
    )
    return emit.insert(copy)
