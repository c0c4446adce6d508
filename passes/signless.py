from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from xdsl.dialects import arith
from xdsl.dialects.builtin import (
    ArrayAttr,
    BytesAttr,
    DenseIntOrFPElementsAttr,
    DictionaryAttr,
    FunctionType,
    IntegerType,
    TensorType,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation
from xdsl.rewriter import Rewriter

from ..dialect.constants import OpaqueAttr
from ..dialect.dtypes import signless
from ..dialect.emitter import Emitter
from ..dialect.values import DECLARED_DTYPE, element_of, name_of, type_of
from .base import BridgedPass

if TYPE_CHECKING:
    from .compilation import Compilation


@dataclass(frozen=True)
class SignlessPass(BridgedPass):
    """Makes all integer types signless, which `arith` and `linalg` require.

    An argument or a result that was signed or unsigned keeps its type in an `abut.dtype`
    attribute. `tensor.bitcast`, which does not bufferize, goes too.
    """

    name = "abut-signless"

    def run(self, unit: Compilation) -> None:
        module, changed = unit.xdsl(), False
        for op in list(module.walk()):
            if isinstance(op, FuncOp):
                _record_dtypes(op)
            arguments = [a for region in op.regions for block in region.blocks for a in block.args]
            for value in (*op.results, *arguments):
                if (type := _signless(value.type)) is not value.type:
                    Rewriter.replace_value_with_new_type(value, type)
                    changed = True
            if isinstance(op, arith.ConstantOp) and changed:
                op.properties["value"] = _signless_constant(op.properties["value"], unit)
            for key in ("dtype", "function_type"):
                if key in op.properties:
                    op.properties[key] = _signless(op.properties[key])
        for op in list(module.walk()):
            if name_of(op) in ("tensor.bitcast", "builtin.unrealized_conversion_cast"):
                _remove_cast(op)


def _signless(type: Attribute) -> Any:
    """The same object if nothing changes."""
    if isinstance(type, IntegerType) and str(type)[0] != "i":
        return signless(type)
    if (
        isinstance(type, TensorType)
        and (new := _signless(type.element_type)) is not type.element_type
    ):
        return TensorType(new, type.get_shape(), type.encoding)
    if isinstance(type, FunctionType):
        inputs, outputs = map(_signless, type.inputs), map(_signless, type.outputs)
        return FunctionType.from_lists(list(inputs), list(outputs))
    return type


def _signless_constant(value: Attribute, unit: Compilation) -> Attribute:
    from ..bridge.elements import print_with_resources
    from ..bridge.mlir import ir

    if isinstance(value, DenseIntOrFPElementsAttr):
        return DenseIntOrFPElementsAttr.new([_signless(value.type), BytesAttr(value.data.data)])
    if not isinstance(value, OpaqueAttr):
        return value
    attribute, signed = unit.converter.attribute(value), re.compile(r"(?<=[x<])[su](?=i\d+>)")
    if not signed.search(str(attribute.type)):
        return value
    # The bindings cannot give constant data another type, but the parser can.
    holder = ir.Module.parse(signed.sub("", print_with_resources(attribute), count=1))
    return unit.converter.inward(holder.operation.attributes["abut.value"])


def _record_dtypes(function: FuncOp) -> None:
    signature = function.function_type
    for key, types in (("arg_attrs", signature.inputs), ("res_attrs", signature.outputs)):
        elements = [type.element_type if isinstance(type, TensorType) else type for type in types]
        declared = [{} if _signless(e) is e else {DECLARED_DTYPE: e} for e in elements]
        if any(declared):
            old: Any = function.properties.get(key) or [DictionaryAttr({})] * len(declared)
            pairs = zip(old, declared, strict=True)
            function.properties[key] = ArrayAttr(
                [DictionaryAttr({**a.data, **b}) for a, b in pairs]
            )


def _remove_cast(op: Operation) -> None:
    if op.operand_types == op.result_types:
        Rewriter.replace_op(op, [], op.operands)
    elif name_of(op) == "tensor.bitcast":
        emit, source, result = Emitter.before(op), op.operands[0], op.results[0]
        init = emit.empty(emit.extents.shape(source), type_of(result))
        cast = emit.generic(
            [source], init, lambda inner, x, _: inner.value(arith.BitcastOp(x, element_of(result)))
        )
        Rewriter.replace_op(op, [], [cast])
