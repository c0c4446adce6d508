"""The steps of `abut-bufferize`, in order."""

from __future__ import annotations

from typing import NamedTuple

from ...bridge.crossing import to_upstream
from ...dialect.analysis.values import declares_destinations, name_of, walk
from ..driver.compilation import Compilation
from ..legalize.lower_to_linalg import LowerChecksPass
from ..optimize.prerequisites import legalize
from .boundary import mark_arguments, results_to_out_params
from .deallocation import deallocate
from .one_shot.hiding import hide, reveal
from .one_shot.one_shot import bufferize_rest, clean_up, modules_in, refuse_tensors
from .one_shot.storage_types import use_storage_types
from .place.placement import place_tensors, prepare
from .report.settlement import Settlement
from .report.timeline import timeline


class BufferizeOptions(NamedTuple):
    place: bool
    out_params: bool
    deallocate: bool
    allow_unknown_ops: bool


def bufferize(unit: Compilation, options: BufferizeOptions, is_standalone: bool) -> None:
    if is_standalone:
        for each in legalize(raising=False):
            unit.apply(each)
    module = unit.xdsl()
    use_storage_types(module)
    if options.out_params:
        results_to_out_params(module)
    prepare(module)
    tensors = to_upstream(module, unit.converter) if unit.check_buffers else None
    has_hidden = options.allow_unknown_ops and hide(module, unit.converter.fits_memref)
    mark_arguments(module)
    ops = walk(module)
    names, has_declared_ops = set(map(name_of, ops)), any(map(declares_destinations, ops))
    report = place_tensors(module, options.place)
    if is_standalone:
        unit.apply(LowerChecksPass())
    bufferize_rest(unit.mlir(), names)
    if has_hidden:
        reveal(unit.xdsl())
    buffers = unit.mlir()
    clean_up(buffers, has_declared_ops)
    if not options.allow_unknown_ops:
        refuse_tensors(buffers)
    if options.deallocate:
        for each in modules_in(buffers.operation):
            deallocate(each)
    settlement = Settlement(report)
    settlement.settle(buffers)
    unit.decisions, unit.carried = report.decisions, report.carried
    unit.formulas = report.sizes.formulas
    unit.buffers = timeline(buffers, settlement.formulas)
    if tensors:
        from ..check_buffers import check_buffers

        unit.remarks += check_buffers(tensors, buffers, options.deallocate)
