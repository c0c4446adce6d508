"""Gathers what an explanation says."""

from __future__ import annotations

from xdsl.passes import ModulePass

from ...backend.kernels.target import Target
from ...backend.lowering import STAGES, generator_for
from ...core.diagnostics import Error
from ...core.explanation import Carried, Decision, Explanation
from ...core.formulas import Formulas
from ...core.timeline import BufferSpan
from ..bufferize import BufferizePass
from .compilation import Compilation
from .pipelines import for_native_code, for_stage


def explain(unit: Compilation) -> tuple[list[Decision], list[Carried], list[BufferSpan], Formulas]:
    """What an `Explanation` is made from, for a unit that has been bufferized."""
    return unit.decisions, unit.carried, unit.buffers, unit.formulas


def explain_source(unit: Compilation, passes: list[ModulePass]) -> Explanation:
    _bufferize(unit, passes, for_stage())
    with unit.active():
        facts = explain(unit)
        try:
            signatures = [entry.signature for entry in generator_for(unit).plan()]
        except Error:
            signatures = []  # What cannot run natively has no arena, but still an explanation.
        if len(signatures) != 1:
            return Explanation(*facts)
        return Explanation(*facts, signatures[0].arena_bytes, signatures[0].peak)


def kernel_text(unit: Compilation, passes: list[ModulePass], stage: str, target: Target) -> str:
    if stage not in STAGES:
        raise Error(f"unknown stage {stage!r}; choose one of {', '.join(STAGES)}")
    _bufferize(unit, passes, for_native_code())
    with unit.active():
        return generator_for(unit, target).text(stage)


def _bufferize(unit: Compilation, passes: list[ModulePass], usual: list[ModulePass]) -> None:
    """Runs `passes` up to bufferization, with the `usual` ones if none of them bufferizes."""
    last = next((i for i, each in enumerate(passes) if isinstance(each, BufferizePass)), None)
    unit.run([*passes, *usual] if last is None else passes[: last + 1])
