"""Programs as users hand them over: text, files, xDSL modules, or modules of any MLIR bindings."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from .diagnostics import Error, Position
from .limits import MAX_FILE_BYTES

_SUFFIXES = (".mlir", ".mlirbc", ".onnx", ".pt2")
_BYTECODE_MAGIC = b"ML\xefR"
IN_MEMORY = "<model>.onnx"
"""The name of an ONNX model without a file. Positions name their nodes by this suffix."""
_ONNX_START = b"\x08"
"""A model starts with the tag of its IR version, which no text does."""
_PORTABLE_ARTIFACT = re.compile(_BYTECODE_MAGIC + rb".StableHLO_v", re.DOTALL)
_LFS_POINTER = re.compile(rb"version \S*git-lfs\S*\r?\n(ext-.*\n)*oid ")
_MAX_POINTER_BYTES = 1024
_NOT_FETCHED = "is a Git LFS pointer; `git lfs pull` fetches the file that it stands for"


class OnnxBytes(bytes):
    """A serialized ONNX model."""


@dataclass(frozen=True)
class Source:
    name: str
    content: Any
    """Text, bytecode, an xDSL module, or a path or an object that an importer reads."""

    @property
    def is_portable_artifact(self) -> bool:
        """Whether it is StableHLO's own bytecode, which stays readable across versions."""
        return isinstance(self.content, bytes) and bool(_PORTABLE_ARTIFACT.match(self.content))

    @property
    def is_exported_program(self) -> bool:
        """Whether it comes from `torch.export`."""
        if isinstance(self.content, Path):
            return self.content.suffix.lower() == ".pt2"
        return _is_a(self.content, "torch.export", "ExportedProgram")

    @property
    def is_onnx(self) -> bool:
        return isinstance(self.content, Path | OnnxBytes) and not self.is_exported_program

    @staticmethod
    def of(program: Any) -> Source:
        if isinstance(program, Source):
            return program
        if _is_a(program, "xdsl.dialects.builtin", "ModuleOp"):
            return Source("<module>", program)
        if _is_a(program, "torch.export", "ExportedProgram"):
            return Source("<exported program>", program)
        if _is_a(program, "onnx", "ModelProto"):
            _check_size(program.ByteSize(), IN_MEMORY)
            return Source(IN_MEMORY, OnnxBytes(program.SerializeToString()))
        if _is_a(program, "jax.stages", "Lowered"):
            return Source("<lowered>", program.as_text(debug_info=True))
        if _is_a(program, "jax.export", "Exported"):
            return Source("<exported>", program.mlir_module())
        if isinstance(program, bytes | bytearray):
            return Source.from_bytes(bytes(program), "<bytes>")
        if isinstance(program, str) and _is_text(program):
            return Source.from_bytes(program.encode(errors="replace"), "<text>")
        if isinstance(program, str | os.PathLike):
            return Source.from_file(Path(program))
        if hasattr(getattr(program, "operation", None), "get_asm"):
            # Generic text is the one form that different builds of MLIR are most likely to share.
            text = program.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
            return Source("<module>", text)
        raise Error(f"expected MLIR text, a path or a module, but got a {type(program).__name__}")

    @staticmethod
    def from_file(path: Path, is_onnx: bool = False) -> Source:
        try:
            _check_size(path.stat().st_size, str(path))
            if is_onnx or path.suffix.lower() in (".onnx", ".pt2"):
                refuse_lfs_pointer(path)
                return Source(str(path), path)
            with path.open("rb") as stream:
                return Source.from_stream(stream, str(path))
        except OSError as error:
            raise Error(f"cannot read the file: {error.strerror}", Position(str(path))) from None

    @staticmethod
    def from_stream(stream: BinaryIO, name: str) -> Source:
        data = bytearray()
        while chunk := stream.read(2**20):
            data += chunk
            _check_size(len(data), name)
        return Source.from_bytes(bytes(data), name)

    @staticmethod
    def from_bytes(data: bytes, name: str) -> Source:
        _check_size(len(data), name)
        if _LFS_POINTER.match(data):
            raise Error(f"the file {_NOT_FETCHED}", Position(name))
        if data.startswith(_ONNX_START):
            return Source(IN_MEMORY if name == "<bytes>" else name, OnnxBytes(data))
        if data.startswith(_BYTECODE_MAGIC):
            return Source(name, data)
        try:
            return Source(name, data.decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            if found := _PORTABLE_ARTIFACT.search(data):
                # What `jax.export` serializes is a flatbuffer, where a length precedes the bytes.
                length = int.from_bytes(data[found.start() - 4 : found.start()], "little")
                return Source(name, data[found.start() : found.start() + length])
            line = data.count(b"\n", 0, error.start) + 1
            column = error.start - data.rfind(b"\n", 0, error.start)
            message = f"the file is not UTF-8 text: byte {data[error.start]:#04x} is invalid"
            raise Error(message, Position(name, line, column)) from None


def _is_text(program: str) -> bool:
    """Tells MLIR from a path. Any function has a brace, but so may the name of a folder."""
    if "\n" in program or not program.strip():
        return True
    is_path = program.lower().endswith(_SUFFIXES) or os.path.exists(program)
    return "{" in program and not is_path


def external_file(model: Path, location: str) -> Path:
    """The file of weights that a model names. It raises ValueError if that is not beside it."""
    file = model.parent / location.replace("\\", "/")
    # A model hub's cache links the model and its data into one other folder.
    folders = (model.parent.resolve(), model.resolve().parent)
    if not any(file.resolve().is_relative_to(folder) for folder in folders):
        raise ValueError(f"its data {location!r} lies outside the model's folder")
    if not file.is_file():
        raise ValueError(f"its data {location!r} is not a file in the model's folder")
    if _is_lfs_pointer(file):
        raise ValueError(f"its data {location!r} {_NOT_FETCHED}")
    return file


def refuse_lfs_pointer(path: Path) -> None:
    if _is_lfs_pointer(path):
        raise Error(f"the file {_NOT_FETCHED}", Position(str(path)))


def _is_lfs_pointer(path: Path) -> bool:
    is_small = path.is_file() and path.stat().st_size < _MAX_POINTER_BYTES
    return is_small and bool(_LFS_POINTER.match(path.read_bytes()))


def _check_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise Error(f"the file has {size} bytes; the limit is {MAX_FILE_BYTES}", Position(name))


def _is_a(value: object, module: str, name: str) -> bool:
    """Without importing `module`, which a value of its class would have done."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
