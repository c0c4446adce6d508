"""Proves that each read of a bufferized function sees the value that the tensor function named.

It knows nothing of the placement decision. Both functions are run on arrays of labels, one for each
element that an argument or an op gives. Tensors are values; memrefs are views that really alias.
Each op on memrefs must then find the labels that its twin on tensors was given.

Integers are concrete. Where extents, indices or conditions are not known until run time, the proof
is for samples of them that pass the run-time checks and together go every way through the function.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...bridge.mlir import ir, ops_in
from ...core.diagnostics import Diagnostic
from . import arithmetic, arrays, buffers, control, kernels, tensors
from .labels import Constants
from .nodes import OpInfo
from .proof import Proof
from .run import RunContext

_OPS = arithmetic.OPS | arrays.OPS | buffers.OPS | control.OPS | kernels.OPS | tensors.OPS


def check_buffers(before: ir.Module, after: ir.Module, frees: bool = False) -> list[Diagnostic]:
    """Raises `Error` at the first wrong read. The remarks say what was proved and what was not.

    With `frees`, each allocation must also be freed or returned.
    """
    return _check_module(before.operation, after.operation, frees)


def _check_module(before: ir.Operation, after: ir.Operation, frees: bool) -> list[Diagnostic]:
    constants, remarks = Constants(), []
    first, second = (RunContext(_symbols(op), _handler_for, constants) for op in (before, after))
    for name, node in first.symbols.items():
        is_function = node.name == "func.func" and len(node.op.regions[0].blocks)
        if is_function and name in second.symbols:
            remarks.append(Proof(name, first, second, frees).remark())
    for pair in zip(_modules(before), _modules(after), strict=True):
        remarks += _check_module(*pair, frees)
    return remarks


def _members(module: ir.Operation) -> list[ir.Operation]:
    return ops_in(module.regions[0].blocks[0])


def _symbols(module: ir.Operation) -> dict[str, OpInfo]:
    named = [op for op in _members(module) if op.name in ("func.func", "memref.global")]
    return {op.attributes["sym_name"].value: OpInfo(op) for op in named}


def _modules(module: ir.Operation) -> list[ir.Operation]:
    return [op for op in _members(module) if op.name == "builtin.module"]


def _handler_for(node: OpInfo) -> Callable[..., Any]:
    if node.name in _OPS:
        return _OPS[node.name]
    if node.name.startswith("linalg.") and len(node.op.regions):
        return kernels.structured
    return arithmetic.compute if node.is_on_scalars else kernels.unknown
