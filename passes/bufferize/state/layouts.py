"""Where the elements of a tensor lie in a declared state, as an offset and strides.

A dynamic extent stands as a number that is far larger than any static one. Only whole dynamic
dimensions are followed, so what holds for that number holds for every extent.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC

from .lineage import Axes

_ANY_EXTENT = 1 << 128


def is_dynamic(size: int) -> bool:
    return size >= _ANY_EXTENT


class Span(NamedTuple):
    """The elements that a view takes along one dimension."""

    start: int
    size: int
    step: int = 1

    @property
    def end(self) -> int:
        return self.start + (self.size - 1) * self.step + 1


@dataclass(frozen=True)
class StateLayout:
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def declared(shape: Sequence[int]) -> StateLayout:
        sizes = tuple(_ANY_EXTENT + d if n == DYNAMIC else n for d, n in enumerate(shape))
        return StateLayout(0, sizes, _row_major(sizes, 1))

    @property
    def shape(self) -> list[int]:
        return [DYNAMIC if is_dynamic(size) else size for size in self.sizes]

    @property
    def spans(self) -> list[Span]:
        return [Span(0, size) for size in self.sizes]

    @property
    def order(self) -> tuple[int, tuple[tuple[int, int], ...]]:
        """What two layouts share if they list the same elements in the same order."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.sizes, self.strides, strict=True):
            if size > 1 and runs and runs[-1][1] == size * stride:
                runs[-1] = runs[-1][0] * size, stride
            elif size > 1:
                runs.append((size, stride))
        return self.offset, tuple(runs)

    def cut(self, spans: Sequence[Span]) -> StateLayout:
        pairs = list(zip(spans, self.strides, strict=True))
        offset = self.offset + sum(span.start * stride for span, stride in pairs)
        strides = tuple(span.step * stride for span, stride in pairs)
        return StateLayout(offset, tuple(span.size for span in spans), strides)

    def with_axes(self, axes: Axes) -> StateLayout:
        sizes = tuple(1 if d is None else self.sizes[d] for d in axes)
        strides = tuple(1 if d is None else self.strides[d] for d in axes)
        return StateLayout(self.offset, sizes, strides)

    def collapsed(self, groups: Sequence[Sequence[int]]) -> StateLayout | None:
        sizes, strides = [], []
        for group in groups:
            wide = [d for d in group if self.sizes[d] != 1] or group[:1]
            sizes.append(math.prod(self.sizes[d] for d in wide))
            strides.append(self.strides[wide[-1]])
            for a, b in pairwise(wide):
                if is_dynamic(sizes[-1]) or self.strides[a] != self.strides[b] * self.sizes[b]:
                    return None
        return StateLayout(self.offset, tuple(sizes), tuple(strides))

    def expanded(self, groups: Sequence[Sequence[int]], shape: Sequence[int]) -> StateLayout | None:
        sizes, strides = list(shape), [1] * len(shape)
        for group, size, stride in zip(groups, self.sizes, self.strides, strict=True):
            if len(wide := [d for d in group if shape[d] != 1]) == 1:
                sizes[wide[0]] = size
            own = [sizes[d] for d in group]
            if DYNAMIC in own or math.prod(own) != size:
                return None
            strides[group[0] : group[-1] + 1] = _row_major(own, stride)
        return None if DYNAMIC in sizes else StateLayout(self.offset, tuple(sizes), tuple(strides))

    def indices(self, position: int) -> list[int] | None:
        """The indices of the element at this position of the state, if that is one of ours."""
        found, rest = [0] * len(self.sizes), position - self.offset
        for d in sorted(self._wide(), key=self.strides.__getitem__, reverse=True):
            found[d], rest = divmod(rest, self.strides[d])
        is_inside = all(0 <= i < size for i, size in zip(found, self.sizes, strict=True))
        return found if is_inside and rest == 0 else None

    def box_in(self, outer: StateLayout) -> tuple[list[Span], Axes] | None:
        """The slice of `outer` that this is, and which of its dimensions each of ours is."""
        if (first := outer.indices(self.offset)) is None:
            return None
        spans = [Span(at, 1) for at in first]
        axes: Axes = [None] * len(self.sizes)
        for own in self._wide():
            second = outer.indices(self.offset + self.strides[own]) or first
            moved = [d for d, at in enumerate(second) if at != first[d]]
            if len(moved) != 1 or (d := moved[0]) in axes:
                return None
            spans[d], axes[own] = Span(first[d], self.sizes[own], second[d] - first[d]), d
            if spans[d].step < 1 or spans[d].end > outer.sizes[d]:
                return None
        return spans, axes

    def steps_in(self, declared: StateLayout) -> list[tuple[int, int]]:
        """Each stride, as a dimension of the declared state and a multiple of its stride."""

        def step(stride: int) -> tuple[int, int]:
            d = next(d for d, each in enumerate(declared.strides) if stride % each == 0)
            return d, stride // declared.strides[d]

        pairs = zip(self.sizes, self.strides, strict=True)
        return [step(stride) if size > 1 else (0, 0) for size, stride in pairs]

    def _wide(self) -> list[int]:
        return [d for d, size in enumerate(self.sizes) if size > 1]


def _row_major(sizes: Sequence[int], innermost: int) -> tuple[int, ...]:
    return tuple(innermost * math.prod(sizes[d + 1 :]) for d in range(len(sizes)))
