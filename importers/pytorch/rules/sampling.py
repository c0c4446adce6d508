"""Resizes that interpolate, and sampling at the points of a grid."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ....core.diagnostics import Error
from ...arrays.dtypes import FLOAT64, is_float, wide
from ...arrays.nests import cast
from ...arrays.scalars import Scalar, where
from ...arrays.sizes import Extent, as_scalar, equal, maximum
from ...arrays.tensors import Tensor
from ...ops.sampling import LINEAR, cubic, grid_sample, resample
from .table import Call, Number, rule, scalar


def resize(
    call: Call,
    x: Tensor,
    factors: Sequence[Number | None] | None,
    is_cubic: bool,
    aligns: bool,
    antialias: bool,
) -> Tensor:
    """Resizes to the traced shape, with the coordinates of PyTorch's kernels."""
    if not is_float(x.dtype):
        raise Error(f"would round {x.dtype} otherwise than eager mode")
    kernel, dtype = (cubic(-0.5 if antialias else -0.75) if is_cubic else LINEAR), wide(x.dtype)

    def along(y: Tensor, d: int, count: Extent, factor: Number | None) -> Tensor:
        extent, copies = y.shape[d], antialias or not is_cubic or aligns or factor is None
        if extent == count and copies:
            return y
        step = as_scalar(extent - aligns, dtype) / as_scalar(maximum(count - aligns, 1), dtype)
        if factor is not None and not aligns:
            step = (1 / scalar(factor, FLOAT64)).cast(dtype)
        step = where(equal(extent, count) if copies else False, 1, step)

        def source(i: Extent) -> Scalar:
            if aligns and not antialias:
                return step * as_scalar(i, dtype)
            center = step * (as_scalar(i, dtype) + 0.5) - 0.5
            return center if is_cubic or antialias else center.max(0)

        shrink = (1 / step).min(1) if antialias else None
        return resample(y, d, count, source, kernel, shrink, excludes_outside=antialias)

    for d in reversed(range(2, x.rank)):
        x = along(x, d, call.shape[d], factors[d - 2] if factors else None)
    return cast(x, call.dtype)


def _upsample(name: str, call: Call, x: Tensor, _: Any, aligns: bool, *factors: Any) -> Tensor:
    """One overload takes the factors as a list, and the other one by one."""
    given = factors[0] if len(factors) == 1 and isinstance(factors[0], list | None) else factors
    return resize(call, x, given, "cubic" in name, aligns, name.endswith("_aa"))


for _name in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d"):
    rule(f"upsample_{_name}", is_preferred=True)(partial(_upsample, _name))
for _name in ("bilinear2d_aa", "bicubic2d_aa"):
    rule(f"_upsample_{_name}", is_preferred=True)(partial(_upsample, _name))


@rule("grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(
    call: Call, x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool
) -> Tensor:
    kernel, border = (LINEAR, None, cubic())[mode], ("zeros", "border", "reflection")[padding]
    return grid_sample(x, grid, kernel, border, aligns, pads_first=mode != 2)
