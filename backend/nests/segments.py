"""Finds the straight runs of linalg ops and copies in a function, as runs of nests."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ...bridge.mlir import find_ops, ir, ops_in
from ...dialect.analysis.op_table import SCALAR_DIALECTS
from ..entry.exits import is_check
from ..kernels.ir.buffers import Buffer, Role
from ..kernels.ir.expressions import Expr
from ..kernels.ir.nests import Nest
from ..kernels.schedule.steps import Launch
from ..kernels.target import Target
from ..kernels.transforms.scope import Scope
from .extraction import extract
from .guards import is_assertion
from .scalars import ScalarReader
from .views import Views

_INSPECTS_MEMREF = ("arith.select", "memref.extract_strided_metadata", "memref.dim")
_WITHOUT_EFFECT = (*SCALAR_DIALECTS, *_INSPECTS_MEMREF, "llvm.add", "llvm.mlir.", "llvm.mul")


def is_used(op: ir.Operation) -> bool:
    return any(True for result in op.results for _ in result.uses)


@dataclass(eq=False)
class Segment:
    end: ir.Operation
    """The op before which its kernels run."""
    sources: dict[ir.Operation, Nest]
    checks: list[Expr]
    nests: list[Nest] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)


class Segments:
    def __init__(self, views: Views, reader: ScalarReader | None):
        """Without a reader it finds no segment, but still who uses each buffer."""
        self.views, self._reader = views, reader
        self.found: list[Segment] = []
        self.users: dict[Buffer, list[ir.Operation]] = defaultdict(list)
        """The ops outside segments."""
        self.handed_on: set[Buffer] = set()
        """The buffers that may live on under another name."""
        self._scan(views.block)

    def _scan(self, block: ir.Block) -> None:
        sources, checks, ops = {}, [], ops_in(block)
        for op in ops:
            name = op.name
            if op in self.views.view_ops or is_assertion(name) or is_check(op):
                continue
            if name.startswith(_WITHOUT_EFFECT):
                if name in _INSPECTS_MEMREF and is_used(op):
                    self._note_escapes(op, is_last=False)
            elif self._reader and (found := extract(op, self.views, self._reader)):
                sources[op] = found.nest
                checks += found.checks
            else:
                if sources:
                    self.found.append(Segment(op, sources, checks))
                sources, checks = {}, []
                self._scan_other(op, op is ops[-1])

    def _scan_other(self, op: ir.Operation, is_last: bool) -> None:
        if op.name.startswith("linalg."):
            for user in find_ops(op, lambda _: True):
                self._note_escapes(user, is_last=False)
            return
        self._note_escapes(op, is_last)
        for block in (block for region in op.regions for block in region.blocks):
            self._scan(block)

    def _note_escapes(self, op: ir.Operation, is_last: bool) -> None:
        gives_memory = op.name.startswith(("memref.extract_", "builtin.", "bufferization."))
        gives_memory |= any(
            isinstance(r.type, ir.MemRefType | ir.UnrankedMemRefType) for r in op.results
        )
        for operand in op.operands:
            if view := self.views.known(operand):
                view.buffer.escapes = True
                self.users[view.buffer].append(op)
                if gives_memory or is_last or (op.regions and not op.name.startswith("linalg.")):
                    self.handed_on.add(view.buffer)

    def allocation(self, buffer: Buffer) -> ir.Operation | None:
        """None for a buffer that a transformation or the scheduler has added."""
        value = self.views.memrefs.get(buffer)
        return None if value is None else value.owner.operation

    def scopes(self, target: Target) -> list[Scope]:
        reads = [{b for n in s.sources.values() for b in n.read.buffers} for s in self.found]
        writes = [{b for n in s.sources.values() for b in n.written.buffers} for s in self.found]
        readers, writers = (
            Counter(b for buffers in each for b in buffers) for each in (reads, writes)
        )
        scopes = []
        for segment, read, written in zip(self.found, reads, writes, strict=True):
            # A buffer from outside a loop carries its contents from one iteration to the next.
            outer = {
                buffer
                for buffer in read & written
                if buffer.role is not Role.TEMPORARY
                or self.views.memrefs[buffer].owner.operation.block != segment.end.block
            }
            both = read | written
            scopes.append(
                Scope(
                    target,
                    outer | {b for b in both if readers[b] > (b in read)},
                    outer | {b for b in both if writers[b] > (b in written)},
                )
            )
        return scopes
