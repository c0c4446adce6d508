"""Checks one function on as many samples as it takes to go every way through it."""

from __future__ import annotations

from typing import Any

from ...bridge.mlir import ir
from ...core.diagnostics import Diagnostic
from ...dialect.attribute_names import ARENA_BYTES, OVERWRITTEN, STATE, WINDOW, WRITABLE
from .labels import Labels, difference
from .memory import Memref
from .nodes import BeyondError, OpInfo, is_array
from .run import RejectedError, Run, RunContext, Way
from .samples import Sample
from .scalars import Tracked
from .windows import ROOMS, new_window, seen_through, windows_in

_SAMPLES = 3
# Distinct extents above 1 show the most. The last spans are for networks that halve an image.
_SPANS = [(2, 5), (2, 7), (0, 2), (1, 3), (2, 5), (1, 4), (8, 8), (2, 9), (32, 32), (64, 64)]
_RUNS_FOR_A_SAMPLE = 24
_TRIES_FOR_A_WAY = 12
_MAX_WORK = 400_000


class Proof:
    def __init__(self, name: str, before: RunContext, after: RunContext, frees: bool):
        self.name, self.before, self.after, self.frees = name, before, after, frees
        self.function = before.symbols[name]
        self.passed: list[Sample] = []
        self.taken: set[Way] = set()
        self.reached: dict[Way, Sample] = {}
        self.failure: OpInfo | None = None
        self.work, self.is_sampled = 0, False
        self.has_windows = any(WINDOW in each for each in _attributes(after.symbols[name]) or ())

    def remark(self) -> Diagnostic:
        """Raises `Error` at the first wrong read."""
        try:
            message, position = self.conclude()
        except BeyondError as beyond:
            message, position = f" is not proved: {beyond.reason}", beyond.position
        return Diagnostic("remark", f"@{self.name}{message}", position)

    def conclude(self) -> tuple[str, Any]:
        for seed, span in enumerate(_SPANS):
            if len(self.passed) < (_SAMPLES if span[0] < 8 else 1):
                self.attempt(Sample(seed, span))
            if self.passed and not self.is_sampled:
                return ": every read is proved right", self.function.position
        if not self.passed:
            at = self.failure or self.function
            return " is not proved: no sample was found that passes this check", at.position
        tried: set[Way] = set()
        while way := next((each for each in self.missed() if each not in tried), None):
            tried.add(way)
            self.seek(way, 100 * len(tried))
        if missed := self.missed():
            node, index = missed[0]
            return (
                f" is not proved: no sample was found that {_describe(node, index)}",
                node.position,
            )
        count = len({frozenset(sample.values.items()) for sample in self.passed})
        samples = "1 sample" if count == 1 else f"{count} samples"
        return f": every read is proved right for {samples}", self.function.position

    def seek(self, way: Way, seed: int) -> None:
        """A demand is for the first time that a run comes there, so chance has turns too."""
        for turn in range(_TRIES_FOR_A_WAY):
            if way in self.taken:
                return
            sample = Sample(seed + turn, (2, 4 + turn))
            if turn in (0, 2):
                sample.preferred = self.reached[way].values
            self.attempt(sample, None if turn % 2 else way)

    def missed(self) -> list[Way]:
        return [way for way in self.reached if way not in self.taken]

    def attempt(self, sample: Sample, goal: Way | None = None) -> None:
        for _ in range(_RUNS_FOR_A_SAMPLE):
            if self.work > _MAX_WORK:
                return
            run = Run(self.before, sample)
            run.goal = goal
            try:
                arguments = [
                    _argument(run, self.function, each)
                    for each in self.function.blocks[0].arguments
                ]
                given = [
                    run.snapshot(each, self.function) if isinstance(each, Memref) else None
                    for each in arguments
                ]
                results = run.call(self.function, arguments)
            except RejectedError:
                self.failure, self.work = run.failure, self.work + run.work
                if sample.improve():
                    continue
                return
            for room in ROOMS if self.has_windows else ROOMS[:1]:
                self.compare(run, arguments, given, results, room)
            self.work += 2 * run.work
            self.passed.append(sample)
            self.is_sampled |= run.is_sampled
            self.taken |= run.taken
            self.reached = dict.fromkeys(run.passed_by, sample) | self.reached
            return

    def compare(
        self,
        reference: Run,
        arguments: list[Any],
        given: list[Labels | None],
        wanted: list[Any],
        room: int,
    ) -> None:
        run, function = Run(self.after, reference.sample, reference), self.after.symbols[self.name]
        body, own, passed, intact = function.blocks[0], list(arguments), [], []
        groups = list(windows_in(_attributes(function), body.arguments))
        for i, (marks, name, *_) in enumerate(groups[: len(own)]):
            values = [own[i]]
            if (labels := given[i]) is not None and isinstance(name.type, ir.MemRefType):
                if WINDOW in marks:
                    values = new_window(run, function, name.type, marks[WINDOW], own[i], room)
                    own[i] = seen_through(run, function, marks[WINDOW], values)
                else:
                    values = [own[i]] = [run.promise(name.type, function).new_view(own[i].sizes)]
                run.write(own[i], labels, function)
                own[i].storage.is_writable = (
                    arguments[i].storage.is_writable
                    or STATE in marks
                    or _is_writable(self.function, i)
                )
                intact += [(i, labels)] * (STATE in marks and OVERWRITTEN not in marks)
            passed += values
        passed += _arenas(run, function, passed)
        found = [
            seen_through(run, body.end, marks[WINDOW], values) if WINDOW in marks else values[0]
            for marks, *values in windows_in(
                _attributes(function, "res_attrs"), run.call(function, passed)
            )
        ]
        if wanted and not found:
            found = [_argument_holding(run, body.end, own, named) for named in wanted]
        for i, (result, named) in enumerate(zip(found, wanted, strict=True)):
            if fault := _difference(run, body.end, result, named):
                raise run.fault(body.end, f"result {i} {fault}")
        for i, labels in intact:
            if fault := difference(run.read(own[i], body.end), labels):
                raise run.fault(body.end, f"could not undo a step: the old argument {i} {fault}")
        for i, (argument, named) in enumerate(zip(own, arguments, strict=True)):
            named = reference.opened.get(named, named)
            is_buffer = isinstance(named, Memref) and named.storage.is_writable
            if is_buffer and (fault := _difference(run, body.end, argument, named)):
                raise run.fault(body.end, f"leaves argument {i} wrong: it {fault}")
        returned = {each.storage for each in found if isinstance(each, Memref)}
        for storage, node in run.allocations:
            if self.frees and not storage.is_freed and storage not in returned:
                raise run.fault(node, "is never freed")


