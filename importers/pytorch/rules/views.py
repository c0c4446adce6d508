"""Ops that make tensors or move their elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ....core.diagnostics import Error
from ...arrays import views
from ...arrays.checks import require
from ...arrays.dtypes import BOOL, FLOAT64, INT64, is_float
from ...arrays.lifting import as_size
from ...arrays.nests import cast, compute
from ...arrays.scalars import where
from ...arrays.sizes import Extent, as_scalar, choose, clamp, equal, maximum, product
from ...arrays.tensors import Shape, Tensor, full, zeros
from ...arrays.views import replaced
from ...ops.padding import pad_from_inside
from ..calls import TracedCall
from ..nodes import expression, memory_order
from .table import Number, axis_of, rule, scalar


@rule("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
@rule("zeros", "zeros_like", "new_zeros", "zero", "prims.empty_strided", "prims.empty_permuted")
def _zeros(call: TracedCall, *_: Any, dtype: Any = None) -> Tensor:
    return zeros(call.shape, call.dtype)


@rule("ones", "ones_like", "new_ones")
def _ones(call: TracedCall, *_: Any, dtype: Any) -> Tensor:
    return full(call.shape, scalar(1, call.dtype))


@rule("full", "full_like", "new_full", "scalar_tensor", "fill", "prims.fill")
def _full(call: TracedCall, *operands: Any, dtype: Any = None) -> Tensor:
    return full(call.shape, scalar(operands[-1], call.dtype))


@rule("arange")
def _arange(call: TracedCall, *bounds: Number, dtype: Any) -> Tensor:
    start, _, step = (*((0, *bounds) if len(bounds) == 1 else bounds), 1)[:3]
    return _iota(call, None, start, step, dtype)


@rule("prims.iota")
def _iota(call: TracedCall, length: Any, start: Number, step: Number, dtype: Any) -> Tensor:
    exact = FLOAT64 if is_float(call.dtype) else INT64
    first, apart = scalar(start, exact), scalar(step, exact)
    return compute(call.shape, lambda i: (first + as_scalar(i, exact) * apart).cast(call.dtype))


@rule("alias", "detach", "clone", "lift_fresh", "lift_fresh_copy", "prims.view_of", "prims.clone")
def _same(call: TracedCall, x: Tensor) -> Tensor:
    return x


@rule("copy")
def _copy(call: TracedCall, _: Tensor, source: Tensor) -> Tensor:
    extra = max(source.rank - len(call.shape), 0)
    return views.expand(cast(views.reshape(source, source.shape[extra:]), call.dtype), call.shape)


@rule("view", "_unsafe_view", "squeeze", "unsqueeze")
@rule("prims.reshape", "prims.collapse_view", "prims.split_dim", "prims.squeeze")
def _reshape(call: TracedCall, x: Tensor, *_: Any) -> Tensor:
    dtype = call.dtype
    if x.dtype == dtype:
        return views.reshape(x, call.shape)
    if x.dtype.itemsize != dtype.itemsize or {"b", "c"} & {x.dtype.kind, dtype.kind}:
        raise Error(f"cannot view {x.dtype} as {dtype}")
    return compute(x.shape, lambda *at: x[at].bitcast(dtype))


@rule("permute", "prims.transpose")
def _permute(call: TracedCall, x: Tensor, order: Sequence[int]) -> Tensor:
    return views.transpose(x, [axis_of(x, d) for d in order])


@rule("t", "transpose")
def _transpose(call: TracedCall, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    a, b = axis_of(x, first), axis_of(x, second)
    return views.transpose(x, [{a: b, b: a}.get(d, d) for d in range(x.rank)])


@rule("expand")
def _expand(call: TracedCall, x: Tensor, _: Shape, implicit: bool) -> Tensor:
    return views.expand(x, call.shape)


@rule("prims.broadcast_in_dim")
def _broadcast(call: TracedCall, x: Tensor, shape: Shape, dimensions: Sequence[int]) -> Tensor:
    extents = dict(zip(dimensions, x.shape, strict=True))
    return views.expand(views.reshape(x, [extents.get(d, 1) for d in range(len(shape))]), shape)


@rule("repeat")
def _repeat(call: TracedCall, x: Tensor, counts: Shape) -> Tensor:
    shape = (1,) * (len(counts) - x.rank) + x.shape
    x = views.reshape(x, [n for extent in shape for n in (1, extent)])
    x = views.expand(x, [n for pair in zip(counts, shape, strict=True) for n in pair])
    return views.reshape(x, call.shape)


@rule("flip", "prims.rev")
def _flip(call: TracedCall, x: Tensor, dims: Sequence[int]) -> Tensor:
    return views.flip(x, [axis_of(x, d) for d in dims])


def _from_front(index: Extent, extent: Extent) -> Extent:
    return choose(index < 0, index + extent, index)


def _slice_start(x: Tensor, axis: int, start: Extent | None) -> list[Extent]:
    first = 0 if start is None else clamp(_from_front(start, x.shape[axis]), 0, x.shape[axis])
    return list(replaced([0] * x.rank, axis, first))


@rule("slice")
def _slice(
    call: TracedCall, x: Tensor, dim: int, start: Extent | None, _: Any, step: Extent
) -> Tensor:
    axis = axis_of(x, dim)
    steps = replaced([1] * x.rank, axis, step)
    return views.extract(x, _slice_start(x, axis, start), call.shape, steps)


@rule("slice_scatter")
def _slice_scatter(
    call: TracedCall, x: Tensor, part: Tensor, dim: int, start: Extent | None, _: Any, step: Extent
) -> Tensor:
    axis = axis_of(x, dim)
    steps = replaced([1] * x.rank, axis, step)
    return views.update(x, _slice_start(x, axis, start), cast(part, x.dtype), steps)


@rule("select")
def _select(call: TracedCall, x: Tensor, dim: int, index: Extent) -> Tensor:
    axis = axis_of(x, dim)
    return views.select(x, axis, _from_front(index, x.shape[axis]))


@rule("select_scatter")
def _select_scatter(call: TracedCall, x: Tensor, part: Tensor, dim: int, index: Extent) -> Tensor:
    axis = axis_of(x, dim)
    offsets = replaced([0] * x.rank, axis, _from_front(index, x.shape[axis]))
    return views.update(x, offsets, views.unsqueeze(cast(part, x.dtype), axis))


@rule("cat", "prims.cat")
def _concat(call: TracedCall, parts: Sequence[Tensor], dim: int) -> Tensor:
    # An empty vector may be joined with tensors of any rank.
    parts = [cast(part, call.dtype) for part in parts if part.shape != (0,)]
    return views.concat(parts, dim) if parts else zeros(call.shape, call.dtype)


@rule("stack")
def _stack(call: TracedCall, parts: Sequence[Tensor], dim: int) -> Tensor:
    """PyTorch would join along an old axis and then reshape, which hides where each part lies."""
    axis = dim % len(call.shape)
    return views.concat([views.unsqueeze(cast(part, call.dtype), axis) for part in parts], axis)


@rule("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def _split(call: TracedCall, x: Tensor, _: Any, dim: int) -> list[Tensor]:
    return views.split(x, call.sizes(part.shape[dim] for part in call.result), dim)


@rule("unbind")
def _unbind(call: TracedCall, x: Tensor, dim: int) -> list[Tensor]:
    parts = views.split(x, [1] * len(call.result), dim) if call.result else []
    return [views.reshape(part, call.shape) for part in parts]


@rule("roll")
def _roll(call: TracedCall, x: Tensor, shifts: Shape, dims: Sequence[int]) -> Tensor:
    if not dims or not x.rank:
        return views.reshape(_roll(call, views.flatten(x), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        moved = shift % maximum(x.shape[dim], 1)
        x = views.concat(views.split(x, [x.shape[dim] - moved, moved], dim)[::-1], dim)
    return x


def _sides(x: Tensor, amounts: Shape) -> tuple[Shape, Shape]:
    """PyTorch lists the amounts in pairs, from the last dimension on."""
    backward = [*amounts, *[0] * (2 * x.rank - len(amounts))]
    return backward[::2][::-1], backward[1::2][::-1]


@rule("constant_pad_nd")
def _pad(call: TracedCall, x: Tensor, amounts: Shape, value: Number) -> Tensor:
    return views.pad(x, *_sides(x, amounts), scalar(value, x.dtype))


def _pad_from_inside(mode: str, call: TracedCall, x: Tensor, amounts: Shape) -> Tensor:
    """Unlike ONNX, PyTorch crops last."""
    lows, highs = ([maximum(amount, 0) for amount in side] for side in _sides(x, amounts))
    starts = [maximum(-low, 0) for low in _sides(x, amounts)[0]]
    return views.extract(pad_from_inside(x, lows, highs, mode), starts, call.shape)


for _rank in (1, 2, 3):
    rule(f"reflection_pad{_rank}d")(partial(_pad_from_inside, "reflect"))
    rule(f"replication_pad{_rank}d")(partial(_pad_from_inside, "edge"))


@rule("unfold")
def _unfold(call: TracedCall, x: Tensor, dim: int, _: Extent, step: Extent) -> Tensor:
    axis = axis_of(x, dim)
    if not x.rank:
        return views.expand(x, call.shape)
    return compute(call.shape, lambda *at: x[replaced(at[:-1], axis, at[axis] * step + at[-1])])


@rule("diagonal")
def _diagonal(call: TracedCall, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    shifts = {axis_of(x, first): max(-offset, 0), axis_of(x, second): max(offset, 0)}

    def element(*at: Extent) -> Any:
        others = iter(at)
        return x[[at[-1] + shifts[d] if d in shifts else next(others) for d in range(x.rank)]]

    return compute(call.shape, element)


@rule("diagonal_scatter")
def _diagonal_scatter(
    call: TracedCall, x: Tensor, part: Tensor, offset: int, first: int, second: int
) -> Tensor:
    a, b = axis_of(x, first), axis_of(x, second)

    def element(*at: Extent) -> Any:
        place = clamp(at[a] if offset >= 0 else at[b], 0, part.shape[-1] - 1)
        new = part[[*(i for d, i in enumerate(at) if d not in (a, b)), place]]
        return where(as_scalar(equal(at[b] - at[a], offset), BOOL), new.cast(x.dtype), x[at])

    return x if 0 in part.shape else compute(x.shape, element)


@rule("as_strided", "prims.as_strided")
def _as_strided(
    call: TracedCall, x: Tensor, shape: Shape, strides: Shape, _: Extent | None
) -> Tensor:
    """Only within a tensor without gaps, since the rest of its storage is not in the graph."""
    source, order = call.args[0], memory_order(call.args[0])
    for i, d in enumerate(order):
        dense = product(call.sizes(source.shape[e] for e in order[i + 1 :]))
        if expression(source.shape[d]) != 1 and call.sizes(source.stride())[d] != dense:
            raise Error("reads the memory of a tensor that has gaps")
    (start,) = call.sizes([call.result.storage_offset() - source.storage_offset()])
    end = start + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    flat = views.flatten(views.transpose(x, order))
    require((0 in shape) | ((start >= 0) & (end < flat.shape[0])), "reads outside its tensor")
    return compute(
        shape, lambda *at: flat[start + sum(i * step for i, step in zip(at, strides, strict=True))]
    )


@rule("_local_scalar_dense")
def _item(call: TracedCall, x: Tensor) -> Any:
    if is_float(x.dtype):
        return x.item().cast(FLOAT64)
    return as_size(x.item())


@rule("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")
def _nothing(call: TracedCall, *_: Any, **__: Any) -> None:
    """Tracing has seen to the first, and an `_assert_scalar` comes with the others."""


@rule("_assert_scalar", "_assert_async")
def _assert(call: TracedCall, holds: Any, message: str = "failed") -> None:
    condition = holds.item().ne(0) if isinstance(holds, Tensor) else holds
    require(condition, message.replace("{}", "{ }"))
