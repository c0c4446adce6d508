"""Rewrites the states of a stream, however a model spells them, into forms that stay in place."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...driver.base import BridgedPass

if TYPE_CHECKING:
    from ...driver.compilation import Compilation


@dataclass(frozen=True)
class SimplifyStatePass(BridgedPass):
    """Rewrites each state of a stream so that a step need write only what is new.

    A loop over the layers of a state is unrolled. A select by a mask, or a gather of rows, becomes
    a loop over the rows that change. A state whose next value is assembled from updated slices
    becomes a state for each slice, and one that is only read in half precision is stored so. The
    declared argument stays, and each of its parts says where it lies in that argument.

    It expects a canonical program with its checks, and leaves one without states as it is.
    After a change it runs `canonicalize` with these `patterns`.
    """

    name = "abut-simplify-state"
    patterns: str = "shapes"

    def run(self, unit: Compilation) -> None:
        from .steps import simplify_states

        simplify_states(unit, self.patterns)
