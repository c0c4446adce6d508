"""The text form of a schedule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby

from ....core.polynomial import Poly
from ..ir.printing import Printer, indent, spell
from .steps import (
    Argument,
    Blocks,
    Cut,
    Define,
    Either,
    Kernel,
    Launch,
    Multiply,
    RoutineCall,
    Step,
    Sweep,
)


def print_launches(launches: Sequence[Launch], printer: Printer) -> list[str]:
    """Each launch, with the steps of its kernel where that first appears."""
    lines: list[str] = []
    numbers: dict[Kernel, int] = {}
    for loop, group in groupby(launches, lambda launch: launch.loop):
        own = [line for launch in group for line in _launch(launch, numbers, printer)]
        lines += [f"blocks {_cuts(loop.cuts)}", *indent(own)] if loop else own
    return lines


def _launch(launch: Launch, numbers: dict[Kernel, int], printer: Printer) -> list[str]:
    kernel, is_new = launch.kernel, launch.kernel not in numbers
    name = f"{kernel.kind}{numbers.setdefault(kernel, len(numbers))}"
    gate = f" if {spell(launch.gate)} > 0" if launch.gate.constant is None else ""
    lines = [f"launch {name}({_arguments(launch.arguments, printer)}){gate}"]
    if is_new:
        lines += indent([f"threads {_cuts(kernel.cuts)}", *_steps(kernel.steps, Printer())])
    return lines + _steps(launch.defines, printer)


def _arguments(arguments: Mapping[str, Argument], printer: Printer) -> str:
    return ", ".join(
        f"{name}={spell(value) if isinstance(value, Poly) else printer.access(value)}"
        for name, value in arguments.items()
    )


def _cuts(cuts: Sequence[Cut]) -> str:
    def one(cut: Cut) -> str:
        share = f" / ({spell(cut.share)})" if cut.share != 1 else ""
        step = f" in multiples of {cut.multiple}" if cut.multiple > 1 else ""
        return f"{cut.name} < {spell(cut.extent)} by {spell(cut.block)}{share}{step}"

    return ", ".join(map(one, cuts)) or "none"


def _steps(steps: Sequence[Step], printer: Printer) -> list[str]:
    return [line for step in steps for line in _step(step, printer)]


def _step(step: Step, printer: Printer) -> list[str]:
    match step:
        case Sweep():
            head, *body = printer.nest(step.nest)
            notes = [
                f"vector {step.nest.innermost} by {step.width}" * (step.width > 1),
                step.tail.value and f"{step.tail.value} tail",
                f"sum in {step.across} lanes" * bool(step.across),
                "turned" * step.is_turned,
                f"prefetch {step.prefetch_bytes}" * bool(step.prefetch_bytes),
            ]
            return [", ".join(filter(None, [head, *notes])), *body]
        case Blocks():
            return [f"blocks {_cuts(step.cuts)}", *indent(_steps(step.steps, printer))]
        case Either():
            then, otherwise = (indent(_steps(x, printer)) for x in (step.then, step.otherwise))
            return [f"if {spell(step.condition)} > 0", *then, "else", *otherwise]
        case Define():
            shared, (text,) = printer.expressions([step.value])
            return [*shared, f"{step.name} = {text}"]
        case RoutineCall(routine=Multiply() as routine):
            shared, (text,) = Printer().expressions([routine.update])
            block = f"{routine.heights[0]} x {routine.vectors} x {routine.lanes}"
            head = f"multiply {block}({_arguments(step.arguments, printer)})"
            head += f", prefetch {routine.prefetched.name}" if routine.prefetched else ""
            return [head, *indent([*shared, f"acc0 = {text}"])]
        case RoutineCall():
            return [f"{type(step.routine).__name__}({_arguments(step.arguments, printer)})"]
