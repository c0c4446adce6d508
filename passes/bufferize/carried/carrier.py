"""Decides how each carried tensor is kept, and has it rewritten so."""

from __future__ import annotations

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    BoolAttr,
    DictionaryAttr,
    IntegerAttr,
    ModuleOp,
    UnitAttr,
    i64,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, OpResult, SSAValue, Use

from ....core.explanation import Kind
from ....dialect.analysis.functions import routines
from ....dialect.analysis.op_table import ASSEMBLIES, BRANCHES, INSERTIONS, VIEWS
from ....dialect.analysis.regions import tensor_blocks
from ....dialect.analysis.values import (
    is_structured,
    is_tensor,
    name_of,
    producer,
    shape_of,
)
from ....dialect.attribute_names import DEFAULTS, OVERWRITTEN, WINDOW, WRITABLE
from ....dialect.emitter import integer_array
from ..place.spaces import Spaces
from ..report.reasons import Cause, Refusal
from ..views import DEFAULT_SPACE
from .carrying import Carrying
from .defaults import Defaults
from .in_place import overwrite_by, updates_of
from .outcomes import describe
from .overwrites import Overwrite, ReadMover
from .planning import ENDS, Change, LoopStep, WindowPlan, WindowPlanner, all_steps
from .swaps import can_swap, leaves_its_buffer, write_swap
from .tensors import CarriedTensor
from .windows import WindowWriter

_GROWS = Change.GROWS_FRONT | Change.GROWS_BACK
_DROPS = Change.DROPS_FRONT | Change.DROPS_BACK
_ROUNDS = 4
_SAVED = "it is a part of a carried value that is overwritten before it is read"


def carry(module: ModuleOp, is_enabled: bool, is_planned: bool) -> Carrying:
    carrying = Carrying(is_planned)
    for routine in routines(module):
        if carrier := _decided(routine, carrying, is_enabled):
            carrier.rewrite()
    carrying.finish()
    return carrying


def _decided(routine: Operation, carrying: Carrying, is_enabled: bool) -> _Carrier | None:
    """Decides again as long as moving some reads lets more stay in place."""
    facts, blocks = carrying.facts, tensor_blocks(routine)
    owners = [routine, *(op for block in blocks for op in block.ops if op.regions)]
    if not (tensors := [carried for op in owners for carried in facts.tensors(op)]):
        return None
    facts.equate_parts(routine)
    mover, spaces, rounds = ReadMover(facts), Spaces(routine), _ROUNDS if is_enabled else 0
    while True:
        carrier = _Carrier(carrying, spaces, is_enabled, tensors)
        if (rounds := rounds - 1) < 0 or not sum(map(mover.cure, carrier.obstructed)):
            break
    carrying.copies |= dict.fromkeys(mover.copies.values(), _SAVED)
    for block in blocks:
        facts.timeline(block)
    return carrier


