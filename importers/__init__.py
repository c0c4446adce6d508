"""One file or folder for each source format. Each is imported only when a source needs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from ..core.diagnostics import Error, Position
from ..core.source import Source
from ..dialect.analysis.values import name_of

if TYPE_CHECKING:
    from ..bridge.unit import Importer, Unit

_STABLEHLO = ("stablehlo", "chlo", "vhlo")


def importer_for(source: Source, dims: Mapping[str, int]) -> Importer | None:
    """None for MLIR that the bridge can read. `dims` fixes symbolic extents by their names."""
    if source.is_exported_program:
        _require("torch", "reading an exported program needs PyTorch", source)
        from .pytorch.exported import import_exported

        return partial(import_exported, source.content, dims)
    if source.is_onnx:
        _require("onnx", "reading ONNX needs the `onnx` extra: install abut[onnx]", source)
        from .onnx import import_onnx

        return partial(import_onnx, source, dims)
    if _may_hold(source, *_STABLEHLO):
        from .stablehlo.reading import read

        return partial(read, source)
    if dims:
        raise Error("`dims` needs a model whose extents have names", Position(source.name))
    return None


def conversion_for(source: Source, dims: Mapping[str, int]) -> Callable[[Unit], None] | None:
    """What takes the dialects of frameworks to linalg; None if the source holds none."""
    return partial(_convert, dims) if _may_hold(source, *_STABLEHLO, "tosa", "torch") else None


def _require(package: str, message: str, source: Source) -> None:
    if not find_spec(package):
        raise Error(message, Position(source.name))


def _may_hold(source: Source, *dialects: str) -> bool:
    """A search for their names is far quicker than a walk over the ops."""
    match source.content:
        case str(text):
            return any(f"{dialect}." in text for dialect in dialects)
        case bytes(bytecode) if not source.is_onnx:
            return any(f"{dialect}\0".encode() in bytecode for dialect in dialects)
        case ModuleOp() as module:
            return any(name_of(op).partition(".")[0] in dialects for op in module.walk())
        case _:
            return False


def _convert(dims: Mapping[str, int], unit: Unit) -> None:
    dialects = {name.partition(".")[0] for name in unit.op_names()}
    if "torch" in dialects:
        from . import torch_dialect

        torch_dialect.convert(unit)
    if "tosa" in dialects:
        from . import tosa

        tosa.convert(unit)
    if dims or not dialects.isdisjoint(_STABLEHLO):
        from .stablehlo import functions

        functions.convert(unit, dims)
