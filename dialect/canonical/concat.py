"""Rewrites of a concat and of what reads a piece of it."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
from xdsl.dialects import tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.ir import OpResult, SSAValue

from ...core.polynomial import Poly
from ..analysis.values import element_of, integers, producer, shape_of, users
from ..constants import constant_integer, constant_value, tensor_constant
from ..contents import contents_of
from ..emitter import integer_array
from ..ops import ConcatOp, SplitOp
from .edit import Edit
from .split import merge_parts, replace_used_parts

MAX_FOLDED_ELEMENTS = 2**16


def drop_empty_operands(op: ConcatOp, edit: Edit) -> bool:
    """cat-one, cat-drop: concat(x) -> x, and operands of size 0 on the axis go"""
    kept = [value for value in op.inputs if shape_of(value)[op.dimension] != 0] or op.inputs[:1]
    if 1 < len(kept) == len(op.inputs):
        return False
    return edit.replace(op, [edit.concat(op, kept)])


def flatten(op: ConcatOp, edit: Edit) -> bool:
    """cat-flat: concat(concat(a, b), c) -> concat(a, b, c)"""

    def dissolves(inner: object, outer: ConcatOp) -> bool:
        return (
            isinstance(inner, ConcatOp)
            and inner.result.has_one_use()
            and (inner.dimension, inner.inplace, inner.parent)
            == (outer.dimension, outer.inplace, outer.parent)
        )

    # Only the outermost concat of a chain fires, and takes all of it in one step.
    user = op.result.get_user_of_unique_use()
    if isinstance(user, ConcatOp) and dissolves(op, user):
        return False
    inputs, inner, pending = [], [], list(op.inputs[::-1])
    while pending:
        if dissolves(owner := (value := pending.pop()).owner, op):
            assert isinstance(owner, ConcatOp)
            inner.append(owner)
            pending += owner.inputs[::-1]
        else:
            inputs.append(value)
    if not inner:
        return False
    flat = edit.cast(edit.concat(op, inputs), op.result.type)
    edit.keep_checks(*inner)
    edit.replace(op, [flat])
    for dissolved in inner:
        edit.rewriter.erase(dissolved)
    return True


def _runs(
    values: Sequence[SSAValue], joins: Callable[[SSAValue, SSAValue], bool]
) -> Iterator[list[SSAValue]]:
    run = [values[0]]
    for value in values[1:]:
        if not joins(run[-1], value):
            yield run
            run = []
        run.append(value)
    yield run


def _merge_runs(
    op: ConcatOp,
    edit: Edit,
    joins: Callable[[SSAValue, SSAValue], bool],
    merge: Callable[[list[SSAValue]], SSAValue | None],
) -> bool:
    inputs: list[SSAValue] = []
    for run in _runs(op.inputs, joins):
        merged = merge(run) if len(run) > 1 else None
        inputs += [merged] if merged else run
    if len(inputs) == len(op.inputs):
        return False
    return edit.replace(op, [edit.concat(op, inputs)])


def _joined_extents(run: list[SSAValue], axis: int, edit: Edit) -> list[Poly]:
    extents = edit.extents.shape(run[0])
    extents[axis] = edit.extents.sum(edit.extents.extent(value, axis) for value in run)
    return extents


def merge_fills(op: ConcatOp, edit: Edit) -> bool:
    """cat-fill, cat-empty: adjacent equal fills, or adjacent empties -> one"""

    def merge(run: list[SSAValue]) -> SSAValue | None:
        contents = contents_of(run[0])
        return contents and contents.tensor(_joined_extents(run, op.dimension, edit), edit)

    def joins(left: SSAValue, right: SSAValue) -> bool:
        return (contents := contents_of(left)) is not None and contents == contents_of(right)

    return _merge_runs(op, edit, joins, merge)


def merge_constants(op: ConcatOp, edit: Edit) -> bool:
    """cat-const: adjacent constants -> one, up to a size limit"""

    def merge(run: list[SSAValue]) -> SSAValue | None:
        if sum(math.prod(shape_of(value)) for value in run) > MAX_FOLDED_ELEMENTS:
            return None
        arrays = [array for value in run if (array := constant_value(value)) is not None]
        return edit.value(tensor_constant(np.concatenate(arrays, op.dimension), element_of(run[0])))

    def joins(left: SSAValue, right: SSAValue) -> bool:
        return constant_value(left) is not None and constant_value(right) is not None

    return op.inplace is None and _merge_runs(op, edit, joins, merge)


def merge_slices(op: ConcatOp, edit: Edit) -> bool:
    """cat-slices: slices of x that abut on the axis -> one slice"""
    axis = op.dimension

    def joins(left: SSAValue, right: SSAValue) -> bool:
        a, b = producer(left, "tensor.extract_slice"), producer(right, "tensor.extract_slice")
        if not a or not b or a.operands[0] is not b.operands[0]:
            return False
        if len(shape_of(a.operands[0])) != len(shape_of(left)):
            return False
        first, second = edit.extents.box(a), edit.extents.box(b)
        offsets, sizes = list(first.offsets), list(first.sizes)
        offsets[axis], sizes[axis] = offsets[axis] + sizes[axis], second.sizes[axis]
        return first.is_dense and second == first.dense(offsets, sizes)

    def merge(run: list[SSAValue]) -> SSAValue:
        first = run[0].owner
        assert isinstance(first, tensor.ExtractSliceOp)
        box = replace(edit.extents.box(first), sizes=tuple(_joined_extents(run, axis, edit)))
        return edit.slice(first.source, box)

    return _merge_runs(op, edit, joins, merge)


def merge_split_parts(op: ConcatOp, edit: Edit) -> bool:
    """cat-split, cat-run: all parts of x in order -> x; a run of parts -> one part"""

    def joins(left: SSAValue, right: SSAValue) -> bool:
        if not (isinstance(left, OpResult) and isinstance(right, OpResult)):
            return False
        on_axis = isinstance(left.op, SplitOp) and left.op.dimension == op.dimension
        return on_axis and right.op is left.op and right.index == left.index + 1

    def whole(run: list[SSAValue]) -> SSAValue | None:
        split = run[0].owner
        return split.source if isinstance(split, SplitOp) and len(run) == len(split.parts) else None

    if _merge_runs(op, edit, joins, whole):
        return True
    inputs = list(op.inputs)
    private = _runs(inputs, lambda a, b: joins(a, b) and a.has_one_use() and b.has_one_use())
    if (run := next((run for run in private if len(run) > 1), None)) is None:
        return False
    first, split = run[0], run[0].owner
    assert isinstance(first, OpResult) and isinstance(split, SplitOp)
    edit.move_to(split)
    parts = merge_parts(split, [range(first.index, first.index + len(run))], edit)
    edit.move_to(op)
    start = inputs.index(first)
    inputs[start : start + len(run)] = [parts[first.index]]
    edit.replace(op, [edit.concat(op, inputs)])
    edit.move_to(split)
    return replace_used_parts(split, parts, edit)


def read_through(op: ConcatOp, edit: Edit) -> bool:
    """slice-cat, extract-cat: a slice or an element that lies in one operand -> of that operand"""
    axis = op.dimension
    readers = [
        u for u in users(op.result) if isinstance(u, tensor.ExtractSliceOp | tensor.ExtractOp)
    ]
    if not readers:
        return False
    # Offsets are known up to the first dynamic operand, whose start still is.
    sizes = [shape_of(value)[axis] for value in op.inputs]
    ends = list(accumulate(sizes[: [*sizes, DYNAMIC].index(DYNAMIC)]))
    for reader in readers:
        if isinstance(reader, tensor.ExtractOp):
            first = last = constant_integer(reader.indices[axis])
        else:
            box = edit.extents.box(reader)
            first = box.offsets[axis].constant
            last = (box.offsets[axis] + (box.sizes[axis] - 1) * box.strides[axis]).constant
        if first is None or last is None or not 0 <= first <= last:
            continue
        i = bisect_right(ends, first)
        if i == len(ends) or last >= ends[i]:
            continue
        start = ends[i] - sizes[i]
        edit.move_to(reader)
        operands, properties = [op.inputs[i], *reader.operands[1:]], dict(reader.properties)
        if isinstance(reader, tensor.ExtractOp):
            operands[1 + axis] = edit.index(first - start)
        elif (offsets := integers(reader, "static_offsets"))[axis] == DYNAMIC:
            operands[1 + offsets[:axis].count(DYNAMIC)] = edit.index(first - start)
        else:
            offsets[axis] = first - start
            properties["static_offsets"] = integer_array(offsets)
        edit.replace(reader, [edit.make(type(reader), operands, reader.result.type, properties)])
    return edit.rewriter.has_done_action
