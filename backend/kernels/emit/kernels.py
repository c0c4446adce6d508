"""Emits a kernel as `f(inputs, begin, end, scratch)`, which runs the tasks from `begin` to `end`.

`inputs` holds the frame and then the arguments, a word each. With a negative `end` it runs all
tasks if they are too little work for threads, and else none: it returns how many are left to run.
A worker brings its own `scratch`. For the calling thread it is null, and the workspace has room.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ....core.polynomial import Poly
from ....core.signature import Word
from ..ir.buffers import Access, Buffer
from ..schedule import steps as s
from ..schedule.scratch import Scratch
from ..target import Target
from . import microkernel, routines, sums, winograd
from .blocks import NumberedBlocks, nested_blocks
from .code import FRAME, POINTER, Code, Library, Typed
from .frame import read_word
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
            self._tasks(kernel, Lanes(code, self.target, unnamed=_scratch(kernel, code)))
            parameters = [
                ("inputs", POINTER),
                ("begin", "i64"),
                ("end", "i64"),
                ("scratch", POINTER),
            ]
            self._names[kernel] = self.library.define(kernel.kind, parameters, code, "i64")
        return self._names[kernel]

    def _tasks(self, kernel: s.Kernel, lanes: Lanes) -> None:
        code, end = lanes.code, Poly.of("end")
        tasks = NumberedBlocks(kernel.cuts, lanes)
        is_large = code.compare(kernel.work, "sge", self.target.parallel_work)
        is_asked = code.compare(end, "slt", 0)
        left = code.select(code.op("and", "i1", is_asked, is_large), tasks.total, 0)
        streams = [
            (self._routine(step), lanes.pointer(source))
            for step in kernel.steps
            if isinstance(step, s.RoutineCall) and step.routine == s.StreamingCopy()
            if isinstance(source := step.arguments["source"], Access)
        ]
        for _, source in streams:
            routines.start_stream(code, source)
        with code.loop(Poly.of("begin"), code.select(is_asked, tasks.total - left, end)) as task:
            self._steps(kernel.steps, tasks.at(task))
        for routine, source in streams:
            null = code.at_the_top(f"llvm.mlir.zero : {POINTER}")
            code.call(routine, (source, POINTER), (null, POINTER), 0)
        if streams:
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
                    with nested_blocks(step.cuts, lanes) as inner:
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


def _scratch(kernel: s.Kernel, code: Code) -> dict[Buffer, str]:
    if not (scratch := Scratch.of(kernel)).bytes:
        return {}
    end = read_word(code, Word.WORKSPACE) + read_word(code, Word.WORKSPACE_BYTES)
    own = Poly.of(code.convert("ptrtoint", "scratch", POINTER, "i64"))
    start = code.select(code.compare(own, "eq", 0), end - scratch.bytes, own)
    base = code.convert("inttoptr", code.integer(start), "i64", POINTER)
    return {buffer: code.pointer(base, at, "i8") for buffer, at in scratch.offsets.items()}


def _typed(arguments: Mapping[str, s.Argument]) -> list[Typed]:
    return [(n, POINTER if isinstance(each, Access) else "i64") for n, each in arguments.items()]
