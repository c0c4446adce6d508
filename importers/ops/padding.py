"""Padding between the elements of a tensor, and padding that repeats them."""

from __future__ import annotations

from collections.abc import Callable

from ..arrays.checks import require
from ..arrays.nests import compute
from ..arrays.scalars import Scalar
from ..arrays.sizes import Extent, clamp, equal, maximum, minimum
from ..arrays.tensors import Shape, Tensor, full
from ..arrays.views import concat, extract, replaced, update


def spread_out(x: Tensor, steps: Shape, filler: Scalar) -> Tensor:
    """Puts the elements `steps` apart."""
    if all(step == 1 for step in steps):
        return x
    shape = [maximum((n - 1) * step + 1, 0) for n, step in zip(x.shape, steps, strict=True)]
    return update(full(shape, filler), [0] * x.rank, x, steps)


def _reflected(index: Extent, extent: Extent) -> Extent:
    period = maximum(2 * extent - 2, 1)
    return minimum(index % period, period - index % period)


BORDERS: dict[str, Callable[[Extent, Extent], Extent]] = {
    "edge": lambda index, extent: clamp(index, 0, extent - 1),
    "wrap": lambda index, extent: index % extent,
    "reflect": _reflected,
}
"""For each mode, the index inside an extent that an index outside it stands for."""


def pad_from_inside(x: Tensor, lows: Shape, highs: Shape, mode: str) -> Tensor:
    """Joins borders to `x`, which can then be made in place. A negative amount crops first."""
    starts = [maximum(-low, 0) for low in lows]
    kept = [e - s - maximum(-h, 0) for e, s, h in zip(x.shape, starts, highs, strict=True)]
    for extent, size in zip(x.shape, kept, strict=True):
        require(size >= 0, "cannot crop {} of {} elements", extent - size, extent)
    x = extract(x, starts, kept)
    for d in reversed(range(x.rank)):
        low, high, extent = maximum(lows[d], 0), maximum(highs[d], 0), x.shape[d]
        if low != 0 or high != 0:
            require((extent > 0) | equal(low + high, 0), f"cannot {mode}-pad an empty axis")
            x = concat([_border(x, d, -low, low, mode), x, _border(x, d, extent, high, mode)], d)
    return x


def _border(x: Tensor, axis: int, start: Extent, size: Extent, mode: str) -> Tensor:
    def element(*at: Extent) -> Scalar:
        return x[replaced(at, axis, BORDERS[mode](start + at[axis], maximum(x.shape[axis], 1)))]

    return compute(replaced(x.shape, axis, size), element)
