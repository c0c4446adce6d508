"""Normalizations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..arrays.checks import require_fit
from ..arrays.dtypes import wide
from ..arrays.nests import compute, elementwise
from ..arrays.scalars import Scalar
from ..arrays.sizes import Extent
from ..arrays.tensors import Tensor
from .reductions import Reduction


def standardized(
    x: Tensor, mean: Tensor | None, factor: Tensor, scale: Tensor | None, bias: Tensor | None
) -> Tensor:
    """(x - mean) * factor * scale + bias."""
    for each in filter(None, (scale, bias)):
        require_fit(each.shape, x.shape)

    def element(*at: Extent) -> Scalar:
        def read(operand: Tensor) -> Scalar:
            return operand.spread(at, x.shape).cast(wide(x.dtype))

        value = (read(x) - read(mean) if mean else read(x)) * read(factor)
        value = value * read(scale) if scale else value
        return (value + read(bias) if bias else value).cast(x.dtype)

    return compute(x.shape, element)


def normalize(
    x: Tensor,
    axes: Sequence[int],
    epsilon: Scalar | float,
    scale: Tensor | None,
    bias: Tensor | None,
    centered: bool = True,
) -> tuple[Tensor, Any, Tensor]:
    """The normalized tensor, the mean if it is centered, and the inverse standard deviation."""
    over = Reduction(x.shape, axes)
    mean = over.mean(x) if centered else None
    inverse = elementwise(lambda v: 1 / (v + epsilon).call("sqrt"), over.mean_square(x, mean))
    return standardized(x, mean, inverse, scale, bias), mean, inverse
