"""ONNX's Attention, and those of ONNX Runtime that take a padding mask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from ....core.diagnostics import Error
from ...arrays.checks import require, unify, unify_shapes
from ...arrays.dtypes import FLOAT32, FLOAT64, INT64
from ...arrays.nests import cast, compute, elementwise
from ...arrays.scalars import Constant, Scalar, where
from ...arrays.sizes import Extent, as_scalar, choose, equal, maximum
from ...arrays.tensors import Tensor, size_of
from ...arrays.views import concat, narrow, pad, replaced, reshape, select, split, unsqueeze, update
from ...ops.attention import Attention, as_heads, joined_heads
from ...ops.products import Factor, multiply
from ..halves import as_stored
from ..table import MICROSOFT, Node, one_of, option, refuse, rule
from .fused_quantized import matmul_integer_to_float

_LOWEST = float(np.finfo(np.float32).min)
_UNSHARED = {"do_rotary": 0, "past_present_share_buffer": 0}


def _grown(past: Tensor | None, new: Tensor, axis: int = 2) -> Tensor:
    """The cache with the new rows. A cache of halves stays narrow."""
    if past is None:
        return as_stored(new)
    return concat([past := as_stored(past), cast(new, past.dtype)], axis)


@rule("Attention")
def standard_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    node: Node,
) -> list[Any]:
    dtype, is_joined = q.dtype, q.rank == 3
    if is_joined:
        if min(q_num_heads, kv_num_heads) < 1:
            raise Error("needs q_num_heads and kv_num_heads for inputs of rank 3")
        q, k, v = map(as_heads, (q, as_stored(k), as_stored(v)), (q_num_heads, *[kv_num_heads] * 2))
    if bool(past_key) != bool(past_value) or (past_key and lengths):
        raise Error("takes both past_key and past_value, or else nonpad_kv_seqlen")
    k, v, offset = _grown(past_key, k), _grown(past_value, v), past_key.shape[2] if past_key else 0
    if lengths:
        offset = elementwise(lambda count: count - as_scalar(q.shape[2]), lengths)
    q = cast(q, FLOAT64) if softmax_precision == TensorProto.DOUBLE else q
    plain, total = Attention(q, k, v, scale, max(softcap, 0.0)), k.shape[2]
    # Since opset 24, the keys past the end of a short mask are hidden.
    seen = mask.shape[-1] if mask and mask.rank and node.opset > 23 else total
    require(seen <= total, "has a mask for {} of {} keys", seen, total)
    masked = replace(
        plain,
        k=narrow(k, 2, 0, seen),
        v=narrow(v, 2, 0, seen),
        masks=[as_stored(mask)] if mask else [],
        lengths=lengths,
        offset=offset,
        before=left_window_size if left_window_size >= 0 else None,
        after=0 if is_causal else right_window_size if right_window_size >= 0 else None,
    )

    def for_all_keys(x: Tensor, filler: float) -> Tensor:
        return pad(x, [0] * 4, [0, 0, 0, total - seen], Constant(filler, x.dtype))

    stages = {
        0: replace(plain, softcap=0.0).scores,
        1: plain.scores,
        2: lambda: for_all_keys(masked.scores(), -math.inf),
        3: lambda: for_all_keys(masked.weights(), 0),
    }
    stage = option("qk_matmul_output_mode", qk_matmul_output_mode, stages)
    (y,) = masked.results()
    shown = cast(stage(), dtype) if node.wants(3) else None
    return [cast(joined_heads(y) if is_joined else y, dtype), k, v, shown]


def _padding(mask: Tensor, batch: Extent, total: Extent, hidden: float) -> Tensor:
    """What a padding mask adds to the scores, for each form that it takes."""
    one_of("the rank of its mask", mask.rank, 1, 2, 3)
    mask, penalty = cast(mask, INT64), Constant(hidden, FLOAT32)
    if mask.rank > 1:
        # A mask of width 1 is a placeholder.
        is_unused = mask.rank == 2 and equal(mask.shape[1], 1)
        added = elementwise(lambda flag: where((flag > 0) | is_unused, 0, penalty), mask)
        return unsqueeze(added if mask.rank == 3 else unsqueeze(added, 1), 1)
    # It holds the lengths, which the starts or some tables for other devices may follow.
    count = mask.shape[0]
    has_starts = equal(count, 2 * batch)
    is_known = equal(count, batch) | has_starts | equal(count, 3 * batch + 2)
    require(is_known, "has {} mask indices for a batch of {}", count, batch)
    offset = choose(has_starts, batch, 0)

    def element(n: Extent, _head: Extent, _query: Extent, j: Extent) -> Scalar:
        start = where(has_starts, mask[offset + n], 0)
        return where((as_scalar(j) < mask[n]) & (as_scalar(j) >= start), 0, penalty)

    return compute([batch, 1, 1, total], element)


def _padded_attention(
    heads: Sequence[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    past: Extent,
    with_scores: bool = False,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> list[Any]:
    """The result with its heads joined, and the scores if they are wanted."""
    q, k, v = heads
    (batch, _, length, _), total = q.shape, k.shape[2]
    masks = [as_stored(bias)] if bias else []
    masks += [_padding(mask, batch, total, mask_filter_value)] if mask else []
    whole = Attention(q, k, v, scale or None, masks=masks, offset=past, unseen=math.nan)
    parts = [replace(whole, after=0) if unidirectional else whole]
    if unidirectional and past + length != total:
        # In ONNX Runtime the last query sees all keys, however many there are.
        count = maximum(length - 1, 0)
        parts = [parts[0].of_queries(0, count), whole.of_queries(count, length - count)]
    y = _stacked([joined_heads(part.results()[0]) for part in parts], 1)
    return [y, _stacked([part.scores(_LOWEST) for part in parts], 2) if with_scores else None]


def _stacked(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat(parts, axis) if len(parts) > 1 else parts[0]


def _self_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    node: Node,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    **options: Any,
) -> list[Any]:
    parts = split(projected, qkv_hidden_sizes or [projected.shape[2] // 3] * 3, 2)
    (q, k, v), present = (as_heads(part, num_heads) for part in parts), None
    if past or node.wants(1):
        present = _grown(past, concat([unsqueeze(k, 0), unsqueeze(v, 0)], 0), 3)
        k, v = select(present, 0, 0), select(present, 0, 1)
    y, _ = _padded_attention([q, k, v], mask, bias, past.shape[3] if past else 0, **options)
    return [cast(y, projected.dtype), present]


@rule("Attention", domain=MICROSOFT, fixed=_UNSHARED)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    rotary_embedding_dim: int = 0,
    node: Node,
    **attributes: Any,
) -> list[Any]:
    """`rotary_embedding_dim` means nothing without `do_rotary`."""
    refuse(past_sequence_length=past_length)
    projected = cast(multiply(Factor(x), Factor(weights), bias), x.dtype)
    return _self_attention(projected, mask, past, attention_bias, node, **attributes)


@rule("QAttention", domain=MICROSOFT, fixed=_UNSHARED)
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


def _unpacked_heads(given: list[Tensor], bias: Tensor | None, count: int) -> list[Tensor]:
    """The queries, keys and values of MultiHeadAttention, in whichever form they come."""
    if given[-1].rank == 5:  # [batch, position, head, which, element]
        batch, length, _, _, size = (packed := given.pop()).shape
        unify(packed.shape[3], missing := 3 - len(given), "packs {} tensors, but needs {}")
        shape = [batch, length, count * size]
        given += [reshape(select(packed, 3, i), shape) for i in range(missing)]
    if len(given) != 3:
        raise Error("needs queries, keys and values")
    if bias:
        widths = [x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[3] for x in given]
        pairs = zip(given, split(bias, widths, 0), strict=True)
        # Keys and values that come as heads are those of an earlier step, and have their bias.
        given = [elementwise(Scalar.__add__, x, part) if x.rank == 3 else x for x, part in pairs]
    return [as_heads(x, count) if x.rank == 3 else x for x in given]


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
    node: Node,
    **options: Any,
) -> list[Tensor]:
    refuse(cache_indirection=beams)
    q, k, v = _unpacked_heads([each for each in (q, k, v) if each], bias, num_heads)
    if bool(past_key) != bool(past_value):
        raise Error("takes both past_key and past_value, or neither")
    if past_key and past_value and past_length:
        # The caches have a fixed capacity, of which `past_length` rows are in use.
        past, pairs = size_of(past_length), [(as_stored(past_key), k), (as_stored(past_value), v)]
        for cache, new in pairs:
            unify_shapes(replaced(cache.shape, 2), replaced(new.shape, 2), "a cache")
        presents = [update(cache, [0, 0, past, 0], cast(new, cache.dtype)) for cache, new in pairs]
        used = [narrow(cache, 2, 0, past + k.shape[2]) for cache in presents]
    else:
        past = past_key.shape[2] if past_key else 0
        used = presents = [_grown(past_key, k), _grown(past_value, v)]
    y, scores = _padded_attention([q, *used], mask, attention_bias, past, node.wants(3), **options)
    return [cast(y, q.dtype), *presents, scores and cast(scores, q.dtype)]
