"""Emits the loops of one nest, vectorized along the innermost."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from ....core.polynomial import ONE, ZERO, Poly
from ....core.signature import CACHE_LINE
from ..ir.buffers import ITEM_BYTES
from ..ir.expressions import Invariant, Load, walk
from ..schedule.steps import Sweep, Tail
from . import vectors
from .lanes import Lanes


def emit_sweep(sweep: Sweep, lanes: Lanes) -> None:
    code, nest, width = lanes.code, sweep.nest, sweep.width
    *outer, (variable, size) = [(n, lanes.integer(s)) for n, s in nest.loops.items()] or [("", ONE)]
    inner = outer.pop() if sweep.is_turned else None
    rest = ZERO if sweep.tail is Tail.NONE else code.remainder(size, width)
    with ExitStack() as stack:
        for extent in [size, *(inner or ())[1:]]:
            if extent.constant is None:
                stack.enter_context(code.when(code.compare(extent, "sgt", 0)))
        indices = {name: stack.enter_context(code.loop(0, extent)) for name, extent in outer}
        row = replace(lanes, across=sweep.across, sum_block=sweep.sum_block, values={})
        row = row.at(indices, variable, width)
        if inner and sweep.tail is Tail.MASKED:
            # One mask serves a whole row, so a second copy of the body would gain nothing.
            _emit_loop(sweep, row, ZERO, size, inner, is_masked=True)
            return
        if size != rest:
            _emit_loop(sweep, row, ZERO, size - rest, inner)
        if sweep.tail is Tail.MASKED:
            _emit_loop(sweep, row, size - rest, size, inner, is_masked=True)
        elif rest != 0:
            narrow = 1 if sweep.across else rest.constant or 1
            _emit_loop(sweep, row.at({}, variable, narrow), size - rest, size, inner)


def _emit_loop(
    sweep: Sweep,
    lanes: Lanes,
    start: Poly,
    end: Poly,
    inner: tuple[str, Poly] | None,
    is_masked: bool = False,
) -> None:
    code, variable, width = lanes.code, lanes.variable, lanes.width
    _hoist(sweep, lanes, {variable, *(inner or ())[:1]})
    with code.loop(start, end, width) as index:
        mask = (
            vectors.first_lanes(code, code.minimum(end - index, width), width)
            if is_masked
            else None
        )
        lanes = lanes.at({variable: index}, variable, width, mask)
        if not inner:
            _emit_body(sweep, lanes)
            return
        _hoist(sweep, lanes, {inner[0]})
        with code.loop(0, inner[1]) as row:
            _emit_body(sweep, lanes.at({inner[0]: row}, variable, width, mask))


def _hoist(sweep: Sweep, lanes: Lanes, loops: set[str]) -> None:
    """LLVM cannot hoist loads itself: for all it knows, the stores change them."""
    leaves = (
        e for e in walk(sweep.nest.roots, into_loops=False) if isinstance(e, Load | Invariant)
    )
    lanes.evaluate(leaf for leaf in leaves if leaf.names.isdisjoint(loops))


def _emit_body(sweep: Sweep, lanes: Lanes) -> None:
    nest, code = sweep.nest, lanes.code
    if sweep.prefetch_bytes:
        for read in nest.reads:
            if read.count == nest.count and lanes.stride(read.access.address) == 1:
                pointer, size = lanes.pointer(read.access), ITEM_BYTES[read.buffer.element]
                for line in range(0, lanes.width * size, CACHE_LINE):
                    vectors.prefetch(code, pointer, sweep.prefetch_bytes + line)
    lanes.evaluate(nest.roots if sweep.loads_first else nest.assertions)
    for group in vectors.interleaved(list(nest.stores), lanes.variable):
        values, first = lanes.evaluate(nest.stores[access] for access in group), group[0]
        pointer, stride = lanes.pointer(first), lanes.stride(first.address)
        vectors.write(code, values, pointer, stride, first.buffer.element, lanes.width, lanes.mask)
