"""The passes that every pipeline starts with."""

from __future__ import annotations

from xdsl.passes import ModulePass

from ..checks.insert_checks import InsertChecksPass
from ..legalize.decompose import DecomposePass
from ..legalize.inline import InlinePass
from ..legalize.lower_random import LowerRandomPass
from ..legalize.raising import RaisePass
from ..legalize.signless import SignlessPass
from .cut_results import CutResultsPass


def legalize(raising: bool, is_native: bool = False) -> list[ModulePass]:
    """The passes that must precede upstream's canonicalization, which takes every cast on trust.

    Unless the program is to be native code, they change only what placement needs changed.
    """
    passes: list[ModulePass] = [DecomposePass(fully=is_native), InlinePass(tagged=is_native)]
    passes += [RaisePass(fills=is_native)] if raising else []
    passes += [InsertChecksPass(memrefs=is_native), SignlessPass(), LowerRandomPass()]
    return [*passes, CutResultsPass()] if is_native else passes
