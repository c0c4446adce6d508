"""Carries out the plan of a window: the tensor becomes a buffer, a start and a length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.builder import Builder
from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ....core.dtypes import element_bytes
from ....core.polynomial import ZERO, Poly
from ....dialect.analysis.boxes import Box
from ....dialect.analysis.regions import blocks_of
from ....dialect.analysis.values import element_of, name_of, shape_of
from ....dialect.emitter import INDEX, Emitter
from ..place.given import Home
from ..report.reasons import Cause, Refusal
from ..report.report import MOVE
from ..views import View, storage_type
from .carrying import Carrying
from .planning import (
    BlockPath,
    BranchStep,
    Change,
    JoinStep,
    LoopStep,
    UpdateStep,
    WindowPlan,
    all_steps,
)

_SHORT_RUN_BYTES = 256
_WIDE = 16
_SLACK = 64


class BufferWindow(NamedTuple):
    storage: SSAValue
    start: Poly
    length: Poly


@dataclass(frozen=True)
class _LineOrigin:
    """Where a line lies: its 0 is at `origin` in `storage`."""

    storage: SSAValue
    origin: Poly
    settled_by: Operation | None = None
    """The last op that has written to it. Only then can it move."""


def _stores_axis_first(plan: WindowPlan) -> bool:
    """Whether a step adds a few columns to a wide tensor, which are quicker to handle as rows."""
    argument, axis = plan.carried.argument, plan.axis
    shape, item = shape_of(argument), element_bytes(element_of(argument))
    joins = [step for step in all_steps(plan.paths) if isinstance(step, JoinStep)]
    added = Poly.sum(join.front + join.back for join in joins).constant
    is_wide = math.prod(n for n in shape[:axis] if n != DYNAMIC) >= _WIDE
    is_last = all(n == 1 for n in shape[axis + 1 :])
    return is_wide and is_last and added is not None and 0 < added * item < _SHORT_RUN_BYTES


class WindowWriter:
    def __init__(self, plan: WindowPlan, carrying: Carrying):
        self.plan, self.axis, self.carrying, self.extents = (
            plan,
            plan.axis,
            carrying,
            carrying.facts.extents,
        )
        argument = plan.carried.argument
        shape = [DYNAMIC if d == self.axis else n for d, n in enumerate(shape_of(argument))]
        self.order = list(range(len(shape)))
        self.is_axis_first = _stores_axis_first(plan)
        if self.is_axis_first:
            self.order.insert(0, self.order.pop(self.axis))
        self.type = storage_type(element_of(argument), shape, self.order)
        self.is_anchored = not plan.changes & (Change.GROWS_FRONT | Change.DROPS_FRONT)
        """Whether the window always starts at 0, so that it can be contiguous."""

    def write(self) -> None:
        carried = self.plan.carried
        if carried.result:
            self._go_round(self.plan, self._new_window(carried.start, carried.owner), is_own=True)
        else:
            self._follow_phases(self.plan)

    def _go_round(self, plan: WindowPlan, first: BufferWindow, is_own: bool) -> BufferWindow:
        carried = plan.carried
        assert carried.result and carried.entrance is not None
        self._hand_over(first, carried.owner, carried.entrance)
        self._follow_phases(plan)
        return self._receive(carried.result, is_writable=is_own)

    def _follow_phases(self, plan: WindowPlan) -> None:
        for phase, path in zip(plan.carried.phases, plan.paths, strict=True):
            window, end = self._receive(phase.argument), phase.block.last_op
            assert end is not None
            self._hand_over(self._follow(path, _LineOrigin(*window[:2])), end, phase.exit)
            self.carrying.protect(
                phase.block, [phase.argument, *(s.result for s in all_steps([path]))]
            )

    def _follow(self, path: BlockPath, at: _LineOrigin) -> BufferWindow:
        for step in path.steps:
            if isinstance(step, JoinStep):
                at = self._join(step, at)
            elif isinstance(step, UpdateStep):
                self._update(step, at)
            else:
                window = (
                    self._branch(step, at) if isinstance(step, BranchStep) else self._loop(step, at)
                )
                at = _LineOrigin(window.storage, window.start)
            at = replace(at, settled_by=step.result.op)
        return BufferWindow(at.storage, at.origin + path.offset, self._length(path.goal))

    def _length(self, value: SSAValue) -> Poly:
        return self.extents.extent(value, self.axis)

    def _join(self, join: JoinStep, at: _LineOrigin) -> _LineOrigin:
        op, shape = join.result.op, self.extents.shape(join.result)
        timeline = self.carrying.timeline_around(op)
        needed = [*shape, *join.kept, join.front, join.back, join.offset]
        emit = timeline.earliest(needed, [at.settled_by], op.location)
        if join.front != 0 or join.back != 0:
            at = self._reserve(join, at, emit)
        wait = Cause.LATE_EXTENT
        if reader := join.last_reader:
            emit = timeline.earliest(needed, [at.settled_by, reader], reader.location)
            wait = Cause.OLD_VALUE_READ
        home = self._view(at.storage, at.origin + join.offset, shape, emit).buffer
        until = Refusal(wait, home.owner)
        if self.plan.overwrites_after(join):
            until = Refusal(Cause.SLOT_OVERWRITTEN, op)
        self.carrying.homes[join.result] = Home(home, join.resident, until)
        return at

    def _update(self, step: UpdateStep, at: _LineOrigin) -> None:
        """Lends the op its part of the buffer to write. Later ops may only read what it leaves."""
        op, result = step.result.op, step.result
        old, emit = (
            op.operands[step.operand],
            self.carrying.timeline_around(op).before(op, op.location),
        )
        view = self._view(at.storage, at.origin + step.offset, self.extents.shape(old), emit)
        op.operands[step.operand] = view.as_tensor(old.type, emit, writable=True)
        after = Emitter(Builder(InsertPoint.after(op)), op.location, self.extents)
        # This copies nothing, unless one-shot finds that the op needs a buffer of its own.
        keeper = view.receive(result, after)
        self.carrying.deliverers[keeper] = name_of(op)
        self.carrying.rewiring.keepers.add(keeper)
        self.carrying.rewiring.stand_ins[result] = view.as_tensor(result.type, after)

    def _reserve(self, join: JoinStep, at: _LineOrigin, emit: Emitter) -> _LineOrigin:
        """Moves what is kept to a new buffer if there is no room around it, or far too much."""
        low, high = join.kept
        first, length, sizes = at.origin + low, high - low, self.extents.shape(at.storage)
        total, capacity = join.front + length + join.back, sizes[self.axis]
        fits = emit.compare(capacity, "ule", total * 4 + _SLACK)
        if join.front != 0:
            fits = emit.value(arith.AndIOp(fits, emit.compare(join.front, "ule", first)))
        if join.back != 0:
            end = first + length + join.back
            fits = emit.value(arith.AndIOp(fits, emit.compare(end, "ule", capacity)))
        arms = [Block(), Block()]
        stay, move = (
            Emitter(Builder(InsertPoint.at_end(b)), emit.location, self.extents) for b in arms
        )
        stay.insert(scf.YieldOp(at.storage, stay.index(first)))
        larger = self._allocate(_with(sizes, self.axis, total), move)
        place, part = (
            join.front + self._room_in_front(total, move),
            _with(sizes, self.axis, length),
        )
        views = self._view(at.storage, first, part, move), self._view(larger, place, part, move)
        move.insert(memref.CopyOp(*(view.buffer for view in views))).attributes[MOVE] = UnitAttr()
        end = move.insert(scf.YieldOp(larger, move.index(place)))
        storage, start = emit.insert(
            scf.IfOp(fits, end.operand_types, Region(arms[0]), Region(arms[1]))
        ).results
        return _LineOrigin(storage, ZERO if self.is_anchored else self.extents.integer(start) - low)

    def _room_in_front(self, total: Poly, emit: Emitter) -> Poly:
        if Change.GROWS_FRONT not in self.plan.changes:
            return ZERO
        if Change.GROWS_BACK not in self.plan.changes:
            return total + 1
        return self.extents.integer(emit.value(arith.DivUIOp(emit.index(total), emit.index(2))))

    def _branch(self, branch: BranchStep, at: _LineOrigin) -> BufferWindow:
        for block, arm in zip(blocks_of(branch.result.op), branch.arms, strict=True):
            end, i = block.last_op, branch.result.index
            assert end is not None
            window = self._follow(arm, at) if arm else self._new_window(end.operands[i], end)
            self._hand_over(window, end, i)
        return self._receive(branch.result)

    def _loop(self, loop: LoopStep, at: _LineOrigin) -> BufferWindow:
        first = BufferWindow(
            at.storage, at.origin + loop.offset, self._length(loop.plan.carried.start)
        )
        return self._go_round(loop.plan, first, is_own=False)

    def _new_window(self, value: SSAValue, user: Operation) -> BufferWindow:
        shape, timeline = self.extents.shape(value), self.carrying.timeline_around(user)
        emit = timeline.earliest(shape, [], user.location)
        storage = self._allocate(shape, emit)
        self.carrying.deliver(value, self._view(storage, ZERO, shape, emit), user)
        return BufferWindow(storage, ZERO, shape[self.axis])

    def _allocate(self, sizes: Sequence[Poly], emit: Emitter) -> SSAValue:
        """A buffer twice as long, and odd: rows a large power of two apart collide in the cache."""
        longer = _with(sizes, self.axis, sizes[self.axis] * 2 + 1)
        return View.allocate_as(self.type, longer, self.order, emit).buffer

    def _view(self, storage: SSAValue, start: Poly, sizes: Sequence[Poly], emit: Emitter) -> View:
        return View(storage).subview(Box.along(self.axis, start, sizes), range(len(sizes)), emit)

    def _hand_over(self, window: BufferWindow, op: Operation, operand: int) -> None:
        emit = self.carrying.timeline_around(op).before(op, op.location)
        values = [window.storage, emit.index(window.start), emit.index(window.length)]
        self.carrying.rewiring.hand_over(op, operand, values)

    def _receive(self, old: SSAValue, is_writable: bool = False) -> BufferWindow:
        (storage, start, length), emit = self.carrying.rewiring.receive(
            old, [self.type, INDEX, INDEX]
        )
        own = _with(self.extents.shape(storage), self.axis, self.extents.integer(length))
        owner = old.op if isinstance(old, OpResult) else old.owner.parent_op()
        assert owner is not None
        sizes = [
            traced if self.extents.is_known_before(traced, owner) else size
            for traced, size in zip(self.extents.shape(old), own, strict=True)
        ]
        at = ZERO if self.is_anchored else self.extents.integer(start)
        tensor = self._view(storage, at, sizes, emit).as_tensor(old.type, emit, is_writable)
        self.carrying.rewiring.stand_ins[old] = tensor
        return BufferWindow(storage, at, sizes[self.axis])


def _with(sizes: Sequence[Poly], axis: int, size: Poly) -> list[Poly]:
    return [*sizes[:axis], size, *sizes[axis + 1 :]]
