"""Ops that read or write at indices that a tensor holds. A write updates its operand in place."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ....core.diagnostics import Error
from ...arrays.checks import require, unify, unify_shapes
from ...arrays.control import repeat
from ...arrays.dtypes import INT64, is_float, wide
from ...arrays.lifting import as_size
from ...arrays.nests import Indices, cast, compute, elementwise
from ...arrays.scalars import Constant, Scalar, where
from ...arrays.sizes import Extent, as_scalar, minimum
from ...arrays.tensors import Index, Tensor, full
from ...arrays.views import narrow, replaced, update
from ...ops.indexing import from_front, gather, scatter_rows, scattered_mean
from ..table import one_of, option, rule

_COMBINES = {
    "none": None,
    "add": operator.add,
    "mul": operator.mul,
    "max": Scalar.max,
    "min": Scalar.min,
}


@rule("Gather")
def gather_node(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return gather(x, indices, axis)


@rule("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = x.axis(axis)
    _require_within(indices, x, axis)
    extent = x.shape[axis]

    def element(*at: Extent) -> Scalar:
        return x[replaced(at, axis, from_front(indices[at], extent))]

    return compute(indices.shape, element)


def _require_within(indices: Tensor, x: Tensor, axis: int) -> None:
    require(indices.rank == x.rank, "has indices of rank {} for rank {}", indices.rank, x.rank)
    for size, extent in zip(replaced(indices.shape, axis), replaced(x.shape, axis), strict=True):
        require(size <= extent, "has indices of size {} where the data has {}", size, extent)


def _tuple_length(indices: Tensor, most: int) -> int:
    if not indices.rank or not isinstance(length := indices.shape[-1], int) or length > most:
        raise Error(f"needs indices whose last size is static and at most {most}: {indices.type}")
    return length


@rule("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    length, outer = _tuple_length(indices, x.rank - batch_dims), indices.rank - 1
    for d in range(batch_dims):
        unify(x.shape[d], indices.shape[d], "has batches of size {} and {}")

    def element(*at: Extent) -> Scalar:
        extents = x.shape[batch_dims : batch_dims + length]
        picked = [from_front(indices[*at[:outer], i], e) for i, e in enumerate(extents)]
        return x[*at[:batch_dims], *picked, *at[outer:]]

    return compute([*indices.shape[:-1], *x.shape[batch_dims + length :]], element)


@rule("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    unify(x.shape[batch_axis], lengths.shape[0], "has a batch of {}, but {} lengths")

    def element(*at: Any) -> Scalar:
        time, length = as_scalar(at[time_axis]), lengths[at[batch_axis]]
        return x[replaced(at, time_axis, where(time < length, length - 1 - time, time))]

    return compute(x.shape, element)


def _scattered(x: Tensor, updates: Tensor, reduction: str, rank: int, target: Any) -> Tensor:
    if updates.dtype != x.dtype:
        raise Error(f"has updates of {updates.dtype} for data of {x.dtype}")
    if reduction != "mean":
        return scatter_rows(x, updates, rank, target, option("reduction", reduction, _COMBINES))
    dtype, one = wide(x.dtype) if is_float(x.dtype) else INT64, Constant(1, INT64)
    sums = scatter_rows(cast(x, dtype), cast(updates, dtype), rank, target, operator.add)
    counts = scatter_rows(full(x.shape, one), full(updates.shape, one), rank, target, operator.add)
    return cast(elementwise(scattered_mean, sums, counts), x.dtype)


@rule("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    axis = x.axis(axis)
    _require_within(indices, x, axis)
    unify_shapes(updates.shape, indices.shape, "updates")

    return _scattered(x, updates, reduction, 0, lambda at: replaced(at, axis, indices[at]))


@rule("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    length, outer = _tuple_length(indices, x.rank), indices.shape[:-1]
    unify_shapes(updates.shape, [*outer, *x.shape[length:]], "updates")

    def target(at: Indices) -> Sequence[Index]:
        return [indices[*at, i] for i in range(length)]

    return _scattered(x, updates, reduction, x.rank - length, target)


@rule("TensorScatter")
def tensor_scatter(
    cache: Tensor, new: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    one_of("mode", mode, "linear", "circular")
    require((axis := cache.axis(axis)) > 0, "cannot write along the batch")
    capacity, length, origin = cache.shape[axis], new.shape[axis], [0] * cache.rank
    unify_shapes(new.shape, replaced(cache.shape, axis, length), "an update")
    require(length <= capacity, "writes {} positions of {}", length, capacity)
    if starts is None:
        return update(cache, origin, new)
    unify_shapes(starts.shape, cache.shape[:1], "write indices")

    def step(batch: Extent, whole: Tensor) -> list[Tensor]:
        start, rows = as_size(starts[batch]), narrow(new, 0, batch, 1)
        corner = replaced(origin, 0, batch)
        if mode == "linear":
            return [update(whole, replaced(corner, axis, start), rows)]
        start %= capacity
        fitting = minimum(length, capacity - start)
        whole = update(whole, replaced(corner, axis, start), narrow(rows, axis, 0, fitting))
        return [update(whole, corner, narrow(rows, axis, fitting, length - fitting))]

    return repeat(cache.shape[0], [cache], step)[0]
