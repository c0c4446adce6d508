"""The part of a tensor that is wanted, as Python's slices give it, and the ops that take it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue

from ...core.indexing import WHOLE
from ...core.polynomial import ZERO, Poly
from ...dialect.analysis.boxes import Box
from ...dialect.analysis.values import element_of, producer, shape_of
from ...dialect.emitter import INDEX, Emitter, reassociation, static_shape
from ...dialect.like_ops import Fill


@dataclass(frozen=True)
class SlicedFactor:
    """A slice of a dimension, or of one of the dimensions that a reshape has merged into it."""

    index: slice
    extent: Poly | None = None
    """None if it is the whole dimension."""

    def within(self, dimension: Poly) -> Poly:
        """Its extent, given that of the dimension."""
        return dimension if self.extent is None else self.extent


DimensionCut = tuple[SlicedFactor, ...]
TensorCut = Mapping[int, DimensionCut]
"""A dimension that it leaves out is wanted whole."""


def cut_type(value: SSAValue, cut: TensorCut) -> TensorType:
    shape = list(shape_of(value))
    for d, factors in cut.items():
        extents = [shape[d] if f.extent is None else static_shape([f.extent])[0] for f in factors]
        sizes = (len(range(n)[f.index]) for f, n in zip(factors, extents, strict=True))
        shape[d] = DYNAMIC if DYNAMIC in extents else math.prod(sizes)
    return TensorType(element_of(value), shape)


def span(index: slice, extent: Poly, emit: Emitter) -> tuple[Poly, Poly, Poly]:
    """The offset, the size and the stride of a slice, whose bounds stop at the extent."""
    step = index.step or 1
    if extent.constant is not None:
        taken = range(extent.constant)[index]
        return Poly.of(taken.start), Poly.of(len(taken)), Poly.of(step if len(taken) > 1 else 1)

    def apply(kind: type[Operation], left: Poly, right: int) -> Poly:
        return emit.extents.integer(emit.make(kind, [emit.index(left), emit.index(right)], INDEX))

    def position(bound: int) -> Poly:
        distance = apply(arith.MinSIOp, extent, abs(bound))
        return extent - distance if bound < 0 else distance

    start = ZERO if index.start is None else position(index.start)
    size = (extent if index.stop is None else position(index.stop)) - start
    if None not in (index.start, index.stop):
        size = apply(arith.MaxSIOp, size, 0)
    return start, size if step == 1 else apply(arith.DivUIOp, size + step - 1, step), Poly.of(step)


def cut_extents(extents: Sequence[Poly], cut: TensorCut, emit: Emitter) -> list[Poly]:
    def size(extent: Poly, factors: DimensionCut) -> Poly:
        return Poly.product(span(f.index, f.within(extent), emit)[1] for f in factors)

    return [size(extent, cut[d]) if d in cut else extent for d, extent in enumerate(extents)]


def take(value: SSAValue, cut: TensorCut, emit: Emitter) -> SSAValue:
    """The cut of a tensor. One that has no elements of its own is made anew, at the new size."""
    type, extents = cut_type(value, cut), emit.extents.shape(value)
    if not cut:
        return value
    if producer(value, "tensor.empty"):
        return emit.empty(cut_extents(extents, cut, emit), type)
    if isinstance(fill := value.owner, Fill):
        sizes = emit.dynamic(cut_extents(extents, cut, emit), type.get_shape())
        operands = [*sizes, *filter(None, [fill.scalar])]
        return emit.make(fill.SHAPE_FORM or fill.__class__, operands, type, fill.properties)
    groups, factors = list[range](), list[tuple[slice, Poly]]()
    for d, extent in enumerate(extents):
        own = cut.get(d, [SlicedFactor(WHOLE)])
        groups.append(range(len(factors), len(factors) + len(own)))
        factors += [(each.index, each.within(extent)) for each in own]
    if is_merged := len(factors) > len(extents):
        value = expand(value, groups, [extent for _, extent in factors], emit)
    value = emit.slice(value, Box(*zip(*(span(*each, emit) for each in factors), strict=True)))
    return emit.cast(collapse(value, groups, emit) if is_merged else value, type)


def collapse(value: SSAValue, groups: Sequence[Sequence[int]], emit: Emitter) -> SSAValue:
    type = TensorType(element_of(value), _merged_shape(shape_of(value), groups))
    properties = {"reassociation": reassociation(groups)}
    return emit.make(tensor.CollapseShapeOp, [value], type, properties)


def expand(
    value: SSAValue, groups: Sequence[Sequence[int]], extents: Sequence[Poly], emit: Emitter
) -> SSAValue:
    """A `tensor.expand_shape`, whose source must be just as static as its result."""
    shape, element = static_shape(extents), element_of(value)
    source = emit.cast(value, TensorType(element, _merged_shape(shape, groups)))
    return emit.expand(source, groups, extents, TensorType(element, shape))


def _merged_shape(shape: Sequence[int], groups: Sequence[Sequence[int]]) -> list[int]:
    sizes = ([shape[d] for d in group] for group in groups)
    return [DYNAMIC if DYNAMIC in each else math.prod(each) for each in sizes]
