"""The bits of upstream's constants, as numpy arrays."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.dtypes import numpy_dtype
from .mlir import ir
from .scanning import STRING

# Up to a blob's data, which follows four bytes of alignment.
_BLOB = re.compile(rf'dialect_resources: {{\s*builtin: {{\s*(?:{STRING}|\S+): "0x\w{{8}}')


def elements_of(attribute: ir.Attribute, resources: bool = False) -> NDArray[Any] | None:
    """The values of a scalar or a dense attribute, flat; a splat has one.

    Resource blobs can be read only by printing them, so that is done only on request.
    """
    if isinstance(attribute, ir.FloatAttr):
        one = ir.RankedTensorType.get([1], attribute.type)
        attribute = ir.DenseElementsAttr.get_splat(one, attribute)
    if not isinstance(attribute, ir.DenseElementsAttr | ir.DenseResourceElementsAttr):
        return None
    if (dtype := numpy_dtype(attribute.type.element_type)) is None:
        return None
    if 0 in attribute.type.shape:
        return np.zeros(0, dtype)
    if isinstance(attribute, ir.DenseResourceElementsAttr):
        digits = _blob_digits(attribute) if resources else None
        return None if digits is None else _from_bytes(bytes.fromhex(digits), dtype)
    if dtype.kind in "biuf":
        array = np.asarray(attribute)
        return array[(0,) * array.ndim].reshape(1) if attribute.is_splat else array.reshape(-1)
    return _from_text(str(attribute).rpartition("> : ")[0].removeprefix("dense<"), dtype)


def _blob_digits(attribute: ir.Attribute) -> str | None:
    text = print_with_resources(attribute)
    found = _BLOB.search(text)
    return found and text[found.end() : text.index('"', found.end())]


def print_with_resources(attribute: ir.Attribute) -> str:
    """A module that holds `attribute` as `abut.value`, followed by the blobs that it names."""
    holder = ir.Module.create()
    holder.operation.attributes["abut.value"] = attribute
    return holder.operation.get_asm()


def _from_bytes(data: bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype == np.bool_:
        return np.frombuffer(data, np.uint8) != 0
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)


def _from_text(literal: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """For bf16 and complex elements, which the bindings do not offer as a buffer."""
    if literal.startswith('"0x'):
        return _from_bytes(bytes.fromhex(literal[3:-1]), dtype)
    part = np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
    return _from_bytes(
        b"".join(
            int(token, 16).to_bytes(part.itemsize, "little")
            if token.startswith("0x")
            else np.array(float(token), part).tobytes()
            for token in re.findall(r"[-+.\w]+", literal)
        ),
        dtype,
    )


def dense_attribute(array: NDArray[Any], type: ir.Type) -> ir.Attribute:
    if array.size == 0:
        return ir.Attribute.parse(f"dense<> : {type}")
    return ir.DenseElementsAttr.get(
        np.ascontiguousarray(array).reshape(-1).view(np.uint8), type=type
    )
