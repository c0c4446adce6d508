"""Reads and writes at indices that are data. An index out of bounds fails a check."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.diagnostics import Error
from ..arrays.checks import assume, require
from ..arrays.control import visit
from ..arrays.dtypes import BOOL, INT64, is_float
from ..arrays.lifting import as_size
from ..arrays.nests import Indices, compute, elementwise, summed
from ..arrays.scalars import Constant, Scalar, where
from ..arrays.sizes import Extent, as_scalar, choose
from ..arrays.tensors import Index, Shape, Tensor, constant, empty, sizes_of, zeros
from ..arrays.views import extract, narrow, replaced, reshape, store, update
from .reductions import Combine


def from_front(index: Scalar, extent: Extent) -> Scalar:
    """Counts a negative index from the end. Loads and stores check the result."""
    if index.dtype.kind not in "iu":
        raise Error(f"takes indices as integers, but got {index.dtype}")
    index = index.cast(INT64)
    return where(index < 0, index + as_scalar(extent), index)


def checked_position(index: Extent, extent: Extent, wraps: bool = True) -> Extent:
    message = "has the index {}, which is out of bounds for size {}"
    require((index >= (-extent if wraps else 0)) & (index < extent), message, index, extent)
    return choose(index < 0, index + extent, index)


def _run_of(indices: Tensor) -> tuple[Extent, int] | None:
    """The first index and their number, if they are known to be consecutive."""
    if indices.known is None or not indices.is_small or not indices.known.size:
        return None
    first, *others = sizes_of(indices)
    if others and not (isinstance(first, int) and first >= 0):
        return None
    is_run = all(index == first + i for i, index in enumerate(others, 1))
    return (first, int(np.size(indices.known))) if is_run else None


def gather(x: Tensor, indices: Tensor, axis: int = 0, wraps: bool = True) -> Tensor:
    """Takes whole slices, as `numpy.take`. With `wraps`, a negative index counts from the end."""
    axis = x.axis(axis)
    extent, end = x.shape[axis], axis + indices.rank
    shape = replaced(x.shape, axis, *indices.shape)
    if run := _run_of(indices):
        first, count = run
        checked_position(first + count - 1, extent)
        return reshape(narrow(x, axis, checked_position(first, extent, wraps), count), shape)

    def element(*at: Extent) -> Scalar:
        index = indices[at[axis:end]]
        return x[*at[:axis], from_front(index, extent) if wraps else index, *at[end:]]

    return compute(shape, element)


def take_along(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return compute(indices.shape, lambda *at: x[replaced(at, axis, indices[at])])


def scatter(
    x: Tensor,
    shape: Shape,
    target: Callable[[Any], Sequence[Index]],
    value: Callable[[Any], Scalar],
    combine: Combine | None = None,
) -> Tensor:
    """Writes a value for each position of `shape`, in order, so the last write to a place stays."""

    def step(at: Indices, whole: Tensor) -> list[Tensor]:
        place, new = target(at), value(at).cast(x.dtype)
        return [store(whole, place, combine(whole[place], new) if combine else new)]

    return visit(shape, [x], step)[0]


def scatter_rows(
    x: Tensor,
    updates: Tensor,
    rank: int,
    target: Callable[[Any], Sequence[Index]],
    combine: Combine | None = None,
) -> Tensor:
    """As `scatter`, where `target` leaves out the last `rank` dimensions, which move together.

    A negative index counts from the end.
    """

    def place(at: Indices) -> list[Index]:
        pairs = zip(target(at), x.shape, strict=True)
        return [from_front(i, n) if isinstance(i, Scalar) else i for i, n in pairs]

    if not rank:
        return scatter(x, updates.shape, place, updates.__getitem__, combine)
    inner, origin = x.shape[-rank:], [0] * rank

    def step(at: Indices, whole: Tensor) -> list[Tensor]:
        pairs = zip(target(at), x.shape, strict=False)
        corner = [checked_position(as_size(as_scalar(i)), n) for i, n in pairs]
        part = extract(updates, [*at, *origin], [*[1] * len(at), *inner])
        part = reshape(part, [*[1] * len(corner), *inner])
        if combine:
            part = elementwise(combine, extract(whole, corner + origin, part.shape), part)
        return [update(whole, corner + origin, part)]

    return visit(updates.shape[:-rank], [x], step)[0]


def scattered_mean(total: Scalar, count: Scalar) -> Scalar:
    """The mean of what was added to one place. That of integers is rounded down."""
    if is_float(total.dtype):
        return total.widen() / count.cast(total.widen().dtype)
    total = total.cast(INT64)
    return total / count - (total % count < 0).cast(INT64)


def true_positions(x: Tensor) -> Tensor:
    """A row for each dimension, and a column for each element that is not zero."""
    if x.rank and x.is_small and x.numbers is not None:
        return constant(np.array(np.nonzero(x.numbers), INT64))
    counted = summed(zeros([], INT64), x.shape, lambda _, at: x[at].cast(BOOL).cast(INT64))
    count = as_size(counted.item())
    assume(count >= 0)

    def step(at: Indices, found: Tensor, next_free: Scalar) -> list[Any]:
        for d, index in enumerate(at):
            found = store(found, [d, next_free], as_scalar(index))
        return [found, next_free + x[at].cast(BOOL).cast(INT64)]

    # Each element is written, and is overwritten if it is zero. The last may need a spare column.
    nothing = [empty([x.rank, count + 1], INT64), Constant(0, INT64)]
    return narrow(visit(x.shape, nothing, step)[0], 1, 0, count)
