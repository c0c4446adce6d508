"""One program on its way through the passes, in whichever IR library the last pass used."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ..core.diagnostics import Diagnostic, Error, Position
from ..core.source import Source
from ..dialect.analysis.values import name_of, walk
from ..dialect.ops import ConcatOp
from ..dialect.verification import verify
from .attributes import Converter
from .crossing import demote_rejected_ops, to_upstream, to_xdsl
from .mlir import ir, located_errors, new_context, without_op_classes
from .reading import OPS, TextReader
from .weights import Weights
from .workarounds.bytecode import rehearse
from .workarounds.screening import screen_module
from .writing import print_module

Importer = Callable[["Unit"], ModuleOp | ir.Module]
"""Reads another format than MLIR, in the unit's context."""


class Unit:
    """Use its methods, and anything upstream, inside `with unit.active()`."""

    def __init__(
        self, source: Source, allow_unregistered: bool = False, importer: Importer | None = None
    ):
        self.name = source.name
        self.sources = {source.name: source.content} if isinstance(source.content, str) else {}
        self.remarks: list[Diagnostic] = []
        self.weights = Weights()
        self.external_files: list[str] = []
        """The files of weights that were read, as the model names them."""
        self.check_buffers = bool(os.environ.get("ABUT_CHECK_BUFFERS"))
        """Whether bufferization and the plan of memory have their results proved."""
        self._context = new_context()
        self._module: ModuleOp | ir.Module
        with self.active():
            self.converter = Converter(source.name)
            if isinstance(source.content, bytes) and not source.is_onnx:
                rehearse(lambda: (self._load(source, importer), self.mlir()), len(source.content))
            self._load(source, importer)
            self.has_inplace = any(
                isinstance(op, ConcatOp) and op.inplace for op in walk(self.xdsl())
            )
            if not allow_unregistered:
                self._refuse_unknown_ops()

    def _load(self, source: Source, importer: Importer | None) -> None:
        self._module = importer(self) if importer else self.read(source)
        verify(self.xdsl())

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with self._context, ir.Location.unknown(), without_op_classes(), located_errors():
                yield
        except Error as error:
            first, *others = error.diagnostics
            first = replace(first, position=first.position or Position(self.name))
            error.diagnostics = [first, *others]
            raise error.quoting(self.sources) from None
        except RecursionError:
            raise Error("the program nests too deeply", Position(self.name)) from None

    def read(self, source: Source) -> ir.Module | ModuleOp:
        match source.content:
            case str():
                reader = TextReader(source.content, source.name)
                self.converter.original_place = reader.original_place
                module = to_xdsl(reader.parse(), self.converter)
                self.converter.original_place = None
                return module
            case bytes():
                return ir.Module.parse(source.content)
            case _:
                screen_module(source.content)
                verify(source.content)
                return self._verified_upstream(source.content)

    def _verified_upstream(self, module: ModuleOp) -> ir.Module:
        crossed = to_upstream(module, self.converter)
        crossed.operation.verify()
        return crossed

    def _refuse_unknown_ops(self) -> None:
        unknown = {
            name
            for name in self.op_names()
            if not (name in OPS or self._context.is_registered_operation(name))
        }
        if unknown:
            op = next(op for op in walk(self.xdsl()) if name_of(op) in unknown)
            message = f"unknown op '{name_of(op)}'; to let it through, allow unregistered dialects"
            raise Error(message, op)

    def xdsl(self) -> ModuleOp:
        if not isinstance(self._module, ModuleOp):
            self._module = to_xdsl(self._module, self.converter)
        return self._module

    def mlir(self) -> ir.Module:
        if isinstance(self._module, ModuleOp):
            self._module = self._verified_upstream(self._module)
        return self._module

    def replace(self, module: ModuleOp | ir.Module) -> None:
        self._module = module

    def op_names(self) -> set[str]:
        return {name_of(op) for op in walk(self.xdsl())}

    def text(self, generic: bool = False, locations: bool = False) -> str:
        return print_module(self.mlir(), generic, locations)

    def export(self, host: Context) -> ModuleOp:
        """A module for the user's own xDSL context, which holds nothing of upstream."""
        module = to_xdsl(self.mlir(), self.converter.for_host(host))
        demote_rejected_ops(module)
        return module
