"""Fourier transforms, and the filter bank of a spectrogram."""

from __future__ import annotations

from ...arrays.checks import require, unify
from ...arrays.dtypes import FLOAT64
from ...arrays.nests import cast, compute
from ...arrays.scalars import Scalar, where
from ...arrays.sizes import Extent, as_scalar
from ...arrays.tensors import Tensor, size_of
from ...arrays.views import unsqueeze
from ...ops.fourier import fourier
from ..files import dtype_of
from ..table import rule
from .reductions import for_each_axis


def _parts(x: Tensor) -> Extent:
    parts = x.shape[-1]
    require((parts >= 1) & (parts <= 2), "needs a last size of 1 or 2, but got {}", parts)
    return parts


@rule("DFT")
def dft(
    x: Tensor, size: Tensor | None = None, axis: Tensor | int = -2, *, inverse: int, onesided: int
) -> Tensor:
    _parts(x)

    def along(d: int) -> Tensor:
        extent = x.shape[d]
        length = size_of(size) if size else 2 * (extent - 1) if inverse and onesided else extent
        require(length > 0, "has the length {}", length)
        return cast(fourier(x, d, length, bool(inverse), bool(onesided)), x.dtype)

    return for_each_axis(axis, x.rank, along, x.rank - 1)


@rule("STFT")
def stft(
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    size: Tensor | None = None,
    *,
    onesided: int,
) -> Tensor:
    x = x if x.rank == 3 else unsqueeze(x, 2)
    (batch, extent, _), parts, hop = x.shape, _parts(x), size_of(step)
    length = size_of(size) if size else window.shape[0] if window else extent
    if window:
        length = unify(length, window.shape[0], "has frames of {}, but a window of {}")
    message = "has frames of {} at steps of {}, in a signal of {}"
    require((hop > 0) & (length > 0) & (length <= extent), message, length, hop, extent)

    def sample(n: Extent, frame: Extent, time: Extent, part: Extent) -> Scalar:
        value = x[n, frame * hop + time, part].widen()
        return value * window[time].widen() if window else value

    frames = compute([batch, (extent - length) // hop + 1, length, parts], sample)
    return cast(fourier(frames, 2, length, False, bool(onesided)), x.dtype)


@rule("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor,
    size: Tensor,
    rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int,
) -> Tensor:
    count, length = size_of(bands), size_of(size)
    require((count >= 0) & (length >= 0), "has {} bands of a length of {}", count, length)
    low, high = ((each.item().cast(FLOAT64) / 700).call("log1p") for each in (lowest, highest))

    def edge(i: Extent) -> Scalar:
        mel = low + (high - low) * as_scalar(i, FLOAT64) / as_scalar(count + 2, FLOAT64)
        hertz = 700 * mel.call("expm1")
        return (as_scalar(length + 1, FLOAT64) * hertz / rate.item().cast(FLOAT64)).call("floor")

    edges = compute([count + 2], edge)

    def weight(row: Extent, band: Extent) -> Scalar:
        at, (left, center, right) = as_scalar(row, FLOAT64), (edges[band + i] for i in range(3))
        slope = where(at < center, (at - left) / (center - left), (right - at) / (right - center))
        value = where(at.eq(center), 1, where((at > left) & (at < right), slope, 0))
        return value.cast(dtype_of(output_datatype))

    return compute([length // 2 + 1, count], weight)
