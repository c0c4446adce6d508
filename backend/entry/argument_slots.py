"""Finds the arguments that a caller can put straight into their place in a result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ...bridge.mlir import ir
from ...core.polynomial import ZERO
from ...core.signature import ArgumentSlot
from ..kernels.ir.buffers import Buffer
from ..kernels.ir.dependences import overlapping
from ..kernels.ir.footprints import lie_in_a_row
from ..kernels.ir.nests import Nest
from ..nests.segments import Segments
from ..nests.views import Strided


def find_slots(
    segments: Segments, block: ir.Block, arguments: Sequence[Strided], results: dict[Buffer, int]
) -> dict[int, tuple[ir.Operation, ArgumentSlot]]:
    """For each such argument, the copy that this makes needless and where it goes.

    Nothing else may write there, since arguments are never written.
    """
    numbers = {view.buffer: i for i, view in enumerate(arguments)}
    nests = {op: nest for segment in segments.found for op, nest in segment.sources.items()}
    writers: dict[Buffer, list[Nest]] = defaultdict(list)
    for nest in nests.values():
        for buffer in nest.written.buffers:
            writers[buffer].append(nest)
    are_apart = {
        buffer: lie_in_a_row([w for nest in group for w in nest.writes if w.buffer is buffer])
        for buffer, group in writers.items()
        if buffer in results
    }
    found: dict[int, tuple[ir.Operation, ArgumentSlot]] = {}
    for op, nest in nests.items():
        if op.name != "memref.copy" or op.block != block:
            continue
        source, target = (segments.views[operand] for operand in op.operands)
        i = numbers.get(source.buffer)
        if i is None or i in found or target.buffer not in results or target.buffer.escapes:
            continue
        wide = [d for d, size in enumerate(source.sizes) if size != 1]
        own = [
            (n, s) for n, s in zip(arguments[i].sizes, arguments[i].strides, strict=True) if n != 1
        ]
        if source.offset != 0 or own != [(source.sizes[d], source.strides[d]) for d in wide]:
            continue
        others = (w for other in writers[target.buffer] if other is not nest for w in other.writes)
        if are_apart.get(target.buffer) or not any(overlapping(others, nest.writes)):
            steps = iter(target.strides[d] for d in wide)
            strides = tuple(ZERO if size == 1 else next(steps) for size in arguments[i].sizes)
            found[i] = op, ArgumentSlot(results[target.buffer], target.offset, strides)
    return found
