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

from xdsl.ir import Block, Operation, OpResult, SSAValue

from ....core.polynomial import ZERO, Poly
from ....dialect.analysis.boxes import Box
from ....dialect.analysis.op_table import ASSEMBLIES, BRANCHES
from ....dialect.analysis.regions import blocks_of, yielded
from ....dialect.analysis.values import is_tensor, name_of, producer, shape_of
from ....dialect.checks import boxes_of
from ....dialect.emitter import Emitter
from ..place.assembly import Assembly, Piece, assembly_of
from ..report.reasons import Cause, Refusal
from .aliases import CUTS, reads
from .circuits import Circuit
from .survey import Survey

_TYPICAL_EXTENT = 1000


class Change(Flag):
    GROWS_FRONT = auto()
    GROWS_BACK = auto()
    DROPS_FRONT = auto()
    DROPS_BACK = auto()
    OVERWRITES = auto()


_ENDS = (Change.GROWS_FRONT, Change.DROPS_FRONT), (Change.GROWS_BACK, Change.DROPS_BACK)


@dataclass(frozen=True)
class Claim:
    """A concat or a pad that is built around those of its pieces that are `resident`."""

    result: OpResult
    offset: Poly
    resident: frozenset[int]
    kept: tuple[Poly, Poly]
    """The part of the line whose contents are still needed. `front` and `back` are added to it."""
    front: Poly = ZERO
    back: Poly = ZERO
    last_reader: Operation | None = None
    """Of the old value, if this overwrites a part of it."""


@dataclass(frozen=True)
class Branch:
    """The line goes on from its result. An arm without a route starts a new buffer."""

    result: OpResult
    arms: list[Route | None]


@dataclass(frozen=True)
class InnerLoop:
    result: OpResult
    offset: Poly
    tour: Tour


@dataclass
class Route:
    """How one block comes to `goal`, which it hands on."""

    goal: SSAValue
    offset: Poly = ZERO
    steps: list[Claim | Branch | InnerLoop] = field(default_factory=list)
    changes: Change = field(default_factory=lambda: Change(0))


@dataclass(frozen=True)
class Tour:
    """A route for each leg of a circuit."""

    circuit: Circuit
    axis: int
    routes: list[Route]

    @property
    def changes(self) -> Change:
        return self.routes[0].changes | self.routes[-1].changes


def all_steps(routes: list[Route]) -> list[Claim | Branch | InnerLoop]:
    """Also those further in."""
    found = []
    for step in (step for route in routes for step in route.steps):
        found.append(step)
        if isinstance(step, Branch):
            found += all_steps([arm for arm in step.arms if arm])
        elif isinstance(step, InnerLoop):
            found += all_steps(step.tour.routes)
    return found


@dataclass
class _Line:
    offsets: dict[SSAValue, Poly]
    low: Poly
    high: Poly
    """Between these two, the line holds values."""
    blocked: Change = field(default_factory=lambda: Change(0))
    """The ends past which older values lie, as the drops that left them there."""


