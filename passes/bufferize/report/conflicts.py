"""Why one-shot bufferization made a copy that placement had not planned."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from ....dialect.analysis.op_table import BRANCHES, INSPECTIONS, LOOPS, VIEWS
from ....dialect.analysis.values import (
    destinations,
    is_foreign,
    is_writable,
    name_of,
    producer,
    users,
)
from ....dialect.attribute_names import WRITABLE
from ....dialect.contents import is_blank
from ..place.lifetimes import destination_index, reads_destination
from .reasons import see


def certain_conflict(start: SSAValue, op: Operation, sealed: set[SSAValue]) -> str | None:
    """What `start` is, if it is certain that `op` may not overwrite it."""
    root = _views_up_from(start)[-1]
    if reason := _why_read_only(root, sealed):
        return reason
    if producer(root, "tensor.empty") or is_blank(root):
        return None
    readers = list(_readers(root))
    loop = _loop_between(root, op)
    if loop and any(map(loop.is_ancestor, readers)):
        return f"a tensor that each trip of the loop{see(loop)} needs anew; make it inside the loop"
    if later := next((user for user in readers if _is_after(user, op)), None):
        return f"a tensor that is still needed{see(later)}; move that use before the update"
    return None


def _views_up_from(value: SSAValue) -> list[SSAValue]:
    chain = [value]
    while view := producer(chain[-1], *VIEWS):
        chain.append(view.operands[0])
    return chain


def _readers(value: SSAValue) -> Iterator[Operation]:
    """The ops that read it or a view of it. An insertion that puts a slice back does not count."""
    for use in value.uses:
        op, tied = use.operation, destination_index(use)
        if name_of(op) in VIEWS and use.index == 0:
            yield from (reader for result in op.results for reader in _readers(result))
        elif name_of(op).endswith("insert_slice") and use.index == 1:
            if not _starts_from_a_view(op.operands[0], value):
                yield op
        elif name_of(op) not in INSPECTIONS and (tied is None or reads_destination(op, tied)):
            yield op


def _starts_from_a_view(part: SSAValue, whole: SSAValue) -> bool:
    while isinstance(part, OpResult) and part is not whole:
        if name_of(part.op) in VIEWS:
            part = part.op.operands[0]
        elif tied := destinations(part.op):
            part = tied[part.index]
        else:
            return bool(part.op.regions)  # A branch or a loop may hand the view on.
    return part is whole


def why_not_in_place(start: SSAValue, op: Operation, sealed: set[SSAValue]) -> str:
    """Why `op`, or an op that writes its result, may not overwrite `start`. It names a tensor."""
    if reason := certain_conflict(start, op, sealed):
        return reason
    chain = _views_up_from(start)
    readers = [user for value in chain for user in users(value) if name_of(user) != "tensor.dim"]
    is_read_inside = any(op.is_ancestor(user) for user in readers if user is not op)
    if is_read_inside or sum(value in chain for value in op.operands) > 1:
        if name_of(op) in LOOPS:
            return "a tensor that the loop also reads as it was, or carries twice"
        return "a tensor that it also reads, in another order; give it another destination"
    if maker := producer(chain[-1], *BRANCHES, *LOOPS, "func.call", "arith.select"):
        return f"what {name_of(maker)} gives{see(maker)}, which may be read-only or still needed"
    return "a tensor that is still needed through a view of it; move that use before the update"


def _why_read_only(root: SSAValue, sealed: set[SSAValue]) -> str | None:
    if is_writable(root):
        return None
    if root in sealed:
        return (
            f"a tensor that shares its buffer with others that are still needed{see(root)}; move"
            " their last uses before the update"
        )
    if tensor := producer(root, "bufferization.to_tensor"):
        buffer = producer(tensor.operands[0], "bufferization.to_buffer")
        reason = buffer and _why_read_only(buffer.operands[0], sealed)
        return reason or f"a buffer that is not marked writable{see(root)}"
    if not isinstance(maker := root.owner, Operation):
        if not isinstance(maker.parent_op(), FuncOp):
            return None
        remedy = f"where abut is a stage, it can be marked {WRITABLE}"
        return f"a function argument{see(root)}, which is read-only; {remedy}"
    if name_of(maker) == "arith.constant":
        return f"a constant{see(root)}"
    return (
        f"what {name_of(maker)} gives{see(root)}, which may be read-only"
        if is_foreign(maker)
        else None
    )


def _loop_between(value: SSAValue, op: Operation) -> Operation | None:
    while (parent := op.parent_op()) and not (op.parent and op.parent.is_ancestor(value.owner)):
        if name_of(parent) in LOOPS:
            return parent
        op = parent
    return None


def _is_after(user: Operation, op: Operation) -> bool:
    while op.parent and (beside := op.parent.find_ancestor_op_in_block(user)) is None:
        if (parent := op.parent_op()) is None:
            return False
        op = parent
    beside = op.parent and op.parent.find_ancestor_op_in_block(user)
    return beside is not None and beside is not op and op.is_before_in_block(beside)
