"""Rewrites that keep from one-shot bufferization the programs that it gets wrong."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.builder import Builder
from xdsl.dialects import scf
from xdsl.dialects.bufferization import AllocTensorOp
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import TensorType, UnrealizedConversionCastOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, Region, SSAValue
from xdsl.ir.affine import AffineDimExpr
from xdsl.rewriter import InsertPoint, Rewriter

from ....core.polynomial import ONE, Poly
from ....dialect.analysis.extents import kept_dimensions
from ....dialect.analysis.op_table import BRANCHES, VIEWS
from ....dialect.analysis.regions import blocks_of, yielded
from ....dialect.analysis.values import (
    destination_positions,
    element_of,
    indexing_maps,
    integers,
    is_foreign,
    is_tensor,
    name_of,
    producer,
    shape_of,
)
from ....dialect.emitter import INDEX, Emitter, segments
from ..report.report import Report


def misses_elements(op: Operation, position: int) -> bool:
    """Whether a linalg op may leave a part of that destination as it is, as on a diagonal."""
    if not (maps := indexing_maps(op)):
        return False
    pairs = zip(maps[position].results, shape_of(op.operands[position]), strict=True)
    indices = [index for index, extent in pairs if extent != 1]
    return len({index for index in indices if isinstance(index, AffineDimExpr)}) < len(indices)


def keep_missed_elements(op: Operation) -> None:
    """One-shot copies a linalg op's destination only if the body reads it, so this adds a read."""
    body = op.regions[0].block
    for position in destination_positions(op):
        if position < len(body.args) and body.first_op and misses_elements(op, position):
            old = body.args[position]
            Emitter.before(body.first_op).make(UnrealizedConversionCastOp, [old], old.type)


def drop_all_units_or_none(op: Operation) -> None:
    """Upstream guesses which unit dimensions a subview drops, and may refuse its own guess.

    So a slice of dynamic size that keeps only some of them is reshaped instead.
    """
    sizes, is_read = list(integers(op, "static_sizes")), name_of(op) == "tensor.extract_slice"
    part = op.results[0] if is_read else op.operands[0]
    if DYNAMIC not in sizes or not 0 < shape_of(part).count(1) < sizes.count(1):
        return
    if is_read:
        shape, emit = shape_of(part), Emitter.before(op)
        kept = [d for d, extent in enumerate(shape) if extent != 1]
        type = TensorType(element_of(part), [shape[d] for d in kept])
        squeezed = op.create(operands=op.operands, result_types=[type], properties=op.properties)
        Rewriter.replace_op(op, [], [_with_units(emit.value(squeezed), kept, shape, emit)])
    else:
        emit = Emitter.before(op if op.results else op.parent_op() or op)
        op.operands[0] = _with_units(part, kept_dimensions(op, part), sizes, emit)


def _with_units(value: SSAValue, kept: list[int], shape: Sequence[int], emit: Emitter) -> SSAValue:
    extents, starts = dict(zip(kept, emit.extents.shape(value), strict=True)), [0, *kept[1:]]
    groups = list(map(range, starts, [*starts[1:], len(shape)]))
    whole = [extents.get(d, ONE) for d in range(len(shape))]
    return emit.expand(value, groups, whole, TensorType(element_of(value), shape))


def separate_results(function: FuncOp, report: Report) -> None:
    """One-shot lets a caller write each result, even if it is a constant or another result too."""
    for end in (block.last_op for block in function.body.blocks):
        if not isinstance(end, ReturnOp):
            continue
        taken: set[SSAValue] = set()
        for i, value in enumerate(end.operands):
            # It does know which results may be arguments.
            roots = {root for root in _roots(value) if not isinstance(root, BlockArgument)}
            is_own = all(root in report.sealed or not _is_borrowed(root) for root in roots)
            if is_own and taken.isdisjoint(roots):
                taken |= roots
                continue
            copy = Emitter.before(end).insert(
                AllocTensorOp.create(
                    operands=[value], result_types=[value.type], properties=segments(0, 1, 0)
                )
            )
            reason = "a caller may write each result, and this one is read-only or returned twice"
            report.expect_copy(copy, end, reason, None)
            end.operands[i] = copy.results[0]


def _roots(value: SSAValue) -> set[SSAValue]:
    """The tensors whose buffer it may be, without having been written."""
    roots, seen, pending = set(), set(), [value]
    while pending:
        if not is_tensor(value := pending.pop()) or value in seen:
            continue
        seen.add(value)
        name = name_of(value.op) if isinstance(value, OpResult) else ""
        if not (name in VIEWS or name in BRANCHES or name == "arith.select"):
            roots.add(value)
        if isinstance(value, OpResult) and name in BRANCHES:
            pending += [yielded(block)[value.index] for block in blocks_of(value.op)]
        elif isinstance(value, OpResult) and name in (*VIEWS, "arith.select", "func.call"):
            pending += value.op.operands[:1] if name in VIEWS else value.op.operands
    return roots


def _is_borrowed(root: SSAValue) -> bool:
    is_kept = producer(root, "arith.constant", "bufferization.to_tensor") is not None
    return is_kept or (isinstance(root, OpResult) and is_foreign(root.op))


def switch_by_ifs(switch: Operation) -> None:
    """One-shot does not see that the result of an `scf.index_switch` aliases what an arm yields."""
    emit, arms = Emitter.before(switch), [switch.detach_region(0) for _ in switch.regions]
    numbers = [Region(Block()) for _ in arms]
    for i, region in enumerate(numbers):
        inner = Emitter(Builder(InsertPoint.at_end(region.block)), switch.location)
        inner.insert(scf.YieldOp(inner.index(i)))
    number = emit.value(
        switch.create(
            operands=switch.operands,
            result_types=[INDEX],
            properties=switch.properties,
            attributes=switch.attributes,
            regions=numbers,
        )
    )

    def bisected(first: int, end: int, emit: Emitter) -> list[SSAValue]:
        middle = (first + end) // 2
        is_low = emit.compare(emit.extents.integer(number), "ult", Poly.of(middle))
        low, high = arm_for(first, middle), arm_for(middle, end)
        return list(emit.insert(scf.IfOp(is_low, switch.result_types, low, high)).results)

    def arm_for(first: int, end: int) -> Region:
        if end - first == 1:
            return arms[first]
        inner = Emitter(Builder(InsertPoint.at_end(block := Block())), switch.location)
        inner.insert(scf.YieldOp(*bisected(first, end, inner)))
        return Region(block)

    if len(arms) == 1:
        arms.append(arms[0].clone())
    Rewriter.replace_op(switch, [], bisected(0, len(arms), emit))
