"""Where the windows of a convolution or a pooling lie."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..arrays.scalars import Scalar, where
from ..arrays.sizes import (
    Condition,
    Extent,
    all_of,
    ceil_div,
    clamp,
    equal,
    maximum,
    minimum,
    product,
)
from ..arrays.tensors import Shape, Tensor
from ..arrays.views import pad, replaced


@dataclass
class Slide:
    """How a window slides along one dimension of an image."""

    extent: Extent
    taps: Extent
    stride: Extent = 1
    dilation: Extent = 1
    low: Extent = 0
    high: Extent = 0
    count: Extent | None = None
    """The number of windows, if that is not the number that fit in the padded image."""

    @property
    def span(self) -> Extent:
        return (self.taps - 1) * self.dilation + 1

    def fitting(self, overhang: Extent = 0) -> Extent:
        """How many windows fit, if the last may hang over the padding by that much."""
        return (self.low + self.extent + self.high + overhang - self.span) // self.stride + 1


class Windows:
    """The windows over an image. With `overhangs`, the last ones may reach past the padding."""

    def __init__(self, slides: Sequence[Slide], overhangs: bool = False):
        self.slides, self._overhangs = slides, overhangs
        self.counts = [maximum(s.fitting(), 0) if s.count is None else s.count for s in slides]
        self.kernel = [slide.taps for slide in slides]

    def padded(self, x: Tensor, value: Scalar, dimensions: Sequence[int] | None = None) -> Tensor:
        """Pads `x` as far as the windows reach, by default along its last dimensions."""
        lows = highs = (0,) * x.rank
        dimensions = dimensions or range(x.rank - len(self.slides), x.rank)
        for d, slide, count in zip(dimensions, self.slides, self.counts, strict=True):
            high = slide.high
            if self._overhangs:
                needed = (count - 1) * slide.stride + slide.span - slide.low - slide.extent
                high = maximum(high, needed) if isinstance(needed, int) else high + slide.stride - 1
            lows, highs = replaced(lows, d, slide.low), replaced(highs, d, high)
        return pad(x, lows, highs, value)

    def source(self, at: Shape, tap: Shape) -> list[Extent]:
        """The indices of a tap in the padded tensor. The last of `at` number the window."""
        others = len(at) - len(self.slides)
        rows = zip(self.slides, at[others:], tap, strict=True)
        return [*at[:others], *(i * slide.stride + k * slide.dilation for slide, i, k in rows)]

    def place(self, at: Shape, tap: Shape) -> tuple[list[Extent], Condition]:
        """The place of a tap in the image, and whether that is inside it."""
        source = self.source(at[len(at) - len(self.slides) :], tap)
        pairs = [
            (i - slide.low, slide.extent) for i, slide in zip(source, self.slides, strict=True)
        ]
        return [i for i, _ in pairs], all_of((i >= 0) & (i < extent) for i, extent in pairs)

    def reader(self, x: Tensor, filler: Scalar) -> Callable[[Shape, Shape], Scalar]:
        """Gives the element at a tap of a window, which is `filler` outside the image."""
        padded = self.padded(x, filler)
        return lambda at, tap: padded[self.source(at, tap)]

    def taps_in(self, window: Shape, counts_padding: bool) -> Extent:
        """How many taps of a window lie in the image, or in the image and its padding."""
        counts = []
        for slide, i in zip(self.slides, window, strict=True):
            low, high = (slide.low, slide.high) if counts_padding else (0, 0)
            first = i * slide.stride - slide.low
            before = maximum(ceil_div(-low - first, slide.dilation), 0)
            end = minimum(ceil_div(slide.extent + high - first, slide.dilation), slide.taps)
            counts.append(maximum(end - before, 0))
        return product(counts)

    def covering(self, place: Shape, tap: Shape) -> tuple[list[Extent], Condition]:
        """The window whose tap falls on a place of the image, and whether there is one."""
        found, hits = list[Extent](), []
        for slide, count, i, k in zip(self.slides, self.counts, place, tap, strict=True):
            start = i + slide.low - k * slide.dilation
            found.append(clamp(start // slide.stride, 0, count - 1))
            hits.append(equal(found[-1] * slide.stride, start))
        return found, all_of(hits)


class UnevenWindows:
    """A given number of windows that share out an image. Each has the taps of the largest."""

    def __init__(self, extents: Shape, counts: Shape):
        self.counts, self._pairs = counts, list(zip(extents, counts, strict=True))
        self.kernel = [n // k if n % k == 0 else minimum(n // k + 2, n) for n, k in self._pairs]

    def _spans(self, at: Shape) -> list[tuple[Extent, Extent]]:
        entries = zip(at[-len(self.counts) :], self._pairs, strict=True)
        return [(i * n // count, ceil_div((i + 1) * n, count)) for i, (n, count) in entries]

    def place(self, at: Shape, tap: Shape) -> tuple[list[Extent], Condition]:
        pairs = [(start + k, end) for (start, end), k in zip(self._spans(at), tap, strict=True)]
        return [minimum(i, end - 1) for i, end in pairs], all_of(i < end for i, end in pairs)

    def reader(self, x: Tensor, filler: Scalar) -> Callable[[Shape, Shape], Scalar]:
        def read(at: Shape, tap: Shape) -> Scalar:
            place, is_inside = self.place(at, tap)
            return where(is_inside, x[*at[: -len(place)], *place], filler)

        return read

    def taps_in(self, window: Shape, counts_padding: bool) -> Extent:
        return product(end - start for start, end in self._spans(window))


def adaptive_windows(extents: Shape, counts: Shape) -> Windows | UnevenWindows:
    pairs = list(zip(extents, counts, strict=True))
    if any(extent % count != 0 for extent, count in pairs):
        return UnevenWindows(extents, counts)
    return Windows([Slide(n, n // count, n // count, count=count) for n, count in pairs])


def flat_position(place: Shape, extents: Shape) -> Extent:
    """The number of a place in row-major order."""
    position: Extent = 0
    for index, extent in zip(place, extents, strict=True):
        position = position * extent + index
    return position
