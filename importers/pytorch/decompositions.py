"""Ops that are written in terms of others."""

# pyright: reportMissingImports=false
from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch._refs.nn.functional
import torch._refs.special
from torch import Tensor
from torch._decomp import decomposition_table
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes

from ...core.diagnostics import Error
from .nodes import aten, name_of


def _batch_norm(x: Tensor, *others: Any) -> Any:
    *tensors, momentum, epsilon = others
    return aten._native_batch_norm_legit_functional(x, *tensors, False, momentum, epsilon)[:3]


def _trilinear(*args: Any) -> Tensor:
    """Each factor lacks the dimensions in its list, and those in the last list are summed."""
    factors, lists = args[:3], args[3:7]
    if factors[0].dtype in (torch.float16, torch.bfloat16):
        raise Error(f"would round {factors[0].dtype} otherwise than eager mode")
    rank = factors[0].dim() + len(lists[0])
    *of_factors, kept = (
        "".join(chr(97 + d) for d in range(rank) if d not in each) for each in lists
    )
    return torch.einsum(f"{','.join(of_factors)}->{kept}", *factors)


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    taken = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten()[taken].view(x.shape), x)


def _angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.atan2(x.imag, x.real)
    x = x if x.is_floating_point() else x.to(torch.get_default_dtype())
    return torch.where(x < 0, torch.pi, torch.where(x.isnan(), x, 0))


def _self_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` calls in inference."""
    layers = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (
        functional.linear(*each).unflatten(2, (heads, -1)).transpose(1, 2) for each in layers
    )
    scores = q / (width // heads) ** 0.5 @ k.mT
    if mask is not None:
        is_of_keys = mask_type == 1 and mask.dim() == 2
        scores = scores.masked_fill(
            (mask[:, None, None] if is_of_keys else mask).bool(), -torch.inf
        )
    shares = scores.softmax(3)
    mixed = functional.linear((shares @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not needs_weights:
        return mixed, None
    return mixed, shares.mean(1) if averages_weights else shares


def _encoder_layer(x: Tensor, width: int, heads: int, *settings: Any) -> Tensor:
    """What `nn.TransformerEncoderLayer` calls in inference."""
    projections, (uses_gelu, norms_first, epsilon) = settings[:4], settings[4:7]
    first_norm, second_norm, up, down = (settings[i : i + 2] for i in range(7, 15, 2))
    mask, mask_type = (*settings[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        options = {"mask": mask, "needs_weights": False, "mask_type": mask_type}
        return _self_attention(x, x, x, width, heads, *projections, **options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for block, (weight, bias) in (attend, first_norm), (feed_forward, second_norm):
        if norms_first:
            x = x + block(functional.layer_norm(x, [width], weight, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], weight, bias, epsilon)
    return x


def _lstm(*args: Any) -> Any:
    """PyTorch's own would call oneDNN's layer."""
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # pyright: ignore
        return aten.lstm.input.decompose(*args)


def _linspace(start: Any, end: Any, steps: Any, dtype: Any = None, **options: Any) -> Any:
    """Where an integer is cut from a float, only the very same formula gives the same one."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex:
        return torch._refs.linspace(start, end, steps, dtype=dtype, **options)
    if not all(isinstance(each, int | float) for each in (start, end, steps)):
        raise Error("makes integers from bounds that are known only at run time")
    with _disable_current_modes():
        return torch.linspace(start, end, steps, dtype=dtype)


_OWN: dict[Any, Callable[..., Any]] = {
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
    aten._native_multi_head_attention.default: _self_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten._trilinear.default: _trilinear,
    aten.angle.default: _angle,
    **{getattr(aten.linspace, name): _linspace for name in aten.linspace.overloads()},
    aten.lstm.input: _lstm,
    aten.masked_scatter.default: _masked_scatter,
    aten.polar.default: lambda size, angle: torch.complex(size * angle.cos(), size * angle.sin()),
    aten.take.default: lambda x, index: x.flatten()[index.flatten()].view(index.shape),
}
"""Where PyTorch has none, or one that writes, depends on data or differs from eager mode."""

# The ops whose decompositions test/sweeps/torch_ops.py or a test has compared with eager mode.
_SWEPT = """
_batch_norm_with_update_functional _chunk_cat _euclidean_dist _log_softmax_backward_data
_native_batch_norm_legit _native_batch_norm_legit_functional _prelu_kernel _prelu_kernel_backward
_safe_softmax _softmax_backward_data _unsafe_masked_index _unsafe_masked_index_put_accumulate
_weight_norm_interface addcdiv addcmul addr alias_copy aminmax as_strided_copy batch_norm_backward
binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits block_diag celu
channel_shuffle clamp_max clamp_min count_nonzero deg2rad diag_embed diagonal_backward diagonal_copy
dist elu elu_backward expand_copy eye frac gelu_backward glu glu_backward hardsigmoid
hardsigmoid_backward hardswish hardswish_backward hardtanh hardtanh_backward heaviside huber_loss
huber_loss_backward im2col index_add index_copy index_fill isin isinf isnan isneginf isposinf ldexp
leaky_relu leaky_relu_backward lerp linalg_cross linalg_vector_norm linspace log_sigmoid_backward
log_sigmoid_forward logaddexp logaddexp2 logit logspace logsumexp max_pool2d_with_indices_backward
max_unpool2d max_unpool3d mish mse_loss mse_loss_backward nan_to_num nansum narrow_copy
native_batch_norm_backward native_dropout_backward native_group_norm native_layer_norm_backward
nll_loss2d_backward nll_loss2d_forward nll_loss_backward nll_loss_forward norm permute_copy
pixel_shuffle pixel_unshuffle rad2deg reflection_pad2d_backward renorm rot90 rsub select_backward
sgn sigmoid_backward sinc slice_backward smooth_l1_loss smooth_l1_loss_backward soft_margin_loss
soft_margin_loss_backward softplus softplus_backward special_entr special_xlog1py
split_with_sizes_copy squeeze_copy std std_mean t_copy tanh_backward threshold
threshold_backward trace transpose_copy tril tril_indices triu triu_indices unbind_copy
unfold_backward unfold_copy unsqueeze_copy var var_mean vdot view_copy xlogy
"""
_TRUSTED = frozenset(f"aten.{name}" for name in _SWEPT.split())


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    if op in _OWN:
        return _OWN[op]
    if op._can_decompose():
        return op.decompose  # Eager mode itself runs it so.
    return decomposition_table.get(op) if name_of(op) in _TRUSTED else None
