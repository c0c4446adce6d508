"""Finds whether one-shot bufferization updates a carried tensor where it lies."""

from __future__ import annotations

from xdsl.ir import Block, OpResult, SSAValue, Use

from ....dialect.analysis.op_table import BRANCHES, RESHAPES
from ....dialect.analysis.regions import blocks_of, yielded
from ....dialect.analysis.values import destination_positions, indexing_maps, is_structured, name_of
from ..place.lifetimes import writes_each_element_once
from ..report.reasons import Cause, Refusal
from .facts import FunctionFacts
from .tensors import CarriedTensor


def updates_of(carried: CarriedTensor, facts: FunctionFacts) -> list[Use] | None:
    """The operands through which the old value becomes the next, or None if it does not."""
    chains = [_chain(phase.next, phase.argument, facts) for phase in carried.phases]
    return None if None in chains else [use for chain in chains for use in chain or ()]


def _chain(value: SSAValue, source: SSAValue, facts: FunctionFacts) -> list[Use] | None:
    uses: list[Use] = []
    while value is not source:
        if not isinstance(value, OpResult):
            return None
        op = value.op
        if name_of(op) in BRANCHES:
            arms = [_chain(yielded(arm)[value.index], source, facts) for arm in blocks_of(op)]
            found = [use for arm in arms for use in arm or ()]
            is_kept = found or None not in arms
            return uses + found if is_kept else None
        if inner := facts.carried_to(value):
            if (found := updates_of(inner, facts)) is None or inner.entrance is None:
                return None
            uses, operand = uses + found, inner.entrance
        elif name_of(op) in RESHAPES:
            value = op.operands[0]
            continue
        elif positions := destination_positions(op):
            operand = positions[value.index]
        else:
            return None
        uses.append(Use(op, operand))
        value = op.operands[operand]
    return uses


def conflict_of(updates: list[Use], facts: FunctionFacts) -> Refusal | None:
    """A reader of an old value that comes too late for an update to overwrite it."""
    for update in updates:
        op, old = update.operation, update.operation.operands[update.index]
        block = old.owner if isinstance(old.owner, Block) else old.owner.parent
        assert block is not None
        timeline = facts.timeline(block)
        for use in old.uses:
            user = use.operation
            if name_of(user) == "tensor.dim" or _is_harmless(use, update):
                continue
            if user is op or timeline.time(user) > timeline.time(op):
                return Refusal(Cause.OLD_VALUE_NEEDED, user)
    return None


def _is_harmless(use: Use, update: Use) -> bool:
    """Whether it is the update, or the same op reads just the element that it is about to write."""
    if (op := use.operation) is not update.operation:
        return False
    if use.index == update.index:
        return True
    maps = indexing_maps(op) if is_structured(op) else None
    result = list(destination_positions(op)).index(update.index) if maps else 0
    return bool(
        maps and maps[use.index] == maps[update.index] and writes_each_element_once(op, result)
    )
