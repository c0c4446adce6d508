from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    ModuleOp,
    TensorType,
    UnrankedTensorType,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.diagnostics import Error
from ...dialect.analysis.op_table import MATERIALIZE
from ...dialect.analysis.values import (
    defined_by,
    element_of,
    is_plain_tensor,
    name_of,
    tags_of,
    types_in,
    walk,
)
from ...dialect.constants import OpaqueAttr, constant_value, tensor_constant
from ...dialect.emitter import Emitter

_DROPPED = {
    "bufferization.alloc_tensor": "memory_space",
    "func.call": "no_inline",
    "func.func": "no_inline",
}


@dataclass(frozen=True)
class DropAnnotationsPass(ModulePass):
    """Drops what is meant for a compiler that abut is a stage of, before abut makes native code.

    That is `no_inline`, the `bufferization` attributes of arguments and results, memory spaces,
    tensor encodings, the discardable attributes of fills, and `materialize_in_destination` in a
    tensor. So every call is inlined, no tensor argument is written, and all arrays at the boundary
    are contiguous. An unranked tensor is an error.
    """

    name = "abut-drop-annotations"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        has_odd_tensors = any(_is_unranked(type) or _is_encoded(type) for type in types_in(op))
        for each in walk(op):
            if key := _DROPPED.get(name_of(each)):
                each.attributes.pop(key, None)
                each.properties.pop(key, None)
            if key and isinstance(each, FuncOp):
                _drop_from_signature(each)
            if name_of(each) == "linalg.fill":
                for tag in tags_of(each):
                    del each.attributes[tag]
            if has_odd_tensors:
                _drop_encodings(each)
            if each.results and name_of(each) == MATERIALIZE:
                source = Emitter.before(each).cast(each.operands[0], each.results[0].type)
                Rewriter.replace_op(each, [], [source])


def _drop_from_signature(function: FuncOp) -> None:
    for key in ("arg_attrs", "res_attrs"):
        if isinstance(items := function.properties.get(key), ArrayAttr):
            kept = [
                {k: v for k, v in item.data.items() if not k.startswith("bufferization.")}
                for item in items.data
            ]
            function.properties[key] = ArrayAttr(map(DictionaryAttr, kept))


def _is_unranked(type: Attribute) -> bool:
    return isinstance(type, OpaqueAttr | UnrankedTensorType) and str(type).startswith("tensor<*")


def _is_encoded(type: Attribute) -> bool:
    return isinstance(type, TensorType) and not is_plain_tensor(type)


def _plain(type: Attribute) -> Attribute:
    return TensorType(type.element_type, type.get_shape()) if isinstance(type, TensorType) else type


def _drop_encodings(op: Operation) -> None:
    for type in filter(_is_unranked, (*op.operand_types, *op.result_types)):
        raise Error(f"{name_of(op)} uses {type}, but abut needs ranked tensors", op)
    encoded = [value for value in defined_by(op) if _is_encoded(value.type)]
    for value in encoded:
        Rewriter.replace_value_with_new_type(value, _plain(value.type))
    if isinstance(op, FuncOp):
        inputs, outputs = (
            map(_plain, op.function_type.inputs),
            map(_plain, op.function_type.outputs),
        )
        op.function_type = FunctionType.from_lists(list(inputs), list(outputs))
    elif encoded and name_of(op) == "arith.constant":
        if (array := constant_value(op.results[0])) is None:
            raise Error(
                "a resource with a tensor encoding cannot be compiled; drop the encoding", op
            )
        constant = tensor_constant(np.asarray(array), element_of(op.results[0]))
        Rewriter.replace_op(op, [], [Emitter.before(op).value(constant)])
