"""ONNX Runtime's rotary embedding, and the layout of heads that it shares with attention."""

from __future__ import annotations

from collections.abc import Callable

from ...arrays.checks import require, unify_shapes
from ...arrays.nests import compute, elementwise
from ...arrays.scalars import Scalar
from ...arrays.sizes import Extent, as_scalar
from ...arrays.tensors import Tensor
from ...arrays.views import (
    concat,
    narrow,
    reshape,
    split,
    transpose,
)
from ...ops.indexing import gather
from ..table import MICROSOFT, one_of, rule


def as_heads(x: Tensor, count: Extent) -> Tensor:
    """From [batch, position, hidden] to [batch, head, position, element]."""
    batch, length, hidden = x.shape
    return transpose(reshape(x, [batch, length, count, hidden // count]), [0, 2, 1, 3])


def joined_heads(x: Tensor) -> Tensor:
    batch, count, length, size = x.shape
    return reshape(transpose(x, [0, 2, 1, 3]), [batch, length, count * size])


def rotated(x: Tensor, cosines: Tensor, sines: Tensor, interleaved: int) -> Tensor:
    """`x` is [batch, head, position, element], and the others [batch, position, pair]."""
    half, size = cosines.shape[2], x.shape[3]
    require(2 * half <= size, "rotates {} of {} elements", 2 * half, size)
    turned, *rest = [x] if 2 * half == size else split(x, [2 * half, size - 2 * half], 3)
    axis = 4 if interleaved else 3
    pairs = reshape(turned, [*x.shape[:3], *([half, 2] if interleaved else [2, half])])
    first, second = split(pairs, [1, 1], axis)
    angles = [reshape(t, [t.shape[0], 1, t.shape[1], *first.shape[3:]]) for t in (cosines, sines)]

    def real(a: Scalar, b: Scalar, cosine: Scalar, sine: Scalar) -> Scalar:
        return (a.widen() * cosine.widen() - b.widen() * sine.widen()).cast(x.dtype)

    def imaginary(a: Scalar, b: Scalar, cosine: Scalar, sine: Scalar) -> Scalar:
        return (b.widen() * cosine.widen() + a.widen() * sine.widen()).cast(x.dtype)

    halves = [elementwise(part, first, second, *angles) for part in (real, imaginary)]
    whole = reshape(concat(halves, axis), turned.shape)
    return concat([whole, *rest], 3) if rest else whole


def consecutive(first: Callable[[Extent], Scalar], batch: Extent, length: Extent) -> Tensor:
    return compute([batch, length], lambda n, i: first(n) + as_scalar(i))


@rule("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    one_of("scale", scale, 1.0)
    one_of("is_packed_batching", is_packed_batching, 0)
    half = rotary_embedding_dim // 2 or cosines.shape[1]
    heads = x if x.rank == 4 else as_heads(x, num_heads or x.shape[2] // (2 * half))
    batch, _, length, _ = heads.shape
    if positions.rank < 2:
        start = positions.item()
        positions = consecutive(lambda _: start, batch, length)
    unify_shapes(positions.shape, [batch, length], "positions")
    cosines, sines = (gather(narrow(t, 1, 0, half), positions) for t in (cosines, sines))
    y = rotated(heads, cosines, sines, interleaved)
    return y if x.rank == 4 else joined_heads(y)
