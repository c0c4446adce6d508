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
from ....dialect.analysis.op_table import ALLOCATIONS, INSERTIONS
from ....dialect.analysis.regions import tensor_blocks
from ....dialect.analysis.values import (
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
from ....dialect.emitter import Emitter
from ....dialect.like_ops import CreationOp
from ....dialect.ops import SplitOp
from ...legalize.lower_to_linalg import lower
from ..boundary import buffer_type, open_destinations
from ..carried.carrier import carry
from ..carried.carrying import Carrying
from ..one_shot.safeguards import (
    drop_all_units_or_none,
    keep_missed_elements,
    separate_results,
    switch_by_ifs,
)
from ..options import BufferizeOptions
from ..report.reasons import Cause
from ..report.report import Report
from ..report.sizes import Sizes
from ..views import read_buffer
from .decision import Plan, Setting, decide
from .donations import use_donations
from .given import given_tensors
from .hardware import Hardware
from .insertions import compute_in_slices
from .rewrite import BlockRewriter, Progress
from .schedule import hoist_scalars
from .sharing import cut_producers, nest_shared_runs
from .spaces import Spaces
from .updates import avoid_certain_copies, leave_unfit_views, separate_destinations, separate_fills

_FEW_READERS = 8

Plans = list[tuple[Block, Plan, Setting]]


def prepare(module: ModuleOp, options: BufferizeOptions) -> None:
    """Rewrites on tensors that let more be placed."""
    called = callees(module)
    may_return_arguments = not (options.native or options.out_params or options.deallocate)
    for routine in routines(module):
        if isinstance(routine, FuncOp):
            if options.native:  # Not in loops, where an update in place saves a buffer each trip.
                separate_destinations(routine.body.blocks[0])
            else:
                leave_unfit_views(routine.body.blocks[0])
            if routine.sym_name.data not in called:
                if may_return_arguments:
                    use_donations(routine)
                open_destinations(routine)
        for block in tensor_blocks(routine):
            nest_shared_runs(block)
            cut_producers(block)
        erase_unused(routine)
        hoist_scalars(routine)


def hardware_of(options: BufferizeOptions) -> Hardware:
    return Hardware(options.slot_alignment, may_pack=not options.native)


def plan_blocks(
    module: ModuleOp, extents: Extents, options: BufferizeOptions
) -> tuple[Plans, Carrying]:
    """Decides for each block, outer ones first, once carried values have their buffers."""
    called, plans = callees(module), {}
    are_called = {
        routine: not isinstance(routine, FuncOp) or routine.sym_name.data in called
        for routine in routines(module)
    }
    given = {routine: given_tensors(routine, each) for routine, each in are_called.items()}
    carrying, hardware = carry(module, options.place, options.is_planned), hardware_of(options)
    for routine, is_called in are_called.items():
        carried = carrying.homes, carrying.refusals
        setting = Setting(
            extents, Spaces(routine), is_called, *carried, given[routine], hardware, options.place
        )
        for block in tensor_blocks(routine):
            outer = plans.get(block.parent_block())
            plans[block] = block, decide(block, setting, outer and outer[1]), setting
    return list(plans.values()), carrying


def place_tensors(module: ModuleOp, options: BufferizeOptions) -> Report:
    extents, found = Extents(), routines(module)
    plans, carrying = plan_blocks(module, extents, options)
    only = found[0] if len(found) == 1 and isinstance(found[0], FuncOp) else None
    report = Report(Sizes(only, extents), carrying.outcomes, carrying.deliverers, carrying.in_place)
    report.sizes.formulas.steps += carrying.steps
    for copy, reason in carrying.copies.items():
        report.expect_copy(copy, copy.parent_op() or copy, reason, None)
    if options.place:
        _refuse_broken_promises(plans)
    progress = Progress(report)
    rewriters = [BlockRewriter(*each, progress) for each in plans]
    for rewriter in rewriters:
        rewriter.write_slots()
    blocks = [block for block, _, _ in plans]
    if options.is_planned:  # Sharing a buffer would only bind the plan of memory.
        for block in blocks:
            separate_fills(block, Emitter(None, UNKNOWN_LOC, extents))
    _lower_the_rest(blocks, extents, report)
    for rewriter in reversed(rewriters):
        rewriter.read_slots()
    erase_unused(module)
    remaining = Extents()  # The old extents may name tensors that are gone.
    for block in blocks:
        if not options.native:
            avoid_certain_copies(block, remaining, report.sealed)
        if options.place:
            compute_in_slices(block, hardware_of(options), remaining, report)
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
    """Splits become slices, and abut's fills become upstream's."""
    lowered: list[tuple[Operation, Sequence[SSAValue | None]]] = []
    for block in blocks:
        emit = Emitter(None, UNKNOWN_LOC, extents)
        for op in [op for op in block.ops if isinstance(op, SplitOp | CreationOp)]:
            if isinstance(op, SplitOp):
                decision = report.decision(op)
                for part in op.results:
                    report.add_outcome(decision, part, is_view=True)
            is_used = isinstance(op, SplitOp) or op.result.first_use is not None
            lowered.append((op, lower(op, emit.advance(op)) if is_used else [None]))
    for op, values in reversed(lowered):
        Rewriter.replace_op(op, [], values)


def _ready_for_one_shot(routine: Operation, report: Report) -> None:
    for op in walk(routine):
        if name_of(op) in (*INSERTIONS, "tensor.extract_slice"):
            drop_all_units_or_none(op)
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
