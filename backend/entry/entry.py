"""Turns one bufferized function into the entry that checks extents and launches the kernels."""

from __future__ import annotations

from collections.abc import Sequence

from ...bridge.mlir import create, ir, ops_in, ops_named
from ...core.polynomial import Poly
from ...core.signature import WEIGHTS, Spacing, UnsupportedVariantError, Variant, Word
from ..kernels.emit.code import POINTER
from ..kernels.emit.frame import write_word
from ..kernels.schedule.scheduler import Scheduler
from ..kernels.transforms import transform
from ..memory.heap import Heap
from ..memory.layouts import choose_layouts
from ..memory.storage import Storage
from ..memory.store import Globals
from ..nests.guards import Guards
from ..nests.scalars import ScalarReader
from ..nests.segments import Segments
from ..nests.views import Views
from ..options import CodegenOptions
from .argument_slots import find_slots
from .boundary import Boundary
from .early import Early
from .host_code import HostCode
from .launching import Launcher, Tables, name_longest_blocks
from .results import bind_results
from .states import begin_step, log_overwrites


class EntryFunction:
    """Its steps run in order: the constructor, `transform`, `schedule`, and then `emit`."""

    def __init__(self, function: ir.Operation, globals: Globals, options: CodegenOptions):
        self.function, self.options = function, options
        _allocate_on_the_heap(function)
        self.boundary = Boundary(function, globals)
        self.signature, self.premises = self.boundary.signature, self.boundary.premises
        self.early, self.heap = Early(self.boundary), Heap(self.signature)
        self.reader = ScalarReader(self.signature)
        spacings = options.variant.results
        views = self._views()
        log_overwrites(self.boundary, views)
        self.results = bind_results(self.boundary, self.early, self.heap, views, spacings)
        self.segments = self._laid_out_segments()
        # Slots are found first, since strides that are only known at run time would hide them.
        self._use_slots()
        if options.variant != Variant():
            self._apply_variant()
        self.scopes = self.segments.scopes(options.target)

    def _views(self) -> Views:
        return Views(self.premises, self.boundary.block)

    def _segments(self, views: Views | None = None) -> Segments:
        return Segments(views or self._views(), self.reader if self.options.tune else None)

    def _laid_out_segments(self) -> Segments:
        views = self._views()
        if self.options.tune:
            self.premises.innermost = choose_layouts(views)
        while True:
            segments = self._segments(None if self.premises.innermost else views)
            # Only kernels know the strides that were chosen, and an op may turn out to be none.
            escaped = [v for v in self.premises.innermost if segments.views[v].buffer.escapes]
            if not escaped:
                return segments
            for value in escaped:
                del self.premises.innermost[value]
            views = self._views()

    def _use_slots(self) -> None:
        views, wanted = self.segments.views, self.options.variant.in_their_slots
        early = (i for i, each in enumerate(self.signature.results) if not each.is_late)
        results = {views[self.results[i]].buffer: i for i in early}
        arguments = [views[argument] for argument in self.boundary.arguments]
        slots = find_slots(self.segments, self.boundary.block, arguments, results)
        extents = self.boundary.argument_extents
        for i, (_, slot) in slots.items():
            if all(poly.names <= extents for poly in (slot.offset, *slot.strides)):
                self.signature.arguments[i].slot = slot
        if not slots.keys() >= set(wanted):
            raise UnsupportedVariantError
        for i in wanted:
            slots[i][0].erase()

    def _apply_variant(self) -> None:
        variant, signature = self.options.variant, self.signature
        arrays = [
            *zip(self.boundary.arguments, signature.arguments, variant.arguments, strict=False),
            *zip(self.results, signature.results, variant.results, strict=False),
        ]
        strided = [array for array in arrays if array[2] != Spacing()]
        for array in strided:
            self.boundary.apply_spacing(*array)
        self.segments = self._segments()
        if any(self.segments.views[value].buffer.escapes for value, _, _ in strided):
            raise UnsupportedVariantError

    def transform(self, names: Sequence[str]) -> None:
        for segment, scope in zip(self.segments.found, self.scopes, strict=True):
            nests = [nest for nest in segment.sources.values() if nest.count != 0]
            segment.nests = transform(nests, scope, names)

    def schedule(self, scheduler: Scheduler) -> None:
        for segment, scope in zip(self.segments.found, self.scopes, strict=True):
            segment.launches = scheduler.launches(segment.nests, scope)
            name_longest_blocks(segment, self.early, self.options.target)
        self.storage = Storage(self.segments, self.early, self.heap, self.options.check)
        self.storage.plan_workspace(self.options.tune, self.options.memory_limit)

    def emit(self, tables: Tables) -> None:
        code, splicer = HostCode(), self.premises.splicer
        weights = code.value(f"llvm.mlir.addressof @{WEIGHTS} : {POINTER}")
        write_word(code, Word.WEIGHTS, Poly.of(code.convert("ptrtoint", weights, POINTER, "i64")))
        splicer.insert(code, ops_in(self.boundary.block)[0])
        if self.signature.states:
            begin_step(self.boundary)
        launcher = Launcher(self.boundary, self.storage, tables)
        for segment in self.segments.found:
            launcher.replace(segment)
        launcher.define_memrefs()
        for segment in self.segments.found:
            for op in segment.sources:
                op.erase()
        Guards(self.reader, splicer, self.options.target).insert(self.function)
        tables.kernels.library.declarations |= splicer.declarations


def _allocate_on_the_heap(function: ir.Operation) -> None:
    """The stack may be too small for an `alloca`, and abut decides when memory is freed."""
    for op in ops_named(function, "memref.dealloc", "memref.alloca"):
        if op.name == "memref.alloca":
            with ir.InsertionPoint(op), op.location:
                alloc = create(
                    "memref.alloc", op.operands, [op.result.type], **dict(op.attributes.items())
                )
            op.result.replace_all_uses_with(alloc.result)
        op.erase()
