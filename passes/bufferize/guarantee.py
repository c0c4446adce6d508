"""Keeps optimizations from breaking an `inplace` concat.

Upstream may merge two equal producers, or fold one into a constant, after which the concat would
have to copy. No list of such rewrites could be complete, so the decision itself is asked.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ...bridge.unit import Unit
from ...dialect.analysis.extents import Extents
from ..legalize.inline import InlinePass
from ..legalize.lower_random import LowerRandomPass
from .options import BufferizeOptions
from .place.placement import plan_blocks, prepare


@dataclass
class Attempt:
    kept: bool = True


@contextmanager
def keeping_inplace(unit: Unit) -> Iterator[Attempt]:
    """Undoes the changes made to `unit` if they turn a satisfiable `inplace` into an error."""
    attempt = Attempt()
    before = unit.xdsl().clone() if unit.has_inplace else None
    yield attempt
    if before and not _is_satisfiable(unit.xdsl()) and _is_satisfiable(before):
        unit.replace(before)
        attempt.kept = False


def _is_satisfiable(module: ModuleOp) -> bool:
    module = module.clone()
    for each in (InlinePass(), LowerRandomPass()):
        each.apply(Context(), module)
    prepare(module, options := BufferizeOptions(native=True))
    plans, _ = plan_blocks(module, Extents(), options)
    return not any(plan.broken_promises for _, plan, _ in plans)
