"""Convolutions, forward and transposed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...arrays.checks import require, unify
from ...arrays.nests import cast, elementwise
from ...arrays.scalars import Scalar
from ...arrays.sizes import equal
from ...arrays.tensors import Tensor, sizes_of
from ...ops.convolution import convolve, convolve_transposed, fold, labels_of
from ...ops.products import Factor
from ...ops.windows import Windows
from ..table import MICROSOFT, rule
from .products import activated
from .windows import halve_padding, per_axis, slides_of, windows_of


def _check_weights(x: Tensor, w: Tensor, group: int, kernel_shape: Sequence[int] | None) -> None:
    require(x.rank == w.rank > 2, "has an input of rank {} and weights of rank {}", x.rank, w.rank)
    divides = group > 0 and equal(w.shape[0] % group, 0)
    require(divides, "cannot make {} groups of {} channels", group, w.shape[0])
    for size, declared in zip(w.shape[2:], kernel_shape or (), strict=False):
        unify(size, declared, "has a kernel of size {}, but declares {}")


def convolved(
    x: Factor,
    w: Factor,
    bias: Tensor | None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Tensor:
    """The sums of a Conv with these attributes, before they are rounded."""
    _check_weights(x.tensor, w.tensor, group, kernel_shape)
    windows = windows_of(x.tensor.shape[2:], w.tensor.shape[2:], **geometry)
    x = replace(x, labels=labels_of(x.tensor, "batch", "channel"))
    w = replace(w, labels=labels_of(w.tensor, "filter", "channel"))
    return convolve(x, w.in_groups("filter", group), bias, windows)


@rule("Conv")
def conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    return cast(convolved(Factor(x), Factor(w), bias, **attributes), x.dtype)


@rule("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    added: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    y = conv(x, w, bias, **attributes)
    y = elementwise(Scalar.__add__, y, added) if added else y
    return activated(y, activation, activation_params) if activation else y


@rule("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Tensor:
    _check_weights(x, w, group, kernel_shape)
    slides = slides_of(x.shape[2:], w.shape[2:], auto_pad, **geometry)
    extras = per_axis("output_padding", output_padding, len(slides), 0)
    for d, (slide, extra) in enumerate(zip(slides, extras, strict=True), -len(slides)):
        slide.count = x.shape[d]
        whole = (slide.count - 1) * slide.stride + slide.span + extra
        slide.extent = whole - slide.low - slide.high
        if output_shape or auto_pad.startswith("SAME"):
            slide.extent = output_shape[d] if output_shape else slide.count * slide.stride
            halve_padding(slide, whole - slide.extent, auto_pad)
        require(slide.extent > 0, "would have size {}", slide.extent)
    image = Factor(x, labels_of(x, "batch", "channel"))
    weights = Factor(w, labels_of(w, "channel", "filter")).in_groups("channel", group)
    return cast(convolve_transposed(image, weights, bias, Windows(slides)), x.dtype)


@rule("Col2Im")
def col2im(x: Tensor, image_shape: Tensor, block_shape: Tensor, **geometry: Any) -> Tensor:
    windows = windows_of(sizes_of(image_shape), sizes_of(block_shape), **geometry)
    return cast(fold(x, windows), x.dtype)
