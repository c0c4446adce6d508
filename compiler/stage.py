"""abut as one stage of another compiler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..core.diagnostics import Diagnostic, Error
from ..core.source import Source
from ..passes.driver.pipelines import to_level
from ..passes.driver.registry import LEVELS
from .loading import load


@dataclass(frozen=True)
class Lowered:
    text: str | None
    """The MLIR text of the result, or None if there was an error."""
    diagnostics: tuple[Diagnostic, ...]

    @property
    def ok(self) -> bool:
        return self.text is not None


def lower(
    source: Any,
    level: str = "buffers",
    *,
    generic: bool = False,
    locations: bool = False,
    out_params: bool = False,
    deallocate: bool = False,
    arena: bool = False,
    checks: bool = True,
    slot_alignment: int = 1,
) -> Lowered:
    """Lowers MLIR text, a path, an xDSL module or a module of any MLIR bindings to `level`.

    `level` is "linalg", "buffers" or "llvm". The source is not changed, and faults in it come back
    as diagnostics. The result is text, the one form that all these libraries can read.

    At "buffers", `out_params` turns the tensor results of public functions into memref arguments,
    `arena` makes temporaries views of a last argument of bytes, and `deallocate` frees each
    allocation that is not returned. A slot must start at a multiple of `slot_alignment` bytes.
    With `checks=False`, abut adds no `cf.assert`.
    """
    if level not in LEVELS:
        raise Error(f"unknown level {level!r}; choose one of {', '.join(LEVELS)}")
    passes = to_level(level, out_params, deallocate, arena, checks, slot_alignment)
    try:
        unit = load(Source.of(source), allow_unregistered=True)
        unit.run(passes)
        with unit.active():
            return Lowered(unit.text(generic, locations), (*unit.remarks, *unit.proofs))
    except Error as error:
        return Lowered(None, tuple(error.diagnostics))
