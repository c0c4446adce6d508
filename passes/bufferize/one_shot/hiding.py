"""Keeps on tensors what no memref can stand for: encodings, and elements of unknown types.

One-shot bufferization would drop an encoding without a word. So while it runs, the ops on such
tensors go by names that it does not know, and a function that has to keep its signature has none.
"""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects import func
from xdsl.dialects.builtin import (
    DictionaryAttr,
    FunctionType,
    ModuleOp,
    NoneAttr,
    TensorType,
)
from xdsl.ir import Attribute, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialect.analysis.functions import Symbols, modules
from ....dialect.analysis.regions import blocks_of
from ....dialect.analysis.values import (
    UNREGISTERED_NAME,
    defined_by,
    name_of,
    named_op,
    types_in,
    walk,
)
from ....dialect.emitter import Emitter
from ....dialect.ops import TensorOp
from ...legalize.lower_to_linalg import lower

_PREFIX = "abut_hidden."
_ARGUMENTS = "abut_hidden_signature.arguments"
_SIGNATURE = "abut.signature"
_NAMED_BY_PARENT = ("linalg.index", "tensor.parallel_insert_slice")


def hide(module: ModuleOp, fits_memref: Callable[[Attribute], bool]) -> bool:
    """Tells whether there was anything to hide."""

    def is_unfit(type: Attribute) -> bool:
        if not isinstance(type, TensorType):
            return False
        return not isinstance(type.encoding, NoneAttr) or not fits_memref(type.element_type)

    def has_unfit(op: Operation) -> bool:
        return any(is_unfit(value.type) for value in (*op.operands, *defined_by(op)))

    ops = walk(module)
    takes_addresses = any(name_of(op) == "func.constant" for op in ops)
    if not takes_addresses and not any(map(is_unfit, types_in(module))):
        return False
    for op in ops:
        if isinstance(op, TensorOp) and has_unfit(op):
            Rewriter.replace_op(op, [], lower(op, Emitter.before(op)))
    hidden: dict[Operation, None] = {}
    kept: list[func.FuncOp] = []
    for each in modules(module):
        symbols = Symbols(each)
        taken = [op for op in walk(each) if name_of(op) == "func.constant"]
        for name, function in symbols.functions.items():
            addresses = [op for op in taken if str(op.get_attr_or_prop("value")) == f"@{name}"]
            types = [*function.function_type.inputs, *function.function_type.outputs]
            has_tensors = any(isinstance(type, TensorType) for type in types)
            if any(map(is_unfit, types)) or (addresses and has_tensors):
                kept.append(function)
                hidden |= dict.fromkeys([*addresses, *symbols.calls_of(name), *_parts(function)])
    for op in walk(module):
        if has_unfit(op) and not isinstance(op, func.FuncOp):
            hidden |= dict.fromkeys([op, *_parts(op)])
    for op in hidden:
        _rename(op, _PREFIX + name_of(op))
    for function in kept:
        _hide_signature(function)
    return True


def _parts(op: Operation) -> list[Operation]:
    """The ops in it that are valid only in an op of its name."""
    parts = []
    for block in blocks_of(op):
        parts += [each for each in block.ops if name_of(each) in _NAMED_BY_PARENT]
        if block.last_op and not block.last_op.successors and block.last_op not in parts:
            parts += [block.last_op, *_parts(block.last_op)]
    return parts


def _rename(op: Operation, name: str) -> None:
    attributes = {**op.properties, **op.attributes}
    attributes.pop(UNREGISTERED_NAME, None)
    renamed = named_op(name).create(
        operands=op.operands,
        result_types=op.result_types,
        attributes=attributes,
        location=op.location,
        successors=op.successors,
        regions=[op.detach_region(region) for region in op.regions],
    )
    Rewriter.replace_op(op, renamed)


def _hide_signature(function: func.FuncOp) -> None:
    keys = function.properties.keys() & {"function_type", "arg_attrs", "res_attrs"}
    function.attributes[_SIGNATURE] = DictionaryAttr({k: function.properties.pop(k) for k in keys})
    function.function_type = FunctionType.from_lists([], [])
    for block in function.body.blocks:
        if block.last_op and name_of(block.last_op) == _PREFIX + func.ReturnOp.name:
            block.add_op(func.ReturnOp())
    if (block := function.body.first_block) is None:
        return
    for argument in reversed(block.args):
        source = named_op(_ARGUMENTS).create(
            result_types=[argument.type], location=argument.location
        )
        Rewriter.insert_op(source, InsertPoint.at_start(block))
        argument.replace_all_uses_with(source.results[0])
        block.erase_arg(argument)


def reveal(module: ModuleOp) -> None:
    for op in walk(module):
        name, block = name_of(op), op.parent
        if isinstance(signature := op.attributes.pop(_SIGNATURE, None), DictionaryAttr):
            op.properties |= signature.data
        elif name == _ARGUMENTS and block:
            argument = block.insert_arg(op.results[0].type, len(block.args), op.location)
            Rewriter.replace_op(op, [], [argument])
        elif name.startswith(_PREFIX):
            if name == _PREFIX + func.ReturnOp.name and block and block.last_op:
                Rewriter.erase_op(block.last_op)
            _rename(op, name.removeprefix(_PREFIX))
