"""Decides how each carried tensor is kept, and has it rewritten so."""

from __future__ import annotations

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    BoolAttr,
    DictionaryAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    UnitAttr,
    i64,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, OpResult, SSAValue

from ....core.diagnostics import position_of
from ....core.explanation import Carried, Kind
from ....dialect.analysis.functions import routines
from ....dialect.analysis.op_table import VIEWS
from ....dialect.analysis.regions import tensor_blocks
from ....dialect.analysis.values import (
    argument_attribute,
    is_structured,
    is_tensor,
    name_of,
    producer,
    shape_of,
)
from ....dialect.attribute_names import DECLARED_NAME, DEFAULTS, OVERWRITTEN, WINDOW, WRITABLE
from ....dialect.emitter import integer_array
from ..place.spaces import Spaces
from ..report.reasons import Cause, Refusal
from ..report.report import spelled
from ..views import DEFAULT_SPACE
from .carrying import Carrying
from .defaults import Defaults
from .in_place import conflict_of, updates_of
from .planning import Change, LoopStep, WindowPlan, WindowPlanner, all_steps
from .swaps import can_swap, write_swap
from .tensors import CarriedTensor
from .windows import WindowWriter

_GROWS = Change.GROWS_FRONT | Change.GROWS_BACK
_DROPS = Change.DROPS_FRONT | Change.DROPS_BACK


def carry(module: ModuleOp, is_enabled: bool = True) -> Carrying:
    carrying = Carrying()
    for routine in routines(module):
        blocks = tensor_blocks(routine)
        owners = [routine, *(op for block in blocks for op in block.ops if op.regions)]
        if tensors := [carried for op in owners for carried in carrying.facts.tensors(op)]:
            for block in blocks:
                carrying.facts.timeline(block)
            _Carrier(carrying, Spaces(routine), is_enabled).run(tensors)
    carrying.finish()
    return carrying


class _Carrier:
    """Decides about the carried tensors of a function, outer ones first, then rewrites them."""

    def __init__(self, carrying: Carrying, spaces: Spaces, is_enabled: bool):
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
        self.marks: dict[CarriedTensor, dict[str, Attribute]] = {}

    def run(self, tensors: list[CarriedTensor]) -> None:
        for carried in tensors:
            self.marks[carried] = {}
            kind, why = (
                self._decide(carried) if is_tensor(carried.argument) else ("alternates", None)
            )
            self._report(carried, kind, why)
        states = [carried for carried in tensors if carried.result is None]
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
        if carried in self.inner:
            return _kind_of(self.inner[carried].changes), None
        is_state = carried.result is None
        is_free = self.is_enabled and self.spaces.of(carried.argument) == DEFAULT_SPACE
        refusal = self._find_plan(carried) if is_free else None
        for phase in carried.phases:
            self.carrying.refusals[phase.argument] = refusal or Refusal(
                Cause.FROM_EARLIER_TRIP, phase.argument
            )
        if carried in self.plans:
            return _kind_of(self.plans[carried].changes), None
        if (updates := updates_of(carried, self.facts)) is not None:
            conflict = conflict_of(updates, self.facts)
            # To overwrite all of a state, a step would first have to save all of it.
            is_whole = is_state and any(is_structured(use.operation) for use in updates)
            if not (conflict or is_whole):
                self.marks[carried] = {WRITABLE: BoolAttr.from_bool(True), OVERWRITTEN: UnitAttr()}
                return "updated" if updates else "unchanged", None
            refusal = refusal or conflict
        if is_free and not is_state and can_swap(carried, self.facts):
            self.swaps.append(carried)
        is_moved = any(
            phase.next is not phase.argument and not _is_new(phase.next) for phase in carried.phases
        )
        if is_moved:
            return "copied", refusal or Refusal(Cause.LIES_ELSEWHERE, carried.phases[-1].next)
        return "alternates", refusal

    def _find_plan(self, carried: CarriedTensor) -> Refusal | None:
        refusal, plans = None, []
        for axis in range(len(shape_of(carried.argument))):
            planner = WindowPlanner(self.facts, axis, self.taken)
            plans += filter(None, [planner.best_plan(carried)])
            refusal = refusal or planner.refusal
        if not plans:
            return refusal
        plan = self.plans[carried] = max(plans, key=lambda each: bool(each.changes & _GROWS))
        for step in all_steps(plan.paths):
            self.taken.add(step.result)
            if isinstance(step, LoopStep):
                self.inner[step.plan.carried] = step.plan
        return None

    def _report(self, carried: CarriedTensor, kind: Kind, why: Refusal | None) -> None:
        argument, plan = carried.argument, self.plans.get(carried) or self.inner.get(carried)
        name, position = argument_attribute(argument, DECLARED_NAME), position_of(carried.owner)
        subject = f"state {name.data if isinstance(name, StringAttr) else f'in{argument.index}'}"
        if carried.result:
            subject = f"value {carried.result.index}"
        type = spelled(argument) if is_tensor(argument) else str(argument.type)
        axis, reason = plan.axis if plan else None, why and str(why)
        self.carrying.outcomes.append(
            Carried(name_of(carried.owner), position, subject, type, kind, axis, reason)
        )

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
    if Change.OVERWRITES in changes:
        return "updated"
    if changes & _GROWS:
        return "slides" if changes & _DROPS else "grows"
    return "shrinks" if changes else "unchanged"


def _is_new(value: SSAValue) -> bool:
    """Whether it is computed, and no view of an argument or a constant."""
    while view := producer(value, *VIEWS):
        value = view.operands[0]
    return isinstance(value, OpResult) and name_of(value.op) != "arith.constant"
