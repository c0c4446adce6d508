"""Keeps resizes that interpolate from being traced.

PyTorch's tracing replaces them by a formula that rounds bytes otherwise than its kernel does, and
turns an infinity into a NaN. A custom op is not traced into, so it reaches the graph whole.
"""

# pyright: reportMissingImports=false
from __future__ import annotations

from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx import GraphModule
from torch.nn import functional

from ...importers.pytorch.rules.sampling import resize
from ...importers.pytorch.rules.table import rule

_MODES = ("linear", "bilinear", "trilinear", "bicubic")


def _interpolate(
    image: torch.Tensor,
    size: list[int] | None,
    scale_factor: list[float] | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> torch.Tensor:
    return functional.interpolate(
        image, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    )


_opaque = torch.library.custom_op("abut::interpolate", _interpolate, mutates_args=())
_opaque.register_fake(_interpolate)


@rule("abut.interpolate")
def _lowered(call: Any, x: Any, size: Any, factors: Any, *options: Any) -> Any:
    mode, aligns, recomputes, antialias = options
    factors = None if recomputes else factors
    return resize(call, x, factors, mode == "bicubic", bool(aligns), antialias)


def _is_differentiated(x: torch.Tensor) -> bool:
    """The custom op has no derivative."""
    has_tangent = forward_ad.unpack_dual(x).tangent is not None
    return has_tangent or (x.requires_grad and torch.is_grad_enabled())


def interpolate(
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> torch.Tensor:
    def listed(value: Any) -> Any:
        return value if isinstance(value, list | tuple | None) else [value] * (input.dim() - 2)

    options = (mode, align_corners, recompute_scale_factor, antialias)
    if mode not in _MODES or _is_differentiated(input):
        return functional.interpolate(input, size, scale_factor, *options)
    return _opaque(input, listed(size), listed(scale_factor), *options)


def upsample_bilinear(input: torch.Tensor, size: Any = None, scale_factor: Any = None) -> Any:
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)


def hide_resizing(module: GraphModule) -> None:
    stand_ins: dict[Any, Any] = {
        functional.interpolate: interpolate,
        functional.upsample: interpolate,
        functional.upsample_bilinear: upsample_bilinear,
    }
    for node in module.graph.nodes:
        if node.target in stand_ins:
            node.target = stand_ins[node.target]
            module.recompile()
