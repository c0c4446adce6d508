"""Python builders that read like the frameworks' own.

They insert into the function of the enclosing `with Function()`, or into any xDSL
`ImplicitBuilder`, and take and return xDSL values.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from xdsl.builder import ImplicitBuilder
from xdsl.dialects import arith, func
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import (
    ComplexType,
    FileLineColLoc,
    FloatAttr,
    FunctionType,
    IntAttr,
    ModuleOp,
    StringAttr,
    TensorType,
    f32,
    f64,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ..core.diagnostics import Error, note
from ..core.dtypes import numpy_dtype
from ..core.limits import MAX_OPERANDS
from . import like_ops
from .analysis.values import Mixed
from .contents import Contents
from .dtypes import element_type, is_integer
from .emitter import Emitter
from .ops import ConcatOp, SplitOp
from .shapes import RuleError, positive_axis, ranked
from .syntax import AbutOp
from .verification import verify

Shape = Iterable[Mixed] | Mixed

_TOO_LATE = "comes after the function has returned"


class Function:
    """A function under construction. Pass its `module` to `abut.compile`."""

    def __init__(self, name: str = "main"):
        self._op = func.FuncOp(name, ((), ()))
        self._op.location = _caller()
        self._block = self._op.body.block
        self._scope = ImplicitBuilder(self._block)
        self.module = ModuleOp([self._op])

    def __enter__(self) -> Self:
        self._scope.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._scope.__exit__(*exception)

    def argument(self, shape: Iterable[int | None] | None, dtype: Any = f32) -> SSAValue:
        """Adds a tensor argument, whose dynamic extents are None; or a scalar, if `shape` is."""
        with _BuilderCall("argument") as call:
            if isinstance(self._block.last_op, func.ReturnOp):
                raise RuleError(_TOO_LATE)
            type = element_type(dtype)
            if shape is not None:
                extents = [DYNAMIC if e is None else operator.index(e) for e in shape]
                if any(extent < 0 and extent != DYNAMIC for extent in extents):
                    raise RuleError("has a negative extent; a dynamic one is written None")
                type = TensorType(type, extents)
            return self._block.insert_arg(type, len(self._block.args), call.location)

    def returns(self, *results: SSAValue) -> None:
        """Ends the function."""
        with _BuilderCall("return") as call:
            call.add(func.ReturnOp(*call.values(results)))
            outputs = [result.type for result in results]
            self._op.function_type = FunctionType.from_lists(self._block.arg_types, outputs)


def concat(tensors: Iterable[SSAValue], axis: int = 0) -> SSAValue:
    """Joins `tensors` along `axis`."""
    with _BuilderCall(ConcatOp.name) as call:
        return call.add(ConcatOp(call.values(tensors), operator.index(axis))).results[0]


def concat_(tensors: Iterable[SSAValue], axis: int = 0) -> SSAValue:
    """Joins `tensors` without copying them; compilation fails if that is impossible."""
    with _BuilderCall(ConcatOp.name) as call:
        op = ConcatOp(call.values(tensors), operator.index(axis), inplace=True)
        return call.add(op).results[0]


def split(
    tensor: SSAValue, sizes: Iterable[Mixed] | int, axis: int = 0, *, uneven: bool = False
) -> tuple[SSAValue, ...]:
    """Cuts `tensor` into parts of the given sizes, or into that many equal parts.

    With `uneven`, a count gives parts of `ceil(extent / count)`, and the remainder last.
    """
    with _BuilderCall(SplitOp.name) as call:
        (tensor,), axis = call.values([tensor]), operator.index(axis)
        parts = _mixed(sizes) if isinstance(sizes, Iterable) else operator.index(sizes)
        if isinstance(parts, int) and parts > MAX_OPERANDS:
            raise RuleError(f"has {parts} results; the limit is {MAX_OPERANDS}")
        if uneven and not isinstance(parts, int):
            raise RuleError("takes `uneven` only with a count of parts", "S6")
        if uneven and isinstance(parts, int) and parts > 0:
            parts = uneven_sizes(tensor, parts, axis, call)
        return tuple(call.add(SplitOp(tensor, parts, axis)).results)


def zeros(shape: Shape, dtype: Any = None) -> SSAValue:
    return _create(like_ops.ZerosOp, shape, dtype)


def zeros_like(model: SSAValue, dtype: Any = None) -> SSAValue:
    return _create(like_ops.ZerosLikeOp, model, dtype)


def ones(shape: Shape, dtype: Any = None) -> SSAValue:
    return _create(like_ops.OnesOp, shape, dtype)


def ones_like(model: SSAValue, dtype: Any = None) -> SSAValue:
    return _create(like_ops.OnesLikeOp, model, dtype)


def full(shape: Shape, value: Any, dtype: Any = None) -> SSAValue:
    return _create(like_ops.FullOp, shape, dtype, _fill_value(value))


def full_like(model: SSAValue, value: Any, dtype: Any = None) -> SSAValue:
    return _create(like_ops.FullLikeOp, model, dtype, _fill_value(value))


def empty(shape: Shape, dtype: Any = None) -> SSAValue:
    return _create(like_ops.EmptyOp, shape, dtype)


def empty_like(model: SSAValue, dtype: Any = None) -> SSAValue:
    return _create(like_ops.EmptyLikeOp, model, dtype)


def random_normal(
    shape: Shape, key: Mixed, mean: float = 0.0, scale: float = 1.0, dtype: Any = None
) -> SSAValue:
    return _create(like_ops.RandomNormalOp, shape, dtype, _key(key), mean=mean, scale=scale)


def random_normal_like(
    model: SSAValue, key: Mixed, mean: float = 0.0, scale: float = 1.0, dtype: Any = None
) -> SSAValue:
    return _create(like_ops.RandomNormalLikeOp, model, dtype, _key(key), mean=mean, scale=scale)


def random_uniform(
    shape: Shape, key: Mixed, low: float = 0.0, high: float = 1.0, dtype: Any = None
) -> SSAValue:
    return _create(like_ops.RandomUniformOp, shape, dtype, _key(key), low=low, high=high)


def random_uniform_like(
    model: SSAValue, key: Mixed, low: float = 0.0, high: float = 1.0, dtype: Any = None
) -> SSAValue:
    return _create(like_ops.RandomUniformLikeOp, model, dtype, _key(key), low=low, high=high)


class _BuilderCall(Emitter):
    """One call of a builder. What goes wrong in it is reported at the caller's line."""

    def __init__(self, name: str):
        super().__init__(None, _caller())
        self.name = name
        self._operands: list[SSAValue] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            first = error.diagnostics[0]
            raise Error(first.message, self.location, *first.notes).quoting({}) from None
        if isinstance(error, RuleError | TypeError | ValueError | OverflowError):
            blamed = getattr(error, "operand", None)
            notes = [
                note(f"operand {i} is defined here", operand)
                for i, operand in enumerate(self._operands)
                if i == blamed
            ]
            raise Error(f"{self.name} {error}", self.location, *notes).quoting({}) from None

    def values(self, values: Iterable[Any]) -> list[SSAValue]:
        self._operands = list(values)
        for i, value in enumerate(self._operands):
            if not isinstance(value, SSAValue):
                raise RuleError(
                    f"operand {i} is a {type(value).__name__}, not a value of a function"
                )
        return self._operands

    def add(self, op: Operation) -> Operation:
        if op.parent is None:
            op.erase()
            raise RuleError("must be built inside `with abut.Function():` or an ImplicitBuilder")
        self.insert(op)
        try:
            if isinstance(op.prev_op, func.ReturnOp):
                raise RuleError(_TOO_LATE)
            for i, operand in enumerate(self.values(op.operands)):
                if _function_of(operand.owner) is not _function_of(op):
                    raise RuleError(f"operand {i} belongs to another function", operand=i)
            if isinstance(op, AbutOp):
                verify(op)
        except Exception:
            Rewriter.erase_op(op)
            raise
        return op


