"""Changes an element type throughout a module, except in what abut does not own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xdsl.builder import Builder
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    ModuleOp,
    NoneAttr,
    TensorType,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialect.analysis.functions import Symbols, is_no_inline, modules
from ...dialect.analysis.values import (
    defined_by,
    is_foreign,
    is_plain_tensor,
    name_of,
    named_op,
    types_in,
    walk,
)
from ...dialect.attribute_names import DECLARED_DTYPE
from ...dialect.emitter import Emitter

_CASTS = ("builtin.unrealized_conversion_cast", "quant.scast", "tensor.bitcast")
_KEEP_THEIR_TYPES = ("affine.", "bufferization.to_", "memref.", "vector.")


def elements_in(module: ModuleOp) -> list[Attribute]:
    """The types of its scalars, and those of the elements of its tensors."""
    return list(map(_element, types_in(module)))


def _element(type: Any) -> Attribute:
    return type.element_type if is_plain_tensor(type) else type


@dataclass(frozen=True)
class Retyping:
    """An argument or a result whose type changes keeps the old one in an `abut.dtype` attribute.

    Ops of other dialects keep their types, and so does a function that others may rely on. Casts
    stand right beside them.
    """

    element: Callable[[Attribute], Attribute]
    """Gives the same object if nothing changes."""
    tensor_cast: str
    scalar_cast: str

    def apply(self, module: ModuleOp) -> None:
        ops, fixed = walk(module), self._fixed_ops(module)
        edges = [
            (op, i, value.type) for op in ops if op in fixed for i, value in enumerate(op.operands)
        ]
        for op in ops:
            if op in fixed:
                for value in defined_by(op):
                    self._cast_for_owned_users(value, fixed)
            else:
                self._retype(op)
        for op in ops:
            if op not in fixed and name_of(op) in _CASTS and op.operand_types == op.result_types:
                Rewriter.replace_op(op, [], op.operands)
        for op, i, type in edges:
            op.operands[i] = self._cast(op.operands[i], type, Emitter.before(op))

    def type(self, type: Any) -> Any:
        """The same object if nothing changes."""
        if isinstance(type, FunctionType):
            inputs, outputs = map(self.type, type.inputs), map(self.type, type.outputs)
            return FunctionType.from_lists(list(inputs), list(outputs))
        if not is_plain_tensor(type):
            return self.element(type)
        new = self.element(type.element_type)
        return type if new is type.element_type else TensorType(new, type.get_shape())

    def _fixed_ops(self, module: ModuleOp) -> set[Operation]:
        fixed: set[Operation] = set()
        for symbols in map(Symbols, modules(module)):
            for name, function in symbols.functions.items():
                if (
                    name not in symbols.defined
                    or name in symbols.referenced
                    or is_no_inline(function)
                ):
                    fixed |= {function, *symbols.calls_of(name)}
        for op in walk(module)[1:]:
            is_end = op.next_op is None and not op.results and not isinstance(op, FuncOp | ModuleOp)
            if (is_end and op.parent_op() in fixed) or not self._can_change(op):
                fixed.add(op)
        return fixed

    def _can_change(self, op: Operation) -> bool:
        name = name_of(op)
        if name in _CASTS:
            is_void = list(map(self.type, op.operand_types)) == list(
                map(self.type, op.result_types)
            )
            return is_void or name == "tensor.bitcast"
        if is_foreign(op) or name.startswith((*_KEEP_THEIR_TYPES, "func.constant", "func.call_")):
            return False
        if isinstance(op, FuncOp) or name.startswith(("cf.", "func.", "scf.")):
            return True
        # The elements of a memref, a vector or an encoded tensor tie the op's other types down.
        others = [value.type for value in op.operands if not is_plain_tensor(value.type)]
        elements = [getattr(type, "element_type", NoneAttr()) for type in others]
        return all(self.element(element) is element for element in elements)

    def _retype(self, op: Operation) -> None:
        if isinstance(op, FuncOp):
            self._record_dtypes(op)
        for value in defined_by(op):
            if (type := self.type(value.type)) is not value.type:
                Rewriter.replace_value_with_new_type(value, type)
        for key in op.properties.keys() & {"dtype", "function_type"}:
            op.properties[key] = self.type(op.properties[key])

    def _record_dtypes(self, function: FuncOp) -> None:
        signature = function.function_type
        for key, types in (("arg_attrs", signature.inputs), ("res_attrs", signature.outputs)):
            elements = list(map(_element, types))
            declared = [{} if self.element(e) is e else {DECLARED_DTYPE: e} for e in elements]
            if any(declared):
                old: Any = function.properties.get(key) or [DictionaryAttr({})] * len(declared)
                pairs = zip(old, declared, strict=True)
                merged = [DictionaryAttr({**added, **kept.data}) for kept, added in pairs]
                function.properties[key] = ArrayAttr(merged)

    def _cast_for_owned_users(self, value: SSAValue, fixed: set[Operation]) -> None:
        uses = [use for use in value.uses if use.operation not in fixed]
        if not uses or (type := self.type(value.type)) == value.type:
            return
        if isinstance(value, BlockArgument):
            emit = Emitter(Builder(InsertPoint.at_start(value.block)), value.location)
        else:
            assert isinstance(value, OpResult)
            emit = Emitter(Builder(InsertPoint.after(value.op)), value.op.location)
        cast = self._cast(value, type, emit)
        for use in uses:
            use.operation.operands[use.index] = cast

    def _cast(self, value: SSAValue, type: Attribute, emit: Emitter) -> SSAValue:
        if value.type == type:
            return value
        name = self.tensor_cast if isinstance(type, TensorType) else self.scalar_cast
        return emit.make(named_op(name), [value], type)
