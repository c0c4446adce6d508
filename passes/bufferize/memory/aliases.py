"""Which ops on memrefs may touch a buffer, and when they run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ....bridge.mlir import defining_op, ir, ops_in
from ....dialect.analysis.op_table import BRANCHES, EXITS, MEMREF_ALIASES, SCALAR_DIALECTS

_NUMBERS = (ir.IntegerType, ir.IndexType, ir.FloatType, ir.ComplexType, ir.VectorType)
_ADDRESSING = (*MEMREF_ALIASES, "memref.alloc", "memref.dim", "memref.get_global")


class Aliases(NamedTuple):
    values: set[ir.Value]
    """The memrefs, and any other values, that may lie in the buffer or refer to it."""
    users: list[ir.Operation]
    """The ops that take one of those, but for views and for `memref.dim`."""


def aliases_of(
    buffers: Iterable[ir.Value], gives_new_buffers: Callable[[ir.Operation], bool]
) -> Aliases:
    """An op is taken to hand a buffer on to its results and its regions, and to keep none.

    A call does not hand it on if it `gives_new_buffers`.
    """
    values, users = set(pending := list(buffers)), {}
    while pending:
        for use in pending.pop().uses:
            op = use.owner.operation
            if op.name not in _ADDRESSING:
                users[op] = None
            if op.name != "func.call" or not gives_new_buffers(op):
                receivers = _receivers(op, use.operand_number)
                new = [v for v in receivers if v not in values and not isinstance(v.type, _NUMBERS)]
                values.update(new)
                pending += new
    return Aliases(values, list(users))


def _receivers(op: ir.Operation, position: int) -> list[ir.Value]:
    if op.name.startswith("linalg."):
        return list(op.results)
    if is_exit(op):
        if (op := op.parent.operation).name in BRANCHES:
            return [op.results[position]]
        if op.name == "func.func":
            return []
    blocks = [*(block for region in op.regions for block in region.blocks), *op.successors]
    return [*op.results, *(argument for block in blocks for argument in block.arguments)]


def is_exit(op: ir.Operation) -> bool:
    """Whether it may end a region. Upstream cannot tell that of an op that it does not know."""
    if op.parent.name.startswith(("affine.", "func.", "linalg.", "scf.")):
        return op.name in EXITS or op.name.endswith((".yield", ".reduce.return", "scf.reduce"))
    return op == op.block.operations[-1].operation


def root_of(view: ir.Value, through: tuple[str, ...] = MEMREF_ALIASES) -> ir.Value:
    while (op := defining_op(view)) and op.name in through:
        view = op.operands[0]
    return view


def parents_of(op: ir.Operation) -> Iterator[ir.Operation]:
    """The ops around it within its function, from the inside out."""
    while (op := op.parent) is not None and (op := op.operation).name != "func.func":
        yield op


def ancestor_in(block: ir.Block, op: ir.Operation) -> ir.Operation | None:
    """The op of `block` that is `op` or holds it."""
    if op.block == block:
        return op
    return next((each for each in parents_of(op) if each.block == block), None)


def is_pure(op: ir.Operation) -> bool:
    """Whether it only computes a scalar or an address, and cannot fail."""
    is_scalar = op.name.startswith((*SCALAR_DIALECTS, "affine.apply", "affine.m"))
    divides = "div" in op.name or "rem" in op.name
    if is_scalar and divides:
        divisor = defining_op(op.operands[-1])
        constant: Any = divisor and divisor.attributes.get("value")
        return isinstance(constant, ir.IntegerAttr) and constant.value > 0
    return is_scalar or op.name in _ADDRESSING


def define_before(values: Iterable[ir.Value], op: ir.Operation) -> bool:
    """Moves up the later ops of its block that `values` come from, if all of those are pure."""
    late: dict[ir.Operation, None] = {}
    pending = [(each, False) for each in values]
    while pending:
        value, is_ready = pending.pop()
        source = defining_op(value)
        if not source or source in late or source.block != op.block:
            continue
        if is_ready:
            late[source] = None
        elif not source.is_before_in_block(op):
            if source == op or not is_pure(source):
                return False
            pending += [(value, True), *((operand, False) for operand in source.operands)]
    for source in late:
        source.move_before(op)
    return True


class Steps:
    """Numbers the ops of a function in order. A loop or a branch spans the steps of its regions."""

    def __init__(self, function: ir.Operation):
        self.ops: list[ir.Operation] = []
        self.spans: dict[ir.Operation, tuple[int, int]] = {}
        self._add(function)

    def _add(self, op: ir.Operation) -> None:
        first = len(self.ops)
        self.ops.append(op)
        if not op.name.startswith("linalg."):
            for block in (block for region in op.regions for block in region.blocks):
                for inner in ops_in(block):
                    self._add(inner)
        self.spans[op] = first, len(self.ops) - 1
