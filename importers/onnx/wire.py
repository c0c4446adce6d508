"""Takes the large tensors out of a model before protobuf sees it.

Protobuf would hold each of them twice, and copy it a third time when asked for it.
"""

from __future__ import annotations

from io import SEEK_END, BufferedIOBase
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

LIFTED = "abut.lifted"
"""The key, in a tensor's `external_data`, of the number of its array."""

_MIN_LIFTED_BYTES = 2**14
_RAW_DATA = TensorProto.DESCRIPTOR.fields_by_name["raw_data"]
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def read_lifted(file: BufferedIOBase) -> tuple[Any, list[NDArray[np.uint8]]]:
    arrays: list[NDArray[np.uint8]] = []
    size = file.seek(0, SEEK_END)
    file.seek(0)
    return ModelProto.FromString(_message(file, size, ModelProto.DESCRIPTOR, arrays)), arrays


def _message(file: BufferedIOBase, end: int, kind: Any, arrays: list[NDArray[np.uint8]]) -> bytes:
    """Copies the fields up to `end`, and looks only into the large ones."""
    pieces = []
    while file.tell() < end:
        tag = _read_varint(file)
        if tag & 7 == _VARINT:
            pieces += [_varint(tag), _varint(_read_varint(file))]
            continue
        size = _read_varint(file) if tag & 7 == _SIZED else _FIXED_BYTES.get(tag & 7)
        if size is None or size > end - file.tell():
            raise ValueError("it is cut short, or is not an ONNX file")
        field = kind.fields_by_number.get(tag >> 3) if size >= _MIN_LIFTED_BYTES else None
        if field == _RAW_DATA:
            marker = TensorProto(external_data=[{"key": LIFTED, "value": str(len(arrays))}])
            pieces.append(marker.SerializeToString())
            arrays.append(np.empty(size, np.uint8))
            if file.readinto(arrays[-1].data) != size:
                raise ValueError("it is cut short")
        elif field and field.message_type:
            inner = _message(file, file.tell() + size, field.message_type, arrays)
            pieces += [_varint(tag), _varint(len(inner)), inner]
        else:
            pieces += [_varint(tag), _varint(size) * (tag & 7 == _SIZED), file.read(size)]
    return b"".join(pieces)


def _read_varint(file: BufferedIOBase) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("it is cut short, or is not an ONNX file")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
