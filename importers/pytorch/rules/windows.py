"""Convolutions and pooling."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...arrays.dtypes import wide
from ...arrays.nests import cast
from ...arrays.tensors import Shape, Tensor
from ...ops.convolution import convolve, convolve_transposed, fold, labels_of
from ...ops.pooling import average_pool, max_pool, max_positions
from ...ops.products import Factor
from ...ops.windows import Slide, Windows, adaptive_windows, flat_position
from .table import Call, rule


def _windows(rank: int, image: Shape, result: Shape, settings: Any, ceil_mode: bool) -> Windows:
    """The settings are the taps, strides, padding and dilations. One number may stand for all."""
    lists = [each if isinstance(each, list | tuple) else [each] for each in settings]
    taps, strides, padding, dilations = (x * rank if len(x) == 1 else x for x in lists)
    columns = image[-rank:], taps, strides or taps, dilations, padding, padding, result[-rank:]
    return Windows(list(map(Slide, *columns)), overhangs=ceil_mode)


@rule("convolution", "_convolution")
def _convolution(call: Call, x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    strides, padding, dilations, is_transposed, _, groups = options[:6]
    labels = ("channel", "filter") if is_transposed else ("filter", "channel")
    wide_side, narrow_side = (call.shape, x.shape) if is_transposed else (x.shape, call.shape)
    settings = w.shape[2:], strides, padding, dilations
    windows = _windows(x.rank - 2, wide_side, narrow_side, settings, False)
    image = Factor(x, labels_of(x, "batch", "channel"), wide(call.dtype))
    weights = Factor(w, labels_of(w, *labels), image.dtype).in_groups(labels[0], groups)
    algorithm = convolve_transposed if is_transposed else convolve
    return cast(algorithm(image, weights, bias, windows), call.dtype)


@rule("col2im")
def _col2im(call: Call, x: Tensor, image: Shape, *settings: Shape) -> Tensor:
    taps, dilations, padding, strides = settings
    slides = list(map(Slide, image, taps, strides, dilations, padding, padding))
    return cast(fold(x, Windows(slides)), call.dtype)


def _with_positions(x: Tensor, windows: Any) -> list[Tensor]:
    greatest, image = max_pool(x, windows), x.shape[-len(windows.counts) :]
    return [greatest, max_positions(x, windows, greatest, lambda _, at: flat_position(at, image))]


def _max_pool(rank: int, call: Call, x: Tensor, *settings: Any) -> list[Tensor]:
    return _with_positions(x, _windows(rank, x.shape, call.shape, settings[:4], settings[4]))


def _average_pool(rank: int, call: Call, x: Tensor, *settings: Any) -> Tensor:
    *geometry, ceil_mode, counts_padding, divisor = settings
    windows = _windows(rank, x.shape, call.shape, (*geometry, 1), ceil_mode)
    return average_pool(x, windows, counts_padding, divisor)


for _rank in (1, 2, 3):
    rule(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    rule(f"avg_pool{_rank}d")(partial(_average_pool, _rank))


@rule("adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d")
def _adaptive_max_pool(call: Call, x: Tensor, sizes: Shape) -> list[Tensor]:
    return _with_positions(x, adaptive_windows(x.shape[-len(sizes) :], sizes))


@rule("adaptive_avg_pool1d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_average_pool(call: Call, x: Tensor, sizes: Shape) -> Tensor:
    return average_pool(x, adaptive_windows(x.shape[-len(sizes) :], sizes))
