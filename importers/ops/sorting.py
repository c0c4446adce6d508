"""Sorting, by a heap that holds only as many elements as are asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..arrays.checks import require
from ..arrays.control import repeat, repeat_while, visit
from ..arrays.dtypes import INT64, is_float
from ..arrays.lifting import as_size
from ..arrays.scalars import Constant, Scalar, where
from ..arrays.sizes import Extent, as_scalar, minimum
from ..arrays.tensors import Index, Shape, Tensor, empty
from ..arrays.views import replaced, reshape, store, update
from .indexing import take_along

Position = tuple[Index, ...]
Before = Callable[[Scalar, Scalar], Scalar]
"""A strict and total order on indices."""


def is_less(a: Scalar, b: Scalar) -> Scalar:
    """The order of numbers, with a NaN as the greatest."""
    return (a < b) | (a.eq(a) & b.ne(b)) if is_float(a.dtype) else a < b


def _sift(heap: Tensor, size: Extent, place: Scalar, item: Scalar, before: Before) -> Tensor:
    """Sinks `item` from `place` in a heap whose root comes last in the order."""
    end = as_scalar(size)

    def step(heap: Tensor, place: Scalar) -> list[Any]:
        left, right = 2 * place + 1, (2 * place + 2).min(end - 1)
        takes_right = before(heap[left], heap[right])
        child = where(takes_right, right, left)
        sinks = before(item, risen := heap[child])
        goes_on = sinks & (2 * child + 1 < end)
        return [goes_on, store(heap, [place], risen), where(sinks, child, place)]

    heap, place = repeat_while(2 * place + 1 < end, [heap, place], step)
    return store(heap, [place], item)


def first_in_order(total: Extent, count: Extent, before: Before) -> Tensor:
    """The first `count` of `total` indices, in order, by a heap of that size."""

    def build(i: Extent, heap: Tensor) -> list[Tensor]:
        place = as_scalar(count - 1 - i)
        return [_sift(heap, count, place, place, before)]

    def offer(i: Extent, heap: Tensor) -> list[Tensor]:
        item, last = as_scalar(count + i), heap[0]
        enters = before(item, last)
        size = as_size(where(enters, as_scalar(count), 0))
        return [_sift(heap, size, Constant(0, INT64), where(enters, item, last), before)]

    def take(i: Extent, heap: Tensor) -> list[Tensor]:
        size = count - 1 - i
        last, item = heap[0], heap[size]
        return [store(_sift(heap, size, Constant(0, INT64), item, before), [size], last)]

    if count == 0:
        return empty([0], INT64)
    heap = repeat(count, [empty([count], INT64)], build)
    heap = repeat(minimum(count, 1) * (total - count), heap, offer)
    return repeat(count, heap, take)[0]


def sorted_order(
    shape: Shape, axis: int, precedes: Callable[[Position, Position], Scalar], count: Extent
) -> Tensor:
    """For each line along `axis`, the indices of its first `count` elements in a stable sort."""
    require((count >= 0) & (count <= shape[axis]), "asks for {} of {} elements", count, shape[axis])

    def sort_line(line: tuple[Extent, ...], found: Tensor) -> list[Tensor]:
        def before(i: Scalar, j: Scalar) -> Scalar:
            first, second = ((*line[:axis], index, *line[axis:]) for index in (i, j))
            return precedes(first, second) | (~precedes(second, first) & (i < j))

        best = first_in_order(shape[axis], count, before)
        part = reshape(best, replaced([1] * len(shape), axis, count))
        return [update(found, [*line[:axis], 0, *line[axis:]], part)]

    return visit(replaced(shape, axis), [empty(replaced(shape, axis, count), INT64)], sort_line)[0]


def top_k(
    x: Tensor, axis: int, count: Extent, largest: bool, less: Callable[..., Scalar] = is_less
) -> list[Tensor]:
    """The first `count` elements of each line in a stable sort, and their indices."""

    def precedes(first: Position, second: Position) -> Scalar:
        return less(x[second], x[first]) if largest else less(x[first], x[second])

    order = sorted_order(x.shape, axis, precedes, count)
    return [take_along(x, axis, order), order]
