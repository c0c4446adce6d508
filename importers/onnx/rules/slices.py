"""Ops that cut, join and pad."""

from __future__ import annotations

from typing import Any

from ....core.limits import MAX_TENSOR_BYTES
from ....dialect.shapes import RuleError, positive_axis
from ...arrays import views
from ...arrays.checks import require, unify
from ...arrays.nests import compute
from ...arrays.scalars import Constant
from ...arrays.sizes import (
    Extent,
    ceil_div,
    choose,
    clamp,
    equal,
    maximum,
    minimum,
    negation,
    product,
    proved,
)
from ...arrays.tensors import Tensor, sizes_of
from ...ops.padding import BORDERS, pad_from_inside
from ..table import Node, one_of, rule
from .shapes import Integers, for_dimension, positive_axes

_FAR = 10**9
"""Exporters write a bound from here on, such as the greatest int32, to mean the end."""


@rule("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return views.concat(parts, axis)


@rule("Split")
def split(
    x: Tensor, split: Integers | None = None, *, axis: int, num_outputs: Any = None, node: Node
) -> list[Tensor]:
    count, extent = len(node.outputs), x.shape[positive_axis(axis, x.rank, "S1")]
    if num_outputs not in (None, count):
        raise RuleError(f"has num_outputs = {num_outputs}, but {count} outputs", "S3")
    if isinstance(split, Tensor) and split.rank == 1 and not isinstance(split.shape[0], int):
        require(equal(split.shape[0], count), "got {} sizes, but needs {}", split.shape[0], count)
    if sizes := sizes_of(split or []):
        if len(sizes) != count:
            raise RuleError(f"has {len(sizes)} sizes, but {count} outputs", "S3")
    elif num_outputs is None:
        message = "cannot cut size {} into {} equal parts (split S5)"
        require(equal(extent % count, 0), message, extent, count)
        sizes = [extent // count] * count
    else:
        size = ceil_div(extent, count)
        sizes = [size] * (count - 1) + [extent - size * (count - 1)]
        message = "cannot cut size {} into {} parts of {}: the last would be {} (split S6)"
        require(sizes[-1] >= 0, message, extent, count, size, sizes[-1])
    return views.split(x, sizes, axis)


def _bound(bound: Extent, extent: Extent, low: int, high: Extent) -> Extent:
    if isinstance(bound, int) and abs(bound) >= _FAR and not isinstance(extent, int):
        if abs(bound) <= MAX_TENSOR_BYTES:
            message = "takes {} for the end of an axis, but that has size {}"
            require(extent < abs(bound), message, bound, extent)
        return high if bound > 0 else minimum(low, high)
    return clamp(choose(bound < 0, bound + extent, bound), low, high)


def _span(start: Extent, end: Extent, step: Extent, extent: Extent) -> tuple[Extent, Extent]:
    """The first index, and the number of them."""
    if not proved(step < 0):
        first, last = (_bound(bound, extent, 0, extent) for bound in (start, end))
        rising = first, (maximum(last - first, 0) - 1) // maximum(step, 1) + 1
        if proved(step > 0):
            return rising
    else:
        rising = 0, 0
    first, last = _bound(start, extent, 0, extent - 1), _bound(end, extent, -1, extent - 1)
    falling = first, (maximum(first - last, 0) - 1) // maximum(-maximum(step, -_FAR), 1) + 1
    return choose(step > 0, rising[0], falling[0]), choose(step > 0, rising[1], falling[1])


@rule("Slice")
def slice_(
    x: Tensor,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts, lasts = sizes_of(starts), sizes_of(ends)
    cut = positive_axes(range(len(firsts)) if axes is None else axes, x.rank)
    given_steps = sizes_of(steps) if steps else [1] * len(cut)
    offsets, sizes, strides = [], [], []
    for d, extent in enumerate(x.shape):
        step = for_dimension(d, cut, given_steps, 1)
        require(negation(equal(step, 0)), "has a step of 0")
        start, end = for_dimension(d, cut, firsts, 0), for_dimension(d, cut, lasts, extent)
        offset, size = _span(start, end, step, extent)
        offsets.append(offset)
        sizes.append(size)
        strides.append(1 if size in (0, 1) else step)
    if all(proved(stride > 0) for stride in strides):
        return views.extract(x, offsets, sizes, strides)

    def element(*at: Extent) -> Any:
        return x[[first + i * step for first, i, step in zip(offsets, at, strides, strict=True)]]

    return compute(sizes, element)


@rule("Pad")
def pad(
    x: Tensor, pads: Integers, value: Any = None, axes: Tensor | None = None, *, mode: str
) -> Tensor:
    padded = positive_axes(axes or range(x.rank), x.rank)
    count = product(pads.shape) if isinstance(pads, Tensor) else len(pads)
    unify(count, 2 * len(padded), "has {} pads, but needs {}")
    amounts = sizes_of(pads)
    lows, highs = (
        [for_dimension(d, padded, side, 0) for d in range(x.rank)]
        for side in (amounts[: len(padded)], amounts[len(padded) :])
    )
    if mode == "constant":
        filler = Constant(value if isinstance(value, float) else 0, x.dtype)
        if isinstance(value, Tensor) and 0 not in value.shape:
            filler = value.item()
        return views.pad(x, lows, highs, filler)
    one_of("mode", mode, *BORDERS)
    return pad_from_inside(x, lows, highs, mode)
