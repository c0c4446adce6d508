"""The views that a step takes of a state, and how each is taken from a part of it instead."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects import tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, OpResult, SSAValue

from ....core.polynomial import ONE, ZERO, Poly
from ....dialect.analysis.boxes import Box
from ....dialect.analysis.extents import kept_dimensions
from ....dialect.analysis.op_table import RESHAPES, SLICES
from ....dialect.analysis.values import element_of, integers, is_tensor, name_of, shape_of, users
from ....dialect.checks import boxes_of
from ....dialect.emitter import Emitter, reassociation, static_shape
from ..carried.facts import FunctionFacts
from .layouts import Span, StateLayout, is_dynamic
from .lineage import Axes, transposed_axes
from .parts import Stored


@dataclass(frozen=True)
class StateView:
    value: SSAValue
    layout: StateLayout
    parent: StateView | None = None
    box: Box | None = None
    """If set, the value is not all of the layout, but this slice, which is known at run time."""

    def ancestry(self) -> Iterator[StateView]:
        """This view, the one that it is taken from, and so on."""
        view = self
        while view:
            yield view
            view = view.parent


def views_of(state: Stored, facts: FunctionFacts) -> dict[SSAValue, StateView]:
    """The state, and each slice, reshape and transpose of it that can be followed."""
    found = [StateView(state.argument, state.layout)]
    for view in found:
        takers = [op for op in users(view.value) if op.operands[0] is view.value and not view.box]
        results = (result for op in takers for result in op.results if is_tensor(result))
        found += filter(None, (_view_of(view, result, facts) for result in results))
    return {view.value: view for view in found}


def _view_of(source: StateView, result: OpResult, facts: FunctionFacts) -> StateView | None:
    op = result.op
    if name_of(op) not in SLICES:
        layout = rearranged(source.layout, op, facts, is_forward=True)
        return layout and StateView(result, layout, source)
    box = box_of(result, facts)
    spans, rest = fixed_spans(box, op, source.value, source.layout, facts)
    layout = source.layout.cut(spans)
    if rest:
        return StateView(result, layout, source, rest)
    return StateView(result, layout.with_axes(list(kept_by(op, result))), source)


def box_of(part: OpResult, facts: FunctionFacts) -> Box:
    """Where a result of a slice or a split lies in the source. It emits nothing."""
    return boxes_of(part.op, Emitter(None, part.op.location, facts.extents))[part.index]


def kept_by(op: Operation, part: SSAValue) -> Sequence[int]:
    is_split = name_of(op) == "abut.split"
    return range(len(shape_of(part))) if is_split else kept_dimensions(op, part)


def fixed_spans(
    box: Box, op: Operation, whole: SSAValue, layout: StateLayout, facts: FunctionFacts
) -> tuple[list[Span], Box | None]:
    """The least fixed slice that holds `box`. If it holds more, also where `box` lies in it."""
    spans, offsets, strides = layout.spans, list(box.offsets), list(box.strides)
    is_exact = True
    for d, extent in enumerate(facts.extents.shape(whole)):
        start, size, step = (each[d].constant for each in (box.offsets, box.sizes, box.strides))
        span = Span(start, size, step) if start is not None and size and step else None
        if span and not is_dynamic(layout.sizes[d]) and min(span) >= 0 and span.end <= spans[d].end:
            spans[d], offsets[d], strides[d] = span, ZERO, ONE
        elif (start, step) != (0, 1) or not facts.are_equal(box.sizes[d], extent, op.parent):
            is_exact = False
    return spans, None if is_exact else replace(box, offsets=tuple(offsets), strides=tuple(strides))


def rearranged(
    layout: StateLayout, op: Operation, facts: FunctionFacts, is_forward: bool
) -> StateLayout | None:
    """The layout of the result of a reshape or a transpose, or backwards that of its source."""
    name, other = name_of(op), op.results[0] if is_forward else op.operands[0]
    if (axes := transposed_axes(op)) is not None:
        back = [axes.index(d) if d in axes else None for d in range(len(shape_of(op.operands[0])))]
        return layout.with_axes(axes if is_forward else back)
    if name not in RESHAPES or not is_tensor(other):
        return None
    if name == "tensor.cast":
        return layout
    groups = integers(op, "reassociation")
    if (name == "tensor.collapse_shape") == is_forward:
        return layout.collapsed(groups)
    return layout.expanded(groups, static_shape(facts.extents.shape(other)))


def can_take(view: StateView, part: StateLayout) -> bool:
    is_reshape = view.layout.order == part.order and DYNAMIC not in part.shape
    return is_reshape or view.layout.box_in(part) is not None


def take(view: StateView, part: Stored, emit: Emitter) -> SSAValue:
    """The value of a view, from a part that it `can_take`."""
    value, type = part.argument, view.value.type
    if found := view.layout.box_in(part.layout):
        spans, axes = found
        value = with_axes(cut(value, spans, part.layout, emit), axes, view.layout.shape, emit)
    else:
        value = _reshaped(value, view.layout.shape, emit)
    if view.box:
        assert isinstance(view.value, OpResult)
        value = slice_like(view.value, value, view.box, emit)
    return emit.cast(value, type)


def slice_like(part: OpResult, source: SSAValue, box: Box, emit: Emitter) -> SSAValue:
    """A slice of `source` that lacks the same unit dimensions as `part` does."""
    shape = static_shape(box.sizes)
    type = TensorType(element_of(source), [shape[d] for d in kept_by(part.op, part)])
    return emit.boxed(tensor.ExtractSliceOp, [source], box, type)


def cut(value: SSAValue, spans: Sequence[Span], layout: StateLayout, emit: Emitter) -> SSAValue:
    """A fixed slice of a tensor that has this layout."""
    if list(spans) == layout.spans:
        return value
    pairs = zip(spans, emit.extents.shape(value), strict=True)
    sizes = tuple(extent if is_dynamic(span.size) else Poly.of(span.size) for span, extent in pairs)
    starts, _, steps = (tuple(map(Poly.of, each)) for each in zip(*spans, strict=True))
    return emit.slice(value, Box(starts, sizes, steps))


def with_axes(value: SSAValue, axes: Axes, shape: Sequence[int], emit: Emitter) -> SSAValue:
    wanted = [d for d in axes if d is not None]
    if wanted != sorted(wanted):
        units = [d for d in range(len(shape_of(value))) if d not in wanted]
        value = emit.transpose(value, [*units, *wanted])
    return with_units(value, shape, emit)


def with_units(value: SSAValue, shape: Sequence[int], emit: Emitter) -> SSAValue:
    """`value` in a shape that differs from its own only by dimensions of size 1."""
    if list(shape_of(value)) == list(shape):
        return value
    extents = [
        extent
        for extent, n in zip(emit.extents.shape(value), shape_of(value), strict=True)
        if n != 1
    ]
    value = _collapsed(
        value, _groups(shape_of(value)), [n for n in shape_of(value) if n != 1], emit
    )
    if 1 not in shape:
        return value
    wide = iter(extents)
    sizes = [ONE if n == 1 else next(wide) for n in shape]
    type = TensorType(element_of(value), _like(shape, shape_of(value)))
    return emit.expand(value, _groups(shape), sizes, type)


def _like(shape: Sequence[int], wide: Sequence[int]) -> list[int]:
    """`shape`, with these sizes in place of those that are not 1."""
    sizes = iter(wide)
    return [1 if n == 1 else next(sizes) for n in shape]


def _groups(shape: Sequence[int]) -> list[range]:
    """The grouping that joins each dimension of size 1 to a neighbour."""
    starts = [d for d, n in enumerate(shape) if n != 1]
    ends = [*starts[1:], len(shape)]
    return [range(a, b) for a, b in zip([0, *starts[1:]], ends, strict=True)] if starts else []


def _collapsed(
    value: SSAValue, groups: Sequence[Sequence[int]], shape: Sequence[int], emit: Emitter
) -> SSAValue:
    if len(shape) == len(shape_of(value)):
        return value
    type = TensorType(element_of(value), shape)
    return emit.make(
        tensor.CollapseShapeOp, [value], type, {"reassociation": reassociation(groups)}
    )


def _reshaped(value: SSAValue, shape: Sequence[int], emit: Emitter) -> SSAValue:
    """`value` in another static shape."""
    flat = _collapsed(value, [range(len(shape_of(value)))], [math.prod(shape)], emit)
    if len(shape) == 1:
        return flat
    type = TensorType(element_of(value), shape)
    return emit.expand(flat, [range(len(shape))], list(map(Poly.of, shape)), type)
