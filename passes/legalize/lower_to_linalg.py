from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import cf, tensor
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, TensorType, i64
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialect.analysis.extents import Extents
from ...dialect.analysis.values import (
    element_of,
    erase_unused,
    named_op,
    producer,
    shape_of,
    type_of,
    walk,
)
from ...dialect.checks import boxes_of
from ...dialect.contents import contents_of
from ...dialect.emitter import Emitter
from ...dialect.like_ops import CreationOp, Fill, Full, Ones
from ...dialect.ops import CheckOp, ConcatOp, SplitOp, TensorOp
from ...dialect.quantized import expressed_type, storage_of, stored


@dataclass(frozen=True)
class LowerToLinalgPass(ModulePass):
    """Lowers concat, split and the fills to upstream's tensor and linalg ops, with no placement.

    It expects `abut-insert-checks`, `abut-signless` and `abut-lower-random` to have run.
    """

    name = "abut-lower-to-linalg"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        extents = Extents()
        found = [each for each in walk(op) if isinstance(each, TensorOp)]
        # Nothing is replaced until all extents have been traced through the abut ops.
        lowered = [lower(each, Emitter.before(each, extents)) for each in found]
        for each, values in reversed(list(zip(found, lowered, strict=True))):
            Rewriter.replace_op(each, [], values)
        if found:
            erase_unused(op)


def lower(op: TensorOp, emit: Emitter) -> list[SSAValue]:
    if isinstance(op, ConcatOp):
        axis = {"dim": IntegerAttr(op.dimension, i64)}
        return [emit.make(tensor.ConcatOp, op.inputs, op.result.type, axis)]
    if isinstance(op, SplitOp):
        pairs = zip(boxes_of(op, emit), op.parts, strict=True)
        return [emit.cast(emit.slice(op.source, box), part.type) for box, part in pairs]
    assert isinstance(op, CreationOp)
    is_quantized = storage_of(element_of(op.result)) is not element_of(op.result)
    return [
        _quantized(op, emit) if is_quantized and isinstance(op, Fill) else remake(op.result, emit)
    ]


def _quantized(op: Fill, emit: Emitter) -> SSAValue:
    element, number = element_of(op.result), int(isinstance(op, Ones))
    cast, storage = named_op("quant.scast"), storage_of(element)
    if isinstance(op, Full):
        scalar = emit.make(cast, [op.arguments[-1]], storage)
    elif (integer := stored(number, element)) is not None:
        scalar = emit.constant(integer, storage)
    else:  # Each channel has a scale of its own.
        expressed = expressed_type(element)
        assert expressed is not None
        cast, scalar = named_op("quant.qcast"), emit.constant(number, expressed)
    fresh = emit.empty(emit.extents.shape(op.result), TensorType(scalar.type, shape_of(op.result)))
    return emit.make(cast, emit.fill(scalar, fresh).results, op.result.type)


def remake(value: SSAValue, emit: Emitter) -> SSAValue:
    """A new `tensor.empty`, filled as `value` is."""
    if empty := producer(value, "tensor.empty"):
        return emit.make(tensor.EmptyOp, empty.operands, value.type)
    contents, fresh = contents_of(value), emit.empty(emit.extents.shape(value), type_of(value))
    if contents is None or contents.is_unspecified:
        return fresh
    return emit.fill(contents.scalar(emit), fresh).results[0]


@dataclass(frozen=True)
class LowerChecksPass(ModulePass):
    """Lowers `abut.check` to `cf.assert`, whose message cannot show run-time values.

    With `drop`, the checks are removed instead.
    """

    name = "abut-lower-checks"
    drop: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        checks: list[Operation] = [each for each in walk(op) if each.name == CheckOp.name]
        for check in checks:
            assert isinstance(check, CheckOp)
            if not self.drop:
                message = check.message.data.replace("{}", "?")
                Emitter.before(check).insert(cf.AssertOp(check.condition, message))
            Rewriter.erase_op(check)
        if checks:
            erase_unused(op)
