"""The attributes that place the windows of a convolution or a pooling."""

from __future__ import annotations

from collections.abc import Sequence

from ....core.diagnostics import Error
from ...arrays.checks import require
from ...arrays.sizes import Extent, ceil_div, maximum, minimum
from ...arrays.tensors import Shape
from ...ops.windows import Slide, Windows
from ..table import one_of


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> Sequence[int]:
    """The least value is also the default."""
    values = values or [least] * count
    if len(values) != count or min(values, default=least) < least:
        raise Error(f"has {name} = {list(values)}, but needs {count} values of at least {least}")
    return values


def halve_padding(slide: Slide, total: Extent, auto_pad: str) -> None:
    total = maximum(total, 0)
    slide.low = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    slide.high = total - slide.low


def slides_of(
    extents: Shape,
    kernel: Shape,
    auto_pad: str = "",
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
) -> list[Slide]:
    one_of("auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    rank = len(extents)
    require(len(kernel) == rank, "has a kernel of {} axes for {}", len(kernel), rank)
    for size in kernel:
        require(size > 0, "has a kernel of size {}", size)
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", pads if auto_pad in ("", "NOTSET") else None, 2 * rank, 0)
    return list(map(Slide, extents, kernel, strides, dilations, pads[:rank], pads[rank:]))


def windows_of(
    extents: Shape,
    kernel_shape: Shape,
    auto_pad: str = "",
    ceil_mode: int = 0,
    **geometry: Sequence[int],
) -> Windows:
    slides = slides_of(extents, kernel_shape, auto_pad, **geometry)
    for slide in slides:
        if auto_pad.startswith("SAME"):
            slide.count = ceil_div(slide.extent, slide.stride)
            reach = (slide.count - 1) * slide.stride + slide.span
            halve_padding(slide, reach - slide.extent, auto_pad)
            continue
        slide.count = slide.fitting(slide.stride - 1 if ceil_mode else 0)
        if ceil_mode:  # No window starts in the padding at the end.
            slide.count = minimum(slide.count, ceil_div(slide.low + slide.extent, slide.stride))
        padded = slide.low + slide.extent + slide.high
        require(slide.count > 0, "has a window of {} on a padded size of {}", slide.span, padded)
    return Windows(slides, overhangs=bool(ceil_mode))
