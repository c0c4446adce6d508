"""Runs passes over a program, crossing between xDSL and upstream only where a pass needs it."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol, runtime_checkable

from xdsl.context import Context
from xdsl.passes import ModulePass

from ...bridge.unit import Importer, Unit
from ...core.diagnostics import Diagnostic
from ...core.explanation import Carried, Decision
from ...core.formulas import Formulas
from ...core.source import Source
from ...core.timeline import BufferSpan


@runtime_checkable
class UnitPass(Protocol):
    """A pass that takes the whole unit, and not only its xDSL module."""

    def run(self, unit: Compilation) -> None: ...


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The IR is one large live graph, which the garbage collector would walk again and again."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


class Compilation(Unit):
    def __init__(
        self,
        source: Source,
        allow_unregistered: bool = False,
        progress: Callable[[str], None] | None = None,
        importer: Importer | None = None,
    ):
        self.timings: list[tuple[str, float]] = []
        self.progress = progress
        self.around_pass: Callable[[ModulePass], AbstractContextManager[object]] = nullcontext
        self.decisions: list[Decision] = []
        """What `abut-bufferize` decided. With the next three, it makes an explanation."""
        self.carried: list[Carried] = []
        self.buffers: list[BufferSpan] = []
        self.formulas = Formulas([], [])
        self.proofs: list[Diagnostic] = []
        """What the checker of buffers says of each function."""
        self.conversion: Callable[[Unit], None] | None = None
        """Takes a framework's dialect, such as TOSA, to the ops that the passes know."""
        with self.timed("read"):
            super().__init__(source, allow_unregistered, importer)

    def convert(self) -> None:
        conversion, self.conversion = self.conversion, None
        if conversion:
            with self.active(), self.timed("convert"):
                conversion(self)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        if self.progress:
            self.progress(stage)
        start = time.perf_counter()
        with _collector_paused():
            yield
        self.timings.append((stage, time.perf_counter() - start))

    def run(self, passes: Iterable[ModulePass]) -> None:
        with self.active(), _collector_paused():
            for each in passes:
                with self.around_pass(each), self.timed(each.name):
                    self.apply(each)

    def apply(self, each: ModulePass) -> None:
        if isinstance(each, UnitPass):
            each.run(self)
        else:
            each.apply(Context(allow_unregistered=True), self.xdsl())
