"""Carries out a tour: the tensor becomes a buffer, a start and a length."""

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
from ....dialect.analysis.values import element_of, shape_of
from ....dialect.emitter import INDEX, Emitter
from ..place.given import Home
from ..report.reasons import Cause, Refusal
from ..report.report import MOVE
from ..views import View, storage_type
from .routes import Branch, Change, Claim, InnerLoop, Route, Tour, all_steps
from .work import Work

_SHORT_RUN_BYTES = 256
_WIDE = 16
_SLACK = 64


class Window(NamedTuple):
    storage: SSAValue
    start: Poly
    length: Poly


@dataclass(frozen=True)
class _Position:
    """Where a line lies: its 0 is at `origin` in `storage`."""

    storage: SSAValue
    origin: Poly
    settled_by: Operation | None = None
    """The last op that has written to it. Only then can it move."""


def _stores_axis_first(tour: Tour) -> bool:
    """A few columns of a wide tensor are quicker to write and to read as rows."""
    argument, axis = tour.circuit.argument, tour.axis
    shape, item = shape_of(argument), element_bytes(element_of(argument))
    claims = [step for step in all_steps(tour.routes) if isinstance(step, Claim)]
    added = Poly.sum(claim.front + claim.back for claim in claims).constant
    is_wide = math.prod(n for n in shape[:axis] if n != DYNAMIC) >= _WIDE
    is_last = all(n == 1 for n in shape[axis + 1 :])
    return is_wide and is_last and added is not None and 0 < added * item < _SHORT_RUN_BYTES


