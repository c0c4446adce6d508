"""Pooling over windows, or over whole images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...arrays.checks import require_extents, unify_shapes
from ...arrays.nests import cast, elementwise
from ...arrays.sizes import Extent, product
from ...arrays.tensors import Shape, Tensor, sizes_of, zeros
from ...arrays.views import reshape
from ...ops import pooling
from ...ops.indexing import scatter
from ...ops.reductions import Reduction
from ...ops.windows import flat_position
from ..table import Node, rule
from .windows import slides_of, windows_of


@rule("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int = 0, **geometry: Any) -> Tensor:
    """With `ceil_mode`, a window may hang over the padding. PyTorch and ONNX Runtime do not count
    that part. ONNX's own cases do, and are followed for dilated windows, which PyTorch lacks.
    """
    windows = windows_of(x.shape[2:], **geometry)
    counts_all = count_include_pad and any(slide.dilation != 1 for slide in windows.slides)
    divisor = product(windows.kernel) if counts_all else None
    return pooling.average_pool(x, windows, bool(count_include_pad), divisor)


def _root(sums: Tensor, p: int, x: Tensor) -> Tensor:
    return elementwise(lambda total: (total ** (1 / p)).cast(x.dtype), sums)


@rule("LpPool")
def lp_pool(x: Tensor, *, p: int, **geometry: Any) -> Tensor:
    windows = windows_of(x.shape[2:], **geometry)
    return _root(pooling.window_sums(x, windows, lambda v: abs(v) ** p), p, x)


@rule("MaxPool")
def max_pool(x: Tensor, *, storage_order: int = 0, node: Node, **geometry: Any) -> list[Tensor]:
    order = -1 if storage_order else 1

    def number(at: Shape, place: Shape) -> Extent:
        return flat_position([*at[:2], *place[::order]], [*x.shape[:2], *x.shape[2:][::order]])

    greatest = pooling.max_pool(x, windows := windows_of(x.shape[2:], **geometry))
    if not node.wants(1):
        return [greatest]
    return [greatest, pooling.max_positions(x, windows, greatest, number)]


@rule("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    **geometry: Any,
) -> Tensor:
    unify_shapes(indices.shape, x.shape, "indices")
    slides = slides_of(x.shape[2:], kernel_shape, **geometry)
    extents = [(s.extent - 1) * s.stride + s.taps - s.low - s.high for s in slides]
    require_extents(shape := sizes_of(output_shape) if output_shape else [*x.shape[:2], *extents])
    flat = zeros([product(shape)], x.dtype)
    return reshape(scatter(flat, x.shape, lambda at: [indices[at]], x.__getitem__), shape)


@rule("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return cast(Reduction(x.shape, range(2, x.rank)).mean(x), x.dtype)


@rule("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return cast(Reduction(x.shape, range(2, x.rank)).max(x), x.dtype)


@rule("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return _root(Reduction(x.shape, range(2, x.rank)).total(x, lambda v: abs(v) ** p), p, x)
