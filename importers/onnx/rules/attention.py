"""The attention ops of ONNX Runtime. ONNX's own come with function bodies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ....core.diagnostics import Error
from ...arrays.checks import require, require_fit, unify, unify_shapes
from ...arrays.control import repeat
from ...arrays.dtypes import FLOAT32, INT64, wide
from ...arrays.lifting import as_size
from ...arrays.nests import Indices, cast, compute, elementwise, summed
from ...arrays.scalars import Scalar, where
from ...arrays.sizes import Extent, as_scalar, choose, equal, maximum
from ...arrays.tensors import Tensor, size_of, zeros
from ...arrays.views import (
    concat,
    expand,
    narrow,
    replaced,
    reshape,
    select,
    split,
    unsqueeze,
    update,
)
from ...ops.indexing import gather
from ...ops.normalization import normalize
from ...ops.products import Factor, multiply
from ...ops.reductions import softmax
from ..table import MICROSOFT, Node, one_of, refuse, rule
from .fused_quantized import matmul_integer_to_float
from .rotary import as_heads, consecutive, joined_heads, rotated

_Adjust = Callable[..., Scalar]
"""Takes a score, and its batch, head, query and key."""


def _attend(
    q: Tensor, k: Tensor, v: Tensor, scale: float, adjust: _Adjust, sinks: Tensor | None = None
) -> Tensor:
    """Several heads of the queries may share one of the keys. A sink is a score without a value."""
    (batch, heads, length, size), (_, shared, total, width) = q.shape, v.shape
    unify_shapes(k.shape, [batch, shared, total, size], "keys")
    unify(v.shape[0], batch, "has values for a batch of {}, but needs {}")
    group, dtype = heads // shared, wide(q.dtype)
    grouped = reshape(q, [batch, shared, group, length, size])
    shape = [batch, shared, group, length, total]

    def dot(at: Indices, element: Indices) -> Scalar:
        return grouped[*at[:4], *element].widen() * k[*at[:2], at[4], *element].widen()

    def score(n: Extent, h: Extent, g: Extent, i: Extent, j: Extent) -> Scalar:
        return adjust(dots[n, h, g, i, j] * factor, n, h * group + g, i, j)

    def mixed(at: Indices, key: Indices) -> Scalar:
        return weights[*at[:4], *key] * v[*at[:2], *key, at[4]].widen()

    dots = summed(zeros(shape, dtype), [size], dot)
    factor = scale or 1 / as_scalar(size, dtype).call("sqrt")
    weights = _softmax(compute(shape, score), sinks and reshape(sinks, [shared, group, 1, 1]))
    y = cast(summed(zeros([*shape[:4], width], dtype), [total], mixed), q.dtype)
    return joined_heads(reshape(y, [batch, heads, length, width]))


def _softmax(scores: Tensor, sinks: Tensor | None) -> Tensor:
    if sinks is None:
        return softmax(scores, [4])
    sinks = expand(cast(sinks, scores.dtype), replaced(scores.shape, 4, 1))
    return narrow(softmax(concat([scores, sinks], 4), [4]), 4, 0, scores.shape[4])


def _is_visible(
    mask: Tensor, batch: Extent, length: Extent, total: Extent
) -> Callable[..., Scalar]:
    """A function of batch, query and key, for each form that a padding mask takes."""
    if mask.rank == 1:
        count = mask.shape[0]
        has_starts = equal(count, 2 * batch)
        message = "has {} mask indices for a batch of {}"
        require(equal(count, batch) | has_starts, message, count, batch)
        offset = choose(has_starts, batch, 0)

        def is_within(n: Extent, i: Extent, j: Extent) -> Scalar:
            start = where(has_starts, mask[offset + n], 0)
            return (as_scalar(j, mask.dtype) < mask[n]) & (as_scalar(j, mask.dtype) >= start)

        return is_within
    one_of("the rank of its mask", mask.rank, 2, 3)
    mask = unsqueeze(mask, 1) if mask.rank == 2 else mask
    require_fit(mask.shape, shape := [batch, length, total])
    return lambda *at: mask.spread(at, shape) > 0


def _masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    past: Extent,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> Tensor:
    batch, _, length, _ = q.shape
    shape = [*q.shape[:3], k.shape[2]]
    is_visible = mask and _is_visible(mask, batch, length, k.shape[2])
    require_fit(bias.shape if bias else (), shape)

    def adjust(score: Scalar, n: Extent, h: Extent, i: Extent, j: Extent) -> Scalar:
        if is_visible:
            score = where(is_visible(n, i, j), score, score + mask_filter_value)
        if bias:
            score += bias.spread([n, h, i, j], shape).widen()
        return where(not unidirectional or j <= past + i, score, float("-inf"))

    return _attend(q, k, v, scale, adjust)


def _self_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    node: Node,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> list[Any]:
    one_of("do_rotary", do_rotary, 0)
    one_of("past_present_share_buffer", past_present_share_buffer, 0)
    parts = split(projected, qkv_hidden_sizes or [projected.shape[2] // 3] * 3, 2)
    (q, k, v), present = (as_heads(part, num_heads) for part in parts), None
    if past or node.wants(1):
        present = concat([unsqueeze(k, 0), unsqueeze(v, 0)], 0)
        present = concat([past, present], 3) if past else present
        k, v = select(present, 0, 0), select(present, 0, 1)
    y = _masked_attention(q, k, v, mask, bias, past.shape[3] if past else 0, **options)
    return [y, present]


@rule("Attention", domain=MICROSOFT)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    node: Node,
    **attributes: Any,
) -> list[Any]:
    projected = cast(multiply(Factor(x), Factor(weights), bias), x.dtype)
    return _self_attention(projected, mask, past, attention_bias, node, **attributes)


@rule("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    node: Node,
    **attributes: Any,
) -> list[Any]:
    parameters = x_scale, weight_scale, x_zero, weight_zero
    projected = matmul_integer_to_float(x, weights, *parameters, bias)
    return _self_attention(projected, mask, past, None, node, **attributes)


@rule("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beams: Tensor | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> list[Tensor]:
    refuse(past_sequence_length=past_length, cache_indirection=beams)
    given = [each for each in (q, k, v) if each]
    if given[-1].rank == 5:  # [batch, position, head, which, element]
        batch, length, _, _, size = (packed := given.pop()).shape
        unify(packed.shape[3], count := 3 - len(given), "packs {} tensors, but needs {}")
        shape = [batch, length, num_heads * size]
        given += [reshape(select(packed, 3, i), shape) for i in range(count)]
    if len(given) != 3:
        raise Error("needs queries, keys and values")
    if bias:
        widths = [x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[3] for x in given]
        pairs = zip(given, split(bias, widths, 0), strict=True)
        # Keys and values that come as heads are those of an earlier step, and have their bias.
        given = [elementwise(Scalar.__add__, x, part) if x.rank == 3 else x for x, part in pairs]
    q, k, v = (as_heads(x, num_heads) if x.rank == 3 else x for x in given)
    if past_key and past_value:
        k, v = concat([past_key, k], 2), concat([past_value, v], 2)
    past = past_key.shape[2] if past_key else 0
    return [_masked_attention(q, k, v, mask, attention_bias, past, **options), k, v]


def _cache(past: Tensor | None, new: Tensor, starts: Tensor, capacity: Extent) -> Tensor:
    """Each sequence of the batch has its new rows at its own start."""
    if past is None:
        past = zeros(replaced(new.shape, 2, 0), new.dtype)
    unify_shapes(replaced(past.shape, 2), replaced(new.shape, 2), "a cache")
    grown = concat([past, zeros(replaced(past.shape, 2, capacity - past.shape[2]), past.dtype)], 2)

    def write(n: Extent, whole: Tensor) -> list[Tensor]:
        return [update(whole, [n, 0, as_size(starts[n]), 0], narrow(new, 0, n, 1))]

    return repeat(new.shape[0], [grown], write)[0]


@rule("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_gain: Tensor | None = None,
    k_gain: Tensor | None = None,
    query_lengths: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_norm_epsilon: float = 1e-6,
) -> list[Tensor]:
    refuse(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_lengths)
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if k is None or v is None:
        q, k, v = split(q, [count * (q.shape[2] // sum(counts)) for count in counts], 2)
    q, k, v = map(as_heads, (q, k, v), counts)
    (batch, _, length, _), total = q.shape, size_of(total_length)
    unify_shapes(k.shape[::2], [batch, length], "keys")
    lasts = reshape(cast(last_positions, INT64), [batch])
    # A first prompt may be padded at its end. Any later step ends at its last position.
    is_first = equal(total, length)
    starts = elementwise(lambda last: where(is_first, 0, last + 1 - as_scalar(length)), lasts)
    if q_gain and k_gain:
        q = normalize(q, [3], qk_norm_epsilon, q_gain, None, centered=False)[0]
        k = normalize(k, [3], qk_norm_epsilon, k_gain, None, centered=False)[0]
    if do_rotary and cosines and sines:
        positions = positions or consecutive(lambda n: starts[n], batch, length)
        angles = gather(cosines, positions), gather(sines, positions)
        q, k = (rotated(x, *angles, rotary_interleaved) for x in (q, k))
    capacity = maximum(past_key.shape[2] if past_key else 0, total)
    keys, values = _cache(past_key, k, starts, capacity), _cache(past_value, v, starts, capacity)
    require(total >= length, "has a total length of {} for {} queries", total, length)
    require_fit(bias.shape if bias else (), shape := [batch, num_heads, length, total])

    def adjust(score: Scalar, n: Extent, h: Extent, i: Extent, j: Extent) -> Scalar:
        score = (score / softcap).call("tanh") * softcap if softcap else score
        score = score + bias.spread([n, h, i, j], shape).widen() if bias else score
        behind = starts[n] + as_scalar(i - j)
        is_visible = (as_scalar(j) <= lasts[n]) & ((behind >= 0) | (not causal))
        if local_window_size >= 0:
            is_visible &= behind < local_window_size
        return where(is_visible, score, float("-inf"))

    sinks = sinks or (zeros([num_heads], FLOAT32) if smooth_softmax == 1 else None)
    k, v = narrow(keys, 2, 0, total), narrow(values, 2, 0, total)
    return [_attend(q, k, v, scale, adjust, sinks), keys, values]
