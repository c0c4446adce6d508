"""Tensors that are cheaper to make again than to copy: fills, splats and empties."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import arith, builtin, complex
from xdsl.dialects.builtin import ComplexType, IntegerType, i64
from xdsl.ir import Attribute, OpResult, SSAValue

from ..core.dtypes import numpy_dtype
from ..core.polynomial import Poly
from .analysis.op_table import VIEWS
from .analysis.values import (
    destinations,
    element_of,
    is_ranked,
    is_tensor,
    is_writable,
    name_of,
    producer,
    spelling,
    tags_of,
    through_reshapes,
)
from .constants import Handle, OpaqueAttr, constant_value, splat_value
from .dtypes import is_integer, signless
from .emitter import Emitter
from .like_ops import Empty, EmptyOp, Full, FullOp, Ones, OnesOp, Zeros, ZerosOp
from .quantized import storage_of


@dataclass(frozen=True)
class Contents:
    """What every element is. Equal contents are equal bit for bit."""

    element: Attribute
    key: bytes | int | Handle | SSAValue | None
    """A constant's bits, a run-time scalar, or None for unspecified contents.

    A constant in a type that numpy lacks is 0, 1, or upstream's attribute.
    """

    @staticmethod
    def number(number: int, element: Attribute) -> Contents:
        dtype = numpy_dtype(spelling(element))
        return Contents(element, number if dtype is None else np.array(number, dtype).tobytes())

    @staticmethod
    def of_scalar(scalar: SSAValue, element: Attribute) -> Contents:
        constant = constant_value(scalar)
        return Contents(element, scalar if constant is None else constant.tobytes())

    @property
    def is_unspecified(self) -> bool:
        return self.key is None

    def is_number(self, number: int) -> bool:
        return self == Contents.number(number, self.element)

    def scalar(self, emit: Emitter) -> SSAValue:
        """The value, in its signless type."""
        type = signless(self.element)
        if isinstance(self.key, SSAValue):
            if self.key.type == type:
                return self.key
            return emit.make(builtin.UnrealizedConversionCastOp, [self.key], type)
        if isinstance(self.key, Handle):
            return emit.make(arith.ConstantOp, [], type, {"value": OpaqueAttr(self.key)})
        if isinstance(self.key, int):
            return whole_number(self.key, type, emit)
        assert self.key is not None
        return _exact_constant(self.key, type, emit)

    def tensor(self, extents: Sequence[Poly], emit: Emitter) -> SSAValue:
        """These contents in another shape, as an abut op."""
        shape = emit.mixed(extents)
        if self.is_unspecified:
            return emit.value(EmptyOp(shape, self.element))
        if self.is_number(0) or self.is_number(1):
            return emit.value((ZerosOp if self.is_number(0) else OnesOp)(shape, self.element))
        return emit.value(FullOp(shape, self.element, self.scalar(emit)))


def whole_number(number: int, type: Attribute, emit: Emitter) -> SSAValue:
    """Makes `number` in a signless integer, a float or a complex type."""
    if is_integer(type):
        return emit.constant(number, type)
    if isinstance(type, ComplexType):
        parts = [whole_number(each, type.element_type, emit) for each in (number, 0)]
        return emit.make(complex.CreateOp, parts, type)
    # xDSL cannot hold a constant of every float type, but upstream folds this to one.
    return emit.make(arith.SIToFPOp, [emit.constant(number, i64)], type)


def _exact_constant(bits: bytes, type: Attribute, emit: Emitter) -> SSAValue:
    """Makes a constant with these bits. A Python float would lose the payload of a NaN."""
    number = np.frombuffer(bits, numpy_dtype(spelling(type)))[0]
    if is_integer(type) or not _is_nan(bits, type):
        return emit.constant(number, type)
    if isinstance(type, ComplexType):
        halves = bits[: len(bits) // 2], bits[len(bits) // 2 :]
        parts = [_exact_constant(half, type.element_type, emit) for half in halves]
        return emit.make(complex.CreateOp, parts, type)
    word = emit.constant(int.from_bytes(bits, "little"), IntegerType(8 * len(bits)))
    return emit.make(arith.BitcastOp, [word], type)


def _is_nan(bits: bytes, type: Attribute) -> bool:
    with np.errstate(invalid="ignore"):
        return bool(np.isnan(np.frombuffer(bits, numpy_dtype(spelling(type)))[0]))


def contents_of(value: SSAValue) -> Contents | None:
    if not isinstance(value, OpResult) or not is_tensor(value):
        return None
    op, name, element = value.op, name_of(value.op), element_of(value)
    if name == "tensor.empty":
        return Contents(element, None)
    if name == "arith.constant" and numpy_dtype(spelling(element)) is None:
        dense = op.properties["value"]
        scalar = dense.data.splat() if isinstance(dense, OpaqueAttr) else None
        return scalar and Contents(element, scalar)
    if name == "arith.constant":
        splat = splat_value(value)
        return None if splat is None else Contents(element, splat.tobytes())
    if name in ("linalg.fill", "tensor.splat"):
        converts = signless(op.operands[0].type) != signless(element)
        if converts or (name == "linalg.fill" and (tags_of(op) or is_bound(op.operands[1]))):
            return None
        return Contents.of_scalar(op.operands[0], element)
    if not name.startswith("abut."):
        return None
    if isinstance(op, Empty):
        return Contents(element, None)
    if isinstance(op, Zeros | Ones) and storage_of(element) is element:
        return Contents.number(int(isinstance(op, Ones)), element)
    return Contents.of_scalar(op.arguments[-1], element) if isinstance(op, Full) else None


def contents_behind(value: SSAValue) -> Contents | None:
    """The contents of `value`, seen through reshapes and casts whose checks have been made."""
    return contents_of(through_reshapes(value)[-1])


def is_blank(value: SSAValue) -> bool:
    """Whether `value` is an allocation that nothing has been written to."""
    op = producer(value, "bufferization.alloc_tensor")
    return op is not None and not any(map(is_ranked, op.operands))


def is_bound(destination: SSAValue) -> bool:
    """Whether the program says where an op with this destination is to write.

    That is in a writable argument or buffer, in a memory space, or in a tile of a loop's value.
    """
    value, is_tile = destination, False
    while isinstance(value, OpResult):
        if name_of(value.op) in VIEWS:
            is_tile |= name_of(value.op) == "tensor.extract_slice"
            value = value.op.operands[0]
        elif tied := destinations(value.op):
            value = tied[value.index]
        else:
            return is_writable(value) or value.op.get_attr_or_prop("memory_space") is not None
    loop = value.owner.parent_op()
    return is_writable(value) or (is_tile and loop is not None and name_of(loop).startswith("scf."))
