"""The greatest element and the average of each window."""

from __future__ import annotations

from collections.abc import Callable

from ..arrays.dtypes import INT64, limits, wide
from ..arrays.nests import Indices, accumulate, compute, elementwise, summed
from ..arrays.scalars import Constant, Scalar, where
from ..arrays.sizes import Extent, as_scalar, maximum
from ..arrays.tensors import Shape, Tensor, full, zeros
from .windows import UnevenWindows, Windows

_AnyWindows = Windows | UnevenWindows


def _shape(x: Tensor, windows: _AnyWindows) -> list[Extent]:
    return [*x.shape[: x.rank - len(windows.counts)], *windows.counts]


def window_sums(x: Tensor, windows: _AnyWindows, term: Callable[[Scalar], Scalar]) -> Tensor:
    read, start = windows.reader(x, Constant(0, x.dtype)), zeros(_shape(x, windows), wide(x.dtype))
    return summed(start, windows.kernel, lambda *at: term(read(*at).widen()), may_be_named=True)


def average_pool(
    x: Tensor, windows: _AnyWindows, counts_padding: bool = False, divisor: Extent | None = None
) -> Tensor:
    """Divides by the number of taps that count, unless there is a `divisor`."""

    def count(*at: Extent) -> Scalar:
        own = maximum(windows.taps_in(at, counts_padding), 1) if divisor is None else divisor
        return as_scalar(own, wide(x.dtype))

    sums, counts = window_sums(x, windows, lambda value: value), compute(windows.counts, count)
    return elementwise(lambda total, count: (total / count).cast(x.dtype), sums, counts)


def max_pool(x: Tensor, windows: _AnyWindows) -> Tensor:
    least = Constant(limits(x.dtype)[0], x.dtype)
    read, start = windows.reader(x, least), full(_shape(x, windows), least)

    def step(at: Indices, tap: Indices, best: Scalar) -> list[Scalar]:
        return [best.max(read(at, tap))]

    return accumulate([start], windows.kernel, step, may_be_named=True)[0]


def max_positions(
    x: Tensor, windows: _AnyWindows, greatest: Tensor, number: Callable[[Shape, Shape], Extent]
) -> Tensor:
    """Where each window has its first `greatest` element, or else its last NaN.

    `number` makes a position of the indices of a result and of a place in the image.
    """
    read = windows.reader(x, Constant(limits(x.dtype)[0], x.dtype))

    def step(at: Indices, tap: Indices, found: Scalar) -> list[Scalar]:
        element, (place, is_inside) = read(at, tap), windows.place(at, tap)
        wins = element.ne(element) | (element.eq(greatest[at]) & (found < 0))
        return [where(wins & is_inside, as_scalar(number(at, place)), found)]

    return accumulate([full(greatest.shape, Constant(-1, INT64))], windows.kernel, step)[0]
