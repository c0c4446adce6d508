"""Marks the arguments and the results of a function that a stream keeps between its steps."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    IntegerAttr,
    MemRefType,
    StringAttr,
    UnitAttr,
    i64,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from ...core.diagnostics import Error
from ...core.pairing import Pairs, match
from ...dialect.analysis.functions import callees
from ...dialect.analysis.values import element_of, is_tensor, shape_of
from ...dialect.attribute_names import (
    DECLARED_DTYPE,
    DECLARED_NAME,
    KEY_ARGUMENT,
    OTHER_NAME,
    STATE,
    UNLISTED,
)
from ...dialect.emitter import Emitter
from .empty_arms import keep_in_empty_arms

Attributes = dict[str, Attribute]


def mark_states(function: FuncOp, pairs: Pairs) -> None:
    """Pairs arguments with results. Call it before the checks are inserted, for its casts."""
    end = only_exit(function, "state")
    arguments = attributes_of(function.arg_attrs, len(function.args))
    results = attributes_of(function.res_attrs, len(end.operands))
    inputs = names_of([each for each in arguments if KEY_ARGUMENT not in each], "in")
    outputs = names_of(results, "out")
    others = other_names_of(results)
    for number, (i, j) in enumerate(sorted(match(pairs, inputs, outputs, others).items())):
        if j is None:
            j, end.operands = len(results), [*end.operands, function.args[i]]
            dtype = {key: value for key, value in arguments[i].items() if key == DECLARED_DTYPE}
            results.append({**dtype, UNLISTED: UnitAttr()})
        old, new = function.args[i], end.operands[j]
        dtypes = arguments[i].get(DECLARED_DTYPE), results[j].get(DECLARED_DTYPE)
        if why := _mismatch(old, new, dtypes[0] == dtypes[1]):
            sides = f"input {inputs[i]!r} ({old.type}) with output {outputs[j]!r} ({new.type})"
            raise Error(f"state cannot pair {sides}: {why}", old)
        keep_in_empty_arms(old, new)
        end.operands[j] = Emitter.before(end).cast(new, old.type)
        arguments[i][STATE] = results[j][STATE] = IntegerAttr(number, i64)
    function.arg_attrs = ArrayAttr(map(DictionaryAttr, arguments))
    function.res_attrs = ArrayAttr(map(DictionaryAttr, results))
    function.function_type = FunctionType.from_lists(
        function.body.block.arg_types, end.operand_types
    )


def only_exit(function: FuncOp, option: str) -> Operation:
    """The return of a function whose results the keyword `option` of `compile` is to change."""
    end = function.body.blocks[0].last_op
    if len(function.body.blocks) > 1 or end is None:
        raise Error(f"a function with {option} needs structured control flow", function)
    if function.sym_name.data in callees(function.parent_op() or function):
        raise Error(f"a function with {option} must be the entry alone, but is called", function)
    return end


def other_names_of(results: Sequence[Attributes]) -> dict[str, int]:
    named = ((each.get(OTHER_NAME), j) for j, each in enumerate(results))
    return {name.data: j for name, j in named if isinstance(name, StringAttr)}


def attributes_of(given: ArrayAttr[DictionaryAttr] | None, count: int) -> list[Attributes]:
    return [dict(each.data) for each in given] if given else [{} for _ in range(count)]


def names_of(attributes: Sequence[Attributes], prefix: str) -> list[str]:
    names = (each.get(DECLARED_NAME) for each in attributes)
    return [n.data if isinstance(n, StringAttr) else f"{prefix}{i}" for i, n in enumerate(names)]


def _mismatch(old: SSAValue, new: SSAValue, has_same_sign: bool) -> str | None:
    if isinstance(old.type, MemRefType):
        return "a state is a tensor or a scalar"
    if not (is_tensor(old) and is_tensor(new)):
        return None if old.type == new.type and has_same_sign else "their types differ"
    if element_of(old) != element_of(new) or not has_same_sign:
        return "their elements differ"
    if len(shape_of(old)) != len(shape_of(new)):
        return "their ranks differ"
    for d, (a, b) in enumerate(zip(shape_of(old), shape_of(new), strict=True)):
        if a != b and DYNAMIC not in (a, b):
            return f"dimension {d} has size {a} in one and {b} in the other"
    return None
