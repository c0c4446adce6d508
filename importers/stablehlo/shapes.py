"""Ops that make tensors or move their elements."""

from __future__ import annotations

from typing import Any

from ...bridge.elements import elements_of
from ...core.diagnostics import Error
from ..arrays import views
from ..arrays.checks import require_extents, require_fit
from ..arrays.dtypes import INT64
from ..arrays.lifting import as_size
from ..arrays.nests import compute
from ..arrays.scalars import Constant, Scalar
from ..arrays.sizes import Extent, as_scalar, ceil_div, clamp
from ..arrays.tensors import Shape, Tensor, constant, from_scalar, full, sizes_of
from ..ops.padding import spread_out
from .table import Statement, rule


def _result_shape(op: Statement, given: Tensor | None) -> Shape:
    """The dynamic form of an op takes it as an operand."""
    shape = op.shape if given is None else sizes_of(given)
    require_extents(shape)
    return shape


@rule("constant")
def _constant(op: Statement) -> Tensor:
    elements = elements_of(op.attribute("value"), resources=True)
    if elements is None:
        raise Error("has no data; the text was printed with its large constants left out")
    if elements.size == 1:
        return full(op.shape, Constant(elements[0], op.dtype))
    return constant(elements.reshape(op.shape), op.dtype)


@rule("iota", "dynamic_iota")
def _iota(op: Statement, shape: Tensor | None = None) -> Tensor | None:
    axis, dtype = op.integer("iota_dimension"), op.dtype
    if dtype.kind == "c":
        return None
    return compute(_result_shape(op, shape), lambda *at: as_scalar(at[axis], dtype))


@rule("get_dimension_size")
def _dimension_size(op: Statement, x: Tensor) -> Tensor:
    return from_scalar(as_scalar(x.shape[op.integer("dimension")], op.dtype))


@rule("reshape", "dynamic_reshape")
def _reshape(op: Statement, x: Tensor, shape: Tensor | None = None) -> Tensor:
    return views.reshape(x, _result_shape(op, shape))


@rule("broadcast_in_dim", "dynamic_broadcast_in_dim")
def _broadcast(op: Statement, x: Tensor, given: Tensor | None = None) -> Tensor:
    shape, dimensions = _result_shape(op, given), op.integers("broadcast_dimensions")
    if x.rank == 0:
        return full(shape, x.item())
    extents = dict(zip(dimensions, x.shape, strict=True))
    x = views.transpose(x, sorted(range(x.rank), key=dimensions.__getitem__))
    x = views.reshape(x, [extents.get(d, 1) for d in range(len(shape))])
    require_fit(x.shape, shape)
    return views.expand(x, shape)


@rule("transpose")
def _transpose(op: Statement, x: Tensor) -> Tensor:
    return views.transpose(x, op.integers("permutation"))


@rule("reverse")
def _reverse(op: Statement, x: Tensor) -> Tensor:
    return views.flip(x, op.integers("dimensions"))


@rule("concatenate")
def _concatenate(op: Statement, *parts: Tensor) -> Tensor:
    return views.concat(parts, op.integer("dimension"))


def _lists(op: Statement, operands: tuple[Tensor, ...], *names: str) -> list[Any]:
    """From the attributes, or in the dynamic form of the op from its operands."""
    return [sizes_of(each) for each in operands] or [op.integers(name) for name in names]


@rule("slice", "real_dynamic_slice")
def _slice(op: Statement, x: Tensor, *given: Tensor) -> Tensor:
    starts, ends, steps = _lists(op, given, "start_indices", "limit_indices", "strides")
    entries = zip(starts, ends, steps, strict=True)
    return views.extract(x, starts, [ceil_div(end - at, step) for at, end, step in entries], steps)


@rule("pad", "dynamic_pad")
def _pad(op: Statement, x: Tensor, value: Tensor, *given: Tensor) -> Tensor:
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    lows, highs, gaps = _lists(op, given, *names)
    spread = spread_out(x, [gap + 1 for gap in gaps], value.item())
    return views.pad(spread, lows, highs, value.item())


def signed_index(index: Scalar) -> Scalar:
    return (index.min(2**63 - 1) if index.dtype.name == "uint64" else index).cast(INT64)


def clamped_starts(x: Tensor, starts: list[Scalar], sizes: Shape) -> list[Extent]:
    """Moved so that the slice lies within the tensor."""
    entries = zip(starts, x.shape, sizes, strict=True)
    return [clamp(as_size(signed_index(at)), 0, extent - size) for at, extent, size in entries]


@rule("dynamic_slice")
def _dynamic_slice(op: Statement, x: Tensor, *starts: Tensor) -> Tensor:
    sizes = op.integers("slice_sizes")
    return views.extract(x, clamped_starts(x, [each.item() for each in starts], sizes), sizes)


@rule("dynamic_update_slice")
def _dynamic_update_slice(op: Statement, x: Tensor, part: Tensor, *starts: Tensor) -> Tensor:
    return views.update(x, clamped_starts(x, [each.item() for each in starts], part.shape), part)
