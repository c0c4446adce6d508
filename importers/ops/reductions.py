"""Sums and extremes along axes, running totals, and the softmax."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..arrays.control import repeat, visit
from ..arrays.dtypes import FLOAT32, FLOAT64, INT64, DType, is_float, limits, wide
from ..arrays.nests import Indices, accumulate, elementwise
from ..arrays.scalars import Constant, Scalar, where
from ..arrays.sizes import Extent, as_scalar, choose, is_among, maximum, product, refuted
from ..arrays.tensors import Shape, Tensor, empty, full
from ..arrays.views import replaced, store

Combine = Callable[[Scalar, Scalar], Scalar]


class Reduction:
    """A reduction over some axes of a shape, which may be known only at run time.

    Results keep the rank, and those of half types are in f32.
    """

    def __init__(self, shape: Shape, axes: Sequence[Extent]):
        chosen = [is_among(d, axes) for d in range(len(shape))]
        self.kept = [choose(c, 1, extent) for c, extent in zip(chosen, shape, strict=True)]
        self.reduced = [choose(c, extent, 1) for c, extent in zip(chosen, shape, strict=True)]
        self._only_kept = list(map(refuted, chosen))
        self.count = product(self.reduced)

    def run(self, starts: Sequence[Scalar], step: Callable[..., Sequence[Scalar]]) -> list[Tensor]:
        """`step` takes the indices of an element, those of its result, and the values so far."""

        def located(at: Indices, position: Indices, *sofar: Scalar) -> Sequence[Scalar]:
            rows = zip(at, position, self.kept, self._only_kept, strict=True)
            source = [r if kept == 1 and not only else i + r for i, r, kept, only in rows]
            return step(source, at, *sofar)

        return accumulate([full(self.kept, start) for start in starts], self.reduced, located)

    def fold(self, start: Scalar, combine: Combine, term: Callable[..., Scalar]) -> Tensor:
        """`term` takes the indices of an element, and those of its result."""
        return self.run([start], lambda at, own, sofar: [combine(sofar, term(at, own))])[0]

    def combined(self, x: Tensor, start: Any, combine: Combine, dtype: DType) -> Tensor:
        """Combines the elements of `x`, each converted to `dtype` first."""
        first = Constant(start, wide(dtype))
        return self.fold(first, combine, lambda at, _: x[at].cast(dtype).widen())

    def sum(self, dtype: DType, term: Callable[..., Scalar]) -> Tensor:
        return self.fold(Constant(0, dtype), operator.add, term)

    def total(self, x: Tensor, term: Callable[[Scalar], Scalar] = lambda v: v) -> Tensor:
        dtype = term(Constant(0, wide(x.dtype))).dtype
        return self.sum(dtype, lambda at, _: term(x[at].widen()))

    def max(self, x: Tensor) -> Tensor:
        return self.combined(x, limits(x.dtype)[0], Scalar.max, x.dtype)

    def min(self, x: Tensor) -> Tensor:
        return self.combined(x, limits(x.dtype)[1], Scalar.min, x.dtype)

    def mean(self, x: Tensor) -> Tensor:
        dtype = wide(x.dtype) if is_float(x.dtype) else INT64
        count = as_scalar(self.count if is_float(dtype) else maximum(self.count, 1), dtype)
        return elementwise(lambda total: total / count, self.total(x, lambda v: v.cast(dtype)))

    def mean_square(self, x: Tensor, center: Tensor | None, count: Scalar | None = None) -> Tensor:
        """The variance if `center` is the mean. Differences come first, so nothing cancels."""

        def square(at: Indices, own: Indices) -> Scalar:
            return (x[at].widen() - center[own] if center else x[at].widen()) ** 2

        squares = self.sum(wide(x.dtype), square)
        divisor = as_scalar(self.count if count is None else count, squares.dtype)
        return elementwise(lambda total: total / divisor, squares)


def extreme(x: Tensor, axis: int, greatest: bool, last: bool = False) -> list[Tensor]:
    """The extreme of each line, and its first or last position. A NaN counts as the extreme.

    It takes two passes, since each of them can use vectors along the line.
    """
    over = Reduction(x.shape, [axis])
    best, nowhere = over.max(x) if greatest else over.min(x), limits(INT64)[0 if last else 1]

    def position(at: Indices, own: Indices) -> Scalar:
        value = x[at].widen()
        return where(value.eq(best[own]) | value.ne(value), as_scalar(at[axis]), nowhere)

    return [best, over.fold(Constant(nowhere, INT64), Scalar.max if last else Scalar.min, position)]


def softmax(x: Tensor, axes: Sequence[int], logarithm: bool = False) -> Tensor:
    over, dtype = Reduction(x.shape, axes), x.dtype
    peak = over.max(x)
    powers = elementwise(lambda v, top: (v.widen() - top).call("exp"), x, peak)
    totals = over.total(powers)
    if not logarithm:
        return elementwise(lambda power, total: (power / total).cast(dtype), powers, totals)
    logs = elementwise(lambda total: total.call("log"), totals)
    return elementwise(lambda v, top, log: (v.widen() - top - log).cast(dtype), x, peak, logs)


def running(
    shape: Shape,
    axis: int,
    starts: Sequence[Scalar],
    dtypes: Sequence[DType],
    step: Callable[..., Sequence[Scalar]],
    backward: bool = False,
    exclusive: bool = False,
) -> list[Tensor]:
    """The state after each element of each line, or with `exclusive` before it, as `dtypes`.

    `step` takes a position and the state before.
    """
    length, count = shape[axis], len(starts)

    def along_line(line: Indices, *tensors: Tensor) -> list[Tensor]:
        def advance(i: Extent, *carried: Any) -> list[Any]:
            at = (*line[:axis], length - 1 - i if backward else i, *line[axis:])
            state = step(at, *carried[:count])
            pairs = zip(carried[count:], carried[:count] if exclusive else state, strict=True)
            return [*state, *(store(each, at, value.cast(each.dtype)) for each, value in pairs)]

        return repeat(length, [*starts, *tensors], advance)[count:]

    return visit(replaced(shape, axis), [empty(shape, dtype) for dtype in dtypes], along_line)


def running_type(dtype: DType) -> DType:
    """What a running total is carried in. In f32, a long line would lose its small terms."""
    return FLOAT64 if dtype == FLOAT32 else wide(dtype)


def cumulative(
    x: Tensor, axis: int, start: float = 0, combine: Combine = operator.add, **order: bool
) -> Tensor:
    def step(at: Indices, total: Scalar) -> list[Scalar]:
        return [combine(total, x[at].cast(total.dtype))]

    first = Constant(start, running_type(x.dtype))
    return running(x.shape, axis, [first], [x.dtype], step, **order)[0]
