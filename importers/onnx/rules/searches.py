"""Ops that sort or select. The extents of most of their results depend on the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...arrays.checks import unify_shapes
from ...arrays.control import repeat, repeat_while, visit
from ...arrays.dtypes import BOOL, FLOAT32, INT64
from ...arrays.lifting import as_size
from ...arrays.nests import Indices, compute, elementwise
from ...arrays.scalars import Constant, Scalar, where
from ...arrays.sizes import Extent, as_scalar, maximum, minimum, product
from ...arrays.tensors import Tensor, empty, from_sizes, size_of
from ...arrays.views import concat, flatten, move_axis, narrow, replaced, reshape, store
from ...ops.indexing import gather, true_positions
from ...ops.reductions import cumulative
from ...ops.sorting import Before, first_in_order, is_less, top_k
from ..table import rule

_ZERO = Constant(0, INT64)


def _by_value(value: Callable[[Scalar], Scalar], descending: bool) -> Before:
    def before(i: Scalar, j: Scalar) -> Scalar:
        a, b = (value(j), value(i)) if descending else (value(i), value(j))
        return is_less(a, b) | (~is_less(b, a) & (i < j))

    return before


@rule("TopK")
def top_k_node(
    x: Tensor, k: Tensor | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    return top_k(x, x.axis(axis), size_of(k), bool(largest))


@rule("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return true_positions(x if x.rank else flatten(x))


@rule("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    x, axis = (flatten(x), 0) if axis is None else (x, x.axis(axis))
    condition = narrow(condition, 0, 0, minimum(condition.shape[0], x.shape[axis]))
    return gather(x, flatten(true_positions(condition)), axis=axis)


@rule("Unique")
def unique(x: Tensor, *, sorted: int, axis: int | None = None) -> list[Tensor]:
    x, axis = (flatten(x), 0) if axis is None else (x, x.axis(axis))
    total = x.shape[axis]
    rows = reshape(move_axis(x, axis, 0), [total, product(replaced(x.shape, axis))])

    def comparison(i: Scalar, j: Scalar) -> Scalar:
        """The sign of the first difference."""

        def step(column: Extent, sign: Scalar) -> list[Scalar]:
            a, b = rows[i, column], rows[j, column]
            own = is_less(b, a).cast(INT64) - is_less(a, b).cast(INT64)
            return [where(sign.eq(0), own, sign)]

        return repeat(rows.shape[1], [_ZERO], step)[0]

    def before(i: Scalar, j: Scalar) -> Scalar:
        sign = comparison(i, j)
        return (sign < 0) | (sign.eq(0) & (i < j))

    order = first_in_order(total, total, before)

    def mark(i: Extent, marks: Tensor) -> list[Tensor]:
        is_new = comparison(order[maximum(i - 1, 0)], order[i]).ne(0) | (i < 1)
        return [store(marks, [i], is_new.cast(INT64))]

    (marks,) = repeat(total, [empty([total], INT64)], mark)
    starts = flatten(true_positions(marks))
    groups = elementwise(lambda marked: marked - 1, cumulative(marks, 0))
    (count,) = starts.shape
    firsts = gather(order, starts)
    bounds = concat([starts, from_sizes([total])], 0)
    counts = compute([count], lambda group: bounds[group + 1] - bounds[group])
    inverse = gather(groups, _inverted(order))
    if not sorted:
        shuffle = first_in_order(count, count, _by_value(lambda g: firsts[g], False))
        inverse = gather(_inverted(shuffle), inverse)
        firsts, counts = gather(firsts, shuffle), gather(counts, shuffle)
    return [gather(x, firsts, axis=axis), firsts, inverse, counts]


def _inverted(permutation: Tensor) -> Tensor:
    def step(i: Extent, inverse: Tensor) -> list[Tensor]:
        return [store(inverse, [permutation[i]], as_scalar(i))]

    return repeat(permutation.shape[0], [empty(permutation.shape, INT64)], step)[0]


def _overlap(first: Sequence[Scalar], second: Sequence[Scalar]) -> Scalar:
    """Intersection over union, of boxes given as the least and then the greatest coordinates."""

    def area(box: Sequence[Scalar]) -> Scalar:
        return (box[2] - box[0]).max(0) * (box[3] - box[1]).max(0)

    lows, highs = map(Scalar.max, first[:2], second[:2]), map(Scalar.min, first[2:], second[2:])
    shared = area([*lows, *highs])
    return where(shared > 0, shared / (area(first) + area(second) - shared), 0)


@rule("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    max_overlap: Tensor | None = None,
    min_score: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    batch, classes, total = scores.shape
    unify_shapes(boxes.shape, [batch, total, 4], "boxes")
    limit = minimum(maximum(size_of(most or 0), 0), total)
    threshold = max_overlap.item() if max_overlap else Constant(0, FLOAT32)

    def corners(image: Extent, index: Scalar) -> list[Scalar]:
        a, b, c, d = (boxes[image, index, i] for i in range(4))
        if center_point_box:
            return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
        return [a.min(c), b.min(d), a.max(c), b.max(d)]

    def select(at: Indices, found: Tensor, count: Scalar) -> list[Any]:
        def passes(i: Extent) -> Scalar:
            return scores[*at, i] > min_score.item() if min_score else Constant(True, BOOL)

        def score(i: Scalar) -> Scalar:
            return scores[*at, candidates[i]]

        candidates = flatten(true_positions(compute([total], passes)))
        (number,) = candidates.shape
        order = first_in_order(number, number, _by_value(score, descending=True))
        end = count + as_scalar(limit)

        def consider(found: Tensor, kept: Scalar, i: Scalar) -> list[Any]:
            index = candidates[order[i]]
            box = corners(at[0], index)

            def clears(j: Extent, is_clear: Scalar) -> list[Scalar]:
                other = corners(at[0], found[count + as_scalar(j), 2])
                return [is_clear & ~(_overlap(box, other) > threshold)]

            (is_clear,) = repeat(as_size(kept - count), [Constant(True, BOOL)], clears)
            for column, value in enumerate((*map(as_scalar, at), index)):
                found = store(found, [kept, column], value)
            kept += is_clear.cast(INT64)
            return [(kept < end) & (i + 1 < as_scalar(number)), found, kept, i + 1]

        return repeat_while((number > 0) & (limit > 0), [found, count, _ZERO], consider)[:2]

    if limit == 0:
        return empty([0, 3], INT64)
    room = empty([batch * classes * limit, 3], INT64)
    found, count = visit([batch, classes], [room, _ZERO], select)
    return narrow(found, 0, 0, maximum(as_size(count), 0))
