"""Finds whether a carried tensor can be a window on a longer buffer. It changes nothing.

Think of a line along one axis, on which the old value starts at 0. Its slices lie on the line, and
so does a concat or a pad that adds to it where the line is still free. If the next value lies on
the line too, then a trip has only to write what is added, and to move the ends of the window.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from itertools import dropwhile

from xdsl.ir import Block, Operation, OpResult, SSAValue, Use

from ....core.polynomial import ZERO, Poly
from ....dialect.analysis.boxes import Box
from ....dialect.analysis.op_table import ASSEMBLIES, BRANCHES, UPDATES
from ....dialect.analysis.regions import blocks_of, yielded
from ....dialect.analysis.values import is_structured, is_tensor, name_of, producer, shape_of
from ....dialect.checks import boxes_of
from ....dialect.emitter import Emitter
from ..place.assembly import Assembly, Piece, assembly_of
from ..report.reasons import Cause, Refusal
from .aliases import CUTS
from .facts import FunctionFacts
from .in_place import updates_of
from .overwrites import Overwrite
from .tensors import CarriedTensor


class Change(Flag):
    GROWS_FRONT = auto()
    GROWS_BACK = auto()
    DROPS_FRONT = auto()
    DROPS_BACK = auto()
    OVERWRITES = auto()


ENDS = (Change.GROWS_FRONT, Change.DROPS_FRONT), (Change.GROWS_BACK, Change.DROPS_BACK)


@dataclass(frozen=True)
class JoinStep:
    """A concat or a pad that is built around those of its pieces that are `resident`."""

    result: OpResult
    offset: Poly
    resident: frozenset[int]
    kept: tuple[Poly, Poly]
    """The part of the line whose contents are still needed. `front` and `back` are added to it."""
    front: Poly = ZERO
    back: Poly = ZERO
    overwrites: bool = False
    last_reader: Operation | None = None
    """The last op that reads the old value, if this overwrites a part of it."""


@dataclass(frozen=True)
class BranchStep:
    """A branch from whose result the line goes on. An arm without a path starts a new buffer."""

    result: OpResult
    arms: list[BlockPath | None]


@dataclass(frozen=True)
class LoopStep:
    result: OpResult
    offset: Poly
    plan: WindowPlan


@dataclass(frozen=True)
class UpdateStep:
    """An op that writes parts of a value on the line, which it takes as that `operand`."""

    result: OpResult
    operand: int
    offset: Poly


WindowStep = JoinStep | BranchStep | LoopStep | UpdateStep


@dataclass
class BlockPath:
    """How one block comes to `goal`, which it hands on."""

    block: Block
    goal: SSAValue
    offset: Poly = ZERO
    steps: list[WindowStep] = field(default_factory=list)
    changes: Change = field(default_factory=lambda: Change(0))


@dataclass(frozen=True)
class WindowPlan:
    """How a carried tensor stays a window on `axis`. It has a path for each phase."""

    carried: CarriedTensor
    axis: int
    paths: list[BlockPath]

    @property
    def changes(self) -> Change:
        return self.paths[0].changes | self.paths[-1].changes

    def overwrites_after(self, join: JoinStep) -> bool:
        """Whether a later step of the same trip may write over what `join` has added."""
        later = dropwhile(lambda step: step is not join, all_steps(self.paths))
        return any(
            isinstance(step, UpdateStep) or (isinstance(step, JoinStep) and step.overwrites)
            for step in later
            if step is not join
        )

    @property
    def needs_window(self) -> bool:
        """False if the tensor passes through, or is only updated where it lies."""
        has_joins = any(isinstance(step, JoinStep) for step in all_steps(self.paths))
        return bool(self.changes if has_joins else self.changes & ~Change.OVERWRITES)


def all_steps(paths: list[BlockPath]) -> list[WindowStep]:
    """The steps of these paths, with those in their branches and loops."""
    found = []
    for step in (step for path in paths for step in path.steps):
        found.append(step)
        if isinstance(step, BranchStep):
            found += all_steps([arm for arm in step.arms if arm])
        elif isinstance(step, LoopStep):
            found += all_steps(step.plan.paths)
    return found


@dataclass
class _Line:
    offsets: dict[SSAValue, Poly]
    low: Poly
    high: Poly
    """Between these two, the line holds values."""
    history: list[SSAValue]
    """Each value that has been on the line, and so may lie in its storage."""
    is_writable: bool
    """Whether those may be overwritten. In an inner loop, others may still need them."""
    blocked: Change = field(default_factory=lambda: Change(0))
    """The ends past which older values lie, as the drops that left them there."""


class WindowPlanner:
    def __init__(self, facts: FunctionFacts, axis: int, taken: set[SSAValue]):
        """The results in `taken` lie on the line of another carried value."""
        self.facts, self.extents, self.axis, self.taken = facts, facts.extents, axis, taken
        self.refusal: Refusal | None = None
        self.obstructed: list[Overwrite] = []
        """The overwrites that late reads have kept out of a plan."""
        self._takes_siblings = True

    def best_plan(self, carried: CarriedTensor) -> WindowPlan | None:
        """The plan that keeps `carried` a window along the axis, or None if there is none."""
        # A concat that the next value does not come from may still write what that is made of.
        for self._takes_siblings in (True, False):
            if (plan := self._plan(carried, is_outermost=True)) and plan.needs_window:
                return plan
        return None

    def _plan(self, carried: CarriedTensor, is_outermost: bool) -> WindowPlan | None:
        paths = []
        for phase in carried.phases:
            old = phase.argument
            line = _Line({old: ZERO}, ZERO, self._length(old), [old], is_outermost)
            if not (path := self._path(phase.block, phase.next, line)):
                return None
            paths.append(path)
        return WindowPlan(carried, self.axis, paths)

    def _length(self, value: SSAValue) -> Poly:
        return self.extents.extent(value, self.axis)

    def _path(self, block: Block, goal: SSAValue, line: _Line) -> BlockPath | None:
        path, sources, timeline = (
            BlockPath(block, goal),
            self._sources(goal),
            self.facts.timeline(block),
        )
        pending, now = self._times_of_users(list(line.offsets), block), -1
        while pending:
            if (time := heapq.heappop(pending)) <= now:
                continue
            op, now = timeline.ops[time], time
            results = [result for result in op.results if result not in self.taken]
            if name_of(op) in ASSEMBLIES and results:
                step = self._join(op, line, path, sources)
            else:
                wanted = (each for each in results if each in sources)
                steps = (self._update(r, line, path) or self._enter(r, line, path) for r in wanted)
                step = next(filter(None, steps), None)
            if step:
                path.steps.append(step)
                for time in self._times_of_users(list(line.offsets), block):
                    heapq.heappush(pending, time)
        if (offset := self._locate(goal, line)) is None:
            return None
        path.offset = offset
        path.changes |= self._drops(offset, goal, line)
        return path

    def _sources(self, goal: SSAValue) -> set[SSAValue]:
        """All that `goal` may be a cut, a join or an update of."""
        found, pending = {goal}, [goal]
        while pending:
            op, operands = (value := pending.pop()).owner, []
            if isinstance(value, OpResult) and name_of(value.op) in BRANCHES:
                operands = [yielded(arm)[value.index] for arm in blocks_of(value.op)]
            elif isinstance(op, Operation) and name_of(op) in (*CUTS, *ASSEMBLIES):
                operands = list(op.operands)
            elif isinstance(op, Operation) and name_of(op) in UPDATES:
                operands = [op.operands[1]]
            elif carried := self.facts.carried_to(value):
                operands = [carried.start]
            pending += (new := [x for x in operands if is_tensor(x) and x not in found])
            found.update(new)
        return found

    def _times_of_users(self, values: list[SSAValue], block: Block) -> list[int]:
        """The times of the ops that use one of `values` or a cut of one, sorted and so a heap."""
        times, timeline = set(), self.facts.timeline(block)
        while values:
            for use in values.pop().uses:
                times.add(timeline.time(use.operation))
                values += use.operation.results if name_of(use.operation) in CUTS else ()
        return sorted(times)

    def _locate(self, value: SSAValue, line: _Line) -> Poly | None:
        offset = ZERO
        while value not in line.offsets:
            if not (cut := producer(value, *CUTS)) or not is_tensor(source := cut.operands[0]):
                return None
            if name_of(cut) != "tensor.cast":
                assert isinstance(value, OpResult)
                box = boxes_of(cut, Emitter(None, cut.location, self.extents))[value.index]
                if len(shape_of(value)) < len(box.sizes) or not self._spans(box, source, cut):
                    return None
                offset += box.offsets[self.axis]
            value = source
        return offset + line.offsets[value]

    def _spans(self, box: Box, whole: SSAValue, at: Operation) -> bool:
        """Whether `box` takes all of `whole`, but for the axis."""
        rows = enumerate(zip(box.offsets, box.sizes, self.extents.shape(whole), strict=True))
        return box.is_dense and all(
            d == self.axis or (offset == 0 and self.facts.are_equal(size, extent, at.parent))
            for d, (offset, size, extent) in rows
        )

    def _drops(self, offset: Poly, value: SSAValue, line: _Line) -> Change:
        drops = line.blocked
        if offset != line.low:
            drops |= Change.DROPS_FRONT
        if offset + self._length(value) != line.high:
            drops |= Change.DROPS_BACK
        return drops

    def _join(
        self,
        op: Operation,
        line: _Line,
        path: BlockPath,
        sources: set[SSAValue],
    ) -> JoinStep | None:
        result, assembly = op.results[0], assembly_of(op, self.extents)
        pieces = _pieces(assembly)
        if not all(self._spans(piece.box, result, op) for piece in pieces.values()):
            return None
        shifts: dict[Poly, list[int]] = defaultdict(list)
        for i, piece in pieces.items():
            if (offset := self._locate(piece.value, line)) is not None:
                shifts[offset - piece.box.offsets[self.axis]].append(i)
        options = [self._around(result, pieces, *each, line) for each in shifts.items()]
        if not options:
            return None
        join, changes = max(options, key=lambda option: self._merit(*option, pieces, line))
        added = [piece.value for i, piece in pieces.items() if i not in join.resident]
        if result not in sources and changes:
            is_wanted = self._takes_siblings and added and sources.issuperset(added)
            if not is_wanted or Change.OVERWRITES in changes:
                return None
        if Change.OVERWRITES in changes:
            overwrite = Overwrite(op, list(line.history), join.resident)
            if not (line.is_writable and self._may_overwrite(overwrite)):
                return None
            readers = (use.operation for use in overwrite.reads())
            timeline = self.facts.timeline(path.block)
            last = max(readers, key=timeline.time, default=None)
            join = replace(join, overwrites=True, last_reader=last)
            line.offsets.clear()
        line.low, line.high = join.kept[0] - join.front, join.kept[1] + join.back
        for piece in pieces.values():
            line.offsets.setdefault(piece.value, join.offset + piece.box.offsets[self.axis])
        line.offsets[result] = join.offset
        line.history.append(result)
        path.changes |= changes
        return join

    def _around(
        self,
        result: OpResult,
        pieces: dict[int, Piece],
        offset: Poly,
        resident: list[int],
        line: _Line,
    ) -> tuple[JoinStep, Change]:
        """The join that leaves the `resident` pieces where they are."""
        first, last = pieces[resident[0]].box, pieces[resident[-1]].box
        low = offset + first.offsets[self.axis]
        high = offset + last.offsets[self.axis] + last.sizes[self.axis]
        front, back = low - offset, offset + self._length(result) - high
        has_gaps = sum(resident[0] <= i <= resident[-1] for i in pieces) > len(resident)
        fits_front = front == 0 or (low == line.low and Change.DROPS_FRONT not in line.blocked)
        fits_back = back == 0 or (high == line.high and Change.DROPS_BACK not in line.blocked)
        changes, kept = Change(0), (line.low, line.high)
        if has_gaps or not (fits_front and fits_back):
            # An end that stays where it is needs no room.
            low, front = (offset, ZERO) if offset == line.low else (low, front)
            high, back = (line.high, ZERO) if high + back == line.high else (high, back)
            changes, kept = Change.OVERWRITES, (low, high)
            changes |= Change.DROPS_FRONT if low != line.low else Change(0)
            changes |= Change.DROPS_BACK if high != line.high else Change(0)
        changes |= Change.GROWS_FRONT if front != 0 else Change(0)
        changes |= Change.GROWS_BACK if back != 0 else Change(0)
        return JoinStep(result, offset, frozenset(resident), kept, front, back), changes

    def _merit(
        self, join: JoinStep, changes: Change, pieces: dict[int, Piece], line: _Line
    ) -> tuple[int, bool]:
        """A join that leaves more in place is better, unless it overwrites for little gain."""
        staying = Poly.sum(pieces[i].box.sizes[self.axis] for i in join.resident)
        length = self.facts.typical(staying, line.history[0])
        return length * (1 if Change.OVERWRITES in changes else 2), Change.OVERWRITES not in changes

    def _may_overwrite(self, overwrite: Overwrite) -> bool:
        if late := overwrite.late_reads(self.facts):
            self.refusal = Refusal(Cause.OLD_VALUE_NEEDED, late[0].operation)
            self.obstructed.append(overwrite)
        return not late

    def _update(self, result: OpResult, line: _Line, path: BlockPath) -> UpdateStep | None:
        """Follows the line through an insertion, or through a loop of insertions."""
        update = self._update_to(result)
        if not (update and line.is_writable):
            return None
        op, old = result.op, result.op.operands[update.index]
        if (offset := self._locate(old, line)) is None:
            return None
        if not self._may_overwrite(Overwrite(op, list(line.history), frozenset([update.index]))):
            return None
        line.offsets = {result: offset}
        line.history.append(result)
        path.changes |= Change.OVERWRITES
        return UpdateStep(result, update.index, offset)

    def _update_to(self, result: OpResult) -> Use | None:
        """The operand that `result` is made from by writing parts of it, if there is one."""
        if name_of(result.op) in UPDATES:
            return Use(result.op, 1)
        carried = self.facts.carried_to(result)
        inner = carried and updates_of(carried, self.facts)
        if not (carried and inner) or any(is_structured(use.operation) for use in inner):
            return None
        assert carried.entrance is not None
        return Use(result.op, carried.entrance)

    def _enter(
        self, result: OpResult, line: _Line, path: BlockPath
    ) -> BranchStep | LoopStep | None:
        """Follows the line into a branch or a loop. A new line starts at its result."""
        if name_of(result.op) in BRANCHES:
            arms = [
                self._path(
                    arm, yielded(arm)[result.index], replace(line, offsets=dict(line.offsets))
                )
                for arm in blocks_of(result.op)
            ]
            if not any(arms):
                return None
            step, changes = BranchStep(result, arms), Change(0)
            for arm in filter(None, arms):
                changes |= arm.changes
        else:
            carried = self.facts.carried_to(result)
            if not carried or (offset := self._locate(carried.start, line)) is None:
                return None
            if not (plan := self._plan(carried, is_outermost=False)):
                return None
            step = LoopStep(result, offset, plan)
            changes = plan.changes | self._drops(offset, carried.start, line)
            # A later trip would write over what was dropped, which may still be needed out here.
            if any(grows in plan.changes and drops in changes for grows, drops in ENDS):
                return None
        path.changes |= changes
        line.offsets, line.low, line.high = {result: ZERO}, ZERO, self._length(result)
        line.history.append(result)
        line.blocked = changes & (Change.DROPS_FRONT | Change.DROPS_BACK)
        return step


def _pieces(assembly: Assembly | None) -> dict[int, Piece]:
    pieces = assembly.pieces if assembly else []
    return {i: piece for i, piece in enumerate(pieces) if 0 not in piece.box.sizes}
