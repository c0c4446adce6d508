"""Reading and making constants, bit for bit."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects import arith, complex
from xdsl.dialects.builtin import (
    AnyFloat,
    ArrayAttr,
    BytesAttr,
    ComplexType,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    TensorType,
)
from xdsl.ir import Attribute, BuiltinAttribute, Data, Operation, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..core.dtypes import numpy_dtype
from .analysis.values import is_tensor, producer, shape_of, type_of
from .dtypes import signless


class Handle(ABC):
    """An attribute or a type that stays in upstream MLIR. `str()` spells it."""

    @abstractmethod
    def elements(self) -> NDArray[Any] | None:
        """The values of a scalar or a dense constant, flat; a splat has one."""

    @abstractmethod
    def splat(self) -> Handle | None:
        """The scalar that a dense constant repeats, also in a type that numpy lacks."""


@irdl_attr_definition
class OpaqueAttr(Data[Handle], BuiltinAttribute, TypeAttribute):
    """Carries what xDSL cannot hold exactly, or need not look at, through the xDSL passes."""

    name = "abut.opaque"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Handle:
        parser.raise_error("a handle to upstream MLIR has no syntax of its own")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(str(self.data))

    def print_builtin(self, printer: Printer) -> None:
        self.print_parameter(printer)


def attribute_elements(attribute: Attribute | None) -> NDArray[Any] | None:
    """The values of a scalar or a dense attribute, flat; a splat may have only one."""
    match attribute:
        case OpaqueAttr():
            return attribute.data.elements()
        case IntegerAttr() | FloatAttr() if dtype := numpy_dtype(attribute.type):
            return np.array([attribute.value.data]).astype(dtype)
        case DenseIntOrFPElementsAttr() if dtype := numpy_dtype(attribute.get_element_type()):
            if dtype == np.bool_:
                return np.frombuffer(attribute.data.data, np.uint8) != 0
            return np.frombuffer(attribute.data.data, dtype)
        case ArrayAttr(data=(real, imaginary)):
            parts = [attribute_elements(real), attribute_elements(imaginary)]
            if (first := parts[0]) is not None and parts[1] is not None and first.itemsize >= 4:
                return np.concatenate([first, parts[1]]).view(f"c{2 * first.itemsize}")
    return None


def constant_value(value: SSAValue) -> NDArray[Any] | None:
    """A constant scalar or tensor as an array. A splat is not expanded in memory."""
    op = producer(value, "arith.constant", "complex.constant")
    flat = attribute_elements(op.get_attr_or_prop("value")) if op else None
    if flat is None:
        return None
    shape = shape_of(value) if is_tensor(value) else ()
    if flat.size == math.prod(shape):
        return flat.reshape(shape)
    return np.broadcast_to(flat[0:1].reshape(()), shape)


def constant_integer(value: SSAValue) -> int | None:
    op = producer(value, "arith.constant")
    attribute = op.get_attr_or_prop("value") if op else None
    return attribute.value.data if isinstance(attribute, IntegerAttr) else None


def splat_value(value: SSAValue) -> NDArray[Any] | None:
    """The one value that every element of a constant tensor has, bit for bit."""
    array = constant_value(value) if is_tensor(value) else None
    if array is None or array.size == 0:
        return None
    first = array.flat[:1]
    if any(array.strides):
        bits = np.ascontiguousarray(array).reshape(-1).view(f"V{array.itemsize}")
        if bits[0] != bits[-1] or (bits != bits[0]).any():
            return None
    return np.array(first, numpy_dtype(type_of(value).element_type)).reshape(())


def tensor_constant(array: NDArray[Any], element: Attribute) -> Operation:
    type = TensorType(element, array.shape)
    value = DenseIntOrFPElementsAttr.new([type, BytesAttr(array.tobytes())])
    return arith.ConstantOp.create(result_types=[type], properties={"value": value})


def scalar_constant(value: Any, element: Attribute) -> Operation:
    """A constant of the signless form of `element`."""
    element = signless(element)
    if isinstance(element, ComplexType):
        part = element.element_type
        assert isinstance(part, AnyFloat)
        pair = ArrayAttr([FloatAttr(float(x), part) for x in (np.real(value), np.imag(value))])
        return complex.ConstantOp.create(result_types=[element], properties={"value": pair})
    if isinstance(element, AnyFloat):
        return arith.ConstantOp(FloatAttr(float(value), element))
    assert isinstance(element, IntegerType | IndexType)
    half = 2 ** (element.width.data if isinstance(element, IntegerType) else 64) // 2
    return arith.ConstantOp(IntegerAttr((int(value) + half) % (2 * half) - half, element))