class Router:
    def __init__(self, survey: Survey, axis: int, taken: set[SSAValue]):
        """The results in `taken` lie on the line of another carried value."""
        self.survey, self.extents, self.axis, self.taken = survey, survey.extents, axis, taken
        self.refusal: Refusal | None = None
        self._takes_siblings = True

    def best_tour(self, circuit: Circuit) -> Tour | None:
        """A concat that the next value does not come from may write what that is made of."""
        for self._takes_siblings in (True, False):
            if (tour := self._tour(circuit, is_outermost=True)) and tour.changes:
                return tour
        return None

    def _tour(self, circuit: Circuit, is_outermost: bool) -> Tour | None:
        routes = []
        for leg in circuit.legs:
            overwritable = leg.argument if is_outermost else None
            if not (
                route := self._route(leg.block, leg.next, self._line(leg.argument), overwritable)
            ):
                return None
            routes.append(route)
        return Tour(circuit, self.axis, routes)

    def _length(self, value: SSAValue) -> Poly:
        return self.extents.extent(value, self.axis)

    def _line(self, value: SSAValue) -> _Line:
        return _Line({value: ZERO}, ZERO, self._length(value))

    def _route(
        self, block: Block, goal: SSAValue, line: _Line, overwritable: SSAValue | None = None
    ) -> Route | None:
        route, sources, timeline = Route(goal), self._sources(goal), self.survey.timeline(block)
        pending, now = self._times_of_users(list(line.offsets), block), -1
        while pending:
            if (time := heapq.heappop(pending)) <= now:
                continue
            op, now = timeline.ops[time], time
            results = [result for result in op.results if result not in self.taken]
            if name_of(op) in ASSEMBLIES and results:
                step = self._claim(op, line, route, sources, None if route.steps else overwritable)
            else:
                steps = (self._enter(each, line, route) for each in results if each in sources)
                step = next(filter(None, steps), None)
            if step:
                route.steps.append(step)
                for time in self._times_of_users(list(line.offsets), block):
                    heapq.heappush(pending, time)
        if (offset := self._locate(goal, line)) is None:
            return None
        route.offset = offset
        route.changes |= self._drops(offset, goal, line)
        return route

    def _sources(self, goal: SSAValue) -> set[SSAValue]:
        """All that `goal` may be a cut or a join of."""
        found, pending = {goal}, [goal]
        while pending:
            op, operands = (value := pending.pop()).owner, []
            if isinstance(value, OpResult) and name_of(value.op) in BRANCHES:
                operands = [yielded(arm)[value.index] for arm in blocks_of(value.op)]
            elif isinstance(op, Operation) and name_of(op) in (*CUTS, *ASSEMBLIES):
                operands = list(op.operands)
            elif circuit := self.survey.circuit_to(value):
                operands = [circuit.start]
            pending += (new := [x for x in operands if is_tensor(x) and x not in found])
            found.update(new)
        return found

    def _times_of_users(self, values: list[SSAValue], block: Block) -> list[int]:
        """Of the ops that use one of `values`, or a cut of one. They are sorted, and so a heap."""
        times, timeline = set(), self.survey.timeline(block)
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
            d == self.axis or (offset == 0 and self.survey.are_equal(size, extent, at.parent))
            for d, (offset, size, extent) in rows
        )

    def _drops(self, offset: Poly, value: SSAValue, line: _Line) -> Change:
        drops = line.blocked
        if offset != line.low:
            drops |= Change.DROPS_FRONT
        if offset + self._length(value) != line.high:
            drops |= Change.DROPS_BACK
        return drops

    def _claim(
        self,
        op: Operation,
        line: _Line,
        route: Route,
        sources: set[SSAValue],
        overwritable: SSAValue | None,
    ) -> Claim | None:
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
        claim, changes = max(options, key=lambda option: self._merit(*option, pieces))
        added = [piece.value for i, piece in pieces.items() if i not in claim.resident]
        if result not in sources and changes:
            is_wanted = self._takes_siblings and added and sources.issuperset(added)
            if not is_wanted or Change.OVERWRITES in changes:
                return None
        if Change.OVERWRITES in changes:
            if overwritable is None or not (claim := self._after_readers(claim, overwritable)):
                return None
            line.offsets.clear()
        line.low, line.high = claim.kept[0] - claim.front, claim.kept[1] + claim.back
        for piece in pieces.values():
            line.offsets.setdefault(piece.value, claim.offset + piece.box.offsets[self.axis])
        line.offsets[result] = claim.offset
        route.changes |= changes
        return claim

    def _around(
        self,
        result: OpResult,
        pieces: dict[int, Piece],
        offset: Poly,
        resident: list[int],
        line: _Line,
    ) -> tuple[Claim, Change]:
        """The claim that leaves the `resident` pieces where they are."""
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
        return Claim(result, offset, frozenset(resident), kept, front, back), changes

    def _merit(self, claim: Claim, changes: Change, pieces: dict[int, Piece]) -> tuple[bool, int]:
        staying = Poly.sum(pieces[i].box.sizes[self.axis] for i in claim.resident)
        return Change.OVERWRITES not in changes, staying.estimate(_TYPICAL_EXTENT)

    def _after_readers(self, claim: Claim, old: SSAValue) -> Claim | None:
        op = claim.result.op
        assert op.parent is not None
        timeline = self.survey.timeline(op.parent)
        uses = (
            u
            for u in reads(old, op.parent)
            if u.operation is not op or u.index not in claim.resident
        )
        last = max((use.operation for use in uses), key=timeline.time, default=None)
        if last and timeline.time(last) >= timeline.time(op):
            self.refusal = Refusal(Cause.OLD_VALUE_NEEDED, last)
            return None
        return replace(claim, last_reader=last)

    def _enter(self, result: OpResult, line: _Line, route: Route) -> Branch | InnerLoop | None:
        """Follows the line into a branch or a loop. A new line starts at its result."""
        if name_of(result.op) in BRANCHES:
            arms = [
                self._route(
                    arm, yielded(arm)[result.index], replace(line, offsets=dict(line.offsets))
                )
                for arm in blocks_of(result.op)
            ]
            if not any(arms):
                return None
            step, changes = Branch(result, arms), Change(0)
            for arm in filter(None, arms):
                changes |= arm.changes
        else:
            circuit = self.survey.circuit_to(result)
            if not circuit or (offset := self._locate(circuit.start, line)) is None:
                return None
            if not (tour := self._tour(circuit, is_outermost=False)):
                return None
            step = InnerLoop(result, offset, tour)
            changes = tour.changes | self._drops(offset, circuit.start, line)
            # A later trip would write over what was dropped, which may still be needed out here.
            if any(grows in tour.changes and drops in changes for grows, drops in _ENDS):
                return None
        route.changes |= changes
        line.offsets, line.low, line.high = {result: ZERO}, ZERO, self._length(result)
        line.blocked = changes & (Change.DROPS_FRONT | Change.DROPS_BACK)
        return step


def _pieces(assembly: Assembly | None) -> dict[int, Piece]:
    pieces = assembly.pieces if assembly else []
    return {i: piece for i, piece in enumerate(pieces) if 0 not in piece.box.sizes}
