"""Tells an explanation how each carried tensor is kept, and what that costs a stream."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects.builtin import DictionaryAttr, IntegerAttr, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, SSAValue

from ....core.diagnostics import position_of
from ....core.dtypes import element_bytes
from ....core.explanation import Carried, Kind
from ....dialect.analysis.values import argument_attribute, element_of, is_tensor, name_of
from ....dialect.attribute_names import DECLARED_NAME, PART, STATE
from ..report.reasons import Refusal
from ..report.report import spelled
from ..report.sizes import Sizes, declared_place
from .carrying import Carrying
from .facts import FunctionFacts
from .in_place import updates_of
from .planning import WindowPlan
from .tensors import CarriedTensor
from .writes import StateWrite, as_move, writes_of_new_value, writes_of_updates, writes_of_window

_NOT_IN_PLACE = ("alternates", "copied")


def describe(
    decisions: Mapping[CarriedTensor, tuple[Kind, Refusal | None]],
    plans: Mapping[CarriedTensor, WindowPlan],
    carrying: Carrying,
) -> None:
    """Adds the outcomes of one function to `carrying`. Call it before anything is rewritten."""
    states, loops = _StateOutcomes(carrying), []
    for carried, (kind, why) in decisions.items():
        owner, plan = carried.owner, plans.get(carried)
        name = f"value {carried.result.index}" if carried.result else _name(carried.argument)
        described = _spelled(carried.argument), kind, plan and plan.axis, why and str(why)
        outcome = Carried(name_of(owner), position_of(owner), name, *described)
        if carried.result:
            loops.append(outcome)
        else:
            states.add(carried, outcome, _writes(carried, kind, plan, carrying.facts))
    carrying.outcomes += [*(each for own in states.by_number.values() for each in own), *loops]
    carrying.steps += states.sizes.formulas.steps if states.sizes else []


class _StateOutcomes:
    """The parts of a state that fare alike share one outcome, under the name of the whole."""

    def __init__(self, carrying: Carrying):
        self.carrying = carrying
        self.sizes: Sizes | None = None
        self.by_number: dict[int, list[Carried]] = {}

    def add(self, carried: CarriedTensor, outcome: Carried, writes: list[StateWrite]) -> None:
        argument, number = carried.argument, argument_attribute(carried.argument, STATE)
        assert isinstance(carried.owner, FuncOp) and isinstance(number, IntegerAttr)
        self.sizes = self.sizes or Sizes(carried.owner, self.carrying.facts.extents, "state_")
        if isinstance(part := argument_attribute(argument, PART), DictionaryAttr):
            outcome = self._shared(outcome, *declared_place(part))
            outcome.parts.append(spelled(argument))
        else:
            self.by_number[number.value.data] = [outcome]
        item = element_bytes(element_of(argument) if is_tensor(argument) else argument.type)
        moves = [as_move(each, item, self.sizes) for each in writes]
        outcome.moves = [*(outcome.moves or ()), *moves]
        if outcome.kind not in _NOT_IN_PLACE:
            self.carrying.in_place[number.value.data] = outcome

    def _shared(self, own: Carried, whole: int, axes: list[int]) -> Carried:
        known = self.by_number[whole]
        own.name, own.type = known[0].name, known[0].type
        own.axis = None if own.axis is None else axes[own.axis]
        # The declared state itself only passes through.
        known[:] = [each for each in known if each.parts]
        for each in known:
            if (each.kind, each.axis, each.reason) == (own.kind, own.axis, own.reason):
                return each
        known.append(own)
        return own


def _writes(
    state: CarriedTensor, kind: Kind, plan: WindowPlan | None, facts: FunctionFacts
) -> list[StateWrite]:
    (phase,) = state.phases
    if plan:
        return writes_of_window(plan, facts)
    if kind not in _NOT_IN_PLACE:
        return writes_of_updates(updates_of(state, facts) or [], facts.extents)
    return writes_of_new_value(phase.next, phase.argument, phase.block, facts.extents)


def _name(argument: BlockArgument) -> str:
    name = argument_attribute(argument, DECLARED_NAME)
    return f"state {name.data if isinstance(name, StringAttr) else f'in{argument.index}'}"


def _spelled(value: SSAValue) -> str:
    return spelled(value) if is_tensor(value) else str(value.type)
