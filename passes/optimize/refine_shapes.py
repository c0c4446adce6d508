"""Gives a function's arguments static extents, and its results those that follow."""

from __future__ import annotations

import re

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.rewriter import Rewriter

from ...core.diagnostics import Error, with_values
from ...dialect.analysis.bounds import is_provable
from ...dialect.analysis.extents import Extents
from ...dialect.analysis.functions import callees, entry_function, functions
from ...dialect.analysis.values import element_of, erase_unused, is_tensor, producer, walk
from ...dialect.checks import comparison_of
from ...dialect.emitter import Emitter, static_shape
from ...dialect.ops import CheckOp
from ...dialect.shapes import RuleError, merged_type
from ...dialect.verification import verify


def specialize(module: ModuleOp, entry: str | None, shapes: list[str]) -> None:
    function = entry_function(module, entry)
    arguments = [argument for argument in function.args if is_tensor(argument)]
    if len(shapes) != len(arguments) or function.sym_name.data in callees(module):
        message = f"got {len(shapes)} shapes for {len(arguments)} tensor arguments, or is recursive"
        raise Error(f"@{function.sym_name.data} cannot be specialized: it {message}", function)
    first = next(iter(function.body.blocks[0].ops))
    for argument, shape in zip(arguments, map(str.strip, shapes), strict=True):
        if shape == "_":
            continue
        if not re.fullmatch(r"((\d{1,18}|\?)(x(\d{1,18}|\?))*)?", shape):
            raise Error(f"'{shape}' is not a shape such as 2x?x3", argument)
        extents = [
            DYNAMIC if extent == "?" else int(extent) for extent in shape.split("x") if extent
        ]
        declared, given = argument.type, TensorType(element_of(argument), extents)
        try:
            type = merged_type(declared, given, "", ("C2", "C3", "C7"))
        except RuleError:
            raise Error(f"argument {argument.index} is {declared}, not {given}", argument) from None
        uses = list(argument.uses)
        loose = Emitter.before(first).cast(
            Rewriter.replace_value_with_new_type(argument, type), declared
        )
        for use in uses:
            use.operation.operands[use.index] = loose
    function.function_type = function.function_type.from_lists(
        [argument.type for argument in function.args], function.function_type.outputs.data
    )
    verify(module)


def refuse_failing_checks(module: ModuleOp) -> None:
    extents = Extents()
    for op in walk(module):
        if not isinstance(op, CheckOp) or not isinstance(op.parent_op(), FuncOp):
            continue
        if comparison := comparison_of(op.condition):
            first, predicate, second = comparison
            left, right, *shown = map(extents.integer, (first, second, *op.values))
            is_known = all(each.constant is not None for each in (left, right, *shown))
            if is_known and not is_provable(left, predicate, right):
                raise Error(with_values(op.message.data, shown), op)


def refine_results(module: ModuleOp) -> None:
    called = callees(module)
    for function in functions(module):
        if function.sym_name.data not in called and len(function.body.blocks) == 1:
            _refine_results(function)
    erase_unused(module)


def _refine_results(function: FuncOp) -> None:
    if not isinstance(terminator := function.body.block.last_op, ReturnOp):
        return
    emit = Emitter.before(terminator)
    for i, value in enumerate(list(terminator.operands)):
        if is_tensor(value):
            type = TensorType(element_of(value), static_shape(emit.extents.shape(value)))
            cast = producer(value, "tensor.cast")
            terminator.operands[i] = emit.cast(cast.operands[0] if cast else value, type)
    function.update_function_type()
