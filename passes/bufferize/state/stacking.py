"""Finds layers that each append to their slice of a state, which also grows as a whole.

concat(s, stack(a, b)) -> stack(concat(s[0], a), concat(s[1], b)), where the step has those two
concats anyway. The state can then be split, and each layer reads its rows where they lie.
"""

from __future__ import annotations

import math
from functools import partial
from itertools import groupby, takewhile
from operator import is_not
from typing import NamedTuple

from xdsl.ir import SSAValue

from ....dialect.analysis.values import shape_of, users
from ....dialect.emitter import Emitter
from ....dialect.ops import ConcatOp
from ..carried.facts import FunctionFacts
from .layouts import Span
from .lineage import lineage
from .parts import Stored
from .slices import under_units
from .views import StateView, views_of, with_units

_Region = list[Span | None]
"""A fixed slice. None takes all of a dimension."""


class _Layer(NamedTuple):
    region: _Region
    joined: SSAValue


def grow_by_layers(state: Stored) -> bool:
    """Tells whether anything has changed."""
    views = views_of(state, FunctionFacts())
    joins = [
        (view, op)
        for view in views.values()
        for op in users(view.value)
        if isinstance(op, ConcatOp) and op.inputs[0] is view.value and len(op.inputs) == 2
        if op.parent is state.argument.block and not view.box
    ]
    sources = lineage([state.next]) if len(joins) > 2 else ()
    for view, op in (each for each in joins if each[1].result in sources):
        earlier = set(takewhile(partial(is_not, op), state.argument.block.ops))
        found = (_layer(*each, view, op) for each in joins if each[1] in earlier)
        if _tile(layers := list(filter(None, found)), view):
            emit = Emitter.before(op)
            stacked = _stacked(layers, list(shape_of(op.result)), 0, emit)
            op.result.replace_all_uses_with(emit.cast(stacked, op.result.type))
            return True
    return False


def _layer(part: StateView, own: ConcatOp, whole: StateView, op: ConcatOp) -> _Layer | None:
    """The layer that `own` is, if it appends to a slice just what `op` appends there."""
    if not (box := part.layout.box_in(whole.layout)):
        return None
    (spans, axes), full = box, whole.layout.spans
    wide = [d for d in axes if d is not None]
    region = [None if span == full[d] else span for d, span in enumerate(spans)]
    if wide != sorted(wide) or axes[own.dimension] != op.dimension or region[op.dimension]:
        return None
    added = _piece(op.inputs[1], region)
    is_same = added and _bare(added) is _bare(own.inputs[1])
    return _Layer(region, own.result) if is_same and any(region) else None


def _bare(value: SSAValue) -> SSAValue:
    while found := under_units(value):
        value = found[0]
    return value


def _piece(value: SSAValue, region: _Region) -> SSAValue | None:
    """The operand of the concats under `value` that is just this region of it."""
    shape = shape_of(value)
    region = [None if span == Span(0, n) else span for span, n in zip(region, shape, strict=True)]
    if not any(region):
        return value
    if found := under_units(value):
        (source, axes), rank = found, len(shape_of(found[0]))
        return _piece(source, [region[axes.index(d)] if d in axes else None for d in range(rank)])
    if not isinstance(op := value.owner, ConcatOp) or not (span := region[op.dimension]):
        return None
    for each in op.inputs:
        if (size := shape_of(each)[op.dimension]) < 0 or span.start < 0:
            return None
        if span.end <= size:
            region[op.dimension] = span
            return _piece(each, region)
        span = span._replace(start=span.start - size)
    return None


def _tile(layers: list[_Layer], whole: StateView) -> bool:
    """Whether the regions are the cells of a grid that covers the whole."""
    counts = []
    for d, size in enumerate(whole.layout.sizes):
        spans = sorted({layer.region[d] or Span(0, size) for layer in layers})
        if [0, *(span.end for span in spans)] != [*(span.start for span in spans), size]:
            return False
        counts.append(len(spans) * all(span.step == 1 for span in spans))
    return len({tuple(layer.region) for layer in layers}) == len(layers) == math.prod(counts) > 1


def _stacked(layers: list[_Layer], shape: list[int], axis: int, emit: Emitter) -> SSAValue:
    if len(layers) == 1:
        ((region, joined),) = layers
        sizes = [span.size if span else n for span, n in zip(region, shape, strict=True)]
        return with_units(joined, sizes, emit)

    def start(layer: _Layer) -> int:
        return span.start if (span := layer.region[axis]) else 0

    groups = (list(group) for _, group in groupby(sorted(layers, key=start), start))
    pieces = [_stacked(group, shape, axis + 1, emit) for group in groups]
    return emit.value(ConcatOp(pieces, axis)) if len(pieces) > 1 else pieces[0]
