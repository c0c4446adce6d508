"""Rewrites of a split."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.ir import SSAValue

from ...core.polynomial import Poly
from ..analysis.values import element_of, shape_of
from ..constants import constant_integer, constant_value, splat_value, tensor_constant
from ..contents import Contents, contents_of
from ..ops import ConcatOp, SplitOp
from .edit import Edit


def merge_parts(op: SplitOp, runs: Sequence[range], edit: Edit) -> list[SSAValue]:
    """A split in which each run of parts is one part. It gives the new part for each old one."""
    joined = {i for run in runs for i in run[1:]}
    sizes: list[Poly] = []
    owners = []
    for i, size in enumerate(edit.sizes(op)):
        sizes.append(sizes.pop() + size if i in joined else size)
        owners.append(len(sizes) - 1)
    parts = edit.split(op.source, sizes, op.dimension)
    return [parts[owner] for owner in owners]


def replace_used_parts(op: SplitOp, parts: Sequence[SSAValue], edit: Edit) -> bool:
    pairs = zip(parts, op.parts, strict=True)
    return edit.replace(op, [new if old.first_use else None for new, old in pairs])


def make_sizes_static(op: SplitOp, edit: Edit) -> bool:
    """split-one, split-equal, split-sizes: one part -> x; known sizes -> in the attribute"""
    if len(op.parts) > 1:
        if op.sizes is None and shape_of(op.source)[op.dimension] == DYNAMIC:
            return False
        if op.sizes is not None and all(constant_integer(s) is None for s in op.dynamic_sizes):
            return False
    return edit.replace(op, edit.split(op.source, edit.sizes(op), op.dimension))


def drop_zero_parts(op: SplitOp, edit: Edit) -> bool:
    """split-zero: a part of size 0 -> empty"""
    element, sizes = element_of(op.source), op.mixed_sizes or []
    if 0 not in sizes:
        return False
    kept = [i for i, size in enumerate(sizes) if size != 0] or [0]
    known = edit.sizes(op)
    parts = dict(
        zip(kept, edit.split(op.source, [known[i] for i in kept], op.dimension), strict=True)
    )
    empty = Contents(element, None)
    return edit.replace(
        op, [parts.get(p.index) or empty.tensor(edit.extents.shape(p), edit) for p in op.parts]
    )


def merge_unused_parts(op: SplitOp, edit: Edit) -> bool:
    """split-dead: adjacent unused parts -> one part"""
    groups = groupby(op.parts, lambda part: part.first_use is None)
    runs = [[part.index for part in parts] for unused, parts in groups if unused]
    runs = [range(run[0], run[-1] + 1) for run in runs if len(run) > 1]
    return bool(runs) and replace_used_parts(op, merge_parts(op, runs, edit), edit)


def flatten(op: SplitOp, edit: Edit) -> bool:
    """split-flat: a split of a part -> one split"""
    outer = op.source.owner
    if not isinstance(outer, SplitOp) or outer.dimension != op.dimension:
        return False
    # The merged split stands where the outer one did, so it can use no later size.
    if not op.source.has_one_use() or op.dynamic_sizes or op.sizes is None:
        return False
    i = [part is op.source for part in outer.parts].index(True)
    inner_sizes = edit.sizes(op)
    edit.move_to(outer)
    sizes = edit.sizes(outer)
    if sizes[i] != Poly.sum(inner_sizes) or op.parent is not outer.parent:
        return False
    parts = edit.split(outer.source, [*sizes[:i], *inner_sizes, *sizes[i + 1 :]], op.dimension)
    edit.move_to(op)
    edit.replace(op, parts[i : i + len(inner_sizes)])
    edit.move_to(outer)
    return replace_used_parts(outer, parts[: i + 1] + parts[i + len(inner_sizes) :], edit)


def regroup(op: SplitOp, edit: Edit) -> bool:
    """split-cat, regroup: split(concat(...)) -> its operands, or smaller concats and splits"""
    concat, axis = op.source.owner, op.dimension
    if not isinstance(concat, ConcatOp) or concat.dimension != axis or op.sizes is None:
        return False
    sizes, widths = edit.sizes(op), [edit.extents.extent(value, axis) for value in concat.inputs]
    if sizes == widths:
        return edit.replace(op, concat.inputs)
    seams = {offset: j for j, offset in enumerate(edit.extents.offsets(widths[:-1]))}
    shared = [(0, 0)]
    for i, offset in enumerate(edit.extents.offsets(sizes[:-1])[1:], 1):
        if seams.get(offset, 0) > shared[-1][1]:
            shared.append((i, seams[offset]))
    if len(shared) == 1 or not op.source.has_one_use():
        return False
    parts = []
    for (i, j), (next_i, next_j) in pairwise([*shared, (len(sizes), len(widths))]):
        parts += edit.split(edit.concat(concat, concat.inputs[j:next_j]), sizes[i:next_i], axis)
    return edit.replace(op, parts)


def split_constant(op: SplitOp, edit: Edit) -> bool:
    """split-const, split-fill: the parts of a constant, a fill or an empty -> smaller ones"""
    array, axis = constant_value(op.source), op.dimension
    if contents := contents_of(op.source):
        shape = edit.extents.shape(op.source)
        shapes = [[*shape[:axis], size, *shape[axis + 1 :]] for size in edit.sizes(op)]
        return edit.replace(op, [contents.tensor(shape, edit) for shape in shapes])
    if array is None or op.sizes is None or op.dynamic_sizes:
        return False
    if not op.source.has_one_use() and splat_value(op.source) is None:
        return False
    pieces = np.split(array, list(accumulate(op.sizes.get_values()[:-1])), axis)
    element = element_of(op.source)
    return edit.replace(op, [edit.value(tensor_constant(piece, element)) for piece in pieces])
