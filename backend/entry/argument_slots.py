"""Finds the arguments that a caller can put straight into their place in a result."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from ...bridge.mlir import ir
from ...core.polynomial import ZERO, Poly
from ...core.signature import ArgumentSlot
from ..kernels.ir.buffers import Buffer
from ..kernels.ir.dependences import overlapping
from ..kernels.ir.footprints import Footprint, lie_in_a_row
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
    sums = segments.views.sums

    @cache
    def writes_to(buffer: Buffer) -> tuple[dict[Footprint, Nest], bool]:
        """Each write with its nest, and whether all of them provably lie apart."""
        writes = {
            _spelled_out(each, sums): nest
            for nest in nests.values()
            for each in nest.writes
            if each.buffer is buffer
        }
        return writes, lie_in_a_row(list(writes))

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
        writes, are_apart = writes_to(target.buffer)
        if are_apart or _writes_alone(nest, writes):
            steps = iter(target.strides[d].substitute(sums) for d in wide)
            strides = tuple(ZERO if size == 1 else next(steps) for size in arguments[i].sizes)
            found[i] = (
                op,
                ArgumentSlot(results[target.buffer], target.offset.substitute(sums), strides),
            )
    return found


def _spelled_out(footprint: Footprint, sums: dict[str, Poly]) -> Footprint:
    loops = {name: size.substitute(sums) for name, size in footprint.loops.items()}
    return Footprint(footprint.access.substitute(sums), loops)


def _writes_alone(nest: Nest, writes: dict[Footprint, Nest]) -> bool:
    own = [each for each, writer in writes.items() if writer is nest]
    return not any(overlapping((each for each in writes if each not in own), own))
