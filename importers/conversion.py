"""What the conversions of other dialects share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Region

from ..bridge.crossing import to_upstream
from ..bridge.mlir import create, find_ops, ir, ops_in, position_of
from ..bridge.unit import Unit
from ..core.diagnostics import Error
from .arrays.builder import Builder, builder
from .arrays.dtypes import BFLOAT16, DType, type_name
from .arrays.tensors import measured, tensor_type

DTYPES = {type_name(dtype): dtype for dtype in (*map(np.dtype, "?bhilefdFD"), BFLOAT16)}
"""By their names in MLIR. A signless integer counts as signed."""


def ops_of(module: ir.Module, *dialects: str) -> list[ir.Operation]:
    return find_ops(module, lambda name: name.partition(".")[0] in dialects)


def replace(op: ir.Operation, values: Sequence[ir.Value]) -> None:
    for old, new in zip(op.results, values, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


def dtype_of(type: ir.Type) -> DType | None:
    """None unless it is a ranked tensor that the array language takes."""
    is_plain = isinstance(type, ir.RankedTensorType) and type.encoding is None
    return DTYPES.get(str(type.element_type)) if is_plain else None


def computed(
    unit: Unit,
    op: ir.Operation,
    operands: Sequence[tuple[ir.Value, Any]],
    types: Sequence[ir.Type],
    lower: Callable[..., Any],
    name: str,
) -> list[ir.Value]:
    """Emits before `op` what `lower` makes of these tensors, which are given with their dtypes."""
    with Builder(unit).active():
        build, tensors = builder(), []
        build.subject = name
        for value, dtype in operands:
            outline = [None if extent < 0 else extent for extent in value.type.shape]
            tensors.append(measured(build.argument(tensor_type(dtype, outline)), dtype, outline))
        try:
            results = lower(*tensors)
        except Error as error:
            message = f"cannot compile '{name}': it {error.diagnostics[0].message}"
            raise Error(message, position_of(op.location)) from None
        emitted = [each.emit() for each in (results if isinstance(results, list) else [results])]
        build.op("func.return", emitted[: len(types)])
        block = build.scope.block
    function = FuncOp("f", (block.arg_types, [each.type for each in emitted]), Region(block))
    module = to_upstream(ModuleOp([function]), unit.converter)
    body = ops_in(module.body)[0].regions[0].blocks[0]
    for argument, (value, _) in zip(body.arguments, operands, strict=True):
        argument.replace_all_uses_with(value)
    for each in find_ops(module, bool):
        each.location = op.location
    *made, end = ops_in(body)
    with ir.InsertionPoint(op), op.location:
        for each in made:
            each.move_before(op)
        pairs = zip(end.operands, types, strict=True)
        values = [v if v.type == t else create("tensor.cast", [v], [t]).result for v, t in pairs]
    end.erase()
    return values


def lower_by(unit: Unit, op: ir.Operation, lower: Callable[..., Any]) -> None:
    """Replaces an op on builtin tensors by what `lower` makes of its operands."""
    operands = [(each, dtype_of(each.type)) for each in op.operands]
    replace(op, computed(unit, op, operands, [each.type for each in op.results], lower, op.name))


def as_concat(op: ir.Operation, axis: int) -> None:
    """Replaces `op` by a `tensor.concat`, which `abut-raise` makes an `abut.concat`."""
    with ir.InsertionPoint(op), op.location:
        replace(
            op, create("tensor.concat", op.operands, [op.result.type], dim=f"{axis} : i64").results
        )


def annotate(function: ir.Operation, group: str, key: str, values: Sequence[Any]) -> None:
    """Adds to the `arg_attrs` or the `res_attrs` of a function. None adds nothing."""
    entries = function.attributes.get(group) or [[]] * len(values)
    merged = [{each.name: each.attr for each in entry} for entry in entries]
    for entry, value in zip(merged, values, strict=True):
        if value is not None:
            entry.setdefault(key, value)
    function.attributes[group] = ir.ArrayAttr.get([ir.DictAttr.get(entry) for entry in merged])


def refuse_leftovers(module: ir.Module, *dialects: str) -> None:
    """Constants are blamed last, since an op that stays also keeps those that it uses."""
    for op in sorted(ops_of(module, *dialects), key=lambda op: len(op.operands) == 0):
        raise Error(f"cannot compile '{op.name}': it has no lowering", position_of(op.location))
