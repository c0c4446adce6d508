from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialect.analysis.values import erase_unused, shape_of, users, walk
from ...dialect.checks import is_static, split_sizes
from ...dialect.contents import contents_of
from ...dialect.emitter import Emitter
from ...dialect.ops import ConcatOp, SplitOp
from .relayout import Relayout, relayout_of

_Group = list[ConcatOp | SplitOp]


@dataclass(frozen=True)
class PropagateLayoutPass(ModulePass):
    """Moves transposes, packs and unpacks across concat and split, where they then cancel (C11).

    Concats and splits that feed one another change their layout together, with their axes
    remapped, if that leaves fewer bytes to move. A blocked dimension must be a multiple of the
    block in every tensor, so that padding is never read as data.
    """

    name = "abut-propagate-layout"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        changed = False
        for group in _groups(op):
            gains = {change: _gain(group, change) for change in _candidates(group)}
            best = max(gains, key=gains.__getitem__, default=None)
            if best and gains[best] > 0:
                _move(group, best)
                changed = True
        if changed:
            erase_unused(op)


def _groups(module: ModuleOp) -> list[_Group]:
    order = {op: i for i, op in enumerate(walk(module)) if isinstance(op, ConcatOp | SplitOp)}
    groups, pending = [], dict(order)
    while pending:
        group = [pending.popitem()[0]]
        for op in group:
            around = [*(v.owner for v in op.operands), *(u for r in op.results for u in users(r))]
            for other in around:
                if isinstance(other, ConcatOp | SplitOp) and pending.pop(other, None) is not None:
                    group.append(other)
        groups.append(sorted(group, key=order.__getitem__))
    return groups[::-1]


def _tensors(op: ConcatOp | SplitOp) -> list[SSAValue]:
    return list(op.inputs) if isinstance(op, ConcatOp) else [op.source]


def _inputs(group: _Group) -> list[SSAValue]:
    members = set(group)
    return list(dict.fromkeys(v for op in group for v in _tensors(op) if v.owner not in members))


def _candidates(group: _Group) -> list[Relayout]:
    after = [relayout_of(user) for op in group for result in op.results for user in users(result)]
    before = [relayout_of(value.owner) for value in _inputs(group)]
    return list(dict.fromkeys([*filter(None, after), *(c.inverse for c in before if c)]))


def _elements(value: SSAValue) -> int:
    return math.prod(64 if extent == DYNAMIC else extent for extent in shape_of(value))


def _gain(group: _Group, change: Relayout) -> float:
    """How many elements fewer are moved if the group works on changed tensors."""
    members, gain = set(group), 0
    for op in group:
        fits = all(change.fits(shape_of(value)) for value in (*_tensors(op), *op.results))
        # An inplace concat would lose the producers that write into it.
        is_promised = isinstance(op, ConcatOp) and op.inplace is not None
        if (
            not fits
            or change.axis(op.dimension) is None
            or is_promised
            or (change.tiles and not is_static(op))
        ):
            return -math.inf
        for result in op.results:
            outside = [user for user in users(result) if user not in members]
            cancelled = [user for user in outside if _applies(user, change, result)]
            gain += _elements(result) * (len(cancelled) - (len(cancelled) < len(outside)))
    for value in _inputs(group):
        if relayout_of(value.owner) == change.inverse:
            gain += _elements(value) * members.issuperset(users(value))
        elif not contents_of(value):
            gain -= _elements(value)
    return gain


def _applies(op: Operation, change: Relayout, source: SSAValue) -> bool:
    return relayout_of(op) == change and op.operands[0] is source and op.operands[1] is not source


def _move(group: _Group, change: Relayout) -> None:
    changed: dict[SSAValue, SSAValue] = {}

    def operand(value: SSAValue, emit: Emitter) -> SSAValue:
        if value in changed:
            return changed[value]
        if isinstance(value.owner, Operation) and relayout_of(value.owner) == change.inverse:
            return value.owner.operands[0]
        if contents := contents_of(value):
            return contents.tensor(change.shape(emit.extents.shape(value)), emit)
        return change.emit(value, emit)

    for op in group:
        emit, axis = Emitter.before(op), change.axis(op.dimension)
        assert axis is not None
        tensors = [operand(value, emit) for value in _tensors(op)]
        if isinstance(op, ConcatOp):
            new = emit.insert(ConcatOp(tensors, axis))
        else:
            sizes = [change.extent(op.dimension, size) for size in split_sizes(op, emit)]
            new = emit.insert(SplitOp(tensors[0], emit.mixed(sizes), axis))
        # The declared extents stay, as casts that are checked at run time.
        for old, result in zip(op.results, new.results, strict=True):
            changed[old] = emit.cast(result, change.type(old))
    for op in reversed(group):
        emit = Emitter.before(op)
        for result in op.results:
            for user in [user for user in users(result) if _applies(user, change, result)]:
                Rewriter.replace_op(user, [], [emit.cast(changed[result], user.results[0].type)])
            if result.first_use:
                result.replace_all_uses_with(change.inverse.emit(changed[result], emit))
        Rewriter.erase_op(op)
