"""When a value may be computed straight in a buffer that the program gives for it."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from ....dialect.analysis.op_table import (
    MATERIALIZE,
    MEMREF_ALIASES,
    MEMREF_ALLOCATIONS,
    MEMREF_VIEWS,
    VIEWS,
)
from ....dialect.analysis.values import (
    destinations,
    is_tensor,
    is_writable,
    name_of,
    producer,
    users,
    walk,
)
from ..report.reasons import Refusal
from ..views import has_strides
from .lifetimes import Lifetimes, reads_destination


class Home(NamedTuple):
    """The buffer that a concat or a pad must be built in, since some of its pieces lie there."""

    buffer: SSAValue
    resident: frozenset[int]
    wait: Refusal


class Privacy(NamedTuple):
    """Between these two ops of a block, nothing else can see the buffer."""

    opens: Operation | None
    closes: Operation | None


def gives_buffer(op: Operation) -> bool:
    return (
        name_of(op) == MATERIALIZE
        and is_tensor(op.operands[0])
        and has_strides(op.operands[1].type)
    )


def given_tensors(routine: Operation, is_called: bool) -> set[SSAValue]:
    """The tensors whose buffers the program's user has chosen, and lets it write."""
    arguments = () if is_called else routine.regions[0].blocks[0].args
    buffers = (op.results[0] for op in walk(routine) if name_of(op) == "bufferization.to_tensor")
    return set(filter(is_writable, (*arguments, *buffers)))


def is_given_a_buffer(result: OpResult, given: Container[SSAValue], is_promised: bool) -> bool:
    """Whether its op has one of the `given` tensors, or a part of one, for its destination.

    An argument does not count against an `inplace` concat, or if it is only there as the operand
    of arithmetic on tensors, which upstream also makes the destination.
    """
    value, is_input = result, False
    while isinstance(value, OpResult) and value not in given:
        if tied := destinations(op := value.op):
            value = tied[value.index]
            is_arithmetic = op.name == "linalg.generic" and not reads_destination(op, 0)
            is_input = is_arithmetic and sum(each is value for each in op.operands) > 1
        elif name_of(op) in VIEWS and value is not result:
            value = op.operands[0]
        else:
            return False
    is_excused = isinstance(value, BlockArgument) and (is_promised or is_input)
    return value in given and not is_excused


def privacy_of(materialize: Operation, lifetimes: Lifetimes) -> Privacy | None:
    """None if a tensor of the buffer could be read at any time."""
    buffer, now = materialize.operands[1], lifetimes.time[materialize]
    if materialize.get_attr_or_prop("restrict") is None:
        return None
    pending = [root := _root(buffer)]
    while pending:
        for user in users(pending.pop()):
            if name_of(user) in MEMREF_ALIASES:
                pending += user.results
            elif name_of(user) == "bufferization.to_tensor" and lifetimes.time.get(user, -1) < now:
                return None

    def sees_it(op: Operation) -> bool:
        return op is buffer.owner or any(_touches(inner, buffer, root) for inner in walk(op))

    earlier, later = reversed(lifetimes.ops[:now]), lifetimes.ops[now + 1 :]
    return Privacy(next(filter(sees_it, earlier), None), next(filter(sees_it, later), None))


def _root(buffer: SSAValue) -> SSAValue:
    while view := producer(buffer, *MEMREF_ALIASES):
        buffer = view.operands[0]
    return buffer


def _is_fresh(root: SSAValue) -> bool:
    return producer(root, *MEMREF_ALLOCATIONS) is not None


def _touches(op: Operation, buffer: SSAValue, root: SSAValue) -> bool:
    name = name_of(op)
    if name in (*MEMREF_VIEWS, "memref.dim"):
        return False
    if name.endswith(".call") and not (_is_fresh(root) or isinstance(root, BlockArgument)):
        return True  # The buffer may be a global.
    buffers = [value for value in op.operands if isinstance(value.type, MemRefType)]
    if op.get_attr_or_prop("restrict") is not None:  # It promises to overlap no other such buffer.
        return buffer in buffers
    roots = map(_root, buffers)
    return any(other is root or not (_is_fresh(other) or _is_fresh(root)) for other in roots)
