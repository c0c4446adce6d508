"""Lets a call write a slot, if its callee leaves its results in arguments that take strides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    MemRefType,
    ModuleOp,
    UnitAttr,
)
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter

from ....bridge.mlir import ir
from ....core.polynomial import Poly
from ....dialect.analysis.functions import Symbols, is_private, modules
from ....dialect.analysis.op_table import INSPECTIONS
from ....dialect.analysis.values import (
    argument_attribute,
    destinations,
    element_of,
    is_tensor,
    is_writable,
    name_of,
    shape_of,
)
from ....dialect.attribute_names import DESTINATIONS, OVERWRITES
from ....dialect.contents import is_bound
from ....dialect.emitter import Emitter, integer_array
from ..boundary import LAYOUT
from ..views import View, contiguous_strides, strided
from .lifetimes import destination_index, reads_destination

BUFFER_TYPES = "abut.buffer_types"
"""On a call that declares destinations: the memref type that the callee takes for each."""


def declare_destinations(module: ModuleOp) -> None:
    """Such a callee takes memrefs and returns nothing, and its calls declare their destinations.

    One-shot would copy each result in the callee, since a result cannot be strided.
    """
    for symbols in map(Symbols, modules(module)):
        for name, function in symbols.defined.items():
            if not (is_private(function) and symbols.is_only_called(name)):
                continue
            if not (starts := _starts_of_results(function)):
                continue
            types = [type for start in starts if (type := _strided_type(start))]
            calls, positions = symbols.calls_of(name), [start.index for start in starts]
            given = (call.operands[i] for call in calls for i in positions)
            if len(types) < len(starts) or any(map(is_bound, given)):
                continue
            marks = {DESTINATIONS: integer_array(positions), BUFFER_TYPES: ArrayAttr(types)}
            overwrites = {} if any(map(_is_read, starts)) else {OVERWRITES: UnitAttr()}
            for call in calls:
                call.attributes.update(marks | overwrites)
            _take_buffers(function, starts, types)


def fits_callee(result: OpResult, strides: Sequence[Poly], space: object) -> bool:
    """Whether the op that gives `result` can be given such a destination. Any offset will do."""
    if not isinstance(types := result.op.attributes.get(BUFFER_TYPES), ArrayAttr):
        return True
    type = cast(MemRefType, types.data[result.index])
    pairs = zip(type.get_strides() or (), strides, strict=True)
    return type.memory_space == space and all(said in (None, own.constant) for said, own in pairs)


def _starts_of_results(function: FuncOp) -> list[BlockArgument]:
    """The writable argument that each result is an update of; empty unless each has its own."""
    end, starts = function.body.blocks[0].last_op, []
    for value in end.operands if isinstance(end, ReturnOp) else ():
        while isinstance(value, OpResult) and (tied := destinations(value.op)):
            value = tied[value.index]
        is_argument = isinstance(value, BlockArgument) and is_tensor(value) and is_writable(value)
        if not is_argument or value in starts:
            return []
        starts.append(value)
    return starts


def _strided_type(argument: BlockArgument) -> MemRefType | None:
    """The argument's buffer, if that may start anywhere and may also be contiguous."""
    if (layout := argument_attribute(argument, LAYOUT)) is None:
        return None
    shape = shape_of(argument)
    extents = "".join("?x" if extent == DYNAMIC else f"{extent}x" for extent in shape)
    try:
        # Upstream also finds the strides of an affine map.
        strides, offset = ir.Type.parse(f"memref<{extents}i8, {layout}>").get_strides_and_offset()
    except (RuntimeError, ir.MLIRError):
        return None
    pairs = zip(strides, contiguous_strides(shape), strict=True)
    if offset != DYNAMIC or any(said not in (DYNAMIC, own) for said, own in pairs):
        return None
    return MemRefType(element_of(argument), shape, strided(strides, DYNAMIC))


def _is_read(start: SSAValue) -> bool:
    uses = (use for use in start.uses if name_of(use.operation) not in INSPECTIONS)
    tied = ((use.operation, destination_index(use)) for use in uses)
    return any(i is None or reads_destination(op, i) for op, i in tied)


def _take_buffers(function: FuncOp, starts: list[BlockArgument], types: list[MemRefType]) -> None:
    block, marks = function.body.blocks[0], list(function.arg_attrs or ())
    end = cast(Operation, block.last_op)
    for start, type, result in zip(starts, types, list(end.operands), strict=True):
        own = marks[start.index].data.items()
        marks[start.index] = DictionaryAttr({k: v for k, v in own if "bufferization." not in k})
        view = View(block.insert_arg(type, start.index, start.location))
        view.receive(result, Emitter.before(end))
        first = Emitter.before(cast(Operation, block.first_op))
        start.replace_all_uses_with(view.as_tensor(start.type, first, writable=True))
        block.erase_arg(start)
    Rewriter.replace_op(end, Emitter(None, end.location).insert(ReturnOp()))
    function.function_type = FunctionType.from_lists(block.arg_types, [])
    function.arg_attrs, function.res_attrs = ArrayAttr(marks), None
