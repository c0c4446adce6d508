"""Reads an image between its pixels: at the places of a resize, or at those that a grid holds."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product as combinations
from typing import Any, NamedTuple

from ..arrays.checks import require
from ..arrays.dtypes import INT64, real
from ..arrays.lifting import as_size
from ..arrays.nests import Indices, compute, elementwise, summed
from ..arrays.scalars import Constant, Scalar, where
from ..arrays.sizes import Extent, as_scalar
from ..arrays.tensors import Tensor, zeros
from ..arrays.views import replaced

_Taps = list[tuple[Scalar, Scalar]]
"""Whole coordinates along one axis, as floats, each with its weight."""


class Interpolation(NamedTuple):
    weight: Callable[[Scalar], Scalar]
    """The weight of a pixel at a distance."""
    radius: int


def _cubic_weight(a: float, distance: Scalar) -> Scalar:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


def cubic(a: float = -0.75) -> Interpolation:
    return Interpolation(partial(_cubic_weight, a), 2)


LINEAR = Interpolation(lambda distance: where(distance < 1, 1 - distance, 0), 1)


def nearest_inside(position: Scalar, extent: Extent) -> Scalar:
    """The index for a whole coordinate, or that of the end which it lies past."""
    index = where(position > 0, position, 0).min(as_scalar(extent, position.dtype)).cast(INT64)
    return index.min(as_scalar(extent - 1))


def resample(
    x: Tensor,
    axis: int,
    count: Extent,
    source: Callable[[Extent], Scalar],
    kernel: Interpolation,
    shrink: Scalar | None = None,
    excludes_outside: bool = False,
) -> Tensor:
    """Resizes one axis, by tables of the indices and the weights of each result's taps.

    `source` gives a result's coordinate. A `shrink` below 1 widens the kernel, against aliasing.
    """
    dtype, extent = real(x.dtype), x.shape[axis]
    reach = kernel.radius if shrink is None else as_size((kernel.radius / shrink).call("ceil"))

    def position(tap: Extent, i: Extent) -> Scalar:
        return source(i).call("floor") + as_scalar(tap - reach + 1, source(i).dtype)

    def weight(tap: Extent, i: Extent) -> Scalar:
        at = position(tap, i)
        value = kernel.weight(abs(at - source(i)) * (1 if shrink is None else shrink))
        is_inside = (at >= 0) & (at < as_scalar(extent, at.dtype))
        return (where(is_inside, value, 0) if excludes_outside else value).cast(dtype)

    require(reach > 0, "has a scale that is too small")
    taps = [2 * reach, count]
    indices, weights = (
        compute(taps, lambda *at: nearest_inside(position(*at), extent)),
        compute(taps, weight),
    )
    if is_normalized := shrink is not None or excludes_outside:
        raw = weights
        totals = summed(zeros([count], dtype), taps[:1], lambda at, tap: raw[*tap, *at])
        weights = elementwise(operator.truediv, raw, totals)

    def term(at: Indices, tap: Indices) -> Scalar:
        share = weights[*tap, at[axis]]
        value = x[replaced(at, axis, indices[*tap, at[axis]])].cast(dtype) * share
        # The tables then have spare taps, which must not turn an infinity into a NaN.
        return where(share.eq(0), 0, value) if is_normalized else value

    shape = replaced(x.shape, axis, count)
    if reach != kernel.radius:
        return summed(zeros(shape, dtype), taps[:1], term)
    unrolled = [(tap,) for tap in range(2 * kernel.radius)]
    return compute(shape, lambda *at: reduce(operator.add, [term(at, t) for t in unrolled]))


def taps_around(coordinate: Scalar, kernel: Interpolation | None = LINEAR) -> _Taps:
    """Without a kernel, there is only the nearest pixel."""
    if kernel is None:
        return [(coordinate.call("round"), Constant(1, coordinate.dtype))]
    offsets = range(1 - kernel.radius, 1 + kernel.radius)
    places = [coordinate.call("floor") + offset for offset in offsets]
    return [(place, kernel.weight(abs(place - coordinate))) for place in places]


def weighted_pixels(x: Tensor, outer: Sequence[Any], taps: Sequence[_Taps]) -> list[Scalar]:
    """The weighted pixels around a point. Those outside the image are 0."""
    axes = []
    for along, extent in zip(taps, x.shape[len(outer) :], strict=True):
        axes.append([])
        for place, weight in along:
            is_inside = (place >= 0) & (place < as_scalar(extent, place.dtype))
            axes[-1].append((where(is_inside, place, 0).cast(INT64), is_inside, weight))
    terms = []
    for corner in combinations(*axes):
        indices, insides, weights = zip(*corner, strict=True)
        value = x[*outer, *indices].cast(weights[0].dtype) * reduce(operator.mul, weights)
        terms.append(where(reduce(operator.and_, insides), value, 0))
    return terms


def _reflected(coordinate: Scalar, low: float, span: Scalar) -> Scalar:
    folded = abs(coordinate - low) % (2 * span)
    return where(span > 0, where(folded > span, 2 * span - folded, folded), 0) + low


def grid_sample(
    x: Tensor,
    grid: Tensor,
    kernel: Interpolation | None,
    padding_mode: str,
    align_corners: bool,
    pads_first: bool,
) -> Tensor:
    """With `pads_first`, a point is moved into the image as a whole, and else tap by tap."""
    rank, dtype = x.rank - 2, real(x.dtype)

    def within(place: Scalar, size: Scalar) -> Scalar:
        if padding_mode == "reflection":
            low, span = (0, size - 1) if align_corners else (-0.5, size)
            place = _reflected(place, low, span)
        return place if padding_mode == "zeros" else place.clip(0, size - 1)

    def element(n: Extent, c: Extent, *at: Extent) -> Scalar:
        taps = []
        for d, extent in enumerate(x.shape[2:]):
            size, unit = as_scalar(extent, dtype), grid[n, *at, rank - 1 - d].cast(dtype) + 1
            place = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
            if pads_first:
                taps.append(taps_around(within(place, size), kernel))
            else:
                taps.append([(within(p, size), weight) for p, weight in taps_around(place, kernel)])
        return reduce(operator.add, weighted_pixels(x, [n, c], taps)).cast(x.dtype)

    return compute([*x.shape[:2], *grid.shape[1:-1]], element)