class WindowWriter:
    def __init__(self, tour: Tour, work: Work):
        self.tour, self.axis, self.work, self.extents = tour, tour.axis, work, work.survey.extents
        argument = tour.circuit.argument
        shape = [DYNAMIC if d == self.axis else n for d, n in enumerate(shape_of(argument))]
        self.order = list(range(len(shape)))
        self.is_axis_first = _stores_axis_first(tour)
        if self.is_axis_first:
            self.order.insert(0, self.order.pop(self.axis))
        self.type = storage_type(element_of(argument), shape, self.order)
        self.is_anchored = not tour.changes & (Change.GROWS_FRONT | Change.DROPS_FRONT)
        """Whether the window always starts at 0, so that it can be contiguous."""

    def write(self) -> None:
        circuit = self.tour.circuit
        if circuit.result:
            self._go_round(self.tour, self._new_window(circuit.start, circuit.owner), is_own=True)
        else:
            self._follow_legs(self.tour)

    def _go_round(self, tour: Tour, first: Window, is_own: bool) -> Window:
        circuit = tour.circuit
        assert circuit.result and circuit.entrance is not None
        self._hand_over(first, circuit.owner, circuit.entrance)
        self._follow_legs(tour)
        return self._receive(circuit.result, is_writable=is_own)

    def _follow_legs(self, tour: Tour) -> None:
        for leg, route in zip(tour.circuit.legs, tour.routes, strict=True):
            window, end = self._receive(leg.argument), leg.block.last_op
            assert end is not None
            self._hand_over(self._follow(route, _Position(*window[:2])), end, leg.exit)
            self.work.protect(leg.block, [leg.argument, *(s.result for s in all_steps([route]))])

    def _follow(self, route: Route, at: _Position) -> Window:
        for step in route.steps:
            if isinstance(step, Claim):
                at = self._claim(step, at)
            else:
                window = (
                    self._branch(step, at) if isinstance(step, Branch) else self._loop(step, at)
                )
                at = _Position(window.storage, window.start)
            at = replace(at, settled_by=step.result.op)
        return Window(at.storage, at.origin + route.offset, self._length(route.goal))

    def _length(self, value: SSAValue) -> Poly:
        return self.extents.extent(value, self.axis)

    def _claim(self, claim: Claim, at: _Position) -> _Position:
        op, shape = claim.result.op, self.extents.shape(claim.result)
        timeline = self.work.timeline_around(op)
        needed = [*shape, *claim.kept, claim.front, claim.back, claim.offset]
        emit = timeline.earliest(needed, [at.settled_by], op.location)
        if claim.front != 0 or claim.back != 0:
            at = self._reserve(claim, at, emit)
        wait = Cause.LATE_EXTENT
        if reader := claim.last_reader:
            emit = timeline.earliest(needed, [at.settled_by, reader], reader.location)
            wait = Cause.OLD_VALUE_READ
        home = self._view(at.storage, at.origin + claim.offset, shape, emit).buffer
        self.work.homes[claim.result] = Home(home, claim.resident, Refusal(wait, home.owner))
        return at

    def _reserve(self, claim: Claim, at: _Position, emit: Emitter) -> _Position:
        """Moves what is kept to a new buffer if there is no room around it, or far too much."""
        low, high = claim.kept
        first, length, sizes = at.origin + low, high - low, self.extents.shape(at.storage)
        total, capacity = claim.front + length + claim.back, sizes[self.axis]
        fits = emit.compare(capacity, "ule", total * 4 + _SLACK)
        if claim.front != 0:
            fits = emit.value(arith.AndIOp(fits, emit.compare(claim.front, "ule", first)))
        if claim.back != 0:
            end = first + length + claim.back
            fits = emit.value(arith.AndIOp(fits, emit.compare(end, "ule", capacity)))
        arms = [Block(), Block()]
        stay, move = (
            Emitter(Builder(InsertPoint.at_end(b)), emit.location, self.extents) for b in arms
        )
        stay.insert(scf.YieldOp(at.storage, stay.index(first)))
        larger = self._allocate(_with(sizes, self.axis, total), move)
        place, part = (
            claim.front + self._room_in_front(total, move),
            _with(sizes, self.axis, length),
        )
        views = self._view(at.storage, first, part, move), self._view(larger, place, part, move)
        move.insert(memref.CopyOp(*(view.buffer for view in views))).attributes[MOVE] = UnitAttr()
        end = move.insert(scf.YieldOp(larger, move.index(place)))
        storage, start = emit.insert(
            scf.IfOp(fits, end.operand_types, Region(arms[0]), Region(arms[1]))
        ).results
        return _Position(storage, ZERO if self.is_anchored else self.extents.integer(start) - low)

    def _room_in_front(self, total: Poly, emit: Emitter) -> Poly:
        if Change.GROWS_FRONT not in self.tour.changes:
            return ZERO
        if Change.GROWS_BACK not in self.tour.changes:
            return total + 1
        return self.extents.integer(emit.value(arith.DivUIOp(emit.index(total), emit.index(2))))

    def _branch(self, branch: Branch, at: _Position) -> Window:
        for block, arm in zip(blocks_of(branch.result.op), branch.arms, strict=True):
            end, i = block.last_op, branch.result.index
            assert end is not None
            window = self._follow(arm, at) if arm else self._new_window(end.operands[i], end)
            self._hand_over(window, end, i)
        return self._receive(branch.result)

    def _loop(self, loop: InnerLoop, at: _Position) -> Window:
        first = Window(at.storage, at.origin + loop.offset, self._length(loop.tour.circuit.start))
        return self._go_round(loop.tour, first, is_own=False)

    def _new_window(self, value: SSAValue, user: Operation) -> Window:
        shape, timeline = self.extents.shape(value), self.work.timeline_around(user)
        emit = timeline.earliest(shape, [], user.location)
        storage = self._allocate(shape, emit)
        self.work.deliver(value, self._view(storage, ZERO, shape, emit), user)
        return Window(storage, ZERO, shape[self.axis])

    def _allocate(self, sizes: Sequence[Poly], emit: Emitter) -> SSAValue:
        """Twice as long, and odd: rows a large power of two apart collide in the cache."""
        longer = _with(sizes, self.axis, sizes[self.axis] * 2 + 1)
        return View.allocate_as(self.type, longer, self.order, emit).buffer

    def _view(self, storage: SSAValue, start: Poly, sizes: Sequence[Poly], emit: Emitter) -> View:
        return View(storage).subview(Box.along(self.axis, start, sizes), range(len(sizes)), emit)

    def _hand_over(self, window: Window, op: Operation, operand: int) -> None:
        emit = self.work.timeline_around(op).before(op, op.location)
        values = [window.storage, emit.index(window.start), emit.index(window.length)]
        self.work.rewiring.hand_over(op, operand, values)

    def _receive(self, old: SSAValue, is_writable: bool = False) -> Window:
        (storage, start, length), emit = self.work.rewiring.receive(old, [self.type, INDEX, INDEX])
        own = _with(self.extents.shape(storage), self.axis, self.extents.integer(length))
        owner = old.op if isinstance(old, OpResult) else old.owner.parent_op()
        assert owner is not None
        sizes = [
            traced if self.extents.is_known_before(traced, owner) else size
            for traced, size in zip(self.extents.shape(old), own, strict=True)
        ]
        at = ZERO if self.is_anchored else self.extents.integer(start)
        tensor = self._view(storage, at, sizes, emit).as_tensor(old.type, emit, is_writable)
        self.work.rewiring.stand_ins[old] = tensor
        return Window(storage, at, sizes[self.axis])


def _with(sizes: Sequence[Poly], axis: int, size: Poly) -> list[Poly]:
    return [*sizes[:axis], size, *sizes[axis + 1 :]]
