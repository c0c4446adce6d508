"""Ops that sample an image at coordinates that a tensor holds."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from ...arrays.checks import require, require_extents, unify, unify_shapes
from ...arrays.control import visit
from ...arrays.dtypes import BOOL, INT64, limits, wide
from ...arrays.lifting import as_size
from ...arrays.nests import Indices, cast, compute
from ...arrays.scalars import Constant, Scalar, where
from ...arrays.sizes import Extent, as_scalar, maximum, product
from ...arrays.tensors import Tensor, empty, sizes_of
from ...arrays.views import reshape, store
from ...ops.products import Factor, multiply
from ...ops.sampling import LINEAR, cubic, grid_sample, taps_around, weighted_pixels
from ..table import one_of, option, rule
from .windows import windows_of

_KERNELS = {
    "nearest": None,
    "linear": LINEAR,
    "bilinear": LINEAR,
    "cubic": cubic(),
    "bicubic": cubic(),
}


@rule("GridSample")
def grid_sample_node(
    x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    rank, kernel = x.rank - 2, option("mode", mode, _KERNELS)
    unify_shapes(grid.shape, [x.shape[0], *grid.shape[1 : 1 + rank], rank], "a grid")
    return grid_sample(x, grid, kernel, padding_mode, bool(align_corners), kernel is LINEAR)


@rule("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    batch, _, *extents = sizes_of(size)
    rank, dtype = len(extents), wide(theta.dtype)
    require_extents(extents)
    unify_shapes(theta.shape, [batch, rank, rank + 1], "matrices")

    def coordinate(index: Extent, extent: Extent) -> Scalar:
        """From -1 to 1."""
        if align_corners:
            return as_scalar(2 * index, dtype) / as_scalar(maximum(extent - 1, 1), dtype) - 1
        return as_scalar(2 * index + 1, dtype) / as_scalar(extent, dtype) - 1

    def element(n: Extent, *at: Extent) -> Scalar:
        total = theta[n, at[-1], rank].widen()
        for column, d in enumerate(reversed(range(rank))):
            total += theta[n, at[-1], column].widen() * coordinate(at[d], extents[d])
        return total.cast(theta.dtype)

    return compute([batch, *extents, rank], element)


@rule("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Tensor:
    """Samples every tap of every window, and multiplies those by the weights."""
    (batch, channels, *extents), (filters, depth, *kernel) = x.shape, w.shape
    unify(channels, depth * group, "has {} channels, but weights for {}")
    windows, rank, dtype = windows_of(extents, kernel, **geometry), len(extents), wide(x.dtype)
    counts, shared = windows.counts, channels // offset_group
    shifts = reshape(offsets, [batch, offset_group, *kernel, rank, *counts])
    gains = mask and reshape(mask, [batch, offset_group, *kernel, *counts])

    def sample(n: Extent, g: Extent, c: Extent, *at: Extent) -> Scalar:
        tap, window, taps = at[:rank], at[rank:], []
        for d, i in enumerate(windows.place(window, tap)[0]):
            taps.append(taps_around(as_scalar(i, dtype) + shifts[n, g, *tap, d, *window].widen()))
        value = reduce(operator.add, weighted_pixels(x, [n, g * shared + c], taps))
        return value * gains[n, g, *at].widen() if gains else value

    samples = compute([batch, offset_group, shared, *kernel, *counts], sample)
    samples = reshape(samples, [batch, group, depth * product(kernel), product(counts)])
    weights = reshape(w, [group, filters // group, samples.shape[2]])
    biases = bias and reshape(bias, [*weights.shape[:2], 1])
    sums = multiply(Factor(weights), Factor(samples), biases)
    return cast(reshape(sums, [batch, filters, *counts]), x.dtype)


def _pooled_regions(x: Tensor, shape: Sequence[Extent], cell: Callable[..., Scalar]) -> Tensor:
    """Each cell has loops of its own length, which `linalg.generic` cannot express."""
    require(x.rank == 4, "needs images of rank 4, but got {}", x.rank)

    def step(at: Indices, y: Tensor) -> list[Tensor]:
        return [store(y, at, cell(*at).cast(x.dtype))]

    return visit(shape, [empty(shape, x.dtype)], step)[0]


@rule("RoiAlign")
def roi_align(
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    one_of("mode", mode, "avg", "max")
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = option("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    unify_shapes(regions.shape, [images.shape[0], 4], "regions")
    dtype, cells = wide(x.dtype), (output_height, output_width)

    def cell(region: Extent, channel: Extent, *at: Extent) -> Scalar:
        corners, sizes, counts = [], [], []
        for d, index in enumerate(at):
            start, end = (regions[region, i - d].widen() * spatial_scale - shift for i in (1, 3))
            sizes.append((end - start if shift else (end - start).max(1)) / cells[d])
            corners.append(start + as_scalar(index, dtype) * sizes[d])
            adaptive = sizes[d].call("ceil")
            counts.append(sampling_ratio if sampling_ratio > 0 else maximum(as_size(adaptive), 0))

        def step(sample: Indices, sofar: Scalar) -> list[Scalar]:
            taps, is_near = [], Constant(True, BOOL)
            for d, extent in enumerate(x.shape[2:]):
                size = as_scalar(extent, dtype)
                within = (as_scalar(sample[d], dtype) + 0.5) * sizes[d]
                place = corners[d] + within / as_scalar(counts[d], dtype)
                is_near &= (place >= -1) & (place <= size)
                taps.append(taps_around(place.clip(0, size - 1)))
            combine = operator.add if mode == "avg" else Scalar.max
            value = where(
                is_near, reduce(combine, weighted_pixels(x, [images[region], channel], taps)), 0
            )
            return [combine(sofar, value)]

        (total,) = visit(counts, [Constant(0 if mode == "avg" else limits(dtype)[0], dtype)], step)
        count = product(counts)
        return where(count > 0, total / as_scalar(count, dtype) if mode == "avg" else total, 0)

    return _pooled_regions(x, [regions.shape[0], x.shape[1], *cells], cell)


@rule("MaxRoiPool")
def max_roi_pool(
    x: Tensor, regions: Tensor, *, pooled_shape: list[int], spatial_scale: float
) -> Tensor:
    unify_shapes(regions.shape, [regions.shape[0], 5], "regions")
    dtype = wide(x.dtype)

    def corner(region: Extent, column: int) -> Scalar:
        """Rounded half away from zero."""
        value = regions[region, column].widen() * spatial_scale
        return where(value < 0, (value - 0.5).call("ceil"), (value + 0.5).call("floor"))

    def cell(region: Extent, channel: Extent, *at: Extent) -> Scalar:
        firsts, counts = [], []
        for d, extent in enumerate(x.shape[2:]):
            start, limit = corner(region, 2 - d), as_scalar(extent, dtype)
            size = (corner(region, 4 - d) - start + 1).max(1) / pooled_shape[d]
            low, high = (as_scalar(i, dtype) * size for i in (at[d], at[d] + 1))
            first = as_size((low.call("floor") + start).clip(0, limit))
            end = as_size((high.call("ceil") + start).clip(0, limit))
            firsts.append(first)
            counts.append(maximum(end - first, 0))

        def step(offset: Indices, best: Scalar) -> list[Scalar]:
            place = map(operator.add, firsts, offset)
            return [best.max(x[regions[region, 0].cast(INT64), channel, *place].widen())]

        (best,) = visit(counts, [Constant(limits(dtype)[0], dtype)], step)
        return where(product(counts) > 0, best, 0)

    return _pooled_regions(x, [regions.shape[0], x.shape[1], *pooled_shape], cell)
