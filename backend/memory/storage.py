"""Gives each temporary its memory: a place in the workspace if possible, or else the heap."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count

from ...bridge.mlir import ir, ops_in, position_of
from ...core.polynomial import ZERO, Poly
from ...core.signature import CACHE_LINE, Word
from ...core.timeline import Interval, LiveValue, live_at_peak
from ...dialect.attribute_names import STRIPS
from ..entry.early import Early
from ..entry.host_code import HostCode
from ..kernels.emit.frame import read_word, write_word
from ..kernels.ir.buffers import Buffer, Role
from ..kernels.ir.variables import at_most
from ..kernels.schedule.scratch import Scratch
from ..nests.segments import Segment, Segments
from . import arena
from .estimates import MAX_ESTIMATE, Estimates
from .heap import KEPT, Heap, item_bytes
from .limit import keep_within


@dataclass(eq=False)
class Temporary:
    sizes: tuple[Poly, ...]
    type: ir.Type | str
    source: ir.Operation
    """Its allocation, or else the end of the segment that it was added to."""
    steps: list[int] = field(default_factory=list)
    segments: set[Segment] = field(default_factory=set)

    @property
    def bytes(self) -> Poly:
        return Poly.product(self.sizes) * item_bytes(self.type)

    def interval(self, typical: Mapping[str, int]) -> Interval:
        """Its aligned bytes are those for the `typical` value of each dynamic size."""
        size = self.bytes.constant
        if size is None:
            size = min(max(self.bytes.estimate(typical), 1), MAX_ESTIMATE)
        return Interval(min(self.steps), max(self.steps), arena.aligned(size))

    def described(self, size: int) -> LiveValue:
        if isinstance(self.type, str) or not isinstance(self.type, ir.MemRefType):
            return LiveValue("a buffer that the kernels add", size, None)
        type = "x".join(map(str, [*self.sizes, self.type.element_type]))
        return LiveValue(f"tensor<{type}>", size, position_of(self.source.location))


class Storage:
    def __init__(self, segments: Segments, early: Early, heap: Heap, check: bool):
        self.segments, self.early, self.heap, self.check = segments, early, heap, check
        self.temporaries: dict[Buffer, Temporary] = {}
        self.offsets: dict[Buffer, Poly] = {}
        """In the workspace, in bytes."""
        self._find_lifetimes()

    def _find_lifetimes(self) -> None:
        """Each launch is a step, and so is each other op. What a loop uses from outside lives
        through all its steps, but its own temporaries share memory like any others.
        """
        ending, counter = {s.end: s for s in self.segments.found}, count()
        launched: dict[Segment, list[int]] = {}
        spans: dict[ir.Operation, tuple[int, int]] = {}

        def number(block: ir.Block) -> None:
            for op in ops_in(block):
                if segment := ending.get(op):
                    launched[segment] = [next(counter) for _ in segment.launches]
                first = next(counter)
                for region in () if op.name.startswith("linalg.") else op.regions:
                    for inner in region.blocks:
                        number(inner)
                spans[op] = first, next(counter)

        def span_of(op: ir.Operation, home: ir.Block) -> tuple[int, int]:
            while op.block != home and op.block != self.segments.views.block:
                op = op.parent.operation
            return spans[op]

        number(self.segments.views.block)
        for segment in self.segments.found:
            for step, launch in zip(launched[segment], segment.launches, strict=True):
                for buffer in launch.buffers:
                    if temporary := self._temporary(buffer, segment.end):
                        is_home = (home := temporary.source.block) == segment.end.block
                        temporary.steps += [step] if is_home else span_of(segment.end, home)
                        temporary.segments.add(segment)
        for buffer, users in self.segments.users.items():
            if users and (temporary := self._temporary(buffer, users[0])):
                temporary.steps += (n for op in users for n in span_of(op, temporary.source.block))
                temporary.steps += [next(counter)] * (buffer in self.segments.handed_on)

    def _temporary(self, buffer: Buffer, user: ir.Operation) -> Temporary | None:
        if buffer.role is Role.TEMPORARY and buffer not in self.temporaries:
            if (alloc := self.segments.allocation(buffer)) is None:
                self.temporaries[buffer] = Temporary((buffer.count,), buffer.element, user)
            else:
                sizes = self.segments.views[alloc.result].sizes
                self.temporaries[buffer] = Temporary(sizes, alloc.result.type, alloc)
        return self.temporaries.get(buffer)

    def is_local(self, buffer: Buffer) -> bool:
        """Whether it can come from the heap just for the launches that use it."""
        temporary = self.temporaries.get(buffer)
        if not temporary or buffer in self.offsets or buffer.escapes or len(temporary.segments) > 1:
            return False
        return all(segment.end.block == temporary.source.block for segment in temporary.segments)

    def _room_for(self, buffer: Buffer, temporary: Temporary) -> tuple[Poly, ...] | None:
        """The sizes that the workspace would have to hold. None if they are not known early."""
        sizes, block = temporary.sizes, temporary.source.block
        if KEPT in temporary.source.attributes:
            return None
        if block == self.segments.views.block:
            return sizes if self.early.knows(sizes) else None
        if buffer in self.segments.handed_on:
            return None  # What a loop hands to its next iteration needs new memory each time.
        extents = self.early.boundary.argument_extents
        if all(n.names <= extents and at_most(ZERO, n) for n in sizes):
            return sizes
        # A size such as n - 3 may make sense only in the branch that asks for it.
        loop, views = block.owner.operation, self.segments.views
        is_strip = STRIPS in loop.attributes and loop.block == views.block
        return self.early.greatest(sizes, views) if is_strip else None

    def plan_workspace(self, is_enabled: bool, limit: int | None) -> None:
        """Ends the early part of the function, which measures the workspace."""
        signature, code = self.heap.signature, HostCode()
        fitting = {
            buffer: replace(each, sizes=sizes)
            for buffer, each in self.temporaries.items()
            if is_enabled and (sizes := self._room_for(buffer, each)) is not None
        }
        splicer, estimates = self.early.premises.splicer, Estimates()
        dynamic = {each.bytes: each for each in fitting.values() if each.bytes.constant is None}
        computed: dict[Poly, Poly] = {}
        for size, each in dynamic.items():
            self.heap.require_size(code, each.sizes, each.type, each.source)
            computed[size] = Poly.of(code.integer(code.ceiling(size, CACHE_LINE) * CACHE_LINE))
        names = {name for size in dynamic for name in size.names}
        typical = {name: estimates[splicer.values[name]] for name in names}
        intervals = [each.interval(typical) for each in fitting.values()]
        pairs = list(zip(fitting.values(), intervals, strict=True))
        static = [(each, interval) for each, interval in pairs if each.bytes not in dynamic]
        live = (static[i] for i in live_at_peak([interval for _, interval in static]))
        signature.peak = [each.described(interval.bytes) for each, interval in live]
        offsets, end = arena.plan_arena(
            intervals,
            [computed.get(each.bytes, interval.bytes) for each, interval in pairs],
            lambda a, b: Poly.of(code.integer(Poly.of(a) + b)),
            code.maximum,
            self.check,
        )
        kernels = {launch.kernel for each in self.segments.found for launch in each.launches}
        signature.scratch_bytes = max((Scratch.of(each).bytes for each in kernels), default=0)
        total = Poly.of(end) + signature.scratch_bytes
        signature.workspace_bytes = total.constant
        if limit is not None:
            keep_within(limit, total, code, signature)
        write_word(code, Word.WORKSPACE_BYTES, total)
        code.check(code.compare(read_word(code, Word.MEASURE), "eq", 0), 0)
        starts = list(dict.fromkeys(at for at in offsets if isinstance(at, Poly)))
        values = splicer.insert(code, self.early.end, [(code.integer(at), "i64") for at in starts])
        words = dict(zip(starts, map(splicer.word, values), strict=True))
        for buffer, at in zip(fitting, offsets, strict=True):
            self.offsets[buffer] = Poly.of(words[at] if isinstance(at, Poly) else at)
