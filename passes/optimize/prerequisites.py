"""The passes that every pipeline starts with."""

from __future__ import annotations

from xdsl.passes import ModulePass

from ..checks.insert_checks import InsertChecksPass
from ..legalize.decompose import DecomposePass
from ..legalize.inline import InlinePass
from ..legalize.lower_random import LowerRandomPass
from ..legalize.raising import RaisePass
from ..legalize.signless import SignlessPass


def legalize(raising: bool, checks_memrefs: bool = False) -> list[ModulePass]:
    """What must come before upstream's canonicalization, which takes every cast on trust."""
    passes = [DecomposePass(), InlinePass(), *([RaisePass()] if raising else [])]
    return [*passes, InsertChecksPass(checks_memrefs), SignlessPass(), LowerRandomPass()]
