"""Tensors and memrefs alike are views of a storage of labels. That of a tensor is never written."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...bridge.mlir import ir
from .labels import Labels
from .nodes import DYNAMIC
from .scalars import Tracked


@dataclass(eq=False)
class Memory:
    labels: Labels
    """Flat."""
    is_writable: bool = False
    is_allocated: bool = False
    is_freed: bool = False
    scalars: Sequence[Tracked] = ()
    """The elements, if they were given one by one. Unlike labels, they have slopes."""
    arena: Memory | None = None
    """The bytes that it is a `memref.view` of. `labels` are then those of its first bytes."""
    other_bytes: Sequence[Memory] = ()
    """The labels of the second byte of each element, of the third, and so on."""

    def viewed(self, start: int, count: int, size: int) -> Memory:
        """These bytes as `count` elements of that size, from byte `start` on."""
        span, arena = self.labels[start : start + count * size], self.arena or self
        first, *others = (Memory(span[i::size], self.is_writable) for i in range(size))
        return replace(first, arena=arena, other_bytes=others)


@dataclass(frozen=True, eq=False)
class Memref:
    storage: Memory
    offset: int
    sizes: Sequence[Tracked]
    strides: Sequence[int]

    @staticmethod
    def of(storage: Memory, sizes: Sequence[Tracked]) -> Memref:
        return Memref(storage, 0, sizes, row_major([size.value for size in sizes]))

    @property
    def shape(self) -> list[int]:
        return [size.value for size in self.sizes]

    @property
    def is_inside(self) -> bool:
        steps = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        first = self.offset + sum(step for step in steps if step < 0)
        last = self.offset + sum(step for step in steps if step > 0)
        return 0 in self.shape or (first >= 0 and last < len(self.storage.labels))

    @property
    def labels(self) -> Labels:
        """For a view that `is_inside`."""
        flat = self.storage.labels
        if 0 in self.shape:
            return np.empty(self.shape, np.uint32)
        steps = [stride * flat.strides[0] for stride in self.strides]
        return as_strided(flat[self.offset :], self.shape, steps)

    @property
    def other_bytes(self) -> list[Labels]:
        return [replace(self, storage=each).labels for each in self.storage.other_bytes]

    def has_strides(self, strides: Sequence[int]) -> bool:
        """The stride of a dimension of size 1 says nothing, and neither does a dynamic one."""
        rows = zip(self.shape, self.strides, strides, strict=True)
        return 0 in self.shape or all(n == 1 or said in (own, DYNAMIC) for n, own, said in rows)

    def is_same(self, other: Memref) -> bool:
        own, others = self.labels, other.labels
        starts_alike = own.ctypes.data == others.ctypes.data and own.shape == others.shape
        sizes_alike = len(self.storage.other_bytes) == len(other.storage.other_bytes)
        return starts_alike and sizes_alike and self.has_strides(other.strides)

    def overlaps(self, other: Memref) -> bool:
        first, second = (each.storage.arena or each.storage for each in (self, other))
        return first is second and bool(np.shares_memory(self.labels, other.labels))


def row_major(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[d + 1 :]) for d in range(len(shape))]


@dataclass(frozen=True)
class Promise:
    """What a memref's type says about it."""

    shape: list[int]
    offset: int
    strides: list[int] | None
    """None for the identity layout."""

    @staticmethod
    def of(type: ir.MemRefType) -> Promise | None:
        """None for a layout that has no strides."""
        if type == ir.MemRefType.get(type.shape, type.element_type, None, type.memory_space):
            return Promise(type.shape, 0, None)
        try:
            strides, offset = type.get_strides_and_offset()
        except RuntimeError:
            return None
        return Promise(type.shape, offset, strides)

    def is_kept_by(self, view: Memref) -> bool:
        sizes = zip(self.shape, view.shape, strict=True)
        if any(said not in (own, DYNAMIC) for said, own in sizes):
            return False
        starts_right = self.offset in (view.offset, DYNAMIC) or 0 in view.shape
        return starts_right and view.has_strides(self.strides or row_major(view.shape))

    def new_view(self, sizes: Sequence[Tracked]) -> Memref:
        """What the type leaves open is chosen not to be contiguous, so that assuming so shows."""
        shape = [size.value for size in sizes]
        strides, reach = row_major(shape), math.prod(shape)
        if self.strides is not None:
            pairs = zip(shape, self.strides, strict=True)
            reach = 1 + sum(max(n - 1, 0) * abs(step) for n, step in pairs if step != DYNAMIC)
            for d in reversed(range(len(shape))):
                strides[d] = reach + 1 if self.strides[d] == DYNAMIC else self.strides[d]
                reach += max(shape[d] - 1, 0) * strides[d] * (self.strides[d] == DYNAMIC)
        offset = 3 if self.offset == DYNAMIC else self.offset
        return Memref(Memory(np.zeros(offset + reach, np.uint32), True), offset, sizes, strides)
