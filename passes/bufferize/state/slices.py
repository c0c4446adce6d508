"""Moves slices next to the state and to its next value, so that its parts can be told apart."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, OpResult, SSAValue

from ....core.polynomial import ONE, ZERO, Poly
from ....dialect.analysis.boxes import Box, are_apart
from ....dialect.analysis.op_table import RESHAPES, SLICES
from ....dialect.analysis.values import erase_unused, is_tensor, name_of, producer, shape_of, users
from ....dialect.emitter import Emitter, static_shape
from ....dialect.ops import ConcatOp
from ..carried.facts import FunctionFacts
from .lineage import Axes, lineage, unit_axes
from .parts import Stored
from .views import box_of, slice_like, views_of, with_units


def expose_slices(state: Stored) -> bool:
    """Tells whether anything has changed."""
    changed = False
    for rewrite in (_read_past_write_backs, _compose_slices, _slice_before_packing):
        while rewrite(state, FunctionFacts()):
            changed = erase_unused(state.function) or True
    return changed


def _slices_of(value: SSAValue) -> list[OpResult]:
    ops = (user for user in users(value) if name_of(user) in SLICES)
    return [result for op in ops for result in op.results if result.first_use]


def _replace(part: OpResult, source: SSAValue, box: Box, facts: FunctionFacts) -> None:
    emit = Emitter.before(part.op, facts.extents)
    part.replace_all_uses_with(emit.cast(slice_like(part, source, box, emit), part.type))


def _read_past_write_backs(state: Stored, facts: FunctionFacts) -> bool:
    """insert(v, s)[box] -> a slice of v or of s, where v is what became of a slice of s"""
    whole, chain, changed = state.argument, [], False
    while op := next((u for u in users(whole) if _writes_back(u, whole, state)), None):
        chain.append((op, facts.extents.box(op)))
        for part in _slices_of(whole := op.results[0]):
            box, source = box_of(part, facts), whole
            for insertion, written in reversed(chain):
                if inner := _within(box, written):
                    emit = Emitter.before(part.op, facts.extents)
                    source = with_units(insertion.operands[0], static_shape(written.sizes), emit)
                    box = inner
                if inner or not are_apart([box, written]):
                    break
                source = insertion.operands[1]
            if source is not whole:
                _replace(part, source, box, facts)
                changed = True
    return changed


def _writes_back(op: Operation, whole: SSAValue, state: Stored) -> bool:
    if name_of(op) != "tensor.insert_slice" or op.operands[1] is not whole:
        return False
    return op.parent is state.argument.block and state.argument in lineage(op.operands[:1])


def _within(box: Box, outer: Box) -> Box | None:
    """Where `box` lies in `outer`, if it plainly does."""
    offsets = [a - b for a, b in zip(box.offsets, outer.offsets, strict=True)]
    for offset, size, room in zip(offsets, box.sizes, outer.sizes, strict=True):
        slack = (room - offset - size).constant
        if offset.constant is None or slack is None or min(offset.constant, slack) < 0:
            return None
    return Box.dense(offsets, box.sizes) if box.is_dense and outer.is_dense else None


def _compose_slices(state: Stored, facts: FunctionFacts) -> bool:
    """s[a][b] -> one slice of s, where only the run time knows a"""
    changed = False
    for first, view in views_of(state, facts).items():
        if not (view.box and view.parent and isinstance(first, OpResult)):
            continue
        outer = box_of(first, facts)
        for part in _slices_of(first) if len(shape_of(first)) == len(outer.sizes) else ():
            box = box_of(part, facts)
            if outer.is_dense and box.is_dense:
                offsets = [a + b for a, b in zip(outer.offsets, box.offsets, strict=True)]
                _replace(part, view.parent.value, Box.dense(offsets, box.sizes), facts)
                changed = True
    return changed


def _slice_before_packing(state: Stored, facts: FunctionFacts) -> bool:
    """concat(a, b)[box] -> concat(a[box], b[box]), where the box spans the axis"""
    changed = False
    for value in lineage([state.next]):
        op = producer(value, "tensor.extract_slice")
        if not op or len(shape_of(value)) < len(shape_of(op.operands[0])) or not value.first_use:
            continue
        box, source = facts.extents.box(op), op.operands[0]
        if _packing_under(source, box) and state.argument in lineage([source]):
            emit = Emitter.before(op, facts.extents)
            value.replace_all_uses_with(emit.cast(_sliced(source, box, emit), value.type))
            changed = True
    return changed


def under_units(value: SSAValue) -> tuple[SSAValue, Axes] | None:
    """The source of a reshape that only adds or drops dimensions of size 1, with its axes."""
    op = producer(value, *RESHAPES)
    axes = unit_axes(op.operands[0], value) if op and is_tensor(op.operands[0]) else None
    return None if op is None or axes is None else (op.operands[0], axes)


def _box_under(box: Box, source: SSAValue, axes: Axes) -> Box | None:
    """The same box in the source of such a reshape."""
    if any(d is None and size != 1 for d, size in zip(axes, box.sizes, strict=True)):
        return None

    def moved(items: Sequence[Poly], unit: Poly) -> tuple[Poly, ...]:
        rank = len(shape_of(source))
        return tuple(items[axes.index(d)] if d in axes else unit for d in range(rank))

    return Box(moved(box.offsets, ZERO), moved(box.sizes, ONE), moved(box.strides, ONE))


def _packing_under(value: SSAValue, box: Box) -> tuple[ConcatOp, Box] | None:
    """The concat that `value` is, if nothing else reads it and `box` spans its static axis."""
    if not value.has_one_use():
        return None
    if found := under_units(value):
        inner = _box_under(box, *found)
        return inner and _packing_under(found[0], inner)
    if not isinstance(op := value.owner, ConcatOp):
        return None
    own = (each[op.dimension] for each in (box.offsets, box.sizes, box.strides))
    sizes = [shape_of(each)[op.dimension] for each in op.inputs]
    return (op, box) if min(sizes) > 0 and tuple(own) == (0, sum(sizes), 1) else None


def _sliced(value: SSAValue, box: Box, emit: Emitter) -> SSAValue:
    if not (found := _packing_under(value, box)):
        return emit.slice(value, box)
    (op, inner), pieces = found, []
    for each in op.inputs:
        sizes = list(inner.sizes)
        sizes[op.dimension] = Poly.of(shape_of(each)[op.dimension])
        pieces.append(_sliced(each, Box(inner.offsets, tuple(sizes), inner.strides), emit))
    return with_units(emit.value(ConcatOp(pieces, op.dimension)), static_shape(box.sizes), emit)
