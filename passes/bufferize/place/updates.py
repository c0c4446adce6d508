"""Elementwise updates that read their old value as an input, and so never need it copied first."""

from __future__ import annotations

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr
from xdsl.dialects.linalg.ops import GenericOp
from xdsl.ir import Block, Operation, SSAValue

from ....dialect.analysis.extents import Extents
from ....dialect.analysis.op_table import SLICES, VIEWS
from ....dialect.analysis.values import (
    INDEXING_MAPS,
    destination_positions,
    destinations,
    indexing_maps,
    is_structured,
    is_tensor,
    name_of,
    producer,
    type_of,
    users,
)
from ....dialect.contents import contents_of, is_bound
from ....dialect.emitter import Emitter, segments
from .lifetimes import reads_destination, writes_each_element_once


def read_destinations_as_inputs(block: Block) -> None:
    """generic ins(x) outs(y) -> generic ins(x, y) outs(empty), if it is elementwise and reads y."""
    extents = Extents()
    for op in [each for each in block.ops if each.name == GenericOp.name and _is_update(each)]:
        *inputs, start = op.operands
        emit, maps = Emitter.before(op, extents), indexing_maps(op) or []
        op.operands = [*inputs, start, emit.empty(extents.shape(start), type_of(start))]
        op.regions[0].block.insert_arg(
            op.regions[0].block.args[-1].type, len(op.regions[0].block.args)
        )
        op.properties["indexing_maps"] = ArrayAttr(map(AffineMapAttr, [*maps, maps[-1]]))
        op.properties |= segments(len(inputs) + 1, 1)
        op.attributes.pop(INDEXING_MAPS, None)


def leave_views_alone(block: Block) -> None:
    """f(x) outs(a view) -> f(x) outs(empty), if it does not read the view.

    One-shot would copy the view's source if that is read-only, or the result if that is returned.
    """
    extents = Extents()
    for op in filter(is_structured, list(block.ops)):
        for result, position in zip(op.results, destination_positions(op), strict=True):
            start = op.operands[position]
            if not producer(start, *VIEWS) or reads_destination(op, result.index):
                continue
            if is_tensor(start) and not (_is_put_back(result) or is_bound(start)):
                emit = Emitter.before(op, extents)
                op.operands[position] = emit.empty(extents.shape(start), type_of(start))


def _is_put_back(result: SSAValue) -> bool:
    """A slice that is updated and inserted again is best left where it is."""
    while (
        (user := result.get_user_of_unique_use())
        and result in destinations(user)
        and is_structured(user)
    ):
        result = user.results[list(destinations(user)).index(result)]
    return any(name_of(user) == "tensor.insert_slice" for user in users(result))


def _is_update(op: Operation) -> bool:
    if len(op.results) != 1 or not is_tensor(start := op.operands[-1]) or contents_of(start):
        return False
    is_put_back = producer(start, *SLICES) and _is_put_back(op.results[0])
    is_read = op.regions[0].block.args[-1].first_use is not None
    return is_read and not is_put_back and writes_each_element_once(op, 0) and not is_bound(start)
