"""Moves ops to where they let chains form, and to where kernels can take them in."""

from __future__ import annotations

from collections import defaultdict
from functools import cache

from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialect.analysis.op_table import VIEWS
from ....dialect.analysis.values import is_structured, is_tensor, name_of
from ....dialect.attribute_names import STRIPS
from .costs import DELAYED_GROWTH
from .liveness import Liveness
from .reach import is_repeatable, readers, reduces


def delayed_order(model: Liveness) -> list[Operation]:
    """The ops, with elementwise steps just before the one convolution that they lead to."""
    anchors: dict[Operation, Operation] = {}
    groups: dict[Operation, list[Operation]] = defaultdict(list)
    for op in reversed(model.ops):
        found = {anchors.get(each, each) for each in readers(op)} if op in model.light else set()
        if len(found) == 1 and (anchor := found.pop()) in model.steps and reduces(anchor):
            anchors[op] = anchor
            groups[anchor].insert(0, op)
    for anchor, group in list(groups.items()):
        made = {owner for op in group for owner in op.results}
        read = {owner for op in group for value in op.operands for owner in model.storage[value]}
        kept = read - made - model.live_after[anchor]
        spared = made & model.live_at[anchor]
        if model.bytes_of(kept) > DELAYED_GROWTH * model.bytes_of(spared):
            del groups[anchor]
    staying = (op for op in model.ops if anchors.get(op) not in groups)
    return [each for op in staying for each in (*groups.get(op, ()), op)]


def reorder(block: Block, order: list[Operation]) -> None:
    for op in order:
        block.add_op(block.detach_op(op))


def repeat_weights(block: Block) -> None:
    """Computes what comes from constants alone on its reader's side of each loop over strips.

    A kernel folds or widens only the weights that are made in its own straight run of ops.
    """

    @cache
    def is_weight(value: SSAValue) -> bool:
        if not isinstance(value, OpResult) or value.op.parent is not block:
            return False
        op = value.op
        is_cheap = is_structured(op) and not reduces(op) and is_repeatable(op)
        if is_cheap or name_of(op) in VIEWS:
            return all(is_weight(each) for each in op.operands if is_tensor(each))
        return name_of(op) in ("arith.constant", "tensor.empty")

    def localize(op: Operation) -> None:
        for i, value in enumerate(op.operands):
            if is_tensor(value) and value in earlier and is_weight(value):
                maker = value.owner
                assert isinstance(maker, Operation) and isinstance(value, OpResult)
                if maker not in copies and name_of(maker) != "arith.constant":
                    Rewriter.insert_op(
                        copies.setdefault(maker, maker.clone()), InsertPoint.before(op)
                    )
                    localize(copies[maker])
                op.operands[i] = copies.get(maker, maker).results[value.index]

    earlier: set[SSAValue] = set()
    recent: set[SSAValue] = set()
    copies: dict[Operation, Operation] = {}
    for op in list(block.ops):
        if STRIPS in op.attributes:
            earlier |= recent
            copies.clear()
            for inner in list(op.regions[0].block.ops):
                localize(inner)
            copies.clear()
        else:
            localize(op)
        recent.update(filter(is_weight, op.results))
