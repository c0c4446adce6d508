"""The ops that torch-mlir's conversion gets wrong, as test/sweeps/torch_dialect.py finds them.

abut lowers these itself. They are listed without their `torch.aten.`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes

from ...core.diagnostics import Error
from ..arrays import views
from ..arrays.dtypes import FLOAT32, FLOAT64, INT64, wide
from ..arrays.nests import cast, compute, elementwise
from ..arrays.scalars import Scalar, where
from ..arrays.sizes import Extent, as_scalar, choose
from ..arrays.tensors import Shape, Tensor
from ..ops.attention import Attention
from ..ops.normalization import normalize
from ..ops.products import determinant
from ..ops.reductions import Reduction
from ..pytorch.rules import RULES, Call
from ..pytorch.rules.pointwise import each_element
from ..pytorch.rules.reductions import log_add_exp
from ..pytorch.rules.table import scalar
from .calls import Lowering, literal
from .forms import has_integers, has_mask, has_mixed_dtypes, is_transposed

_AS_IN_GRAPHS = {
    "broadcast": """bitwise_left_shift.Tensor bitwise_right_shift.Tensor __lshift__.Scalar
        __rshift__.Scalar clamp clamp.Tensor copysign.Tensor div.Scalar_mode div.Tensor_mode
        floor_divide floor_divide.Scalar fmax fmin fmod.Scalar fmod.Tensor max.other maximum
        min.other minimum""",
    "first": """bucketize.Tensor cumprod gelu logcumsumexp scatter.src scatter.value scatter_add
        scatter_reduce.two sort""",
    "borrowed": """adaptive_avg_pool1d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d
        argmax argmin kthvalue max.dim min.dim max_pool1d_with_indices max_pool2d_with_indices
        max_pool3d_with_indices topk""",
}


def _log_sigmoid(x: Scalar) -> Scalar:
    return x.min(0) - (-abs(x)).call("exp").call("log1p")


def _lerp(start: Scalar, end: Scalar, weight: Scalar) -> Scalar:
    step = end - start
    return where(abs(weight) < 0.5, start + weight * step, end - step * (1 - weight))


def _elu_slope(slope: Scalar, *others: Scalar) -> Scalar:
    alpha, gain, stretch, is_result, x = others
    below = where(is_result.ne(0), x + alpha * gain, alpha * gain * (x * stretch).call("exp"))
    return slope * where(x > 0, gain, stretch * below)


def _softplus_slope(slope: Scalar, x: Scalar, beta: Scalar, limit: Scalar) -> Scalar:
    growth = (x * beta).call("exp")
    return where(x * beta > limit, slope, slope * growth / (growth + 1))


def _fake_quantize(x: Scalar, scale: Scalar, zero: Scalar, low: Scalar, high: Scalar) -> Scalar:
    steps = (x * (1 / scale)).call("round") + zero
    return (where(steps > low, steps, low).min(high) - zero) * scale


_FORMULAS: dict[str, Callable[..., Scalar]] = {
    "clamp_min": Scalar.max,
    "clamp_min.Tensor": Scalar.max,
    "clamp_max": Scalar.min,
    "clamp_max.Tensor": Scalar.min,
    "hardtanh": lambda x, low, high: x.max(low).min(high),
    "relu6": lambda x: x.max(0).min(6),
    "hardshrink": lambda x, limit: where(abs(x) <= limit, 0, x),
    "softshrink": lambda x, limit: where(abs(x) <= limit, 0, x - where(x < 0, -limit, limit)),
    "threshold": lambda x, limit, value: where(x <= limit, value, x),
    "threshold_backward": lambda slope, x, limit: where(x <= limit, 0, slope),
    "hardtanh_backward": lambda slope, x, low, high: where((x > low) & (x < high), slope, 0),
    "leaky_relu_backward": lambda slope, x, gain, _: where(x > 0, slope, slope * gain),
    "fake_quantize_per_tensor_affine": _fake_quantize,
    "elu_backward": _elu_slope,
    "softplus_backward": _softplus_slope,
    "log_sigmoid": _log_sigmoid,
    "logaddexp": log_add_exp,
    "logaddexp2": lambda x, y: log_add_exp(x * math.log(2), y * math.log(2)) / math.log(2),
    "lerp.Scalar": _lerp,
    "lerp.Tensor": _lerp,
}


def _is_close(call: Call, x: Tensor, y: Tensor, rtol: Any, atol: Any, equal_nan: bool) -> Tensor:
    def holds(a: Scalar, b: Scalar) -> Scalar:
        exact = a.eq(b) | (a.ne(a) & b.ne(b) & equal_nan)
        if rtol == atol == 0:
            return exact
        a, b = (each if each.dtype == FLOAT64 else each.cast(FLOAT32) for each in (a, b))
        allowed = scalar(atol, a.dtype) + abs(b * scalar(rtol, a.dtype))
        return exact | ((abs(a - b) < math.inf) & (abs(a - b) <= allowed))

    return each_element(call, holds, x, y, dtype=call.common_type)


def _gelu_backward(call: Call, slopes: Tensor, x: Tensor, approximate: str) -> Tensor:
    def slope_at(a: Scalar) -> Scalar:
        if approximate != "tanh":
            density = (-0.5 * a * a).call("exp") / math.sqrt(2 * math.pi)
            return 0.5 * (1 + (a * math.sqrt(0.5)).call("erf")) + a * density
        gain, square = math.sqrt(2 / math.pi), 0.044715 * a * a
        gate = (gain * a * (1 + square)).call("tanh")
        return 0.5 * (1 + gate + a * (1 - gate * gate) * gain * (1 + 3 * square))

    return each_element(call, lambda slope, a: slope * slope_at(a), slopes, x)


def _divergence(call: Call, x: Tensor, target: Tensor, reduction: int, is_log: bool) -> Tensor:
    def term(a: Scalar, b: Scalar) -> Scalar:
        a, b = a.widen(), b.widen()
        return b.call("exp") * (b - a) if is_log else where(b.eq(0), 0, b * b.call("log")) - b * a

    terms = elementwise(term, x, target)
    over = Reduction(terms.shape, range(terms.rank))
    if reduction:
        terms = views.reshape(over.mean(terms) if reduction == 1 else over.total(terms), [])
    return cast(terms, call.dtype)


def _prelu(call: Call, x: Tensor, gains: Tensor) -> Tensor:
    gains = views.reshape(gains, [*gains.shape, *[1] * (x.rank - 2)] if x.rank > 1 else [])
    return each_element(call, lambda a, gain: where(a > 0, a, a * gain), x, gains)


def _select_scatter(call: Call, x: Tensor, part: Tensor, dim: int, index: Extent) -> Tensor:
    axis = dim % x.rank
    offsets = views.replaced([0] * x.rank, axis, choose(index < 0, index + x.shape[axis], index))
    return views.update(x, offsets, views.unsqueeze(cast(part, x.dtype), axis))


def _nearest(call: Call, x: Tensor, _: Shape, *factors: Any) -> Tensor:
    """PyTorch takes the floor of a product in `f32`."""

    def source(at: Extent, extent: Extent, count: Extent, factor: Any) -> Scalar:
        step = as_scalar(extent, FLOAT32) / as_scalar(count, FLOAT32)
        step = step if factor is None else (1 / scalar(factor, FLOAT64)).cast(FLOAT32)
        return (as_scalar(at, FLOAT32) * step).cast(INT64).min(as_scalar(extent - 1))

    def element(*at: Extent) -> Scalar:
        return x[*at[:2], *map(source, at[2:], x.shape[2:], call.shape[2:], factors)]

    return compute(call.shape, element)


def _rms_norm(call: Call, x: Tensor, shape: Shape, gain: Tensor | None, epsilon: Any) -> Tensor:
    epsilon = float(ml_dtypes.finfo(wide(x.dtype)).eps) if epsilon is None else epsilon
    axes = range(x.rank - len(shape), x.rank)
    results = normalize(x, axes, scalar(epsilon, wide(x.dtype)), gain, None, centered=False)
    return cast(results[0], call.dtype)


def _instance_norm(call: Call, x: Tensor, *others: Any) -> Tensor:
    gain, bias = (y and views.reshape(y, [*y.shape, *[1] * (x.rank - 2)]) for y in others[:2])
    epsilon = scalar(others[6], wide(x.dtype))
    return cast(normalize(x, range(2, x.rank), epsilon, gain, bias)[0], call.dtype)


def _attention(call: Call, q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Tensor:
    mask, dropout, is_causal, scale, _ = options
    if dropout:
        raise Error("draws random numbers")
    if max(q.rank, k.rank) > 4:
        raise Error("has more than two dimensions of batches")
    shape = [*q.shape[:-1], v.shape[-1]]
    q, k, v = (views.reshape(x, [*[1] * (4 - x.rank), *x.shape]) for x in (q, k, v))
    factor = None if scale is None else scalar(scale, wide(q.dtype))
    own = Attention(q, k, v, factor, masks=[mask] if mask else [], after=0 if is_causal else None)
    return views.reshape(cast(own.results()[0], call.dtype), shape)


def _as_in_graphs(name: str) -> Callable[..., Any]:
    return RULES[f"aten.{name.partition('.')[0]}"]


def _each(formula: Callable[..., Scalar], call: Call, *operands: Any) -> Tensor:
    return each_element(call, formula, *operands)


def _max_pool(*arguments: Any) -> Tensor:
    return _as_in_graphs("max_pool3d_with_indices")(*arguments)[0]


OWN = {
    **{
        name: Lowering(_as_in_graphs(name), shape)
        for shape, names in _AS_IN_GRAPHS.items()
        for name in names.split()
    },
    **{name: Lowering(partial(_each, formula), "broadcast") for name, formula in _FORMULAS.items()},
    **{
        f"{name}.Tensor": Lowering(_as_in_graphs(name), "broadcast", has_mixed_dtypes)
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    },
    "convolution": Lowering(_as_in_graphs("convolution"), applies=is_transposed),
    "gelu_backward": Lowering(_gelu_backward, "broadcast"),
    "grid_sampler": Lowering(_as_in_graphs("grid_sampler_2d"), "first"),
    "instance_norm": Lowering(_instance_norm, "first", lambda op: literal(op.operands[5]) is True),
    "index_put.hacked_twin": Lowering(_as_in_graphs("index_put"), "first", has_mask),
    "isclose": Lowering(_is_close, "broadcast"),
    "kl_div": Lowering(_divergence, "first"),
    "linalg_det": Lowering(lambda call, x: determinant(x), "first"),
    "max_pool3d": Lowering(_max_pool, applies=has_integers),
    "neg": Lowering(_as_in_graphs("neg"), "first", has_integers),
    "prelu": Lowering(_prelu, "first"),
    "rms_norm": Lowering(_rms_norm, "first"),
    "scaled_dot_product_attention": Lowering(_attention, "first"),
    "select_scatter": Lowering(_select_scatter, "first"),
    "upsample_nearest2d": Lowering(_nearest),
}
