"""Two buffers for a carried tensor that each trip makes anew: it reads one and writes the other."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, OpResult, SSAValue

from ....dialect.analysis.op_table import VIEWS
from ....dialect.analysis.values import element_of, is_writable, producer, shape_of
from ....dialect.contents import contents_of, is_blank, is_bound
from ..place.decision import is_movable
from ..place.lifetimes import buffer_of
from ..views import View, storage_type
from .carrying import Carrying
from .facts import FunctionFacts
from .tensors import CarriedTensor


def can_swap(carried: CarriedTensor, facts: FunctionFacts) -> bool:
    """Whether it keeps its shape, and two buffers would save allocations but add no copy."""
    shape, phases = facts.extents.shape(carried.start), carried.phases
    values = [value for phase in phases for value in (phase.argument, phase.next)]
    is_steady = all(facts.extents.shape(value) == shape for value in values)
    is_made = all(
        phase.next is phase.argument or is_movable(phase.next, phase.block) for phase in phases
    )
    return is_steady and is_made and _starts_free(carried)


def leaves_its_buffer(carried: CarriedTensor) -> bool:
    """Whether it starts in a buffer that the program gives, or is an update of another one.

    Two more buffers then cost a copy or an allocation that one-shot bufferization does not make.
    """
    for phase in carried.phases:
        if (home := buffer_of(phase.next)) in phase.block.args and home is not phase.argument:
            return True
    return is_bound(carried.start)


def _starts_free(carried: CarriedTensor) -> bool:
    """Whether the first value can be made in a buffer, or would be copied anyway."""
    start, block = carried.start, carried.owner.parent
    if contents_of(start) or is_blank(start) or (block and is_movable(start, block)):
        return True
    while view := producer(start, *VIEWS):
        start = view.operands[0]
    if isinstance(start, BlockArgument):
        return isinstance(start.block.parent_op(), FuncOp) and not is_writable(start)
    return producer(start, "arith.constant") is not None


def write_swap(carried: CarriedTensor, carrying: Carrying) -> None:
    loop, start = carried.owner, carried.start
    assert carried.result and carried.entrance is not None
    sizes, order = carrying.facts.extents.shape(start), range(len(shape_of(start)))
    type = storage_type(element_of(start), shape_of(start), order)
    emit = carrying.timeline_around(loop).earliest(sizes, [], loop.location)
    first, second = (View.allocate_as(type, sizes, order, emit) for _ in range(2))
    carrying.deliver(start, first, loop)
    carrying.rewiring.hand_over(loop, carried.entrance, [first.buffer, second.buffer])

    def receive(old: SSAValue) -> list[SSAValue]:
        buffers, emit = carrying.rewiring.receive(old, [type, type])
        is_over = isinstance(old, OpResult)
        carrying.rewiring.stand_ins[old] = View(buffers[0]).as_tensor(old.type, emit, is_over)
        return buffers

    for phase in carried.phases:
        buffers, end = receive(phase.argument), phase.block.last_op
        assert end is not None
        if phase.next is not phase.argument:
            buffers.reverse()
            carrying.deliver(phase.next, View(buffers[0]), end)
        carrying.rewiring.hand_over(end, phase.exit, buffers)
        carrying.protect(phase.block, [phase.argument])
    receive(carried.result)
