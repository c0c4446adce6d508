from __future__ import annotations

from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...core.diagnostics import Error
from ...dialect.analysis.functions import functions
from ...dialect.analysis.values import erase_unused, is_tensor, name_of, type_of
from ...dialect.emitter import Emitter
from ...dialect.gradients import add_scalars, is_differentiable, vjp
from ...dialect.like_ops import ZerosLikeOp
from ...dialect.ops import CheckOp, TensorOp


@dataclass(frozen=True)
class VjpPass(ModulePass):
    """Turns each function of abut ops into its vector-Jacobian product.

    The new function takes the old arguments, then a cotangent for each float or complex result,
    and returns the gradient of each float or complex argument. Besides abut ops, the function may
    hold constants and integer arithmetic on extents.
    """

    name = "abut-vjp"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            _differentiate(function)
        erase_unused(op)


def _differentiate(function: FuncOp) -> None:
    block = function.body.blocks[0]
    *body, terminator = block.ops
    for op in block.ops:
        name = name_of(op)
        on_extents = not any(is_tensor(r) or is_differentiable(r.type) for r in op.results)
        is_passive = name.endswith(".constant") or (name.startswith("arith.") and on_extents)
        if not (
            is_passive
            or name in ("tensor.dim", "func.return")
            or isinstance(op, TensorOp | CheckOp)
        ):
            raise Error(f"{name} has no gradient rule: it is not an abut op", op)
    builder = Builder(InsertPoint.before(terminator))
    emit, primals = Emitter(builder, terminator.location), list(block.args)
    cotangents: dict[SSAValue, SSAValue] = {}

    def accumulate(value: SSAValue, cotangent: SSAValue) -> None:
        if (known := cotangents.get(value)) and is_tensor(value):
            init = emit.empty(emit.extents.shape(known), type_of(known))
            cotangent = emit.generic([known, cotangent], init, add_scalars)
        elif known:
            cotangent = add_scalars(emit, known, cotangent)
        cotangents[value] = cotangent

    for i, result in enumerate(terminator.operands):
        if is_differentiable(result.type):
            cotangent = block.insert_arg(result.type, len(block.args), terminator.location)
            shapes = (emit.extents.shape(v) if is_tensor(v) else [] for v in (cotangent, result))
            for d, (given, wanted) in enumerate(zip(*shapes, strict=True)):
                message = f"cotangent {i} has size {{}} in dimension {d}, but the result has {{}}"
                emit.require(given, "eq", wanted, message)
            accumulate(result, cotangent)
    for op in reversed(body):
        if isinstance(op, TensorOp):
            gradients = vjp(op, [cotangents.get(result) for result in op.results], builder)
            for operand, gradient in zip(op.operands, gradients, strict=True):
                if gradient:
                    accumulate(operand, gradient)
    terminator.operands = [
        cotangents.get(x)
        or (emit.value(ZerosLikeOp(x)) if is_tensor(x) else emit.constant(0, x.type))
        for x in primals
        if is_differentiable(x.type)
    ]
    if function.arg_attrs:
        added = [DictionaryAttr({})] * (len(block.args) - len(primals))
        function.arg_attrs = ArrayAttr([*function.arg_attrs, *added])
    function.res_attrs = None
    function.update_function_type()
