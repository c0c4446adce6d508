"""Reads a model, and its constants in each of the ways that they can be stored."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import SparseTensorProto, TensorProto, numpy_helper, version_converter

from ...bridge.weights import MIN_WEIGHT_BYTES
from ...core.diagnostics import Error
from ...core.dtypes import numpy_dtype
from ...core.source import external_file
from ...dialect.dtypes import element_type
from ..arrays.dtypes import INT8, UINT8, DType
from ..arrays.nests import compute
from ..arrays.sizes import as_scalar
from ..arrays.tensors import Tensor, constant, tensor_type
from ..arrays.views import flatten, narrow, reshape
from .wire import LIFTED, read_lifted

OLDEST_OPSET = 7
NARROW_TYPES: dict[int, DType] = {
    21: np.dtype(ml_dtypes.uint4),
    22: np.dtype(ml_dtypes.int4),
    25: np.dtype(ml_dtypes.uint2),
    26: np.dtype(ml_dtypes.int2),
}
"""The integer types of fewer than 8 bits, by their ONNX codes. Their values are held in 8."""
_MAX_REASON = 300


@contextmanager
def failing_as(failure: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # protobuf, numpy and onnx raise many kinds.
        raise Error(f"{failure}: {' '.join(str(error).split())[:_MAX_REASON]}") from None


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(owner: Any) -> dict[str, int]:
    return {plain_domain(each.domain): each.version for each in owner.opset_import}


def dtype_of(code: int) -> DType:
    dtype = numpy_dtype(element_type(code))
    assert dtype is not None
    return dtype


def byte_type(narrow_type: DType) -> DType:
    return INT8 if ml_dtypes.iinfo(narrow_type).min else UINT8


class ModelFile:
    """Reads each stored tensor once, when it is first used."""

    def __init__(self, source: Path | bytes, external_files: list[str]):
        self._source, self._external_files = source, external_files
        # The message is kept too, so that its id stays its own.
        self._read: dict[int, tuple[Any, Tensor]] = {}
        with failing_as("cannot read the ONNX model"), self._open() as file:
            self.model, self._lifted = read_lifted(file)
            if not self.model.opset_import or not self.model.graph.output:
                raise ValueError("it has no ONNX opset or no outputs")
            self.numbers = list(range(1, len(self.model.graph.node) + 1))
            """The place in the file of each node; 0 if converting the opset added it."""
            if opsets_of(self.model).get("", OLDEST_OPSET) < OLDEST_OPSET:
                self._convert()

    def _open(self) -> BufferedIOBase:
        return self._source.open("rb") if isinstance(self._source, Path) else BytesIO(self._source)

    def _convert(self) -> None:
        self._lifted = []
        with self._open() as file:
            old = onnx.ModelProto.FromString(file.read())
        for number, node in enumerate(old.graph.node, 1):
            node.doc_string = str(number)
        self.model = version_converter.convert_version(old, OLDEST_OPSET)
        self.numbers = [int(node.doc_string or 0) for node in self.model.graph.node]

    def tensor(self, stored: Any) -> Tensor:
        is_sparse = isinstance(stored, SparseTensorProto)
        if id(stored) not in self._read:
            name = (stored.values if is_sparse else stored).name
            with failing_as(f"cannot read the constant {name!r}"):
                array = self._dense(stored) if is_sparse else self._array(stored)
            self._read[id(stored)] = stored, constant(array)
        tensor = self._read[id(stored)][1]
        if is_sparse or stored.data_type not in NARROW_TYPES:
            return tensor
        return _unpacked(tensor, list(stored.dims), NARROW_TYPES[stored.data_type])

    def _array(self, stored: Any) -> NDArray[Any]:
        """The elements of a stored tensor, or its packed bytes if the type is narrow."""
        shape, narrow_type = tuple(stored.dims), NARROW_TYPES.get(stored.data_type)
        dtype = UINT8 if narrow_type else dtype_of(stored.data_type)
        tensor_type(dtype, shape)
        if narrow_type:
            shape = (-(-math.prod(shape) * ml_dtypes.iinfo(narrow_type).bits // 8),)
        fields = {entry.key: entry.value for entry in stored.external_data}
        if stored.data_location == TensorProto.EXTERNAL:
            array = self._external(fields, dtype, math.prod(shape))
        elif LIFTED in fields:
            array = self._lifted[int(fields[LIFTED])].view(dtype)
        elif stored.HasField("raw_data"):
            array = np.frombuffer(stored.raw_data, dtype)
        elif narrow_type:
            array = np.array(stored.int32_data).astype(dtype)
        else:
            array = numpy_helper.to_array(stored)
        return (array.view(UINT8) != 0 if dtype.kind == "b" else array).reshape(shape)

    def _external(self, fields: dict[str, str], dtype: DType, count: int) -> NDArray[Any]:
        location, offset = fields.get("location", ""), int(fields.get("offset") or 0)
        if not isinstance(path := self._source, Path):
            raise ValueError(f"its data {location!r} lies beside the model, so give its path")
        file = external_file(path, location)
        needed = count * dtype.itemsize
        if (length := int(fields.get("length") or needed)) != needed:
            raise ValueError(f"it has {length} bytes in {location!r}, but its type needs {needed}")
        if not 0 <= offset <= file.stat().st_size - needed:
            raise ValueError(f"{location!r} lacks its {needed} bytes at offset {offset}")
        if location not in self._external_files:
            self._external_files.append(location)
        return np.fromfile(file, UINT8, needed, offset=offset).view(dtype)

    def _dense(self, sparse: Any) -> NDArray[Any]:
        values, indices = self._array(sparse.values), self._array(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), dtype_of(sparse.values.data_type))
        if indices.size and indices.min() < 0:
            raise ValueError("it has a negative index")
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense


def _unpacked(packed: Tensor, shape: list[int], narrow_type: DType) -> Tensor:
    bits, dtype, count = ml_dtypes.iinfo(narrow_type).bits, byte_type(narrow_type), math.prod(shape)
    assert packed.numbers is not None
    if count < MIN_WEIGHT_BYTES:
        raised = packed.numbers[:, None] << np.arange(8 - bits, -1, -bits, dtype=UINT8)
        result = constant((raised.view(dtype) >> (8 - bits)).reshape(-1)[:count].reshape(shape))
    elif shape[-1] * bits % 8 == 0:
        rows = reshape(packed, [*shape[:-1], shape[-1] * bits // 8])
        result = reshape(unpack(rows, bits, dtype), shape)
    else:
        result = reshape(narrow(flatten(unpack(packed, bits, dtype)), 0, 0, count), shape)
    return result.as_narrow(narrow_type)


def unpack(packed: Tensor, bits: int, dtype: DType) -> Tensor:
    """The fields of each byte, from the lowest, along a new last axis."""

    def field(*at: Any) -> Any:
        raised = packed[at[:-1]] << as_scalar(8 - bits - bits * at[-1], UINT8)
        return raised.cast(dtype) >> (8 - bits)

    return compute([*packed.shape, 8 // bits], field)
