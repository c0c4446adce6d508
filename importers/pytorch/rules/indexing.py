"""Ops that read or write at indices that are data. An index out of bounds fails a check."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from ....core.diagnostics import Error
from ...arrays import views
from ...arrays.checks import broadcast_shapes
from ...arrays.dtypes import BOOL, INT64, UINT8, wide
from ...arrays.nests import cast, compute, elementwise
from ...arrays.scalars import Constant, Scalar, where
from ...arrays.sizes import Extent
from ...arrays.tensors import Index, Tensor, full
from ...arrays.views import replaced
from ...ops.indexing import (
    from_front,
    gather,
    scatter,
    scatter_rows,
    scattered_mean,
    take_along,
    true_positions,
)
from ...ops.reductions import Combine
from .table import Call, Number, as_lines, axis_of, rule, scalar

_COMBINATIONS: dict[str, Combine] = {
    "add": operator.add,
    "sum": operator.add,
    "mean": operator.add,
    "multiply": operator.mul,
    "prod": operator.mul,
    "amax": Scalar.max,
    "amin": Scalar.min,
}


@rule("index_select")
def _index_select(call: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return views.reshape(gather(as_lines(x), index, axis_of(x, dim), wraps=False), call.shape)


@rule("embedding")
def _embedding(call: Call, table: Tensor, index: Tensor, *_: Any) -> Tensor:
    return gather(table, index, wraps=False)


@rule("gather")
def _gather(call: Call, x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    if 0 in index.shape:
        return full(call.shape, Constant(0, x.dtype))
    return views.reshape(take_along(as_lines(x), axis_of(x, dim), as_lines(index)), call.shape)


@rule("nonzero")
def _nonzero(call: Call, x: Tensor) -> Tensor:
    return views.transpose(true_positions(x), [1, 0])


def _columns(index: Tensor | None) -> list[Tensor | None]:
    """A mask stands for one index in each of its dimensions."""
    if index is None or index.dtype not in (BOOL, UINT8):
        return [index]
    if not index.rank:
        raise Error("has a mask of rank 0")
    rows = true_positions(index)
    return [views.select(rows, 0, d) for d in range(index.rank)]


@rule("masked_select")
def _masked_select(call: Call, x: Tensor, mask: Tensor) -> Tensor:
    shape = broadcast_shapes(x.shape, mask.shape) or [1]
    return _index(call, views.expand(x, shape), [views.expand(mask, shape)])


class _Selection:
    """What `x[indices]` selects, by numpy's rules."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]):
        listed = [column for each in indices for column in _columns(each)]
        self.indices = {d: each for d, each in enumerate(listed) if each is not None}
        self.common = broadcast_shapes(*(each.shape for each in self.indices.values()))
        first, last = min(self.indices), max(self.indices)
        self.place = first if last - first + 1 == len(self.indices) else 0
        others = [extent for d, extent in enumerate(x.shape) if d not in self.indices]
        self.shape = [*others[: self.place], *self.common, *others[self.place :]]

    def source(self, at: Sequence[Extent], rank: int) -> list[Index]:
        """The indices of the first `rank` dimensions of `x`. They may be negative."""
        end = self.place + len(self.common)
        others, own = iter([*at[: self.place], *at[end:]]), at[self.place : end]
        picked = {d: each.spread(own, self.common) for d, each in self.indices.items()}
        return [picked[d] if d in picked else next(others) for d in range(rank)]


@rule("index", "_unsafe_index")
def _index(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    selection = _Selection(x, indices)

    def element(*at: Extent) -> Scalar:
        pairs = zip(selection.source(at, x.rank), x.shape, strict=True)
        return x[[from_front(i, n) if isinstance(i, Scalar) else i for i, n in pairs]]

    return compute(selection.shape, element)


@rule("index_put", "_unsafe_index_put")
def _index_put(
    call: Call, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    (first, mask), *others = [(d, each) for d, each in enumerate(indices) if each is not None]
    if mask.dtype == BOOL and not others and all(extent == 1 for extent in values.shape):
        mask = views.reshape(mask, [*mask.shape, *[1] * (x.rank - first - mask.rank)])
        value = scalar(values, x.dtype)

        def element(old: Scalar, is_set: Scalar) -> Scalar:
            return where(is_set, old + value if accumulate else value, old)

        return elementwise(element, x, mask)
    selection = _Selection(x, indices)
    values = views.reshape(values, values.shape[max(values.rank - len(selection.shape), 0) :])
    dtype, combine = (wide(x.dtype), operator.add) if accumulate else (x.dtype, None)
    updates, rank = views.expand(cast(values, dtype), selection.shape), max(selection.indices) + 1
    target = partial(selection.source, rank=rank)
    return cast(scatter_rows(cast(x, dtype), updates, x.rank - rank, target, combine), x.dtype)


def _scatter_along(
    x: Tensor, dim: int, index: Tensor, source: Tensor | Number, combine: Combine | None
) -> Tensor:
    axis, index = axis_of(x, dim), as_lines(index)
    values = as_lines(source) if isinstance(source, Tensor) else scalar(source, x.dtype)

    def target(at: Any) -> Sequence[Index]:
        return replaced(at, axis, index[at])

    def value(at: Any) -> Scalar:
        return values[at] if isinstance(values, Tensor) else values

    if 0 in index.shape:
        return x
    start = as_lines(cast(x, wide(x.dtype)) if combine else x)
    return views.reshape(
        cast(scatter(start, index.shape, target, value, combine), x.dtype), x.shape
    )


@rule("scatter")
def _scatter_op(
    call: Call, x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None
) -> Tensor:
    return _scatter_along(x, dim, index, source, _COMBINATIONS[reduce] if reduce else None)


@rule("scatter_add")
def _scatter_add(call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _scatter_along(x, dim, index, source, operator.add)


@rule("scatter_reduce")
def _scatter_reduce(
    call: Call, x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, include_self: bool
) -> Tensor:
    if not include_self:
        # Any of the values can stand in for the old element of a least or a greatest.
        start = {"sum": 0, "mean": 0, "prod": 1}.get(how, source)
        x = _scatter_along(x, dim, index, start, None)
    x = _scatter_along(x, dim, index, source, _COMBINATIONS[how])
    if how != "mean":
        return x
    counts = _scatter_along(
        full(x.shape, Constant(include_self, INT64)), dim, index, 1, operator.add
    )
    return elementwise(lambda total, n: scattered_mean(total, n.max(1)).cast(x.dtype), x, counts)
