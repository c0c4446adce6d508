"""ONNX Runtime's GroupQueryAttention, which also rotates its inputs and updates its caches."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from ....core.diagnostics import Error
from ...arrays.checks import require, unify_shapes
from ...arrays.control import repeat
from ...arrays.dtypes import FLOAT32, INT64
from ...arrays.lifting import as_size
from ...arrays.nests import cast, compute, elementwise
from ...arrays.scalars import Scalar, where
from ...arrays.sizes import Extent, as_scalar, equal, maximum
from ...arrays.tensors import Tensor, size_of, zeros
from ...arrays.views import concat, narrow, replaced, reshape, split, update
from ...ops.attention import Attention, as_heads, joined_heads
from ...ops.indexing import gather
from ...ops.normalization import normalize
from ..halves import as_stored
from ..table import MICROSOFT, Node, option, refuse, rule
from .rotary import rotated

_PLAIN_CACHE = {
    "k_quant_type": "NONE",
    "v_quant_type": "NONE",
    "kv_cache_bit_width": 0,
    "sliding_window_cache": 0,
}


def _written(past: Tensor | None, new: Tensor, starts: Tensor, total: Extent) -> Tensor:
    """Each sequence has its new rows at its own start. The cache grows if it has no room."""
    past = as_stored(past) if past else zeros(replaced(new.shape, 2, 0), new.dtype)
    unify_shapes(replaced(past.shape, 2), replaced(new.shape, 2), "a cache")
    if new.shape[2] == 0:  # The layer reads the cache of another.
        require(total <= past.shape[2], "has {} positions in a cache of {}", total, past.shape[2])
        return past
    room = zeros(replaced(past.shape, 2, maximum(total - past.shape[2], 0)), past.dtype)
    grown, new = concat([past, room], 2), cast(new, past.dtype)

    def write(n: Extent, whole: Tensor) -> list[Tensor]:
        return [update(whole, [n, 0, as_size(starts[n]), 0], narrow(new, 0, n, 1))]

    return repeat(new.shape[0], [grown], write)[0]


@rule("GroupQueryAttention", domain=MICROSOFT, fixed=_PLAIN_CACHE)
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
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    node: Node,
) -> list[Any]:
    refuse(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_lengths)
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if k is None or v is None:
        q, k, v = split(q, [count * (q.shape[2] // sum(counts)) for count in counts], 2)
    q, k, v = (as_heads(x, count) for x, count in zip((q, k, v), counts, strict=True))
    (batch, _, length, _), total, added = q.shape, size_of(total_length), k.shape[2]
    unify_shapes(v.shape[::2], [batch, added], "values")
    require(equal(added, length) | equal(added, 0), "has {} keys for {} queries", added, length)
    require(total >= length, "has a total length of {} for {} queries", total, length)
    lengths = elementwise(lambda last: last.cast(INT64) + 1, reshape(last_positions, [batch]))
    # A first prompt may be padded at its end. Any later step ends at its last position.
    is_first = equal(total, length)
    starts = elementwise(lambda end: where(is_first, 0, end - as_scalar(length)), lengths)
    if q_gain:
        q = normalize(q, [3], q_norm_epsilon or qk_norm_epsilon, q_gain, None, centered=False)[0]
    if k_gain:
        k = normalize(k, [3], k_norm_epsilon or qk_norm_epsilon, k_gain, None, centered=False)[0]

    def position(n: Extent, i: Extent) -> Scalar:
        """A first prompt counts on from the first of the given positions."""
        if positions is None:
            return starts[n] + as_scalar(i)
        return where(is_first, positions[0, 0] + as_scalar(i), positions[n, i])

    if do_rotary:
        if not cosines or not sines:
            raise Error("needs cos_cache and sin_cache for do_rotary")
        places = compute([batch, length], position)
        cos, sin = (gather(as_stored(table), places, wraps=False) for table in (cosines, sines))
        q = rotated(q, cos, sin, rotary_interleaved)
        k = rotated(k, narrow(cos, 1, 0, added), narrow(sin, 1, 0, added), rotary_interleaved)
    keys, values = _written(past_key, k, starts, total), _written(past_value, v, starts, total)
    sinks = sinks or (zeros([num_heads], FLOAT32) if smooth_softmax == 1 else None)
    # ONNX Runtime has another kernel for these cases, which differs on queries that see no key.
    is_general = softcap > 0 or bool(sinks) or node.wants(3) or keys.dtype != FLOAT32
    attention = Attention(
        q,
        keys,
        values,
        scale or None,
        max(softcap, 0.0),
        lengths=lengths,
        offset=starts,
        before=local_window_size - 1 if local_window_size >= 0 else None,
        after=0 if causal else None,
        pins_padding=is_general,
        sinks=sinks,
        unseen=math.nan if is_general and local_window_size else 0.0,
    )
    if bias or node.wants(3):
        masks = [narrow(as_stored(bias), 3, 0, total)] if bias else []
        k, v = narrow(keys, 2, 0, total), narrow(values, 2, 0, total)
        attention = replace(attention, k=k, v=v, masks=masks)
    results = [cast(joined_heads(attention.results()[0]), q.dtype), keys, values]
    if node.wants(3):
        stages = {1: lambda: attention.scores(hidden=0.0), 2: attention.weights}
        results.append(cast(option("qk_output", qk_output, stages)(), q.dtype))
    return results
