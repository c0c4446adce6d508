"""Reads an empty constant as "keep the old value", as the callers of a merged decoder do.

Such a decoder computes its cross-attention caches in the branch for the first step, and gives empty
constants for them in the branch for later steps.
"""

from __future__ import annotations

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.ir import OpResult, SSAValue

from ...dialect.analysis.regions import blocks_of, yielded
from ...dialect.analysis.values import is_tensor, name_of, producer, shape_of, walk
from ...dialect.emitter import Emitter


def keep_in_empty_arms(old: SSAValue, new: SSAValue) -> None:
    """Makes the empty arm of the branch that gives `new` yield the state `old`.

    If the other arm builds on the state, as one that appends does, an empty value clears it.
    """
    if not is_tensor(old) or not producer(result := _uncast(new), "scf.if"):
        return
    assert isinstance(result, OpResult)
    if not (result.has_one_use() and new.has_one_use()):
        return
    pairs = zip(shape_of(old), shape_of(result), strict=True)
    if any(ours != theirs and DYNAMIC not in (ours, theirs) for ours, theirs in pairs):
        return
    arms = blocks_of(result.op)
    for arm, other in (arms, arms[::-1]):
        ours, theirs = (yielded(each)[result.index] for each in (arm, other))
        if _is_empty(ours) and not _is_empty(theirs) and not _is_made_from(theirs, old):
            end = arm.last_op
            assert end is not None
            end.operands[result.index] = Emitter.before(end).cast(old, result.type)


def _uncast(value: SSAValue) -> SSAValue:
    while (cast := producer(value, "tensor.cast")) and is_tensor(cast.operands[0]):
        value = cast.operands[0]
    return value


def _is_empty(value: SSAValue) -> bool:
    return 0 in shape_of(_uncast(value))


def _is_made_from(value: SSAValue, source: SSAValue) -> bool:
    """Whether `value` depends on the elements of `source`, and not only on its extents."""
    found, pending = {value}, [value]
    while pending:
        if isinstance(current := pending.pop(), OpResult):
            readers = [op for op in walk(current.op) if name_of(op) != "tensor.dim"]
            pending += (new := {operand for op in readers for operand in op.operands} - found)
            found |= new
    return source in found
