"""Emits a kernel as `f(inputs, begin, end)`, which runs the tasks from `begin` to `end`.

`inputs` holds the frame and then the arguments, a word each. With a negative `end` it runs all
tasks if they are too little work for threads, and else none: it returns how many are left to run.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from ....core.polynomial import ZERO, Poly
from ..ir.buffers import Access
from ..ir.variables import Loops
from ..schedule import steps as s
from ..target import Target
from . import microkernel, routines, sums, winograd
from .code import FRAME, POINTER, Code, Library, Typed
from .lanes import Lanes
from .sweeps import emit_sweep


@dataclass
class KernelEmitter:
    target: Target
    library: Library = field(default_factory=Library)
    _names: dict[object, str] = field(default_factory=dict)

    def function(self, launch: s.Launch) -> str:
        if (kernel := launch.kernel) not in self._names:
            code = Code()
            for i, (name, type) in enumerate([(FRAME, POINTER), *_typed(launch.arguments)]):
                place = code.pointer("inputs", i, "i64")
                code.line(f"%{name} = llvm.load %{place} : {POINTER} -> {type}")
            self._tasks(kernel, Lanes(code, self.target))
            parameters = [("inputs", POINTER), ("begin", "i64"), ("end", "i64")]
            self._names[kernel] = self.library.define(kernel.kind, parameters, code, "i64")
        return self._names[kernel]

    def _tasks(self, kernel: s.Kernel, lanes: Lanes) -> None:
        code, end = lanes.code, Poly.of("end")
        blocks = [_block(cut, lanes) for cut in kernel.cuts]
        counts = [code.ceiling(c.extent, b) for c, b in zip(kernel.cuts, blocks, strict=True)]
        total = Poly.of(code.integer(Poly.product(counts)))
        is_large = code.compare(kernel.work, "sge", self.target.parallel_work)
        is_asked = code.compare(end, "slt", 0)
        left = code.select(code.op("and", "i1", is_asked, is_large), total, 0)
        with code.loop(Poly.of("begin"), code.select(is_asked, total - left, end)) as task:
            bound: dict[str, Poly] = {}
            numbered = list(zip(kernel.cuts, blocks, counts, strict=True))
            for at, (cut, block, count) in reversed(list(enumerate(numbered))):
                number = code.remainder(task, count) if at else task
                task = code.quotient(task, count) if at else ZERO
                bound |= _names(cut, number * block, block, lanes)
            self._steps(kernel.steps, lanes.at(bound))
        if any(
            isinstance(step, s.RoutineCall) and step.routine == s.StreamingCopy()
            for step in kernel.steps
        ):
            code.line("llvm.fence seq_cst")
        code.line(f"llvm.return %{code.integer(left)} : i64")

    def _steps(self, steps: Sequence[s.Step], lanes: Lanes) -> None:
        code = lanes.code
        for step in steps:
            match step:
                case s.Sweep():
                    emit_sweep(step, lanes)
                case s.Define():
                    (value,) = lanes.at({}).evaluate([step.value])
                    lanes = lanes.at({step.name: Poly.of(value)})
                case s.Blocks():
                    with _blocks(step.cuts, lanes) as inner:
                        self._steps(step.steps, inner)
                case s.Either():
                    condition = lanes.integer(step.condition)
                    for predicate, arm in (("sgt", step.then), ("sle", step.otherwise)):
                        with code.when(code.compare(condition, predicate, 0)):
                            self._steps(arm, lanes)
                case s.RoutineCall():
                    arguments = [
                        (lanes.pointer(each), POINTER)
                        if isinstance(each, Access)
                        else lanes.integer(each)
                        for each in step.arguments.values()
                    ]
                    code.call(self._routine(step), *arguments)

    def _routine(self, call: s.RoutineCall) -> str:
        routine, parameters = call.routine, _typed(call.arguments)
        if (key := (routine, *parameters)) not in self._names:
            code = Code()
            match routine:
                case s.Multiply():
                    microkernel.multiply(routine, code, self.target)
                case s.Carry():
                    sums.carry(routine, code)
                case s.Transpose():
                    routines.transpose(routine, code)
                case s.StreamingCopy():
                    routines.stream(code)
                case s.OutlierTest():
                    winograd.test_for_outliers(routine, code)
                case s.WinogradInput():
                    winograd.transform_input(routine, code)
                case s.WinogradOutput():
                    winograd.transform_output(routine, code)
            code.line("llvm.return")
            self._names[key] = self.library.define(type(routine).__name__.lower(), parameters, code)
        return self._names[key]


def _typed(arguments: Mapping[str, s.Argument]) -> list[Typed]:
    return [(n, POINTER if isinstance(each, Access) else "i64") for n, each in arguments.items()]


def _block(cut: s.Cut, lanes: Lanes) -> Poly:
    code, step = lanes.code, cut.multiple or 1
    extent, block, share = map(lanes.integer, (cut.extent, cut.block, cut.share))
    if share != 1 or step > 1:
        block = code.maximum(code.quotient(block, code.maximum(share, 1) * step), 1) * step
    if cut.multiple:
        extent = code.maximum(extent, 1)
        block = code.ceiling(extent, code.ceiling(extent, block) * step) * step
    return block


def _names(cut: s.Cut, start: Poly, block: Poly, lanes: Lanes) -> Loops:
    code = lanes.code
    start = start if start.constant is not None else Poly.of(code.integer(start))
    if cut.length == cut.block:
        return {cut.start_name: start}
    length = code.minimum(lanes.integer(cut.extent) - start, block)
    return {cut.start_name: start, cut.length_name: length}


@contextmanager
def _blocks(cuts: Sequence[s.Cut], lanes: Lanes) -> Iterator[Lanes]:
    blocks, bound = [_block(cut, lanes) for cut in cuts], {}
    with ExitStack() as stack:
        for cut, block in zip(cuts, blocks, strict=True):
            start = stack.enter_context(lanes.code.loop(0, lanes.integer(cut.extent), block))
            bound |= _names(cut, start, block, lanes)
        yield lanes.at(bound)
