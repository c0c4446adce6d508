"""Searches in sorted lines, and the ops on runs and bins that are built on them."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ...arrays import views
from ...arrays.checks import require
from ...arrays.dtypes import INT64, limits, wide
from ...arrays.lifting import as_size
from ...arrays.nests import Indices, accumulate, cast, compute
from ...arrays.scalars import Constant, Scalar, where
from ...arrays.sizes import Extent, as_scalar, maximum
from ...arrays.tensors import Shape, Tensor, full, zeros
from ...ops.indexing import scatter, take_along
from ...ops.reductions import Reduction, cumulative
from .table import Call, Number, rule, scalar

_MAX_HALVINGS = 48


def _bisect(shape: Shape, length: Extent, is_past: Callable[[Indices, Scalar], Scalar]) -> Tensor:
    """For each element, the first index below `length` that `is_past` does not hold for."""

    def halve(at: Indices, _: Indices, low: Scalar, high: Scalar) -> list[Scalar]:
        middle = (low + high) >> 1
        goes_up = is_past(at, middle.min(as_scalar(length - 1))) & (low < high)
        return [where(goes_up, middle + 1, low), where(goes_up, high, middle)]

    count = length.bit_length() if isinstance(length, int) else _MAX_HALVINGS
    return accumulate([zeros(shape, INT64), full(shape, as_scalar(length))], [count], halve)[0]


@rule("searchsorted")
def _searchsorted(
    call: Call,
    lines: Tensor,
    values: Tensor | Number,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    lines = lines if sorter is None else take_along(lines, lines.rank - 1, sorter)
    dtype = call.common_type

    def is_past(at: Indices, index: Scalar) -> Scalar:
        bound = lines[*at[: lines.rank - 1], index].cast(dtype).widen()
        value = scalar(values[at] if isinstance(values, Tensor) else values, dtype).widen()
        return ~(bound > value if right or side == "right" else bound >= value)

    return cast(_bisect(call.shape, lines.shape[-1], is_past), call.dtype)


@rule("bucketize")
def _bucketize(
    call: Call, values: Tensor | Number, bounds: Tensor, out_int32: bool, right: bool
) -> Tensor:
    return _searchsorted(call, bounds, values, out_int32, right)


def _runs(ends: Tensor, count: Extent) -> Tensor:
    """For each of `count` places, how many of the sorted `ends` it has reached."""
    return _bisect([count], ends.shape[0], lambda at, i: ends[i].cast(INT64) <= as_scalar(at[0]))


@rule("repeat_interleave")
def _repeat_interleave(call: Call, counts: Tensor, output_size: Extent | None) -> Tensor:
    counts, over = cast(counts, INT64), Reduction(counts.shape, [0])
    require(over.min(counts).item() >= 0, "has a negative count")
    return _runs(cumulative(counts, 0), maximum(as_size(over.total(counts).item()), 0))


@rule("bincount")
def _bincount(call: Call, x: Tensor, weights: Tensor | None, least: Extent) -> Tensor:
    greatest = Reduction(x.shape, [0]).combined(x, -1, Scalar.max, INT64).item()
    bins = maximum(as_size(greatest) + 1, least)

    def weight(at: Indices) -> Scalar:
        return Constant(1, INT64) if weights is None else weights[at]

    return scatter(zeros([bins], call.dtype), x.shape, lambda at: [x[at]], weight, operator.add)


@rule("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    call: Call,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_gradient: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    has_last_offset: bool,
    padding: int,
) -> list[Tensor | None]:
    (bags, width), dtype = call.shape, wide(table.dtype)
    is_mean, is_max = mode == 1, mode == 2
    owners = _runs(views.narrow(offsets, 0, 1, maximum(offsets.shape[0] - 1, 0)), indices.shape[0])
    neutral = limits(dtype)[0] if is_max else 0

    def counts_in(at: Indices) -> Scalar:
        return indices[at[0]].cast(INT64).ne(padding)

    def term(at: Indices) -> Scalar:
        value = table[indices[at[0]], at[1]].widen()
        value = value if weights is None else value * weights[at[0]].widen()
        return where(counts_in(at), value, neutral)

    # One more bag takes what lies past the last offset.
    start = full([bags + 1, width], Constant(neutral, dtype))
    terms, combine = [*indices.shape, width], Scalar.max if is_max else operator.add
    totals = scatter(start, terms, lambda at: [owners[at[0]], at[1]], term, combine)
    sizes = zeros([bags + 1], dtype)
    sizes = scatter(sizes, indices.shape, lambda at: [owners[at]], counts_in, operator.add)

    def result(bag: Extent, column: Extent) -> Scalar:
        total = totals[bag, column] / sizes[bag] if is_mean else totals[bag, column]
        return where(sizes[bag] > 0, total, 0).cast(table.dtype)

    return [compute([bags, width], result), None, None, None]
