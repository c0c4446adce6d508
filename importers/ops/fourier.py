"""The fast Fourier transform, of any length.

The length is split into a few radices, and each stage is a product with the small matrix of one.
A length that has a large prime factor, or is known only at run time, goes through Bluestein's
convolution of a length that does split.

Between the stages a tensor has four dimensions: those before the transformed one, the real and the
imaginary part, the transformed one, and those after it.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from ..arrays.checks import assume
from ..arrays.dtypes import FLOAT64, DType, wide
from ..arrays.lifting import as_size
from ..arrays.nests import compute
from ..arrays.scalars import Constant, Scalar, where
from ..arrays.sizes import Extent, as_scalar, ceil_div, equal, maximum, minimum, product
from ..arrays.tensors import Shape, Tensor
from ..arrays.views import narrow, pad, reshape
from .products import Factor, contract

_RADIX = 24
"""The size of stage at which one more pass over the data costs less than a larger matrix."""
_MAX_RADIX = 199
"""Up to this prime, its matrix costs less than Bluestein's three transforms."""
_DYNAMIC_STAGES = 4


def _radices(length: int) -> list[int] | None:
    """Splits a length evenly into the radices of its stages, if its prime factors are small."""
    divisors = [d for d in range(2, min(length, _MAX_RADIX) + 1) if length % d == 0]
    if length <= 2 * _RADIX or not divisors:
        return [length] if length <= _MAX_RADIX else None
    ideal = math.log(length) / math.ceil(math.log(length, _RADIX))
    radix = min(divisors, key=lambda d: abs(math.log(d) - ideal))
    rest = _radices(length // radix) if radix < length else []
    return None if rest is None else [radix, *rest]


def _covering_radices(least: Extent) -> list[Extent]:
    """Equal radices whose product is at least `least`."""
    if isinstance(least, int):
        stages = math.ceil(math.log(least, _RADIX))
        return [next(r for r in range(_RADIX + 1) if r**stages >= least)] * stages
    root = as_size(as_scalar(least, FLOAT64).call("sqrt").call("sqrt").call("ceil"))
    return [maximum(root, 1)] * _DYNAMIC_STAGES


def _rotation(turn: Extent, length: Extent, sign: int, part: Extent) -> Scalar:
    """A part of exp(sign * 2 pi i * turn / length)."""
    angle = as_scalar(turn % length, FLOAT64) * (sign * 2 * math.pi) / as_scalar(length, FLOAT64)
    return where(equal(part, 0), angle.call("cos"), angle.call("sin"))


def _times(
    ours: Callable[[Extent], Scalar], theirs: Callable[[Extent], Scalar], part: Extent
) -> Scalar:
    """A part of the product of two complex numbers, each given as a function of the part."""
    signed = theirs(1) * as_scalar(2 * part - 1, theirs(1).dtype)
    return ours(part) * theirs(0) + ours(1 - part) * signed


def _matrix(shape: Shape, sign: int, dtype: DType) -> Tensor:
    """What each part of each sample adds to each part of each frequency."""

    def element(result_part: Extent, k: Extent, part: Extent, j: Extent) -> Scalar:
        value = _rotation(k * j, shape[3], sign, result_part - part)
        return where(result_part < part, -value, value).cast(dtype)

    return compute(shape, element)


def _twiddled(x: Tensor, rest: Extent, inner: Extent, sign: int) -> Tensor:
    """Rotates the results of a stage, whose frequencies then join the inner dimension."""
    outer, _, radix, _ = x.shape
    x, length = reshape(x, [outer, 2, radix, rest, inner]), radix * rest
    table = compute(
        [2, rest, radix], lambda p, t, k: _rotation(t * k, length, sign, p).cast(x.dtype)
    )

    def element(n: Extent, part: Extent, t: Extent, k: Extent, i: Extent) -> Scalar:
        return _times(lambda p: x[n, p, k, t, i], lambda p: table[p, t, k], part)

    return compute([outer, 2, rest, radix, inner], element)


def _in_stages(x: Tensor, radices: Shape, sign: int, rows: Extent, parts: int = 2) -> Tensor:
    """The last stage makes only `rows` of its frequencies, and `parts` of each."""
    (outer, _, _, inner), done = x.shape, 1
    for stage, radix in enumerate(radices, 1):
        rest, is_last = product(radices[stage:]), stage == len(radices)
        x = reshape(x, [outer, x.shape[1], radix, rest * done * inner])
        made = (parts, rows) if is_last else (2, radix)
        matrix = _matrix([*made, *x.shape[1:3]], sign, x.dtype)
        x = contract([Factor(matrix, "qkpj"), Factor(x, "npji")], "nqki")
        if not is_last:
            x, done = _twiddled(x, rest, done * inner, sign), done * radix
    return reshape(x, [outer, parts, rows * done, inner])


def _by_chirps(x: Tensor, sign: int, count: Extent) -> Tensor:
    """Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution between two products."""
    length, dtype = x.shape[2], x.dtype
    x = pad(x, [0] * 4, [0, 2 - x.shape[1], 0, 0], Constant(0, dtype))
    radices = _covering_radices(2 * length - 1)
    whole, last = product(radices), radices[-1]
    assume(whole >= 2 * length - 1)
    chirp = compute([2, length], lambda p, j: _rotation(j * j, 2 * length, sign, p).cast(dtype))

    def mirrored(_: Extent, part: Extent, j: Extent, __: Extent) -> Scalar:
        distance = minimum(j, whole - j)
        value = _rotation(distance * distance, 2 * length, -sign, part) / as_scalar(whole, FLOAT64)
        return where(distance < length, value, 0).cast(dtype)

    def scaled(y: Tensor, size: Extent, gain: Callable[[Extent, Extent], Scalar]) -> Tensor:
        def element(n: Extent, part: Extent, j: Extent, i: Extent) -> Scalar:
            return _times(lambda p: y[n, p, j, i], lambda p: gain(p, j), part)

        return compute([y.shape[0], 2, size, y.shape[3]], element)

    response = _in_stages(compute([1, 2, whole, 1], mirrored), radices, -1, last)
    x = scaled(x, length, lambda *at: chirp[at])
    x = _in_stages(
        pad(x, [0] * 4, [0, 0, whole - length, 0], Constant(0, dtype)), radices, -1, last
    )
    x = _in_stages(scaled(x, whole, lambda p, j: response[0, p, j, 0]), radices, 1, last)
    return scaled(x, count, lambda *at: chirp[at])


def fourier(x: Tensor, axis: int, length: Extent, inverse: bool, onesided: bool) -> Tensor:
    """The transform of `x`, cut or padded to `length`, in the wide type.

    The last dimension holds the real part, and the imaginary one if there is any. With `onesided`
    the signal is real, and its spectrum has only the half that the other mirrors.
    """
    dtype, half, gives_real = wide(x.dtype), length // 2 + 1, inverse and onesided
    count, parts = half if onesided and not inverse else length, 1 if gives_real else 2
    before, after = x.shape[:axis], x.shape[axis + 1 : -1]
    kept = minimum(x.shape[axis], half if gives_real else length)
    x = reshape(narrow(x, axis, 0, kept), [product(before), kept, product(after), x.shape[-1]])

    def sample(n: Extent, part: Extent, j: Extent, i: Extent) -> Scalar:
        value = x[n, j, i, part].widen()
        return where((j > 0) & (2 * j < length), value * 2, value) if gives_real else value

    y = compute([x.shape[0], x.shape[3], kept, x.shape[2]], sample)
    y = pad(y, [0] * 4, [0, 0, length - kept, 0], Constant(0, dtype))
    sign = 1 if inverse else -1
    if isinstance(length, int) and (radices := _radices(length)):
        y = _in_stages(y, radices, sign, ceil_div(count, length // radices[-1]), parts)
    else:
        y = _by_chirps(y, sign, count)

    def result(n: Extent, k: Extent, i: Extent, part: Extent) -> Scalar:
        return y[n, part, k, i] / as_scalar(length if inverse else 1, dtype)

    shape = [x.shape[0], count, x.shape[2], parts]
    return reshape(compute(shape, result), [*before, count, *after, parts])
