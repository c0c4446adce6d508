"""Counts the bytes that a step of a stream writes to keep each state."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue, Use

from ....core.explanation import StateMove
from ....core.polynomial import Poly
from ....dialect.analysis.extents import Extents
from ....dialect.analysis.op_table import BRANCHES, LOOPS, UPDATES
from ....dialect.analysis.regions import blocks_of, loop_bounds, yielded
from ....dialect.analysis.values import is_tensor, name_of, producer
from ..report.sizes import Sizes
from .facts import FunctionFacts
from .in_place import updates_in
from .planning import BranchStep, JoinStep, UpdateStep, WindowPlan, all_steps

_ADDED = "they are added to it"
_OVERWRITTEN = "they replace a part of it, which is saved first in case the step fails"
_REPLACED = "they are all of its next value"


class StateWrite(NamedTuple):
    """An op writes this many elements. The count is in the terms of the function as it was."""

    op: Operation
    elements: Poly
    reason: str


def writes_of_window(plan: WindowPlan, facts: FunctionFacts) -> list[StateWrite]:
    found, extents = [], facts.extents
    for step in all_steps(plan.paths):
        op = step.result.op
        if isinstance(step, JoinStep):
            shape = extents.shape(step.result)
            shape[plan.axis] -= Poly.sum(
                extents.extent(op.operands[i], plan.axis) for i in step.resident
            )
            found.append(
                StateWrite(op, extents.product(shape), _OVERWRITTEN if step.overwrites else _ADDED)
            )
        elif isinstance(step, UpdateStep):
            found += writes_of_updates(updates_in(Use(op, step.operand), facts) or [], extents)
        elif isinstance(step, BranchStep):
            for block, arm in zip(blocks_of(op), step.arms, strict=True):
                found += [] if arm else [_whole(yielded(block)[step.result.index], block, extents)]
    return found


def writes_of_updates(updates: list[Use], extents: Extents) -> list[StateWrite]:
    found = []
    for op, old in ((use.operation, use.operation.operands[use.index]) for use in updates):
        if name_of(op) not in LOOPS:
            new = op.operands[0] if name_of(op) in UPDATES else old
            found.append(StateWrite(op, _elements(new, extents), _OVERWRITTEN))
    return found


def writes_of_new_value(
    value: SSAValue, old: SSAValue, block: Block, extents: Extents
) -> list[StateWrite]:
    """The writes of a next value that `block` hands on. An arm that hands on `old` has none."""
    while cast := producer(value, "tensor.cast"):
        value = cast.operands[0]
    if not (branch := producer(value, *BRANCHES)):
        return [] if value is old else [_whole(value, block, extents)]
    i = list[SSAValue](branch.results).index(value)
    found = (writes_of_new_value(yielded(arm)[i], old, arm, extents) for arm in blocks_of(branch))
    return [each for writes in found for each in writes]


def _whole(value: SSAValue, block: Block, extents: Extents) -> StateWrite:
    assert block.last_op is not None
    return StateWrite(block.last_op, _elements(value, extents), _REPLACED)


def _elements(value: SSAValue, extents: Extents) -> Poly:
    return extents.product(extents.shape(value) if is_tensor(value) else [])


def as_move(write: StateWrite, item_bytes: int, sizes: Sizes) -> StateMove:
    """It counts every trip of a loop around the op, if their number follows from the extents."""
    count, extents, when, op = write.elements, sizes.extents, "", write.op
    while (op := op.parent_op()) and op is not sizes.function:
        bounds = [list(map(extents.integer, each)) for each in loop_bounds(op)]
        trips = bounds[0][1] - bounds[0][0] if len(bounds) == 1 and bounds[0][2] == 1 else None
        if name_of(op) in BRANCHES:
            when = when or "if a branch is taken"
        elif when or trips is None or sizes.formula(trips) is None:
            when = "in each trip of a loop that writes"
        else:
            count = extents.product([count, trips])
    formula = sizes.formula(count * item_bytes)
    size = formula and formula.constant
    return StateMove("writes", size, write.reason, when, formula if size is None else None)
