"""The steps of `abut-simplify-state`, in order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from xdsl.dialects.func import FuncOp

from ....dialect.analysis.functions import functions
from ....dialect.analysis.values import erase_unused
from ...driver.compilation import Compilation
from ...driver.guarded import CanonicalizePass
from ..place.schedule import trace_dims
from .conversions import drop_round_trips, store_narrow
from .parts import Stored, StoredStates, states_of
from .rows import update_by_rows
from .slices import expose_slices
from .splitting import split_states
from .stacking import grow_by_layers
from .unrolling import unroll_layers


def simplify_states(unit: Compilation, patterns: str) -> None:
    for rewrite in (unroll_layers, _rewrite):
        with_state = [each for each in functions(unit.xdsl()) if states_of(each)]
        if sum(map(rewrite, with_state)):
            unit.apply(CanonicalizePass(cse=True, patterns=patterns))


def _rewrite(function: FuncOp) -> bool:
    """Tells whether anything has changed."""
    stored, changes = StoredStates(function), []

    def for_each(step: Callable[[Stored], bool]) -> None:
        note(sum(map(step, list(stored.all))) > 0)

    def note(changed: bool) -> None:
        changes.append(changed)
        if changed:
            trace_dims(function)
            erase_unused(function)

    trace_dims(function)
    erase_unused(function)
    for_each(drop_round_trips)
    for_each(partial(store_narrow, stored))
    note(update_by_rows(function, stored.all))
    for_each(grow_by_layers)
    for_each(expose_slices)
    note(split_states(stored))
    # A model may convert a packed state as a whole, or each of its parts.
    for_each(partial(store_narrow, stored))
    stored.finish()
    return any(changes)
