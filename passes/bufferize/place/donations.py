"""Computes results in the arguments that JAX's `donate_argnums` gives away."""

from __future__ import annotations

from xdsl.dialects.builtin import ArrayAttr, BoolAttr, DictionaryAttr, IntegerAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import BlockArgument, OpResult, SSAValue

from ....dialect.analysis.extents import Extents
from ....dialect.analysis.values import (
    argument_attribute,
    destination_positions,
    destinations,
    is_structured,
    is_tensor,
    is_writable,
)
from ....dialect.attribute_names import STATE, WRITABLE
from ....dialect.contents import is_bound
from ..report.conflicts import certain_conflict
from .lifetimes import reads_destination

_FOR_RESULT, _FOR_ANY = "tf.aliasing_output", "jax.buffer_donor"


def use_donations(function: FuncOp) -> None:
    """A donated argument becomes writable, and the destination that its result starts from."""
    end, extents = function.body.blocks[0].last_op, Extents()
    if not isinstance(end, ReturnOp) or not function.arg_attrs:
        return
    donors = {each: found for each in function.args if (found := _recipients(each, end))}
    function.arg_attrs = ArrayAttr(
        DictionaryAttr({WRITABLE: BoolAttr.from_bool(True), **marks.data})
        if argument in donors
        else marks
        for argument, marks in zip(function.args, function.arg_attrs, strict=True)
    )
    for argument in sorted(filter(is_writable, donors), key=lambda each: len(donors[each])):
        for result in donors[argument]:
            if _start_from(argument, result, extents):
                break


def _recipients(argument: BlockArgument, end: ReturnOp) -> list[SSAValue]:
    if not is_tensor(argument) or argument_attribute(argument, STATE) is not None:
        return []
    named, is_free = (argument_attribute(argument, key) for key in (_FOR_RESULT, _FOR_ANY))
    if isinstance(named, IntegerAttr):
        return [each for i, each in enumerate(end.operands) if i == named.value.data]
    return list(end.operands) if isinstance(is_free, IntegerAttr) and is_free.value.data else []


def _start_from(argument: BlockArgument, result: SSAValue, extents: Extents) -> bool:
    """Changes only a destination that is not read, so that a conflict costs no copy."""
    if result.type != argument.type or extents.shape(result) != extents.shape(argument):
        return False
    while isinstance(result, OpResult) and (tied := destinations(op := result.op)):
        start = tied[result.index]
        if not reads_destination(op, result.index):
            if not is_structured(op) or is_bound(start) or certain_conflict(argument, op, set()):
                return start is argument
            op.operands[destination_positions(op)[result.index]] = argument
            return True
        if not start.has_one_use():
            break
        result = start
    return result is argument
