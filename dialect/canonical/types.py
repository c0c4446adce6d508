"""Rewrites that make types and attributes as definite as they can be."""

from __future__ import annotations

from xdsl.dialects import tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.utils.exceptions import VerifyException

from ...core.polynomial import Poly
from ..analysis.values import element_of, is_tensor, producer, shape_of, users
from ..constants import constant_integer
from ..contents import Contents
from ..like_ops import CreationOp, Empty
from ..ops import AxisOp, TensorOp
from .edit import Edit


def normalize_axis(op: AxisOp, edit: Edit) -> bool:
    """axis: a negative axis -> axis + rank"""
    if op.axis.value.data >= 0:
        return False
    op.axis = IntegerAttr(op.dimension, i64)
    edit.rewriter.notify_op_modified(op)
    return True


def refine_results(op: TensorOp, edit: Edit) -> bool:
    """refine: result types -> merged with the inferred types"""
    types = op.refined_types()
    if types == list(op.result_types):
        return False
    refined = op.create(operands=op.operands, result_types=types, properties=op.properties)
    return edit.replace(op, edit.insert(refined).results)


def absorb_casts(op: TensorOp, edit: Edit) -> bool:
    """absorb-cast: op(cast(x)) -> op(x), if x is at least as static"""
    before, after = list(op.operands), list(op.operands)
    for i, operand in enumerate(before):
        if (cast := producer(operand, "tensor.cast")) and is_tensor(source := cast.operands[0]):
            pairs = zip(shape_of(source), shape_of(operand), strict=True)
            after[i] = source if all(b in (a, DYNAMIC) for a, b in pairs) else operand
    if after == before:
        return False
    op.operands = after
    try:
        op.refined_types()
    except VerifyException:
        # The op fails its run-time check; it must not fail to verify instead.
        op.operands = before
        return False
    edit.rewriter.notify_op_modified(op)
    return True


def fold_dims(op: TensorOp, edit: Edit) -> bool:
    """dim: dim(result) -> the extents of the operands, or the sizes"""
    for result in op.results:
        for user in users(result):
            d = constant_integer(user.operands[1]) if isinstance(user, tensor.DimOp) else None
            if d is None or not 0 <= d < len(shape_of(result)):
                continue
            extent = edit.extents.extent(result, d)
            if all(source.value is not result for source in edit.extents.sources(extent)):
                edit.move_to(user)
                return edit.replace(user, [edit.index(extent)])
    return False


def use_shape_form(op: CreationOp, edit: Edit) -> bool:
    """like-shape, shape-const: like(x) -> shape form, with constant extents in the type"""
    constants = [constant_integer(extent) for extent in op.shape_operands]
    if not op.SHAPE_FORM and not any(c is not None and c >= 0 for c in constants):
        return False
    shape = edit.mixed(edit.extents.shape(op.result))
    kind = op.SHAPE_FORM or type(op)
    return edit.replace(
        op, [edit.value(kind(shape, element_of(op.result), op.scalar, op.parameters))]
    )


def drop_elements(op: TensorOp, edit: Edit) -> bool:
    """no-elements: a result with no elements -> empty"""
    if isinstance(op, Empty) or len(op.results) != 1:
        return False
    shape, element = shape_of(op.results[0]), element_of(op.results[0])
    if 0 not in shape or DYNAMIC in shape:
        return False
    return edit.replace(op, [Contents(element, None).tensor([Poly.of(e) for e in shape], edit)])
