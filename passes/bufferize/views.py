"""Memref views, typed as upstream's verifier expects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.dialects import bufferization, memref
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import (
    AffineMapAttr,
    IntegerAttr,
    MemRefType,
    NoneAttr,
    StridedLayoutAttr,
    TensorType,
    UnitAttr,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap

from ...core.polynomial import Poly
from ...dialect.analysis.boxes import Box
from ...dialect.analysis.values import element_of, named_op, shape_of
from ...dialect.emitter import Emitter, reassociation, segments, static_box, static_shape

ALIGNMENT = 64
DEFAULT_SPACE: Attribute = NoneAttr()

_ALIGNED = {"alignment": IntegerAttr(ALIGNMENT, i64)}


def _times(a: int, b: int) -> int:
    return 0 if 0 in (a, b) else DYNAMIC if DYNAMIC in (a, b) else a * b


def contiguous_strides(shape: Sequence[int], innermost: int = 1) -> list[int]:
    steps = [innermost] * len(shape)
    for d in reversed(range(len(shape) - 1)):
        steps[d] = _times(steps[d + 1], shape[d + 1])
    return steps


def strided(strides: Sequence[int], offset: int) -> StridedLayoutAttr:
    first, *rest = (None if n == DYNAMIC else n for n in (offset, *strides))
    return StridedLayoutAttr(rest, first)


def any_layout(tensor: SSAValue, space: Attribute) -> MemRefType:
    """The type that every buffer of `tensor` can be cast to."""
    shape = shape_of(tensor)
    return MemRefType(element_of(tensor), shape, strided([DYNAMIC] * len(shape), DYNAMIC), space)


def storage_type(element: Attribute, shape: Sequence[int], order: Sequence[int]) -> MemRefType:
    """Of a contiguous buffer that stores its dimensions in that order."""
    if list(order) == sorted(order):
        return MemRefType(element, shape)
    steps = dict(zip(order, contiguous_strides([shape[d] for d in order]), strict=True))
    return MemRefType(element, shape, strided([steps[d] for d in range(len(shape))], 0))


def has_strides(type: Attribute) -> bool:
    return isinstance(type, MemRefType) and isinstance(type.layout, NoneAttr | StridedLayoutAttr)


def read_buffer(tensor: SSAValue, type: MemRefType, emit: Emitter) -> SSAValue:
    return emit.make(bufferization.ToBufferOp, [tensor], type, {"read_only": UnitAttr()})


@dataclass(frozen=True)
class View:
    buffer: SSAValue
    within: tuple[View, Sequence[Poly]] | None = None
    """The view and the offsets that this is a plain subview of, so that views do not pile up."""

    @staticmethod
    def allocate(
        element: Attribute, sizes: Sequence[Poly], space: Attribute, emit: Emitter
    ) -> View:
        type = MemRefType(element, static_shape(sizes), memory_space=space)
        dynamic = emit.dynamic(sizes, type.get_shape())
        return View(emit.make(memref.AllocOp, dynamic, type, _ALIGNED | segments(len(dynamic), 0)))

    @staticmethod
    def allocate_as(
        type: MemRefType, sizes: Sequence[Poly], order: Sequence[int], emit: Emitter
    ) -> View:
        """For a `storage_type`."""
        stored = MemRefType(type.element_type, [type.get_shape()[d] for d in order])
        dynamic = emit.dynamic([sizes[d] for d in order], stored.get_shape())
        buffer = emit.make(memref.AllocOp, dynamic, stored, _ALIGNED | segments(len(dynamic), 0))
        if isinstance(type.layout, NoneAttr):
            return View(buffer)
        back = [AffineDimExpr(list(order).index(d)) for d in range(len(order))]
        permutation = {"permutation": AffineMapAttr(AffineMap(len(order), 0, tuple(back)))}
        return View(emit.make(named_op("memref.transpose"), [buffer], type, permutation))

    @property
    def type(self) -> MemRefType:
        return cast(MemRefType, self.buffer.type)

    @property
    def strides(self) -> list[int]:
        if not isinstance(layout := self.type.layout, StridedLayoutAttr):
            return contiguous_strides(shape_of(self.buffer))
        return [DYNAMIC if stride is None else stride for stride in layout.get_strides()]

    @property
    def offset(self) -> int:
        layout = self.type.layout
        offset = layout.get_offset() if isinstance(layout, StridedLayoutAttr) else 0
        return DYNAMIC if offset is None else offset

    def _typed(self, shape: Sequence[int], layout: StridedLayoutAttr | NoneAttr) -> MemRefType:
        return MemRefType(self.type.element_type, shape, layout, self.type.memory_space)

    def subview(self, box: Box, kept: Sequence[int], emit: Emitter) -> View:
        if self.within:
            outer, start = self.within
            offsets = tuple(a + b for a, b in zip(start, box.offsets, strict=True))
            return outer.subview(Box(offsets, box.sizes, box.strides), kept, emit)
        offsets, sizes, steps = static_box(box, shape_of(self.buffer))
        strides = self.strides
        terms = [self.offset, *map(_times, offsets, strides)]
        offset = DYNAMIC if DYNAMIC in terms else sum(terms)
        layout = strided([_times(strides[d], steps[d]) for d in kept], offset)
        type = self._typed([sizes[d] for d in kept], layout)
        is_plain = box.is_dense and len(kept) == len(box.sizes)
        view = emit.boxed(memref.SubviewOp, [self.buffer], box, type)
        return View(view, (self, box.offsets) if is_plain else None)

    def reshape(
        self, groups: Sequence[Sequence[int]], sizes: Sequence[Poly], emit: Emitter
    ) -> View:
        rank = len(shape_of(self.buffer))
        if len(sizes) == rank:
            return self
        return (
            self._expand(groups, sizes, emit) if len(sizes) > rank else self._collapse(groups, emit)
        )

    def _reshaped(self, shape: Sequence[int], strides: Sequence[int]) -> MemRefType:
        """A reshape has no layout if that of its source is the identity map."""
        is_identity = self.offset == 0 and self.strides in ([], [1])
        if isinstance(self.type.layout, NoneAttr) or is_identity:
            return self._typed(shape, NoneAttr())
        return self._typed(shape, strided(strides, self.offset))

    def _expand(
        self, groups: Sequence[Sequence[int]], sizes: Sequence[Poly], emit: Emitter
    ) -> View:
        shape, source = static_shape(sizes), self
        # An extent may be static in the value's type and dynamic in the view's, or the other way.
        if (merged := _merged(shape, groups)) != list(shape_of(self.buffer)):
            layout = cast(StridedLayoutAttr | NoneAttr, self.type.layout)
            source = View(emit.make(memref.CastOp, [self.buffer], self._typed(merged, layout)))
        pairs = zip(groups, source.strides, strict=True)
        strides = [
            n
            for group, stride in pairs
            for n in contiguous_strides([shape[d] for d in group], stride)
        ]
        type = source._reshaped(shape, strides or [1] * len(shape))
        return View(emit.expand(source.buffer, groups, sizes, type, memref.ExpandShapeOp))

    def _collapse(self, groups: Sequence[Sequence[int]], emit: Emitter) -> View:
        shape, strides = shape_of(self.buffer), []
        for group in groups:
            # Upstream gives up the stride of a group that ends in a dynamic extent.
            inner = max((d for d in group if shape[d] != 1), default=group[0])
            is_lost = inner != group[0] and shape[inner] == DYNAMIC
            strides.append(DYNAMIC if is_lost else self.strides[inner])
        type = self._reshaped(_merged(shape, groups), strides)
        properties = {"reassociation": reassociation(groups)}
        return View(emit.make(memref.CollapseShapeOp, [self.buffer], type, properties))

    def as_tensor(self, type: Attribute, emit: Emitter, writable: bool = False) -> SSAValue:
        shape = shape_of(self.buffer)
        is_same = isinstance(type, TensorType) and type.get_shape() == shape
        own_type = type if is_same else TensorType(self.type.element_type, shape)
        flags = {"restrict": UnitAttr()} | ({"writable": UnitAttr()} if writable else {})
        return emit.cast(emit.make(bufferization.ToTensorOp, [self.buffer], own_type, flags), type)

    def receive(self, value: SSAValue, emit: Emitter, is_exclusive: bool = False) -> Operation:
        """Has `value` end up here: by a copy, unless it was computed here.

        If no tensor reads this buffer, it `is_exclusive`, and placement may compute `value` here.
        """
        flags = {"writable": UnitAttr()} | ({"restrict": UnitAttr()} if is_exclusive else {})
        kind = bufferization.MaterializeInDestinationOp
        return emit.insert(kind.create(operands=[value, self.buffer], properties=flags))


def _merged(shape: Sequence[int], groups: Sequence[Sequence[int]]) -> list[int]:
    extents = [[shape[d] for d in group] for group in groups]
    return [DYNAMIC if DYNAMIC in each else math.prod(each) for each in extents]
