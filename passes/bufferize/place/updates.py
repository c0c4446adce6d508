"""Rewrites that spare one-shot bufferization the copy of a destination.

A stage's user has chosen each destination, so there they apply only where that copy is certain.
Native code fuses best if every op has a destination of its own.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr
from xdsl.ir import Block, Operation, OpResult, SSAValue

from ....dialect.analysis.extents import Extents
from ....dialect.analysis.op_table import BRANCHES, SLICES, VIEWS
from ....dialect.analysis.regions import blocks_of, yielded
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
from ....dialect.attribute_names import CONTIGUOUS
from ....dialect.contents import contents_of, is_bound
from ....dialect.emitter import Emitter, segments
from ...legalize.lower_to_linalg import remake
from ..report.conflicts import certain_conflict
from .lifetimes import (
    buffer_of,
    is_elementwise_update,
    is_updated,
    reads_destination,
    writes_each_element_once,
)


def read_as_input(op: Operation, destination: SSAValue) -> None:
    """generic ins(x) outs(y) -> generic ins(x, y) outs(destination), for an elementwise update."""
    maps, body = indexing_maps(op) or [], op.regions[0].block
    op.operands = [*op.operands, destination]
    body.insert_arg(body.args[-1].type, len(body.args))
    op.properties["indexing_maps"] = ArrayAttr(map(AffineMapAttr, [*maps, maps[-1]]))
    op.properties |= segments(len(op.operands) - 1, 1)
    op.attributes.pop(INDEXING_MAPS, None)


def _empty_like(start: SSAValue, op: Operation, extents: Extents) -> SSAValue:
    return Emitter.before(op, extents).empty(extents.shape(start), type_of(start))


def separate_destinations(block: Block) -> None:
    """Elementwise updates, and ops that overwrite a view, write new tensors instead."""
    extents = Extents()
    for op in filter(is_structured, list(block.ops)):
        for result, position in zip(op.results, destination_positions(op), strict=True):
            start, is_read = op.operands[position], reads_destination(op, result.index)
            if not (is_elementwise_update(op) if is_read else producer(start, *VIEWS)):
                continue
            is_tile = (not is_read or producer(start, *SLICES)) and is_put_back(result)
            if not is_tensor(start) or contents_of(start) or is_tile or is_bound(start):
                continue
            if is_read:
                read_as_input(op, _empty_like(start, op, extents))
            else:
                op.operands[position] = _empty_like(start, op, extents)


def separate_fills(block: Block, emit: Emitter) -> None:
    """Each op that writes a fill or an empty tensor gets one of its own."""
    for op in list(block.ops):
        for i in _written_positions(op):
            if producer(value := op.operands[i], "tensor.empty") and value.has_one_use():
                move_before(value, op)
            elif contents_of(value):
                op.operands[i] = remake(value, emit.advance(op))


def avoid_certain_copies(block: Block, extents: Extents, sealed: set[SSAValue]) -> None:
    """The same for a stage, once placement has made its tensors read-only."""
    for op in list(block.ops):
        for index, position in enumerate(_written_positions(op)):
            if not is_tensor(start := op.operands[position]) or _meets_outer_tensor(op):
                continue
            if contents := contents_of(start):
                if not contents.is_unspecified and _must_fill_again(op, index, start, sealed):
                    op.operands[position] = remake(start, Emitter.before(op, extents))
                elif name_of(op) != "scf.yield":
                    _sink(start, op)
            elif is_elementwise_update(op):
                if certain_conflict(start, op, sealed):
                    read_as_input(op, _empty_like(start, op, extents))
            elif is_structured(op) and producer(start, *VIEWS) and not reads_destination(op, index):
                is_unfit = _is_unfit(op, index, extents)
                if is_unfit or certain_conflict(start, op, sealed):
                    op.operands[position] = _empty_like(start, op, extents)


def leave_unfit_views(block: Block) -> None:
    """This comes before placement, whose own buffers would look like those that the user gave."""
    extents = Extents()
    for op in filter(is_structured, list(block.ops)):
        for result, position in zip(op.results, destination_positions(op), strict=False):
            if not reads_destination(op, result.index) and _is_unfit(op, result.index, extents):
                op.operands[position] = _empty_like(op.operands[position], op, extents)


def _is_unfit(op: Operation, index: int, extents: Extents) -> bool:
    """Whether a result that must be contiguous would lie inside another tensor."""
    start = destinations(op)[index]
    needs_whole = CONTIGUOUS in op.attributes or _is_returned(op.results[index])
    return needs_whole and _is_inner_part(start, extents) and not is_bound(start)


def _written_positions(op: Operation) -> Sequence[int]:
    is_handed_on = name_of(op) in ("scf.while", "scf.yield")
    return range(len(op.operands)) if is_handed_on else destination_positions(op)


def _meets_outer_tensor(op: Operation) -> bool:
    """Whether its branch gives either what `op` makes, or a tensor from outside, perhaps updated.

    One-shot takes the two for one buffer, and may find a conflict in any new write to either.
    """
    branch = op.parent_op()
    if branch is None or name_of(branch) not in BRANCHES:
        return False
    made = {_last_update(result) for result in op.results}
    for values in zip(*map(yielded, blocks_of(branch)), strict=True):
        others = (buffer_of(each) for each in values if each not in made)
        if not made.isdisjoint(values) and any(not branch.is_ancestor(o.owner) for o in others):
            return True
    return False


def _must_fill_again(op: Operation, index: int, fill: SSAValue, sealed: set[SSAValue]) -> bool:
    parent = op.parent_op()
    if name_of(op) == "scf.yield" and parent:
        is_from_outside = fill.owner.parent is not op.parent or producer(fill, "arith.constant")
        if name_of(parent) in BRANCHES:
            return is_updated(parent.results[index]) and bool(certain_conflict(fill, op, sealed))
        before = parent.regions[0].block
        if name_of(parent) == "scf.while" and users(before.args[index]) == [before.last_op]:
            return False  # One-shot copies it at the condition in any case.
        return bool(is_from_outside) or list(op.operands).count(fill) > 1
    if name_of(op) != "scf.while" and not reads_destination(op, index):
        return False
    uses = sum(op.is_ancestor(use.operation) for use in fill.uses)
    is_read_too = uses > 1 and not (is_structured(op) and writes_each_element_once(op, index))
    return is_read_too or certain_conflict(fill, op, sealed) is not None


def _sink(value: SSAValue, user: Operation) -> None:
    """A fill or an empty tensor that nothing else uses need not be live before its user."""
    if not value.has_one_use() or value.owner.parent is not user.parent:
        return
    if producer(value, "tensor.empty"):
        move_before(value, user)
    elif (fill := producer(value, "linalg.fill")) and producer(fill.operands[1], "tensor.empty"):
        move_before(value, user)
        _sink(fill.operands[1], fill)


def move_before(value: SSAValue, user: Operation) -> None:
    assert isinstance(value, OpResult) and user.parent is not None
    value.op.detach()
    user.parent.insert_op_before(value.op, user)


def _last_update(value: SSAValue) -> SSAValue:
    """What it becomes through ops that update it and are its only users."""
    while len(found := users(value)) == 1 and value in (tied := list(destinations(found[0]))):
        if not is_structured(found[0]):
            break
        value = found[0].results[tied.index(value)]
    return value


def is_put_back(result: SSAValue) -> bool:
    """A slice that is updated and inserted again is best left where it is."""
    return any(name_of(user) == "tensor.insert_slice" for user in users(_last_update(result)))


def is_tile_of(part: SSAValue, insertion: Operation) -> bool:
    """Whether `part` is updated and then inserted by `insertion`, and nothing else sees it."""
    last = _last_update(part)
    return last is not part and users(last) == [insertion] and insertion.operands[0] is last


def _is_returned(result: SSAValue) -> bool:
    return any(name_of(user) == "func.return" for user in users(_last_update(result)))


def _is_inner_part(view: SSAValue, extents: Extents) -> bool:
    """Whether it is cut from a tensor, other than as its first rows."""
    while op := producer(view, *VIEWS):
        view = op.operands[0]
        if name_of(op) in SLICES:
            box = extents.box(op)
            is_first = box.is_dense and all(offset == 0 for offset in box.offsets)
            if not is_first or list(box.sizes[1:]) != extents.shape(view)[1:]:
                return True
    return False
