from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, ModuleOp, Signedness
from xdsl.ir import Attribute, Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialect.analysis.values import element_of, is_tensor, name_of, type_of, walk
from ...dialect.dtypes import signless
from ...dialect.emitter import Emitter
from .retyping import Retyping, elements_in


@dataclass(frozen=True)
class SignlessPass(ModulePass):
    """Makes integer types signless, which `arith` and `linalg` require.

    An argument or a result that was signed or unsigned keeps its type in an `abut.dtype`
    attribute. Unknown ops, declarations, and functions that are `no_inline` or referred to keep
    their types, with casts beside them. Any other `tensor.bitcast`, which does not bufferize, goes.
    """

    name = "abut-signless"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(_signless(element) is not element for element in elements_in(op)):
            Retyping(_signless, "tensor.bitcast", "builtin.unrealized_conversion_cast").apply(op)
        for each in walk(op):
            if name_of(each) == "tensor.bitcast" and is_tensor(each.operands[0]):
                _lower_bitcast(each)


def _signless(element: Attribute) -> Attribute:
    is_signless = (
        not isinstance(element, IntegerType) or element.signedness.data is Signedness.SIGNLESS
    )
    return element if is_signless else signless(element)


def _lower_bitcast(op: Operation) -> None:
    source, result = op.operands[0], op.results[0]
    if element_of(source) == element_of(result):
        Rewriter.replace_op(op, [], [Emitter.before(op).cast(source, result.type)])
    elif signless(element_of(source)) != signless(element_of(result)):
        emit = Emitter.before(op)
        init = emit.empty(emit.extents.shape(source), type_of(result))
        cast = emit.generic(
            [source], init, lambda inner, x, _: inner.value(arith.BitcastOp(x, element_of(result)))
        )
        Rewriter.replace_op(op, [], [cast])
