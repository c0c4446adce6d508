"""Convolutions, forward and transposed, in any layout.

Dimensions are labelled "batch", "channel" (of the input), "filter" (a channel of the result), and
by number for those of the image. The caller splits "group" off the weights, with `in_groups`.
Half types are summed in f32, and the caller rounds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from ..arrays.checks import unify
from ..arrays.control import either
from ..arrays.dtypes import is_float, wide
from ..arrays.nests import Indices, summed
from ..arrays.scalars import Constant, Scalar, where
from ..arrays.sizes import Condition, Extent, ceil_div, maximum, product
from ..arrays.tensors import Shape, Tensor, zeros
from ..arrays.views import concat, extract, pad, reshape
from .products import Factor, Labels, start_from
from .reductions import Reduction
from .windows import Slide, Windows

_ByLabel = dict[Any, Extent]


def labels_of(x: Tensor, first: str, second: str) -> list[Any]:
    """The labels of a tensor whose image comes last, as in ONNX and PyTorch."""
    return [first, second, *range(x.rank - 2)]


class _Convolution:
    """What the forward and the transposed form share: the groups, the bias and the layout."""

    def __init__(self, x: Factor, w: Factor, bias: Tensor | None, labels: Labels | None):
        self.labels = labels or ["filter" if each == "channel" else each for each in x.labels]
        self.groups, depth = w.extents.get("group", 1), w.extents["channel"]
        unify(x.extents["channel"], self.groups * depth, "has {} channels, but weights for {}")
        self.is_depthwise = self.groups != 1 and depth == w.extents["filter"] == 1
        w = w.regrouped("channel").regrouped("filter") if self.is_depthwise else w
        self.x, self.w, self.bias = x, w, bias
        self.space = [list(x.labels).index(d) for d in range(x.tensor.rank - 2)]
        self.batch = x.extents["batch"]
        self.filters = {k: w.extents[k] for k in ("group", "filter") if k in w.extents}

    def grouped(self, image: Tensor) -> Factor:
        x = replace(self.x, tensor=image)
        if self.is_depthwise:
            return x.regrouped("channel", group=self.groups)
        return x.in_groups("channel", self.groups)

    def arranged(self, batch: Any, filters: Any, image: Sequence[Any]) -> list[Any]:
        """Puts an entry for each dimension of the result in their order."""
        entries: dict[Any, Any] = {"batch": batch, "filter": filters} | dict(enumerate(image))
        return [entries[label] for label in self.labels]

    def shape(self, image: Shape) -> list[Extent]:
        return self.arranged(self.batch, product(self.filters.values()), image)

    def loops(self, image: Sequence[_ByLabel]) -> _ByLabel:
        """The extents of the result, with each dimension of its image split as in `image`."""
        parts = self.arranged({"batch": self.batch}, self.filters, image)
        return {label: extent for part in parts for label, extent in part.items()}

    def sums(self, loops: _ByLabel, taps: Shape, term: Callable[[_ByLabel, Shape], Any]) -> Tensor:
        """`term` takes the indices of a result and of a channel by label, and those of a tap."""
        reduced = self.w.extents | dict(enumerate(taps))
        reduced = {label: extent for label, extent in reduced.items() if label not in self.filters}

        def labelled(at: Indices, position: Indices) -> Scalar:
            inner = dict(zip(reduced, position, strict=True))
            index = inner | dict(zip(loops, at, strict=True))
            return term(index, [inner[d] for d in range(len(taps))])

        bias = self.bias and reshape(self.bias, [self.filters.get(label, 1) for label in loops])
        start = start_from(bias, list(loops.values()), self.x.dtype)
        has_phases = len(loops) > 1 + len(self.filters) + len(taps)
        return summed(start, list(reduced.values()), labelled, may_be_named=not has_phases)

    def term(self, image: Factor, index: _ByLabel, place: Shape, tap: Shape) -> Scalar:
        return image[index | dict(enumerate(place))] * self.w[index | dict(enumerate(tap))]

    def whole(self, extents: Shape, taps: Shape, term: Callable[..., Scalar]) -> Tensor:
        """The result, with one loop for each dimension of its image."""
        loops = self.loops([{d: extent} for d, extent in enumerate(extents)])
        return reshape(self.sums(loops, taps, term), self.shape(extents))


def convolve(
    x: Factor, w: Factor, bias: Tensor | None, windows: Windows, labels: Labels | None = None
) -> Tensor:
    """`labels` are those of the result, which by default has the layout of `x`."""
    parts = _Convolution(x, w, bias, labels)
    filler = x.zero.item() if x.zero else Constant(0, x.tensor.dtype)
    image = parts.grouped(windows.padded(x.tensor, filler, parts.space))

    def term(index: _ByLabel, tap: Shape) -> Scalar:
        place = windows.source([index[d] for d in range(len(tap))], tap)
        return parts.term(image, index, place, tap)

    return parts.whole(windows.counts, windows.kernel, term)


class _Phases(NamedTuple):
    """Neighbouring phases of a transposed convolution that have equally many taps.

    Position q * stride + phase of the uncropped result sums x[q - shift - t * apart] times
    w[first + t * step + p] over t, where p numbers the phase among these.
    """

    number: Extent
    taps: Extent
    first: Extent
    step: Extent
    shift: Extent = 0
    apart: Extent = 1


def _phases(slide: Slide) -> list[_Phases]:
    taps, stride, dilation = slide.taps, cast(int, slide.stride), cast(int, slide.dilation)
    if dilation == 1:
        fewer, rest = taps // stride, taps % stride
        both = _Phases(rest, fewer + 1, 0, stride), _Phases(stride - rest, fewer, rest, stride)
        return [each for each in both if each.number != 0]
    common = math.gcd(stride, dilation)
    step, found = stride // common, [_Phases(1, 0, 0, 1)] * stride
    for first in range(step):
        shift, phase = divmod(first * dilation, stride)
        count = maximum(ceil_div(taps - first, step), 0)
        found[phase] = _Phases(1, count, first, step, shift, dilation // common)
    return found


def convolve_transposed(
    x: Factor, w: Factor, bias: Tensor | None, windows: Windows, labels: Labels | None = None
) -> Tensor:
    """`windows` are those of the forward convolution that takes the result to the shape of `x`.

    Each phase of the stride is a convolution with only its own taps, so no weight is a filler.
    """
    parts, slides = _Convolution(x, w, bias, labels), windows.slides
    firsts = [slide.low // slide.stride for slide in slides]
    rows = [ceil_div(s.low + s.extent, s.stride) - q for s, q in zip(slides, firsts, strict=True)]
    lows: list[Extent] = [0] * x.tensor.rank
    highs = list(lows)
    for d, slide, first, count in zip(parts.space, slides, firsts, rows, strict=True):
        lows[d] = maximum((slide.span - 1) // slide.stride - first, 0)
        highs[d] = maximum(first + count - x.tensor.shape[d], 0)

    def of_phases(image: Factor, chosen: Sequence[_Phases]) -> Tensor:
        """The sums for a choice of phases along the first dimensions, and all along the others."""
        numbers = [each.number for each in chosen] + [s.stride for s in slides[len(chosen) :]]
        loops = parts.loops([{d: rows[d], ("phase", d): n} for d, n in enumerate(numbers)])
        if len(chosen) < len(slides):
            pieces = [of_phases(image, [*chosen, each]) for each in _phases(slides[len(chosen)])]
            axis = list(loops).index(("phase", len(chosen)))
            return concat(pieces, axis) if len(pieces) > 1 else pieces[0]

        def term(index: _ByLabel, steps: Shape) -> Scalar:
            place, tap = [], []
            for d, (own, t) in enumerate(zip(chosen, steps, strict=True)):
                place.append(
                    index[d] + firsts[d] + lows[parts.space[d]] - own.shift - t * own.apart
                )
                tap.append(own.first + t * own.step + index["phase", d])
            return parts.term(image, index, place, tap)

        return parts.sums(loops, [each.taps for each in chosen], term)

    def by_phases() -> list[Tensor]:
        image = parts.grouped(pad(x.tensor, lows, highs, Constant(0, x.tensor.dtype)))
        covered = [count * slide.stride for count, slide in zip(rows, slides, strict=True)]
        whole = reshape(of_phases(image, []), parts.shape(covered))
        offsets = parts.arranged(0, 0, [slide.low % slide.stride for slide in slides])
        return [extract(whole, offsets, parts.shape([slide.extent for slide in slides]))]

    # The zeros around the image would turn an infinite weight into a NaN.
    is_exact = all(amount == 0 for amount in lows + highs) or _is_finite(w.tensor)
    return either(is_exact, by_phases, lambda: [_tap_by_tap(parts, windows)])[0]


def _is_finite(x: Tensor) -> Condition:
    if not is_float(x.dtype) or x.numbers is not None:
        return x.numbers is None or bool(np.isfinite(x.numbers).all())
    return Reduction(x.shape, range(x.rank)).total(x, lambda value: value - value).item().eq(0)


def _tap_by_tap(parts: _Convolution, windows: Windows) -> Tensor:
    """A transposed convolution as it is defined, which is slow."""
    image = parts.grouped(parts.x.tensor)

    def term(index: _ByLabel, tap: Shape) -> Scalar:
        place, is_hit = windows.covering([index[d] for d in range(len(tap))], tap)
        return where(is_hit, parts.term(image, index, place, tap), 0)

    return parts.whole([slide.extent for slide in windows.slides], windows.kernel, term)


def fold(columns: Tensor, windows: Windows) -> Tensor:
    """Adds each tap of each window to its place in the image, as `col2im` does."""
    leading = [*columns.shape[:-2], columns.shape[-2] // product(windows.kernel)]
    unify(columns.shape[-1], product(windows.counts), "has {} blocks, but the image has {}")
    blocks, rank = reshape(columns, [*leading, *windows.kernel, *windows.counts]), len(leading)

    def term(at: Indices, tap: Indices) -> Scalar:
        window, is_hit = windows.covering(at[rank:], tap)
        return where(is_hit, blocks[*at[:rank], *tap, *window].widen(), 0)

    image = [*leading, *(slide.extent for slide in windows.slides)]
    return summed(zeros(image, wide(columns.dtype)), windows.kernel, term)