class _Carrier:
    """Decides about the carried tensors of a function, outer ones first, then rewrites them."""

    def __init__(
        self, carrying: Carrying, spaces: Spaces, is_enabled: bool, tensors: list[CarriedTensor]
    ):
        self.carrying, self.facts, self.spaces, self.is_enabled = (
            carrying,
            carrying.facts,
            spaces,
            is_enabled,
        )
        self.taken: set[SSAValue] = set()
        self.plans: dict[CarriedTensor, WindowPlan] = {}
        self.inner: dict[CarriedTensor, WindowPlan] = {}
        """The loops that go on with the window of a loop or a stream around them."""
        self.swaps: list[CarriedTensor] = []
        self.marks: dict[CarriedTensor, dict[str, Attribute]] = {each: {} for each in tensors}
        self.obstructed: list[Overwrite] = []
        """The overwrites that would keep a tensor in place, but for late reads."""
        self.refusals: dict[SSAValue, Refusal] = {}
        self.decisions = {each: self._decide(each) for each in tensors}

    def rewrite(self) -> None:
        self.carrying.refusals |= self.refusals
        describe(self.decisions, self.plans | self.inner, self.carrying)
        states = [carried for carried in self.decisions if carried.result is None]
        writers = {
            carried: WindowWriter(plan, self.carrying) for carried, plan in self.plans.items()
        }
        if states:
            self._mark(states, writers)
        for writer in writers.values():
            writer.write()
        for carried in self.swaps:
            write_swap(carried, self.carrying)

    def _decide(self, carried: CarriedTensor) -> tuple[Kind, Refusal | None]:
        if not is_tensor(carried.argument):
            return "alternates", None
        if carried in self.inner:
            return _kind_of(self.inner[carried].changes), None
        is_state = carried.result is None
        is_free = self.is_enabled and self.spaces.of(carried.argument) == DEFAULT_SPACE
        refusal = self._find_plan(carried) if is_free else None
        for phase in carried.phases:
            self.refusals[phase.argument] = refusal or Refusal(
                Cause.FROM_EARLIER_TRIP, phase.argument
            )
        if carried in self.plans:
            return _kind_of(self.plans[carried].changes), None
        if (updates := updates_of(carried, self.facts)) is not None:
            conflict = self._conflict(updates)
            # To overwrite all of a state, a step would first have to save all of it.
            is_whole = is_state and any(is_structured(use.operation) for use in updates)
            if not (conflict or is_whole):
                self.marks[carried] = {WRITABLE: BoolAttr.from_bool(True), OVERWRITTEN: UnitAttr()}
                return "updated" if updates else "unchanged", None
            refusal = refusal or conflict
        may_swap = is_free and not is_state and can_swap(carried, self.facts)
        if may_swap and (self.carrying.is_planned or not leaves_its_buffer(carried)):
            self.swaps.append(carried)
        is_moved = any(
            phase.next is not phase.argument and not _is_new(phase.next) for phase in carried.phases
        )
        if is_moved:
            return "copied", refusal or Refusal(Cause.LIES_ELSEWHERE, carried.phases[-1].next)
        return "alternates", refusal or _why_anew(carried.phases[-1].next)

    def _conflict(self, updates: list[Use]) -> Refusal | None:
        """The first reader of an old value that comes too late for an update to overwrite it."""
        readers = []
        for overwrite in (overwrite_by(update, self.facts) for update in reversed(updates)):
            readers += [use.operation for use in overwrite.late_reads(self.facts)]
            # To cure one update may pass its reads on to the next.
            self.obstructed += [overwrite] if readers else []
        return Refusal(Cause.OLD_VALUE_NEEDED, readers[0]) if readers else None

    def _find_plan(self, carried: CarriedTensor) -> Refusal | None:
        refusal, plans, obstructed = None, [], []
        for axis in range(len(shape_of(carried.argument))):
            planner = WindowPlanner(self.facts, axis, self.taken)
            plans += filter(None, [planner.best_plan(carried)])
            refusal = refusal or planner.refusal
            obstructed += planner.obstructed
        if not plans:
            self.obstructed += obstructed if updates_of(carried, self.facts) is None else []
            return refusal
        plan = self.plans[carried] = max(plans, key=lambda each: bool(each.changes & _GROWS))
        for step in all_steps(plan.paths):
            self.taken.add(step.result)
            if isinstance(step, LoopStep):
                self.inner[step.plan.carried] = step.plan
        return None

    def _mark(
        self, states: list[CarriedTensor], writers: dict[CarriedTensor, WindowWriter]
    ) -> None:
        """Tells a caller, by attributes, how each state is passed."""
        function = states[0].owner
        assert isinstance(function, FuncOp) and function.arg_attrs and function.res_attrs
        defaults = Defaults(function, states, self.facts.extents)
        arguments, results = list(function.arg_attrs.data), list(function.res_attrs.data)
        for carried in states:
            ((argument, exit),), marks = carried.phases, self.marks[carried]
            writer, old = writers.get(carried), dict(arguments[argument.index].data)
            marks[DEFAULTS] = integer_array(defaults.of(carried, writer and writer.axis))
            if writer:
                old.pop(WRITABLE, None)
                marks[WINDOW] = _window(writer, shape_of(argument)[writer.axis])
                marks |= (
                    {OVERWRITTEN: UnitAttr()} if Change.OVERWRITES in writer.plan.changes else {}
                )
                results[exit] = DictionaryAttr({**results[exit].data, WINDOW: marks[WINDOW]})
            arguments[argument.index] = DictionaryAttr(old | marks)
        function.arg_attrs, function.res_attrs = ArrayAttr(arguments), ArrayAttr(results)


def _window(writer: WindowWriter, length: int) -> DictionaryAttr:
    entries: dict[str, Attribute] = {"axis": IntegerAttr(writer.axis, i64)}
    if length != DYNAMIC_INDEX:
        entries["length"] = IntegerAttr(length, i64)
    if writer.is_anchored:
        entries["is_anchored"] = UnitAttr()
    if writer.is_axis_first:
        entries["is_axis_first"] = UnitAttr()
    return DictionaryAttr(entries)


def _kind_of(changes: Change) -> Kind:
    moves_an_end = any(grows in changes and drops not in changes for grows, drops in ENDS)
    if Change.OVERWRITES in changes and not moves_an_end:
        return "updated"
    if changes & _GROWS:
        return "slides" if changes & _DROPS else "grows"
    return "shrinks" if changes else "unchanged"


def _why_anew(value: SSAValue) -> Refusal:
    while view := producer(value, *VIEWS):
        value = view.operands[0]
    if producer(value, *BRANCHES):
        return Refusal(Cause.REPLACED_IN_ARM, value.owner)
    is_assembled = producer(value, *ASSEMBLIES, *INSERTIONS)
    return Refusal(Cause.ASSEMBLED_ANEW if is_assembled else Cause.COMPUTED_ANEW, value.owner)


def _is_new(value: SSAValue) -> bool:
    """Whether it is computed, and no view of an argument or a constant."""
    while view := producer(value, *VIEWS):
        value = view.operands[0]
    return isinstance(value, OpResult) and name_of(value.op) != "arith.constant"
