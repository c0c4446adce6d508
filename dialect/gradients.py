"""The reverse-mode rule of each abut op."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.builder import Builder
from xdsl.dialects import arith, complex, tensor
from xdsl.dialects.builtin import AnyFloat, ComplexType, TensorType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineMap

from ..core.diagnostics import Error
from .analysis.values import element_of, name_of, shape_of, type_of
from .contents import Contents
from .emitter import Emitter
from .like_ops import CreationOp, Full, ZerosLikeOp
from .ops import ConcatOp, SplitOp
from .shapes import RuleError, merged_type


def vjp(
    op: Operation, cotangents: Sequence[SSAValue | None], builder: Builder
) -> list[SSAValue | None]:
    """The cotangent of each operand of `op`, given that of each result. None means zero."""
    if not isinstance(op, ConcatOp | SplitOp | CreationOp):
        raise Error(f"{name_of(op)} has no gradient rule: it is not an abut op", op)
    if len(cotangents) != len(op.results):
        raise Error(f"{op.name} has {len(op.results)} results, not {len(cotangents)}", op)
    for i, (cotangent, result) in enumerate(zip(cotangents, op.results, strict=True)):
        try:
            merged_type((cotangent or result).type, type_of(result), "", ("C2", "C3", "C7"))
        except RuleError:
            given = (cotangent or result).type
            raise Error(f"cotangent {i} is {given}, but the result is {result.type}", op) from None
    gradients: list[SSAValue | None] = [None] * len(op.operands)
    emit = Emitter(builder, op.location)
    if isinstance(op, SplitOp) and any(cotangents):
        pairs = zip(op.parts, cotangents, strict=True)
        parts = [cotangent or emit.value(ZerosLikeOp(part)) for part, cotangent in pairs]
        gradients[0] = emit.cast(emit.value(ConcatOp(parts, op.dimension)), op.source.type)
    elif isinstance(op, ConcatOp) and cotangents[0]:
        sizes = emit.mixed([emit.extents.extent(value, op.dimension) for value in op.inputs])
        parts = emit.insert(SplitOp(cotangents[0], sizes, op.dimension)).parts
        gradients = [emit.cast(p, value.type) for p, value in zip(parts, op.inputs, strict=True)]
    elif isinstance(op, Full) and cotangents[0] and is_differentiable(op.arguments[-1].type):
        gradients[-1] = _total(cotangents[0], emit)
    return gradients


def is_differentiable(type: Attribute) -> bool:
    element = type.element_type if isinstance(type, TensorType) else type
    return isinstance(element, AnyFloat | ComplexType)


def add_scalars(emit: Emitter, left: SSAValue, right: SSAValue, *_: SSAValue) -> SSAValue:
    kind = complex.AddOp if isinstance(left.type, ComplexType) else arith.AddfOp
    return emit.make(kind, [left, right], left.type)


def _total(values: SSAValue, emit: Emitter) -> SSAValue:
    element, rank = element_of(values), len(shape_of(values))
    zero = Contents.number(0, element).tensor([], emit)
    maps = [AffineMap.identity(rank), AffineMap(rank, 0, ())]
    return emit.make(tensor.ExtractOp, [emit.generic([values], zero, add_scalars, maps)], element)
