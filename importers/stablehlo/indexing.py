"""Gather, scatter and sort."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch_mlir._mlir_libs import _stablehlo

from ...dialect.analysis.regions import yielded
from ..arrays import views
from ..arrays.control import either, visit
from ..arrays.dtypes import INT32, INT64
from ..arrays.lifting import as_size
from ..arrays.nests import cast, compute, elementwise
from ..arrays.scalars import Constant, Scalar, where
from ..arrays.sizes import Extent, all_of, as_scalar
from ..arrays.tensors import Index, Shape, Tensor, size_of, sizes_of
from ..ops.indexing import take_along
from ..ops.sorting import sorted_order, top_k
from .elementwise import in_total_order
from .shapes import clamped_starts, signed_index
from .table import Statement, rule

_WIDE_WINDOW = 16
"""Many windows of fewer elements are quicker to scatter one element at a time."""


@dataclass
class _Windows:
    """The windows of `x` that start at `indices`, which a gather reads and a scatter writes.

    The other tensor has `window_dims` for the place in a window, and its other dimensions for the
    place in `indices`.
    """

    x: Tensor
    indices: Tensor
    window_dims: Sequence[int]
    collapsed: Sequence[int]
    batching: Sequence[int]
    batching_of_indices: Sequence[int]
    started: Sequence[int]
    vector_dim: int

    def __post_init__(self) -> None:
        if self.vector_dim == self.indices.rank:
            self.indices = views.unsqueeze(self.indices, self.vector_dim)
        self.batch_shape = views.replaced(self.indices.shape, self.vector_dim)
        self.spanned = [d for d in range(self.x.rank) if d not in (*self.collapsed, *self.batching)]

    def _row(self, batch: Sequence[Extent], component: Extent) -> list[Extent]:
        return [*batch[: self.vector_dim], component, *batch[self.vector_dim :]]

    def starts(self, batch: Sequence[Extent]) -> dict[int, Scalar]:
        return {
            d: signed_index(self.indices[self._row(batch, i)]) for i, d in enumerate(self.started)
        }

    def place(self, at: Sequence[Extent], sizes: Shape) -> tuple[list[Index], Any]:
        """The place in `x` once the window is moved inside, and whether it was inside."""
        batch = [index for d, index in enumerate(at) if d not in self.window_dims]
        place: dict[int, Any] = dict.fromkeys(range(self.x.rank), 0)
        place.update(zip(self.spanned, (at[d] for d in self.window_dims), strict=True))
        for d, of_indices in zip(self.batching, self.batching_of_indices, strict=True):
            place[d] = self._row(batch, 0)[of_indices]
        are_inside = []
        for d, start in self.starts(batch).items():
            moved = start.min(as_scalar(self.x.shape[d] - sizes[d])).max(0)
            place[d] = moved + as_scalar(place[d])
            are_inside.append(moved.eq(start))
        return list(place.values()), all_of(are_inside)


@rule("gather", "dynamic_gather")
def _gather(op: Statement, x: Tensor, indices: Tensor, given: Tensor | None = None) -> Tensor:
    numbers = _stablehlo.GatherDimensionNumbers(op.attribute("dimension_numbers"))
    sizes = op.integers("slice_sizes") if given is None else sizes_of(given)
    windows = _Windows(
        x,
        indices,
        numbers.offset_dims,
        numbers.collapsed_slice_dims,
        numbers.operand_batching_dims,
        numbers.start_indices_batching_dims,
        numbers.start_index_map,
        numbers.index_vector_dim,
    )
    inner, outer = (sizes[d] for d in windows.spanned), iter(windows.batch_shape)
    shape = [next(inner if d in windows.window_dims else outer) for d in range(len(op.shape))]
    if not windows.batch_shape:
        # This is how JAX slices a dynamic extent.
        starts = dict.fromkeys(range(x.rank), Constant(0, INT64)) | windows.starts([])
        part = views.extract(x, clamped_starts(x, list(starts.values()), sizes), sizes)
        return views.reshape(part, shape)
    return compute(shape, lambda *at: x[windows.place(at, sizes)[0]])


@rule("scatter")
def _scatter(op: Statement, *operands: Tensor) -> list[Tensor]:
    """As in XLA, a window that is partly outside is left out whole."""
    count = len(operands) // 2
    targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    numbers = _stablehlo.ScatterDimensionNumbers(op.attribute("scatter_dimension_numbers"))
    windows = _Windows(
        targets[0],
        indices,
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.input_batching_dims,
        numbers.scatter_indices_batching_dims,
        numbers.scattered_dims_to_operand_dims,
        numbers.index_vector_dim,
    )
    spans = dict(zip(windows.spanned, windows.window_dims, strict=True))
    sizes = [updates[0].shape[spans[d]] if d in spans else 1 for d in range(targets[0].rank)]

    if 0 in targets[0].shape:
        return list(targets)
    is_wide = any(not isinstance(n, int) for n in sizes) or math.prod(sizes) >= _WIDE_WINDOW
    if count == 1 and (is_wide or (windows.window_dims and not windows.batch_shape)):
        return _scatter_windows(op, windows, updates[0], sizes)

    def step(at: Any, *sofar: Tensor) -> list[Tensor]:
        place, is_inside = windows.place(at, sizes)
        olds = [each[place] for each in sofar]
        news = op.on_scalars(op.op.regions[0], *olds, *(each[at] for each in updates))
        entries = zip(sofar, news, olds, strict=True)
        return [views.store(x, place, where(is_inside, new, old)) for x, new, old in entries]

    return visit(updates[0].shape, targets, step)


def _scatter_windows(
    op: Statement, windows: _Windows, updates: Tensor, sizes: Shape
) -> list[Tensor]:
    """Inserts each window as one slice."""
    region, dims = op.op.regions[0], range(updates.rank)
    replaces = yielded(region.block) == [region.block.args[1]]
    extents = [updates.shape[d] if d in windows.window_dims else 1 for d in dims]

    def combine(old: Scalar, new: Scalar) -> Scalar:
        return op.on_scalars(region, old, new)[0]

    def step(batch: Any, whole: Tensor) -> list[Tensor]:
        positions = iter(batch)
        first = [0 if d in windows.window_dims else next(positions) for d in dims]
        place, is_inside = windows.place(first, sizes)
        corner = [as_size(at) if isinstance(at, Scalar) else at for at in place]

        def written() -> list[Tensor]:
            part = views.reshape(views.extract(updates, first, extents), sizes)
            if not replaces:
                part = elementwise(combine, views.extract(whole, corner, sizes), part)
            return [views.update(whole, corner, part)]

        return either(is_inside, written, lambda: [whole])

    return visit(windows.batch_shape, [windows.x], step)


@rule("sort")
def _sort(op: Statement, *operands: Tensor) -> list[Tensor]:
    def precedes(first: Any, second: Any) -> Scalar:
        pairs = (each[place] for each in operands for place in (first, second))
        return op.on_scalars(op.op.regions[0], *pairs)[0]

    axis = operands[0].axis(op.integer("dimension", -1))
    order = sorted_order(operands[0].shape, axis, precedes, operands[0].shape[axis])
    return [take_along(each, axis, order) for each in operands]


@rule("chlo.top_k")
def top_k_op(op: Statement, x: Tensor, count: Tensor | None = None) -> list[Tensor]:
    k = op.integer("k") if count is None else size_of(count)
    values, order = top_k(
        x, x.rank - 1, k, True, lambda a, b: in_total_order(a) < in_total_order(b)
    )
    return [values, cast(order, INT32)]