def _function_of(node: Any) -> object:
    while node.parent is not None and not isinstance(node, func.FuncOp):
        node = node.parent
    return node


def _caller() -> FileLineColLoc:
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    assert frame is not None
    positions = inspect.getframeinfo(frame, context=0).positions
    column = (positions and positions.col_offset) or 0
    file = StringAttr(frame.f_code.co_filename)
    return FileLineColLoc(file, IntAttr(frame.f_lineno), IntAttr(column + 1))


def _mixed(items: Iterable[Any]) -> list[Mixed]:
    return [item if isinstance(item, SSAValue) else operator.index(item) for item in items]


def uneven_sizes(tensor: SSAValue, count: int, axis: int, emit: Emitter) -> list[Mixed]:
    """The sizes of `count` parts by rule S6, which is ONNX's since Split-18."""
    rank = ranked(tensor.type, "operand 0", "S1", 0).get_num_dims()
    extent = emit.extents.extent(tensor, positive_axis(axis, rank, "S1"))
    if extent.constant is None:
        quotient = emit.value(arith.DivUIOp(emit.index(extent + (count - 1)), emit.index(count)))
        size = emit.extents.integer(quotient)
        return emit.mixed([size] * (count - 1) + [extent - size * (count - 1)])
    size = -(-extent.constant // count)
    if (last := extent.constant - size * (count - 1)) < 0:
        message = f"cannot cut size {extent} into {count} parts of {size}: the last would be {last}"
        raise RuleError(message, "S6", 0)
    return [*[size] * (count - 1), last]


_Scalar = Callable[[Emitter, Attribute], SSAValue]


def _key(key: Mixed) -> _Scalar:
    def build(emit: Emitter, _: Attribute) -> SSAValue:
        if isinstance(key, SSAValue):
            return key
        if not -(2**63) <= operator.index(key) < 2**64:
            raise RuleError(f"key {key} does not fit in 64 bits", "L7")
        return emit.constant(key, i64)

    return build


def _fill_value(value: Any) -> _Scalar:
    def build(emit: Emitter, element: Attribute) -> SSAValue:
        if isinstance(value, SSAValue):
            return value
        if numpy_dtype(element) is None:
            raise RuleError(f"needs a value of the function to fill with {element}", "L5")
        given, refusal = np.asarray(value), f"value {value!r} is not a value of {element}"
        kinds = "biufV" + "c" * isinstance(element, ComplexType)  # numpy's kind of bf16 is V.
        if given.ndim or given.dtype.kind not in kinds:
            raise RuleError(refusal, "L5")
        with np.errstate(all="ignore"):
            stored = given.astype(numpy_dtype(element))
        if is_integer(element) and stored.item() != given.item():
            raise RuleError(refusal, "L5")
        return Contents(element, stored.tobytes()).scalar(emit)

    return build


def _create(
    kind: type[like_ops.CreationOp],
    shape: Any,
    dtype: Any,
    scalar: _Scalar | None = None,
    **parameters: float,
) -> SSAValue:
    with _BuilderCall(kind.name) as call:
        element = None if dtype is None else element_type(dtype)
        if kind.SHAPE_FORM:
            default = ranked(call.values([shape])[0].type, "model", "L1", 0).element_type
        else:
            shape, default = _mixed(shape if isinstance(shape, Iterable) else [shape]), f32
        operand = scalar and scalar(call, element or default)
        properties = {name: FloatAttr(float(value), f64) for name, value in parameters.items()}
        return call.add(kind(shape, element, operand, properties)).results[0]
