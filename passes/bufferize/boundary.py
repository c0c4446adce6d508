"""What a function may do with its arguments, and how it hands over its results."""

from __future__ import annotations

from typing import cast

from xdsl.dialects import bufferization, func
from xdsl.dialects.builtin import (
    ArrayAttr,
    BoolAttr,
    DictionaryAttr,
    FunctionType,
    MemRefType,
    ModuleOp,
    NoneAttr,
    StridedLayoutAttr,
    TensorType,
)
from xdsl.ir import BlockArgument, SSAValue
from xdsl.rewriter import Rewriter

from ...core.diagnostics import Error
from ...core.polynomial import Poly
from ...dialect.analysis.functions import Symbols, is_private, modules
from ...dialect.analysis.op_table import MATERIALIZE
from ...dialect.analysis.values import (
    argument_attribute,
    element_of,
    is_plain_tensor,
    is_tensor,
    is_writable,
    name_of,
    shape_of,
    type_of,
    users,
)
from ...dialect.attribute_names import STATE, WRITABLE
from ...dialect.emitter import Emitter
from ..checks.insert_checks import check_destination
from .views import DEFAULT_SPACE, View

LAYOUT = "bufferization.buffer_layout"


def mark_arguments(module: ModuleOp) -> None:
    """An argument is read-only unless it says otherwise, or only the module's own calls pass it."""
    for symbols in map(Symbols, modules(module)):
        for name, function in symbols.defined.items():
            default = BoolAttr.from_bool(is_private(function) and symbols.is_only_called(name))
            old = function.arg_attrs or [DictionaryAttr({})] * len(function.args)
            marked = [
                DictionaryAttr({WRITABLE: default, **each.data}) if _is_any_tensor(value) else each
                for value, each in zip(function.args, old, strict=True)
            ]
            function.arg_attrs = ArrayAttr(marked) if any(each.data for each in marked) else None


def _is_any_tensor(value: SSAValue) -> bool:
    return is_tensor(value) or str(value.type).startswith("tensor<")


def buffer_type(argument: BlockArgument) -> MemRefType | None:
    """None for a layout without strides."""
    layout = argument_attribute(argument, LAYOUT) or NoneAttr()
    if not isinstance(layout, NoneAttr | StridedLayoutAttr):
        return None
    return MemRefType(element_of(argument), shape_of(argument), layout)


def open_destinations(function: func.FuncOp) -> None:
    """A writable argument that is only materialized in is as good as a given buffer.

    Not for a function that is called: its callers would not see that the result is the argument.
    """
    for argument in filter(lambda each: is_tensor(each) and is_writable(each), function.args):
        readers = [user for user in users(argument) if name_of(user) != "tensor.dim"]
        if len(readers) != 1 or name_of(op := readers[0]) != MATERIALIZE:
            continue
        type, first = buffer_type(argument), argument.block.first_op
        if (
            type is None
            or first is None
            or op.operands[0] is argument
            or op.parent is not argument.block
        ):
            continue
        buffer = Emitter.before(first).make(bufferization.ToBufferOp, [argument], type)
        emit = Emitter.before(op)
        View(buffer).receive(op.operands[0], emit, is_exclusive=True)
        Rewriter.replace_op(op, [], [View(buffer).as_tensor(argument.type, emit, writable=True)])


def results_to_out_params(module: ModuleOp) -> None:
    """Each tensor that a public function returns becomes a last memref argument."""
    for symbols in map(Symbols, modules(module)):
        for name, function in symbols.defined.items():
            outputs = function.function_type.outputs.data
            states = {i for i, each in enumerate(function.res_attrs or ()) if STATE in each.data}
            positions = [i for i, t in enumerate(outputs) if is_plain_tensor(t) and i not in states]
            if is_private(function) or not positions or name in symbols.referenced:
                continue
            for call in symbols.calls_of(name):
                _pass_buffers(call, positions)
            _take_buffers(function, positions)


def _take_buffers(function: func.FuncOp, positions: list[int]) -> None:
    block, outputs = function.body.blocks[0], function.function_type.outputs.data
    given = list(function.arg_attrs or [DictionaryAttr({})] * len(block.args))
    returned = list(function.res_attrs or [DictionaryAttr({})] * len(outputs))
    ends = [
        each.last_op for each in function.body.blocks if isinstance(each.last_op, func.ReturnOp)
    ]
    for i in positions:
        attributes, tensor = dict(returned[i].data), cast(TensorType, outputs[i])
        layout = cast(NoneAttr, attributes.pop(LAYOUT, NoneAttr()))
        type = MemRefType(tensor.element_type, tensor.get_shape(), layout)
        buffer = block.insert_arg(type, len(block.args), function.location)
        given.append(DictionaryAttr(attributes))
        for end in ends:
            op = View(buffer).receive(end.operands[i], Emitter.before(end), is_exclusive=True)
            check_destination(op, Emitter.before(op))
    kept = [i for i in range(len(outputs)) if i not in positions]
    for end in ends:
        end.operands = [end.operands[i] for i in kept]
    function.function_type = FunctionType.from_lists(block.arg_types, [outputs[i] for i in kept])
    function.arg_attrs = ArrayAttr(given) if any(each.data for each in given) else None
    function.res_attrs = (
        ArrayAttr([returned[i] for i in kept]) if function.res_attrs and kept else None
    )


def _pass_buffers(call: func.CallOp, positions: list[int]) -> None:
    emit, views = Emitter.before(call), {}
    for result in (call.results[i] for i in positions):
        if not type_of(result).has_static_shape():
            message = f"{call.callee} returns {result.type} as an out-parameter, so this call would"
            raise Error(f"{message} have to know its size; make the callee private", call)
        sizes = [Poly.of(extent) for extent in shape_of(result)]
        views[result] = View.allocate(element_of(result), sizes, DEFAULT_SPACE, emit)
    others = [result for result in call.results if result not in views]
    arguments = [*call.arguments, *(view.buffer for view in views.values())]
    new = emit.insert(func.CallOp(call.callee, arguments, [each.type for each in others]))
    new.attributes = call.attributes
    values: dict[SSAValue, SSAValue] = dict(zip(others, new.results, strict=True))
    values |= {result: view.as_tensor(result.type, emit, True) for result, view in views.items()}
    Rewriter.replace_op(call, [], [values[result] for result in call.results])
