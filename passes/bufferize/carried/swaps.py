"""Two buffers for a carried tensor that each trip makes anew: it reads one and writes the other."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, OpResult, SSAValue

from ....dialect.analysis.op_table import VIEWS
from ....dialect.analysis.values import element_of, is_writable, producer, shape_of
from ....dialect.contents import contents_of, is_blank
from ..place.decision import is_movable
from ..views import View, storage_type
from .circuits import Circuit
from .survey import Survey
from .work import Work


def can_swap(circuit: Circuit, survey: Survey) -> bool:
    """Whether it keeps its shape, and two buffers would save allocations but add no copy."""
    shape, legs = survey.extents.shape(circuit.start), circuit.legs
    values = [value for leg in legs for value in (leg.argument, leg.next)]
    is_steady = all(survey.extents.shape(value) == shape for value in values)
    is_made = all(leg.next is leg.argument or is_movable(leg.next, leg.block) for leg in legs)
    return is_steady and is_made and _starts_free(circuit)


def _starts_free(circuit: Circuit) -> bool:
    """Whether the first value can be made in a buffer, or would be copied anyway."""
    start, block = circuit.start, circuit.owner.parent
    if contents_of(start) or is_blank(start) or (block and is_movable(start, block)):
        return True
    while view := producer(start, *VIEWS):
        start = view.operands[0]
    if isinstance(start, BlockArgument):
        return isinstance(start.block.parent_op(), FuncOp) and not is_writable(start)
    return producer(start, "arith.constant") is not None


def write_swap(circuit: Circuit, work: Work) -> None:
    loop, start = circuit.owner, circuit.start
    assert circuit.result and circuit.entrance is not None
    sizes, order = work.survey.extents.shape(start), range(len(shape_of(start)))
    type = storage_type(element_of(start), shape_of(start), order)
    emit = work.timeline_around(loop).earliest(sizes, [], loop.location)
    first, second = (View.allocate_as(type, sizes, order, emit) for _ in range(2))
    work.deliver(start, first, loop)
    work.rewiring.hand_over(loop, circuit.entrance, [first.buffer, second.buffer])

    def receive(old: SSAValue) -> list[SSAValue]:
        buffers, emit = work.rewiring.receive(old, [type, type])
        is_over = isinstance(old, OpResult)
        work.rewiring.stand_ins[old] = View(buffers[0]).as_tensor(old.type, emit, is_over)
        return buffers

    for leg in circuit.legs:
        buffers, end = receive(leg.argument), leg.block.last_op
        assert end is not None
        if leg.next is not leg.argument:
            buffers.reverse()
            work.deliver(leg.next, View(buffers[0]), end)
        work.rewiring.hand_over(end, leg.exit, buffers)
        work.protect(leg.block, [leg.argument])
    receive(circuit.result)
