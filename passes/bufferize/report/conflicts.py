"""Why one-shot bufferization made a copy that placement had not planned."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ....dialect.analysis.op_table import BRANCHES, LOOPS, VIEWS
from ....dialect.analysis.values import is_foreign, is_writable, name_of, producer, users
from ....dialect.attribute_names import WRITABLE
from .reasons import see


def why_not_in_place(start: SSAValue, op: Operation, sealed: set[SSAValue]) -> str:
    """Why `op`, or an op that writes its result, may not overwrite `start`. It names a tensor."""
    chain = [start]
    while view := producer(chain[-1], *VIEWS):
        chain.append(view.operands[0])
    if reason := _why_read_only(chain[-1], sealed):
        return reason
    if loop := _loop_between(chain[-1], op):
        return f"a tensor that each trip of the loop{see(loop)} needs anew; make it inside the loop"
    readers = [user for value in chain for user in users(value) if name_of(user) != "tensor.dim"]
    if later := next((user for user in readers if _is_after(user, op)), None):
        return f"a tensor that is still needed{see(later)}; move that use before the update"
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
