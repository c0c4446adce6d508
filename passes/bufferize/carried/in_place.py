"""Finds whether one-shot bufferization updates a carried tensor where it lies."""

from __future__ import annotations

from xdsl.ir import OpResult, SSAValue, Use

from ....core.polynomial import ONE
from ....dialect.analysis.boxes import Box
from ....dialect.analysis.op_table import BRANCHES, RESHAPES
from ....dialect.analysis.regions import blocks_of, yielded
from ....dialect.analysis.values import (
    destination_positions,
    indexing_maps,
    is_structured,
    name_of,
    shape_of,
    through_reshapes,
)
from ..place.lifetimes import writes_each_element_once
from .facts import FunctionFacts
from .overwrites import Overwrite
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


def overwrite_by(update: Use, facts: FunctionFacts) -> Overwrite:
    """What an op does to the old value that it takes as this operand."""
    op, old = update.operation, update.operation.operands[update.index]
    own = frozenset(i for i, x in enumerate(op.operands) if x is old and _is_harmless(i, update))
    return Overwrite(op, [old], own, _written_boxes(update, facts))


def updates_in(update: Use, facts: FunctionFacts) -> list[Use] | None:
    """The update itself, or those in its body if it is a loop. None if they are not in place."""
    for inner in facts.tensors(update.operation):
        if inner.entrance == update.index:
            return updates_of(inner, facts)
    return [update]


def _written_boxes(update: Use, facts: FunctionFacts) -> list[Box] | None:
    if name_of(update.operation) not in ("scf.for", "tensor.insert", "tensor.insert_slice"):
        return None
    whole, boxes, extents = update.operation.operands[update.index], [], facts.extents
    for use in updates_in(update, facts) or [update]:
        op, name = use.operation, name_of(use.operation)
        if len(through_reshapes(op.operands[use.index])) > 1 and use is not update:
            return None
        if name == "tensor.insert_slice":
            boxes.append(extents.box(op))
        elif name == "tensor.insert":
            indices = list(map(extents.integer, op.operands[2:]))
            boxes.append(Box.dense(indices, [ONE] * len(shape_of(whole))))
        elif name != "scf.for":
            return None
    return boxes


def _is_harmless(operand: int, update: Use) -> bool:
    """Whether it is the update, or reads just the element that the op is about to write."""
    op = update.operation
    if operand == update.index:
        return True
    maps = indexing_maps(op) if is_structured(op) else None
    result = list(destination_positions(op)).index(update.index) if maps else 0
    return bool(
        maps and maps[operand] == maps[update.index] and writes_each_element_once(op, result)
    )
