"""Rewrites of a fill and of what reads it."""

from __future__ import annotations

from xdsl.dialects import tensor
from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.linalg import ops as linalg
from xdsl.ir import Operation, SSAValue

from ..analysis.op_table import VIEWS
from ..analysis.values import INDEXING_MAPS, indexing_maps, is_tensor, name_of, type_of, users
from ..contents import Contents, contents_of
from ..dtypes import is_integer, signless
from ..emitter import segments
from ..like_ops import CreationOp, Full
from .edit import Edit

_REARRANGEMENTS = {*VIEWS, "linalg.transpose", "linalg.pack", "linalg.unpack"}
_REARRANGEMENTS -= {"abut.split", "tensor.cast"}
"""A fill stays a fill through these. A split and a cast have rewrites of their own."""


def name_full(op: Full, edit: Edit) -> bool:
    """full-name: full(0) -> zeros, full(1) -> ones"""
    contents = contents_of(op.result)
    if not contents or not (contents.is_number(0) or contents.is_number(1)):
        return False
    return edit.replace(op, [contents.tensor(edit.extents.shape(op.result), edit)])


def fold_into_readers(op: CreationOp, edit: Edit) -> bool:
    """fill-view, split-fill, fill-extract, identity, fill-scalar: readers do without the fill"""
    if (contents := contents_of(op.result)) is None:
        return False
    for user in users(op.result):
        edit.move_to(user)
        if _is_view(user, op.result, contents):
            edit.replace(user, [contents.tensor(edit.extents.shape(user.results[0]), edit)])
        elif contents.is_unspecified or signless(contents.element) != contents.element:
            continue
        elif isinstance(user, tensor.ExtractOp):
            edit.replace(user, [contents.scalar(edit)])
        elif other := _left_unchanged(user, op.result, contents):
            edit.replace(user, [other])
        elif isinstance(user, linalg.GenericOp):
            _use_scalar(user, op.result, contents, edit)
    return edit.rewriter.has_done_action


def _is_view(user: Operation, fill: SSAValue, contents: Contents) -> bool:
    if name_of(user) not in _REARRANGEMENTS or user.operands[0] is not fill or not user.results:
        return False
    if name_of(user) == "tensor.reshape":
        return is_tensor(user.results[0]) and type_of(user.results[0]).has_static_shape()
    padding = [v for v in user.operands[2:3] if v.type == contents.element]
    is_pack = name_of(user) == "linalg.pack"
    return not is_pack or all(Contents.of_scalar(v, contents.element) == contents for v in padding)


def _left_unchanged(user: Operation, fill: SSAValue, contents: Contents) -> SSAValue | None:
    """The x in `x + zeros` or `x * ones`."""
    name, operands = name_of(user), list(user.operands[:2])
    if name in ("arith.addi", "arith.addf", "linalg.add"):
        # -0.0 + 0.0 is 0.0, so a float zero is neutral only where its sign does not matter.
        flags = str(user.get_attr_or_prop("fastmath")).partition("<")[2]
        exact = is_integer(contents.element) or "nsz" in flags or "fast" in flags
        neutral = exact and contents.is_number(0)
    else:
        is_product = name in ("arith.muli", "arith.mulf", "linalg.mul")
        neutral = is_product and contents.is_number(1) and "complex" not in str(contents.element)
    if not neutral or fill not in operands or not user.results:
        return None
    operands.remove(fill)
    return operands[0] if operands[0].type == user.results[0].type else None


def _use_scalar(op: linalg.GenericOp, fill: SSAValue, contents: Contents, edit: Edit) -> None:
    maps = indexing_maps(op)
    if fill not in op.inputs or not maps or not all(map(is_tensor, op.outputs)):
        return
    # The remaining operands must still give every loop its extent.
    if not maps[-1].is_projected_permutation() or len(maps[-1].results) != maps[-1].num_dims:
        return
    i, block = list(op.inputs).index(fill), op.body.block
    edit.rewriter.replace_all_uses_with(block.args[i], contents.scalar(edit))
    edit.keep_checks(fill.owner)
    block.erase_arg(block.args[i])
    op.properties |= segments(len(op.inputs) - 1, len(op.outputs))
    op.operands = [*op.operands[:i], *op.operands[i + 1 :]]
    op.indexing_maps = ArrayAttr([m for j, m in enumerate(op.indexing_maps) if j != i])
    op.attributes.pop(INDEXING_MAPS, None)
    edit.rewriter.notify_op_modified(op)
