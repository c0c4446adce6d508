"""When a value may be computed straight in a buffer that the program gives for it."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import BlockArgument, Operation, SSAValue

from ....dialect.analysis.op_table import (
    MATERIALIZE,
    MEMREF_ALIASES,
    MEMREF_ALLOCATIONS,
    MEMREF_VIEWS,
)
from ....dialect.analysis.values import is_tensor, name_of, producer, users, walk
from ..report.reasons import Refusal
from ..views import has_strides
from .lifetimes import Lifetimes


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
