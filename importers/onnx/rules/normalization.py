"""Normalizations."""

from __future__ import annotations

from typing import Any

from ...arrays.checks import unify
from ...arrays.dtypes import wide
from ...arrays.nests import cast, elementwise, summed
from ...arrays.scalars import Constant, Scalar, where
from ...arrays.tensors import Tensor, zeros
from ...arrays.views import pad, replaced, reshape
from ...ops.normalization import normalize, standardized
from ...ops.reductions import Reduction
from ..files import dtype_of
from ..table import one_of, rule


def per_channel(vector: Tensor, x: Tensor) -> Tensor:
    """Reshapes a vector so that it broadcasts along axis 1 of `x`."""
    if x.rank > 1:
        unify(vector.shape[0], x.shape[1], "has {} parameters for {} channels")
    return reshape(vector, [*vector.shape, *[1] * (x.rank - 1 - vector.rank)])


@rule("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    y, *statistics = normalize(x, range(x.axis(axis), x.rank), epsilon, scale, bias)
    return [y, *(cast(each, dtype_of(stash_type)) for each in statistics)]


@rule("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    y, _, inverse = normalize(x, range(x.axis(axis), x.rank), epsilon, scale, None, centered=False)
    return [cast(y, scale.dtype), cast(inverse, dtype_of(stash_type))]


@rule("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return normalize(x, range(2, x.rank), epsilon, per_channel(scale, x), per_channel(bias, x))[0]


@rule("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float, stash_type: int = 1
) -> Tensor:
    """Opset 18 has parameters for each group, and later ones for each channel."""
    groups = reshape(x, replaced(x.shape, 1, num_groups, x.shape[1] // num_groups))
    scale, bias = (
        reshape(each, [num_groups, each.shape[0] // num_groups, *[1] * (x.rank - 2)])
        for each in (scale, bias)
    )
    return reshape(normalize(groups, range(2, groups.rank), epsilon, scale, bias)[0], x.shape)


@rule("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Tensor]:
    """Without `spatial`, the parameters just have more dimensions."""
    running, dtype = [], wide(x.dtype)
    if training_mode:
        over = Reduction(x.shape, [0, *range(2, x.rank)])
        center = over.mean(x)
        current = [reshape(each, mean.shape) for each in (center, over.mean_square(x, center))]

        def blend(old: Scalar, new: Scalar) -> Scalar:
            return (old.cast(dtype) * momentum + new * (1 - momentum)).cast(old.dtype)

        running = [elementwise(blend, mean, current[0]), elementwise(blend, variance, current[1])]
        mean, variance = current

    def gain(scale: Scalar, variance: Scalar) -> Scalar:
        return scale.cast(dtype) / (variance.cast(dtype) + epsilon).call("sqrt")

    factor = elementwise(gain, scale, variance)
    mean, factor, bias = (per_channel(each, x) for each in (mean, factor, bias))
    return [standardized(x, mean, factor, None, bias), *running]


@rule("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    one_of("p", p, 1, 2)

    def divided(value: Scalar, total: Scalar) -> Scalar:
        norm = total.call("sqrt") if p == 2 else total
        return where(norm.eq(0), 0, value.widen() / norm).cast(x.dtype)

    totals = Reduction(x.shape, [x.axis(axis)]).total(x, lambda v: abs(v) ** p)
    return elementwise(divided, x, totals)


@rule("LRN")
def local_response(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    lows, highs = (replaced([0] * x.rank, 1, amount) for amount in ((size - 1) // 2, size // 2))
    padded = pad(x, lows, highs, Constant(0, x.dtype))

    def square(at: Any, position: Any) -> Scalar:
        return padded[replaced(at, 1, at[1] + position[0])].widen() ** 2

    squares = summed(zeros(x.shape, wide(x.dtype)), [size], square)

    def divided(value: Scalar, total: Scalar) -> Scalar:
        return (value.widen() / (bias + alpha / size * total) ** beta).cast(x.dtype)

    return elementwise(divided, x, squares)
