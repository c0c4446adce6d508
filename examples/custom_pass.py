"""An xDSL pass that lowers an op of its own dialect, a cyclic shift, to abut ops."""

import abut
import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import I64, IntegerAttr, TensorType, i64
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, prop_def, result_def
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern


@irdl_op_definition
class RollOp(IRDLOperation):
    name = "toy.roll"
    source = operand_def(TensorType)
    result = result_def(TensorType)
    shift = prop_def(IntegerAttr[I64])


class LowerRoll(RewritePattern):
    """roll(x) -> concat(tail of x, head of x)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: RollOp, rewriter, /):
        length, shift = op.source.type.get_shape()[0], op.shift.value.data
        split = abut.SplitOp(op.source, [length - shift, shift])
        head, tail = split.results
        rewriter.replace(op, [split, abut.ConcatOp([tail, head])])


class LowerToyPass(ModulePass):
    name = "lower-toy"

    def apply(self, ctx, op):
        PatternRewriteWalker(LowerRoll()).rewrite_module(op)


with abut.Function() as function:
    x = function.argument([5], "f32")
    roll = RollOp(operands=[x], result_types=[x.type], properties={"shift": IntegerAttr(2, i64)})
    function.returns(roll.result)

LowerToyPass().apply(Context(), function.module)
print(abut.compile(function.module)(np.arange(5, dtype=np.float32)))
