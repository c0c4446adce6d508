"""Moves extent arithmetic and its checks to the front, so that buffers can be allocated early."""

from __future__ import annotations

from xdsl.dialects import tensor
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from ....dialect.analysis.extents import Extents, Quantity
from ....dialect.analysis.op_table import INSPECTIONS, MEMREF_VIEWS, SCALAR_DIALECTS
from ....dialect.analysis.regions import tensor_blocks
from ....dialect.analysis.values import is_ranked, is_tensor, name_of, walk
from ....dialect.checks import split_sizes
from ....dialect.emitter import Emitter
from ....dialect.ops import SplitOp

_SCALAR_OPS = ("abut.check", "affine.apply", "cf.assert", "tensor.extract", *INSPECTIONS)


def is_scalar(op: Operation) -> bool:
    """A view of a memref counts too: it is no more than an address."""
    name = name_of(op)
    known = name in _SCALAR_OPS or name.startswith(SCALAR_DIALECTS)
    return name in MEMREF_VIEWS or (known and not any(map(is_ranked, op.results)))


def hoist_scalars(function: Operation) -> None:
    _give_splits_sizes(function)
    trace_dims(function)
    for block in tensor_blocks(function):
        # Each scalar op moves up to the last other op that it depends on, and keeps its order
        # among the scalars there. A check thus still comes before what it guards.
        anchors: list[Operation | None] = [None]
        level: dict[object, int] = {}
        for op in list(block.ops):
            if not is_scalar(op) or op is block.last_op:
                level[op] = len(anchors)
                anchors.append(op)
                continue
            level[op] = max((level.get(operand.owner, 0) for operand in op.operands), default=0)
            anchor, anchors[level[op]] = anchors[level[op]], op
            if op.prev_op is not anchor:
                op.detach()
                if anchor:
                    block.insert_op_after(op, anchor)
                elif block.first_op:
                    block.insert_op_before(op, block.first_op)


def _give_splits_sizes(function: Operation) -> None:
    for op in [each for each in walk(function) if type(each) is SplitOp and not each.sizes]:
        emit = Emitter.before(op)
        sized = emit.insert(SplitOp(op.source, emit.mixed(split_sizes(op, emit)), op.dimension))
        pairs = zip(sized.parts, op.parts, strict=True)
        Rewriter.replace_op(op, [], [emit.cast(new, old.type) for new, old in pairs])


def trace_dims(function: Operation) -> None:
    extents = Extents()
    for op in [each for each in walk(function) if type(each) is tensor.DimOp]:
        if is_tensor(op.source):
            extent = extents.integer(op.result)
            itself = {Quantity(op.source, extents.integer(op.index).constant), Quantity(op.result)}
            if itself.isdisjoint(extents.sources(extent)):
                Rewriter.replace_op(op, [], [Emitter.before(op, extents).index(extent)])
