"""The explanation: each concat, split and pad, the totals, and the memory that it all takes."""

from __future__ import annotations

import json
from dataclasses import asdict
from itertools import groupby

from xdsl.passes import ModulePass

from ...bridge.mlir import clone_module
from ...dialect.diagnostics import Error
from ..base import public_functions
from ..bufferize import BufferizePass
from ..bufferize.report import Entry, Outcome
from ..codegen.arena import Interval, peak_bytes
from ..codegen.code import Library
from ..codegen.constants import Constants
from ..codegen.frame import Signature
from ..codegen.lowering import build_drivers
from ..codegen.options import Options
from ..compilation import Compilation
from ..pipelines import bufferize
from .picture import draw
from .timeline import BufferSpan, timeline


class Explanation:
    """`str()` gives it as text. Totals leave out tensors of dynamic size."""

    def __init__(
        self, entries: list[Entry], buffers: list[BufferSpan], signature: Signature | None
    ):
        self._entries = sorted(entries, key=_source_order)
        self._buffers = buffers
        outcomes = [outcome for entry in entries for outcome in entry.outcomes]
        self.copied_bytes, self.aliased_bytes, self.filled_bytes = (
            sum(outcome.bytes or 0 for outcome in outcomes if outcome.action == action)
            for action in ("copied", "aliased", "filled")
        )
        self.copies = sum(outcome.action == "copied" for outcome in outcomes)
        self.dynamic_copies = sum(o.action == "copied" and o.bytes is None for o in outcomes)
        self.peak_bytes = peak_bytes([Interval(b.first, b.last, b.bytes or 0) for b in buffers])
        """The most bytes that are live at once before kernels are fused, results included."""
        self.arena_bytes = signature.workspace_bytes if signature else None
        """The workspace of the compiled program; None if it depends on dynamic extents."""
        self.arena_live_bytes = signature.live_bytes if signature else None
        """The most bytes of that workspace that are live at once."""

    def __str__(self) -> str:
        lines = []
        for entry in self._entries:
            lines.append(f"{entry.position or '<unknown>'}: {entry.op}{' inplace' * entry.inplace}")
            for _, run in groupby(entry.outcomes, lambda o: (o.action, o.reason, o.type)):
                lines.append(f"  {_describe(entry, list(run))}")
        dynamic = f", of which {self.dynamic_copies} of dynamic size" * bool(self.dynamic_copies)
        copies = "1 copy" if self.copies == 1 else f"{self.copies} copies"
        lines += [
            f"total: {self.copied_bytes} bytes copied in {copies}{dynamic};"
            f" {self.aliased_bytes} bytes aliased; {self.filled_bytes} bytes filled in place",
            f"peak memory: {self.peak_bytes} bytes of static buffers and results before fusion",
        ]
        if self.arena_bytes is not None:
            lines.append(f"arena: {self.arena_bytes} bytes; {self.arena_live_bytes} live at once")
        return "\n".join(lines)

    def json(self) -> str:
        ops = [
            {
                "op": entry.op,
                "location": entry.position and asdict(entry.position),
                "inplace": entry.inplace,
                "values": [asdict(outcome) for outcome in entry.outcomes],
            }
            for entry in self._entries
        ]
        totals = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return json.dumps({"ops": ops, "totals": totals}, indent=2)

    def svg(self) -> str:
        summary = f"{self.copied_bytes:,} bytes copied, {self.aliased_bytes:,} aliased"
        return draw(self._buffers, summary)


def _source_order(entry: Entry) -> tuple[int, int]:
    return (entry.position.line, entry.position.column) if entry.position else (0, 0)


def _describe(entry: Entry, run: list[Outcome]) -> str:
    first, last = run[0], run[-1]
    noun = {"abut.split": "part", "abut.concat": "operand"}.get(entry.op)
    which = f"{noun} {first.index}" if first is last else f"{noun}s {first.index} to {last.index}"
    size = "dynamic size" if first.bytes is None else f"{first.bytes * len(run)} bytes"
    verb = "filled in place" if first.action == "filled" else first.action
    subject = f"{which} ({first.type})" if noun else first.type
    return f"{subject}: {verb}, {size}" + (f", because {first.reason}" if first.reason else "")


def explain(unit: Compilation, signature: Signature | None) -> Explanation:
    """For a unit that has been bufferized, and the signature of its native code if there is one."""
    assert unit.report is not None
    return Explanation(unit.report.entries, timeline(unit.mlir()), signature)


def explain_source(unit: Compilation, passes: list[ModulePass]) -> Explanation:
    """Runs `passes` up to bufferization, with the usual pipeline if none of them bufferizes."""
    last = next((i for i, each in enumerate(passes) if isinstance(each, BufferizePass)), None)
    unit.run([*passes, *bufferize()] if last is None else passes[: last + 1])
    with unit.active():
        public = [function.sym_name.data for function in public_functions(unit.xdsl())]
        module = clone_module(unit.mlir())
        try:
            drivers = build_drivers(
                module, {name: name for name in public}, Options(), Library(Constants())
            )
        except Error:
            drivers = {}  # What cannot run natively has no arena, but still an explanation.
        signatures = [driver.signature for driver in drivers.values()]
        return explain(unit, signatures[0] if len(signatures) == 1 else None)
