"""Matrix products, the determinant and attention."""

from __future__ import annotations

from functools import partial

from ....core.diagnostics import Error
from ...arrays import views
from ...arrays.dtypes import wide
from ...arrays.nests import cast
from ...arrays.tensors import Tensor
from ...ops.attention import Attention
from ...ops.products import Factor, contract, determinant, scaled_product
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
    if dropout:
        raise Error("draws from PyTorch's generator")
    factor = None if scale is None else scalar(scale, wide(query.dtype))
    masks, after = [attn_mask] if attn_mask else [], 0 if is_causal else None
    y, logs = Attention(query, key, value, factor, masks=masks, after=after).results(with_logs=True)
    return [cast(y, call.dtype), views.reshape(logs, query.shape[:3])]
