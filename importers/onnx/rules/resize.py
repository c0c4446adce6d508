"""Resize, one axis at a time. Coordinates are in 32-bit floats, so ties fall as in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from ....core.diagnostics import Error
from ...arrays.checks import require, require_extents
from ...arrays.dtypes import FLOAT32, FLOAT64, is_float, limits
from ...arrays.lifting import as_condition, as_size
from ...arrays.nests import cast, compute, elementwise
from ...arrays.scalars import Constant, Scalar, where
from ...arrays.sizes import Extent, as_scalar, equal, poly_of
from ...arrays.tensors import Tensor, constant, sizes_of
from ...arrays.views import reshape
from ...ops.sampling import LINEAR, cubic, nearest_inside, resample
from ..table import Node, one_of, option, rule


def _real(size: Extent) -> Scalar:
    return as_scalar(size, FLOAT32)


@dataclass
class _ResizedAxis:
    number: int
    extent: Extent
    count: Extent
    """The extent of the result."""
    scale: Scalar
    region: Sequence[Scalar] = ()

    @property
    def whole_factor(self) -> int | None:
        if not isinstance(self.scale, Constant) or not float(self.scale.number).is_integer():
            return None
        return int(self.scale.number)

    def source(self, index: Extent, mode: str) -> Scalar:
        """The coordinate in the input."""
        x, last, is_single = _real(index), _real(self.extent - 1), equal(self.count, 1)
        half_pixel = (x + 0.5) / self.scale - 0.5
        if mode == "tf_crop_and_resize":
            start, end = self.region
            along = start * last + x * (end - start) * last / _real(self.count - 1)
            return where(is_single, 0.5 * (start + end) * last, along)
        adjustment = _real(self.count) / (self.scale * _real(self.extent))
        coordinates = {
            "half_pixel": half_pixel,
            "half_pixel_symmetric": _real(self.extent) / 2 * (1 - adjustment) + half_pixel,
            "pytorch_half_pixel": where(is_single, 0, half_pixel),
            "align_corners": where(is_single, 0, x * last / _real(self.count - 1)),
            "asymmetric": x / self.scale,
            "tf_half_pixel_for_nn": (x + 0.5) / self.scale,
        }
        return option("coordinate_transformation_mode", mode, coordinates)


_ROUNDINGS: dict[str, Callable[[Scalar], Scalar]] = {
    "round_prefer_floor": lambda x: (x - 0.5).call("ceil"),
    "round_prefer_ceil": lambda x: (x + 0.5).call("floor"),
    "floor": lambda x: x.call("floor"),
    "ceil": lambda x: x.call("ceil"),
}


def _repeats(axis: _ResizedAxis, mode: str, rounding: str) -> bool:
    """Whether each element is just repeated."""
    is_centered = mode in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
    if mode in ("asymmetric", "tf_half_pixel_for_nn"):
        is_halved = mode == "asymmetric" and axis.whole_factor == 2 and rounding.endswith("floor")
        return axis.whole_factor is not None and (rounding == "floor" or is_halved)
    return axis.whole_factor is not None and is_centered and rounding.startswith("round")


def _nearest(x: Tensor, axes: list[_ResizedAxis], mode: str, given: str | None) -> Tensor:
    rounding, shape, tables = given or "floor", list(x.shape), {}
    round_off = option("nearest_mode", rounding, _ROUNDINGS)
    factors = {axis.number: axis.whole_factor for axis in axes if _repeats(axis, mode, rounding)}

    def table(axis: _ResizedAxis) -> Tensor:
        def index(i: Extent) -> Scalar:
            source = axis.source(i, mode)
            # Before opset 11, it rounds down when it enlarges and up when it shrinks.
            rounds_up = given is None and axis.scale < 1
            return nearest_inside(
                where(rounds_up, source.call("ceil"), round_off(source)), axis.extent
            )

        return compute([axis.count], index)

    for axis in axes:
        if axis.number not in factors:
            shape[axis.number], tables[axis.number] = axis.count, table(axis)
    spread, places = [], []
    for d, extent in enumerate(shape):
        places.append(len(spread))
        spread += [extent, factors[d]] if d in factors else [extent]

    def element(*at: Extent) -> Scalar:
        return x[[tables[d][at[p]] if d in tables else at[p] for d, p in enumerate(places)]]

    whole = [extent * (factors.get(d) or 1) for d, extent in enumerate(shape)]
    return reshape(compute(spread, element), whole)


def _given(x: Any) -> Tensor | None:
    """Before opset 13, an empty tensor stands for an input that is left out."""
    if isinstance(x, list):
        return constant(x, FLOAT32)
    return None if x is None or 0 in x.shape else x


def _by_scales(x: Tensor, numbers: Sequence[int], scales: Sequence[Scalar]) -> list[_ResizedAxis]:
    axes = []
    for d, scale in zip(numbers, scales, strict=True):
        require(as_condition((scale > 0) & (scale < 2.0**31)), "needs positive scales")
        axes.append(axis := _ResizedAxis(d, x.shape[d], 0, scale))
        if axis.whole_factor:
            axis.count = axis.extent * axis.whole_factor
        else:
            axis.count = as_size((_real(axis.extent) * scale).call("floor"))
    return axes


def _by_sizes(
    x: Tensor, numbers: Sequence[int], sizes: Sequence[Extent], policy: str
) -> list[_ResizedAxis]:
    axes = []
    for d, count in zip(numbers, sizes, strict=True):
        factor = poly_of(count).exact_quotient(poly_of(x.shape[d]))
        whole = 1 if count == x.shape[d] else factor and factor.constant
        scale = _real(whole) if whole else _real(count) / _real(x.shape[d])
        axes.append(_ResizedAxis(d, x.shape[d], count, scale))
    choices = {"stretch": None, "not_larger": Scalar.min, "not_smaller": Scalar.max}
    if not (pick := option("keep_aspect_ratio_policy", policy, choices)):
        return axes
    scale = reduce(pick, [axis.scale for axis in axes])
    return [replace(a, count=as_size(scale * _real(a.extent) + 0.5), scale=scale) for a in axes]


def _is_unchanged(axis: _ResizedAxis, mode: str) -> bool:
    ends = [end.number if isinstance(end, Constant) else None for end in axis.region]
    return axis.whole_factor == 1 and (mode != "tf_crop_and_resize" or ends == [0, 1])


@rule("Resize", "Upsample")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Any = None,
    sizes: Tensor | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str | None = None,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    node: Node,
) -> Tensor:
    one_of("mode", mode, "nearest", "linear", "bilinear", "cubic")
    roi, scales = (None, scales or roi) if node.opset < 11 else (roi, scales)
    roi, scales, sizes, mapping = *map(_given, (roi, scales, sizes)), coordinate_transformation_mode
    numbers = [x.axis(d) for d in axes or range(x.rank)]
    given = scales.scalars() if scales else sizes_of(sizes or [])
    if (scales and sizes) or len(given) != len(numbers):
        raise Error(f"needs either scales or sizes, one for each of {len(numbers)} axes")
    if scales:
        resized = _by_scales(x, numbers, scales.scalars())
    else:
        resized = _by_sizes(x, numbers, sizes_of(sizes or []), keep_aspect_ratio_policy)
    require_extents([axis.count for axis in resized])
    if mapping == "tf_crop_and_resize":
        ends = cast(roi or constant([0.0] * len(numbers) + [1.0] * len(numbers)), FLOAT32).scalars()
        for i, axis in enumerate(resized):
            axis.region = ends[i :: len(numbers)]
    resized = [axis for axis in resized if not _is_unchanged(axis, mapping)]
    if mode == "nearest":
        y = _nearest(x, resized, mapping, nearest_mode)
    else:
        y, kernel = x, cubic(cubic_coeff_a) if mode == "cubic" else LINEAR
        for axis in sorted(resized, key=lambda axis: -axis.number):
            source, shrink = (
                partial(axis.source, mode=mapping),
                axis.scale.min(1) if antialias else None,
            )
            y = resample(y, axis.number, axis.count, source, kernel, shrink, bool(exclude_outside))
        y = elementwise(lambda value: _narrowed(value, x), y)
    return _extrapolated(y, resized, extrapolation_value) if mapping == "tf_crop_and_resize" else y


def _narrowed(value: Scalar, x: Tensor) -> Scalar:
    if is_float(x.dtype) or value.dtype != FLOAT64:
        return value.cast(x.dtype)
    return value.call("round").clip(*limits(x.dtype)).cast(x.dtype)


def _extrapolated(y: Tensor, axes: Sequence[_ResizedAxis], filler: float) -> Tensor:
    def element(*at: Extent) -> Scalar:
        value = y[at]
        for axis in axes:
            source = axis.source(at[axis.number], "tf_crop_and_resize")
            value = where((source < 0) | (source > _real(axis.extent - 1)), filler, value)
        return value

    return compute(y.shape, element)
