"""ONNX Runtime's rotary embedding."""

from __future__ import annotations

from ...arrays.checks import require, unify_shapes
from ...arrays.nests import compute, elementwise
from ...arrays.scalars import Scalar
from ...arrays.sizes import as_scalar
from ...arrays.tensors import Tensor
from ...arrays.views import (
    concat,
    narrow,
    reshape,
    split,
)
from ...ops.attention import as_heads, joined_heads
from ...ops.indexing import gather
from ..table import MICROSOFT, rule


def rotated(x: Tensor, cosines: Tensor, sines: Tensor, interleaved: int) -> Tensor:
    """Rotates `x`, of [batch, head, position, element], by angles of [batch, position, pair]."""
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


@rule("RotaryEmbedding", domain=MICROSOFT, fixed={"scale": 1.0, "is_packed_batching": 0})
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    half = rotary_embedding_dim // 2 or cosines.shape[1]
    heads = x if x.rank == 4 else as_heads(x, num_heads or x.shape[2] // (2 * half))
    batch, _, length, _ = heads.shape
    if positions.rank < 2:
        start = positions.item()
        positions = compute([batch, length], lambda _, i: start + as_scalar(i))
    unify_shapes(positions.shape, [batch, length], "positions")
    cosines, sines = (gather(narrow(t, 1, 0, half), positions) for t in (cosines, sines))
    y = rotated(heads, cosines, sines, interleaved)
    return y if x.rank == 4 else joined_heads(y)
