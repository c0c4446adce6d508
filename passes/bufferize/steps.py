"""The steps of `abut-bufferize`, in order."""

from __future__ import annotations

from ...bridge.crossing import to_upstream
from ...dialect.analysis.values import declares_destinations, name_of, walk
from ..driver.compilation import Compilation
from ..legalize.lower_to_linalg import LowerChecksPass
from ..optimize.prerequisites import legalize
from .boundary import mark_arguments, results_to_out_params
from .memory.arenas import ArenaPlanner, ArenaRequest
from .memory.deallocation import deallocate
from .one_shot.hiding import hide, reveal
from .one_shot.one_shot import (
    align_allocations,
    bufferize_rest,
    clean_up,
    modules_in,
    refuse_tensors,
)
from .one_shot.storage_types import use_storage_types
from .options import BufferizeOptions
from .place.calls import declare_destinations
from .place.placement import hardware_of, place_tensors, prepare
from .report.settlement import Settlement
from .report.timeline import timeline
from .views import ALIGNMENT

_OWNED = "deallocation is on, so each result must be a buffer that the caller can free"


def bufferize(unit: Compilation, options: BufferizeOptions) -> None:
    if options.standalone:
        for each in legalize(raising=False):
            unit.apply(each)
    module = unit.xdsl()
    use_storage_types(module)
    arenas = ArenaRequest.of(module, options.checks) if options.arena else None
    if options.out_params:
        results_to_out_params(module)
    prepare(module, options)
    tensors = to_upstream(module, unit.converter) if unit.check_buffers else None
    has_hidden = options.allow_unknown_ops and hide(module, unit.converter.fits_memref)
    mark_arguments(module)
    if options.place:
        declare_destinations(module)
    ops = walk(module)
    names, has_declared_ops = set(map(name_of, ops)), any(map(declares_destinations, ops))
    may_place = not hardware_of(options).has_a_say(module)
    report = place_tensors(module, options)
    if options.standalone or not options.checks:
        unit.apply(LowerChecksPass(drop=not options.checks))
    bufferize_rest(unit.mlir(), names, may_place)
    if has_hidden:
        reveal(unit.xdsl())
    buffers = unit.mlir()
    clean_up(buffers, has_declared_ops)
    if not options.allow_unknown_ops:
        refuse_tensors(buffers)
    if options.slot_alignment > ALIGNMENT:
        align_allocations(buffers, options.slot_alignment)
    settlement = Settlement(report)
    settlement.settle(buffers)
    unit.decisions, unit.carried = report.decisions, report.carried
    unit.formulas = report.sizes.formulas
    unit.buffers = timeline(buffers, settlement.formulas)
    for each in modules_in(buffers.operation):
        if arenas:
            unit.remarks += ArenaPlanner(each, arenas).run()
        for copy in deallocate(each) if options.deallocate else ():
            settlement.add_copy(copy, "func.return", _OWNED)
    if tensors:
        from ..check_buffers import check_buffers

        unit.proofs += check_buffers(tensors, buffers, options.deallocate)
