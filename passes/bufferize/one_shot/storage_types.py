"""A memref cannot hold a quantized type, so such tensors are placed as their integers."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from ....dialect.analysis.values import element_of, walk
from ....dialect.emitter import Emitter
from ....dialect.like_ops import Fill
from ....dialect.quantized import storage_of
from ...legalize.lower_to_linalg import lower
from ...legalize.retyping import Retyping, elements_in


def use_storage_types(module: ModuleOp) -> None:
    if all(storage_of(element) is element for element in elements_in(module)):
        return
    for op in walk(module):
        if isinstance(op, Fill) and storage_of(element := element_of(op.result)) is not element:
            Rewriter.replace_op(op, [], lower(op, Emitter.before(op)))
    Retyping(storage_of, tensor_cast="quant.scast", scalar_cast="quant.scast").apply(module)
