"""Every pass by name, and the pipelines."""

from __future__ import annotations

from xdsl.passes import ModulePass

from .bufferize import BufferizePass
from .canonicalize import CanonicalizePass
from .decompose import DecomposePass
from .inline import InlinePass
from .insert_checks import InsertChecksPass
from .lower_random import LowerRandomPass
from .lower_to_linalg import LowerChecksPass, LowerToLinalgPass
from .raising import RaisePass
from .signless import SignlessPass

PREPARE = (DecomposePass(), InlinePass(), InsertChecksPass())
LEGALIZE = (SignlessPass(), LowerRandomPass())


def on_tensors(optimize: bool = True) -> list[ModulePass]:
    # Raising and checking come before upstream's canonicalization, which trusts every cast.
    decompose, inline, insert_checks = PREPARE
    passes = [decompose, inline, RaisePass(), insert_checks, *LEGALIZE]
    return [*passes, CanonicalizePass(cse=True)] if optimize else passes


def to_linalg() -> list[ModulePass]:
    return [*on_tensors(), LowerToLinalgPass(), LowerChecksPass()]


def to_buffers(place: bool = True, canonicalize: bool = True) -> list[ModulePass]:
    """With checks that still show their values, as code generation wants them."""
    return [*on_tensors(canonicalize), BufferizePass(place, standalone=False)]
