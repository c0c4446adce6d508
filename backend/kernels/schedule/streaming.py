"""A result that is too large for the cache is composed in scratch, and streamed out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

from ....core.polynomial import Poly
from ..ir.buffers import ITEM_BYTES, Access, Buffer, Role
from ..ir.dependences import conflicts
from ..target import Target
from .bands import Band, band_kernel, row_span, tiles
from .steps import Cut, Kernel, RoutineCall, Step, StreamingCopy
from .sweeps import Sweeps, transposed_loads
from .tiling import ranges, round_up, starts

_SMALLEST_TILE = 512
_MOST_STAGED = 16 * 1024


def streamable_results(band: Band, read_later: Set[Buffer]) -> set[Buffer]:
    """The results that the band writes, each element once, and that nothing reads again."""
    written = {b for nest in band.nests for b in nest.written.buffers if b.role is Role.RESULT}
    written = {buffer for buffer in written if not buffer.escapes and buffer not in read_later}
    written -= {b for nest in band.nests for b in nest.read.buffers}
    for i, later in enumerate(band.nests):
        if written:
            written -= {a.buffer for nest in band.nests[:i] for a, _ in conflicts(nest, later)}
    return written


class _RowStore(NamedTuple):
    first: int
    end: int
    elements: int
    access: Access


@dataclass(frozen=True)
class _StoreRun:
    """Stores that together fill `pitch` elements from `start` in each row of a tile."""

    stores: list[Access]
    start: Access
    pitch: int


def streaming_kernel(band: Band, streamed: Set[Buffer], target: Target) -> Kernel:
    """With the smallest tiles in which the streamed stores are contiguous runs, if any."""
    count = sum(access.buffer in streamed for nest in band.nests for access in nest.stores)
    ahead = _prefetch_bytes(band, target)
    for budget in (target.staged_bytes // min(count + 1, 4), _SMALLEST_TILE):
        cuts = tiles(band, budget, target)
        blocked = next((cut for cut in reversed(cuts.values()) if not cut.is_whole), None)
        if not blocked or blocked.share != 1 or transposed_loads(band.nests[0], target):
            continue
        # The loops around it take one iteration at a time.
        outer = list(cuts)[: list(cuts).index(blocked.name)]
        cuts |= {name: Cut(name, cuts[name].extent, Poly.of(1)) for name in outer}
        runs, rows = _runs(band, streamed, [*outer, blocked.name]), _capacity(blocked)
        if runs and sum(run.pitch for run in runs) * rows <= _MOST_STAGED:
            steps = _staged(band, cuts, blocked, runs, Sweeps(target, ahead))
            return Kernel("stream", tuple(cuts.values()), tuple(steps), band.work)
    return band_kernel(band, target, ahead)


def _prefetch_bytes(band: Band, target: Target) -> int:
    """Whole rows ahead, so that a read of a part of each row asks for that same part."""
    ahead = target.prefetch_bytes
    for read in (read for nest in band.nests for read in nest.reads):
        run = Poly.of(1)
        for name, stride in reversed(read.strides.items()):
            if stride != run:
                pitch = (stride.constant or 0) * ITEM_BYTES[read.buffer.element]
                if 0 < pitch <= target.prefetched_row_bytes:
                    ahead = max(ahead, round_up(target.prefetch_bytes, pitch))
                break
            run *= read.loops[name]
    return ahead


def _capacity(cut: Cut) -> int:
    return max(cut.block.estimate(0), cut.multiple)


def _staged(
    band: Band, cuts: dict[str, Cut], blocked: Cut, runs: list[_StoreRun], sweeps: Sweeps
) -> list[Step]:
    redirected: dict[Access, Access] = {}
    calls, row = [], Poly.of(blocked.name) - blocked.start
    for run in runs:
        element = run.start.buffer.element
        header = StreamingCopy.HEADER // ITEM_BYTES[element]
        scratch = sweeps.scratch(element, header + run.pitch * _capacity(blocked))
        stage = Access(scratch, Poly.of(header))
        for access in run.stores:
            redirected[access] = stage.moved(access.address - run.start.address + row * run.pitch)
        arguments = {
            "source": stage,
            "target": run.start.substitute(starts(cuts)),
            "bytes": blocked.length * run.pitch * ITEM_BYTES[element],
        }
        calls.append(RoutineCall(StreamingCopy(), arguments))
    steps: list[Step] = []
    for nest in band.nests:
        staging = nest.with_stores({redirected.get(a, a): v for a, v in nest.stores.items()})
        steps += sweeps.steps(staging.restrict(ranges(cuts)).normalize().coalesce())
    return [*steps, *calls]


def _runs(band: Band, streamed: Set[Buffer], outer: list[str]) -> list[_StoreRun]:
    rows: dict[Access, list[_RowStore]] = defaultdict(list)
    for write in (write for nest in band.nests for write in nest.writes):
        if write.buffer not in streamed or not (span := row_span(write, len(outer))):
            continue
        inner = {name: size for name, size in write.loops.items() if name not in outer}
        size, count = (span[1] - span[0]).constant, Poly.product(inner.values()).constant
        if size is None or count is None:
            return []
        first = span[0].terms.get((), 0)
        base = write.access.address.without(inner) - write.offset.terms.get((), 0)
        rows[Access(write.buffer, base)].append(_RowStore(first, first + size, count, write.access))
    runs = []
    for base, stores in rows.items():
        pitch = base.stride(outer[-1]).constant or 0
        stores.sort(key=lambda store: store.first)
        while stores:
            start = stores[0].first
            inside = [store for store in stores if store.end <= start + pitch]
            if not inside or sum(store.elements for store in inside) != pitch:
                return []
            runs.append(_StoreRun([store.access for store in inside], base.moved(start), pitch))
            stores = [store for store in stores if store not in inside]
    return runs
