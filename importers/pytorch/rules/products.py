"""Matrix products, the determinant and attention."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ....core.diagnostics import Error
from ...arrays import views
from ...arrays.dtypes import BOOL, wide
from ...arrays.nests import cast, compute, elementwise
from ...arrays.scalars import Scalar, where
from ...arrays.sizes import as_scalar
from ...arrays.tensors import Tensor
from ...ops.products import Factor, contract, determinant, scaled_product
from ...ops.reductions import Reduction
from .table import Call, Number, rule, scalar

_EINSUMS = {"dot": "k,k,", "mv": "mk,k,m", "mm": "mk,kn,mn", "bmm": "bmk,bkn,bmn"}
_ADDED = {"addmv": _EINSUMS["mv"], "addmm": _EINSUMS["mm"], "baddbmm": _EINSUMS["bmm"]}
_ADDED["addbmm"] = "bmk,bkn,mn"


def _sums(einsum: str, x: Tensor, y: Tensor, bias: Tensor | None = None) -> Tensor:
    ours, theirs, kept = einsum.split(",")
    return contract([Factor(x, ours), Factor(y, theirs)], kept, bias)


def _product(einsum: str, call: Call, x: Tensor, y: Tensor) -> Tensor:
    return cast(_sums(einsum, x, y), call.dtype)


def _added_product(
    einsum: str, call: Call, bias: Tensor, x: Tensor, y: Tensor, beta: Number, alpha: Number
) -> Tensor:
    gains = (scalar(gain, wide(call.dtype)) for gain in (alpha, beta))
    return cast(scaled_product(partial(_sums, einsum, x, y), bias, *gains), call.dtype)


for _name, _einsum in _EINSUMS.items():
    rule(_name)(partial(_product, _einsum))
for _name, _einsum in _ADDED.items():
    rule(_name)(partial(_added_product, _einsum))


@rule("_linalg_det")
def _determinant(call: Call, x: Tensor) -> list[Tensor | None]:
    return [determinant(x), None, None]


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: Number | None,
) -> list[Tensor]:
    """Keys and values are read as they lie, also where several heads share them."""
    if dropout:
        raise Error("draws from PyTorch's generator")
    (batch, heads, length, depth), dtype = query.shape, wide(query.dtype)
    grouped = [batch, key.shape[1], heads // key.shape[1], length]
    scores = _sums("bhgqd,bhkd,bhgqk", views.reshape(query, [*grouped, depth]), key)
    scores = views.reshape(scores, shape := [batch, heads, length, key.shape[2]])
    factor = 1 / as_scalar(depth, dtype).call("sqrt") if scale is None else scalar(scale, dtype)

    def masked(*at: Any) -> Scalar:
        score = scores[at] * factor
        if attn_mask is not None:
            score += attn_mask.spread(at, shape).cast(dtype)
        return where(as_scalar(at[3] <= at[2], BOOL), score, -math.inf) if is_causal else score

    over, scores = Reduction(shape, [3]), compute(shape, masked)
    powers = elementwise(lambda a, top: (a - top).call("exp"), scores, peak := over.max(scores))
    total = over.total(powers)
    # A query that may see no key gives zeros.
    shares = elementwise(lambda p, s, top: where(top.eq(-math.inf), 0, p / s), powers, total, peak)
    logs = elementwise(lambda s, top: where(top.eq(-math.inf), 0, top + s.call("log")), total, peak)
    mixed = _sums("bhgqk,bhkd,bhgqd", views.reshape(shares, [*grouped, shape[3]]), value)
    return [views.reshape(cast(mixed, call.dtype), call.shape), views.reshape(logs, shape[:3])]
