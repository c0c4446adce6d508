"""Runs chains of layers a few rows at a time, so that the tensors between them are never whole."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from ....core.diagnostics import Error
from ....dialect.analysis.extents import Extents
from ....dialect.analysis.functions import functions
from ....dialect.analysis.values import (
    argument_attribute,
    element_of,
    erase_unused,
    is_tensor,
    shape_of,
    spelling,
    walk,
)
from ....dialect.attribute_names import STATE
from ....dialect.contents import contents_of
from ....dialect.ops import ConcatOp
from ...checks.insert_checks import InsertChecksPass
from .chains import Chain, ChainFinder
from .choice import best, longest
from .costs import FREE_WORK, MOST_WORK, MOST_WORK_IF_DYNAMIC
from .liveness import Liveness
from .moving import delayed_order, reorder, repeat_weights
from .reach import window_dimension
from .strips import run_in_strips


@dataclass(frozen=True)
class RowsAtATimePass(ModulePass):
    """Turns chains of convolutions and poolings into loops over strips of rows.

    A chain may also hold elementwise ops, residual sums, pads, slices, upsampling by a whole
    factor, and concats and splits along other axes. Only its inputs and its last result are ever
    whole. The rows that two strips both need are computed by both.

    It chooses the chains and the heights that lower the peak of memory most, for next to no extra
    work, and changes nothing unless that saves a fifth of the peak and 1 MiB. With `limit=BYTES`
    it spends as much work as its model of memory needs to stay below that. `rows=N` takes every
    chain instead, in strips of N rows of its last result. docs/memory.md has the details.

    A function with a state or a `concat inplace` is left alone. So is one with 8-bit tensors,
    unless an option is given.

    On its own it first inserts the run-time checks. The pipelines set `standalone=false`.
    """

    name = "abut-rows-at-a-time"
    limit: int = 0
    rows: int = 0
    standalone: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if min(self.rows, self.limit) < 0:
            raise Error(f"the options of {self.name} must not be negative")
        if self.standalone:
            InsertChecksPass().apply(ctx, op)
        for function in filter(self._may_change, functions(op)):
            block, extents = function.body.block, Extents()
            model = Liveness(list(block.ops), extents)
            if (order := delayed_order(model)) != model.ops:
                model = Liveness(order, extents)
            if chains := self._chains(ChainFinder(model), function):
                reorder(block, order)
                for chain in chains:
                    run_in_strips(chain)
                repeat_weights(block)
                erase_unused(function)

    def _chains(self, finder: ChainFinder, function: FuncOp) -> list[Chain]:
        if self.rows:
            return longest(finder, self.rows)
        if self.limit and any(DYNAMIC in shape_of(x) for x in function.args if is_tensor(x)):
            return best(finder, FREE_WORK, 1, MOST_WORK_IF_DYNAMIC)
        return best(finder, FREE_WORK, self.limit, MOST_WORK)

    def _may_change(self, function: FuncOp) -> bool:
        if len(function.body.blocks) != 1:
            return False
        if any(argument_attribute(each, STATE) is not None for each in function.args):
            return False
        ops = list(function.body.block.ops)
        if all(window_dimension(op) is None for op in ops):
            return False
        # Kernels keep quantized tensors narrow, which they cannot do across a loop.
        tensors = (x for op in ops for x in op.results if is_tensor(x) and not contents_of(x))
        elements = {spelling(element_of(x)) for x in tensors}
        if "i8" in elements and not (self.limit or self.rows):
            return False
        return not any(isinstance(op, ConcatOp) and op.inplace is not None for op in walk(function))