def _describe(node: OpInfo, way: int) -> str:
    if node.name == "scf.index_switch":
        arm = f"case {node.integers('cases')[way - 1]}" if way else "the default"
        return f"takes {arm} of this {node.name}"
    if node.name in ("scf.if", "arith.select"):
        return f"makes the condition of this {node.name} {('true', 'false')[way]}"
    return f"makes {('one trip', 'two trips')[way]} through this {node.name}"


def _argument(run: Run, function: OpInfo, argument: ir.BlockArgument) -> Memref | Tracked:
    type, i = argument.type, argument.arg_number
    if not is_array(type):
        return run.scalar_of_label(int(run.fresh([], function)), type, function)
    if not type.has_rank:
        raise BeyondError("an unranked argument", function)
    dynamic = [d for d in range(type.rank) if type.is_dynamic_dim(d)]
    sizes = run.sizes(
        type.shape, (run.sample.integer((i, d), is_extent=True) for d in dynamic), function
    )
    labels = run.fresh([size.value for size in sizes], function)
    if not isinstance(type, ir.MemRefType):
        return run.tensor(labels, sizes, function)
    run.write(buffer := run.promise(type, function).new_view(sizes), labels, function)
    return buffer


def _argument_holding(run: Run, end: OpInfo, arguments: list[Any], result: Memref) -> Memref:
    """A callee may leave its results in its arguments. Its callers' proofs show in which."""
    for each in arguments:
        if isinstance(each, Memref) and not _difference(run, end, each, result):
            return each
    raise run.fault(end, "leaves a result in none of the arguments")


def _arenas(run: Run, function: OpInfo, passed: list[Any]) -> list[Memref]:
    """The arguments that follow `passed`, each just as large as the function says it must be."""
    types = [each.type for each in function.blocks[0].arguments[len(passed) :]]
    sizes = [Tracked(type.shape[0]) for type in types]
    if isinstance(stated := function.op.attributes.get(ARENA_BYTES), ir.FlatSymbolRefAttr):
        sizes = run.call(run.program.symbols[stated.value], passed)
    for size in sizes:
        run.count([run.known(size, function).value], function)
    return [run.promise(t, function).new_view([n]) for t, n in zip(types, sizes, strict=True)]


def _attributes(function: OpInfo, name: str = "arg_attrs") -> ir.ArrayAttr | None:
    return function.op.attributes.get(name)


def _is_writable(function: OpInfo, i: int) -> bool:
    """A private function may write, since its callers are checked with it."""
    attributes, visibility = map(function.op.attributes.get, ("arg_attrs", "sym_visibility"))
    if attributes is not None and WRITABLE in attributes[i]:
        return bool(attributes[i][WRITABLE])
    return visibility is not None and visibility.value == "private"


def _difference(run: Run, node: OpInfo, found: Any, wanted: Any) -> str | None:
    if isinstance(wanted, Memref):
        return difference(run.read(found, node), wanted.labels)
    if isinstance(wanted.value, int) and found.value != wanted.value:
        return f"is {found.value}, but should be {wanted.value}"
    return None
