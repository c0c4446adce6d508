"""Placement for a whole module: prepare, decide, rewrite."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.bufferization import ToTensorOp
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import UNKNOWN_LOC, ModuleOp, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ....core.diagnostics import Error
from ....dialect.analysis.extents import Extents
from ....dialect.analysis.functions import callees, routines
from ....dialect.analysis.op_table import ALLOCATIONS
from ....dialect.analysis.regions import tensor_blocks
from ....dialect.analysis.values import (
    destination_positions,
    destinations,
    erase_unused,
    is_structured,
    is_tensor,
    is_writable,
    name_of,
    producer,
    shape_of,
    walk,
)
from ....dialect.contents import contents_of
from ....dialect.emitter import Emitter
from ....dialect.like_ops import CreationOp
from ....dialect.ops import SplitOp
from ...legalize.lower_to_linalg import lower, remake
from ..boundary import buffer_type, open_destinations
from ..carried.carrier import carry
from ..carried.carrying import Carrying
from ..one_shot.safeguards import keep_missed_elements, separate_results, switch_by_ifs
from ..report.reasons import Cause
from ..report.report import Report
from ..report.sizes import Sizes
from ..views import read_buffer
from .decision import Plan, Setting, decide
from .rewrite import BlockRewriter, Progress
from .schedule import hoist_scalars
from .sharing import cut_producers, nest_shared_runs
from .spaces import Spaces
from .updates import leave_views_alone, read_destinations_as_inputs

_FEW_READERS = 8

Plans = list[tuple[Block, Plan, Setting]]


def prepare(module: ModuleOp) -> None:
    """Rewrites on tensors that let more be placed."""
    called = callees(module)
    for routine in routines(module):
        if isinstance(routine, FuncOp):
            # In a loop, an update in place is what saves a buffer for each iteration.
            read_destinations_as_inputs(routine.body.blocks[0])
            leave_views_alone(routine.body.blocks[0])
            if routine.sym_name.data not in called:
                open_destinations(routine)
        for block in tensor_blocks(routine):
            nest_shared_runs(block)
            cut_producers(block)
        erase_unused(routine)
        hoist_scalars(routine)


def plan_blocks(
    module: ModuleOp, extents: Extents, carrying: Carrying, place: bool = True
) -> Plans:
    """Outer blocks come first."""
    called, plans = callees(module), {}
    for routine in routines(module):
        is_called = not isinstance(routine, FuncOp) or routine.sym_name.data in called
        setting = Setting(
            extents, Spaces(routine), is_called, carrying.homes, carrying.refusals, place
        )
        for block in tensor_blocks(routine):
            outer = plans.get(block.parent_block())
            plans[block] = block, decide(block, setting, outer and outer[1]), setting
    return list(plans.values())


def place_tensors(module: ModuleOp, place: bool) -> Report:
    carrying, extents, found = carry(module, place), Extents(), routines(module)
    only = found[0] if len(found) == 1 and isinstance(found[0], FuncOp) else None
    report = Report(Sizes(only, extents), carrying.outcomes, carrying.deliverers, carrying.in_place)
    report.sizes.formulas.steps += carrying.steps
    for copy, reason in carrying.copies.items():
        report.expect_copy(copy, copy.parent_op() or copy, reason, None)
    plans = plan_blocks(module, extents, carrying, place)
    if place:
        _refuse_broken_promises(plans)
    progress = Progress(report)
    rewriters = [BlockRewriter(*each, progress) for each in plans]
    for rewriter in rewriters:
        rewriter.write_slots()
    _lower_the_rest([block for block, _, _ in plans], extents, report)
    for rewriter in reversed(rewriters):
        rewriter.read_slots()
    erase_unused(module)
    called = callees(module)
    for routine in found:
        if isinstance(routine, FuncOp):
            _separate_readers(routine)
            if routine.sym_name.data in called:
                separate_results(routine, report)
        _ready_for_one_shot(routine, report)
    return report


def _refuse_broken_promises(plans: Plans) -> None:
    for _, plan, _ in plans:
        for (op, i), refusal in plan.broken_promises.items():
            rule = "C12" if refusal.cause is Cause.MEMORY_SPACE else "C9"
            message = f"abut.concat inplace must copy operand {i}: {refusal.reason} (concat {rule})"
            raise Error(message, op, refusal.note)


def _separate_readers(function: FuncOp) -> None:
    """One-shot is quadratic in a value's readers, so each gets its own tensor of an argument."""
    block = function.body.blocks[0]
    for argument in block.args:
        if not is_tensor(argument) or is_writable(argument):
            continue
        uses = [use for use in argument.uses if is_structured(use.operation)]
        if (
            len(uses) <= _FEW_READERS
            or block.first_op is None
            or not (type := buffer_type(argument))
        ):
            continue
        buffer = read_buffer(argument, type, Emitter.before(block.first_op))
        for use in uses:
            emit = Emitter.before(use.operation)
            own = emit.make(ToTensorOp, [buffer], argument.type, {"restrict": UnitAttr()})
            use.operation.operands[use.index] = own


def _lower_the_rest(blocks: list[Block], extents: Extents, report: Report) -> None:
    """Splits become slices. Each writer of a fill or an empty gets one of its own."""
    lowered: list[tuple[Operation, Sequence[SSAValue | None]]] = []
    for block in blocks:
        emit = Emitter(None, UNKNOWN_LOC, extents)
        for op in list(block.ops):
            for i in _positions_to_own(op):
                empty = producer(value := op.operands[i], "tensor.empty")
                if empty and value.has_one_use():
                    empty.detach()
                    block.insert_op_before(empty, op)
                elif contents_of(value):
                    op.operands[i] = remake(value, emit.advance(op))
            if op.name == SplitOp.name:
                decision = report.decision(op)
                for part in op.results:
                    report.add_outcome(decision, part, is_view=True)
    for block in blocks:
        emit = Emitter(None, UNKNOWN_LOC, extents)
        for op in [op for op in block.ops if isinstance(op, SplitOp | CreationOp)]:
            is_used = isinstance(op, SplitOp) or op.result.first_use is not None
            lowered.append((op, lower(op, emit.advance(op)) if is_used else [None]))
    for op, values in reversed(lowered):
        Rewriter.replace_op(op, [], values)


def _positions_to_own(op: Operation) -> Sequence[int]:
    if name_of(op) == "scf.yield":
        return range(len(op.operands))
    # A fill that is made just before it is inserted can be made in its slice.
    return (1, 0) if name_of(op) == "tensor.insert_slice" else destination_positions(op)


def _ready_for_one_shot(routine: Operation, report: Report) -> None:
    for op in [op for block in tensor_blocks(routine) for op in block.ops if op.regions]:
        if is_structured(op):
            keep_missed_elements(op)
        elif name_of(op) == "scf.index_switch" and any(map(is_tensor, op.results)):
            switch_by_ifs(op)
    for op in (op for block in tensor_blocks(routine) for op in block.ops):
        ops = walk(op)[1:] if name_of(op) == "scf.forall.in_parallel" else [op]
        for each in filter(_may_copy_or_allocate, ops):
            report.suspect(each)


def _may_copy_or_allocate(op: Operation) -> bool:
    """Of allocations only those of dynamic size count, since a type says the size of the others."""
    name = name_of(op)
    if name in (*ALLOCATIONS, "memref.alloc"):
        return DYNAMIC in shape_of(op.results[0])
    if name in ("tensor.dim", "tensor.extract"):
        return False
    if is_structured(op):
        return not all(producer(start, "tensor.empty") for start in destinations(op))
    return any(map(is_tensor, op.operands))
