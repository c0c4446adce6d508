"""A negative amount in a `tensor.pad` crops. Upstream would write outside the result."""

from __future__ import annotations

from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import TensorType
from xdsl.ir import SSAValue

from ...core.polynomial import ZERO, Poly
from ...dialect.analysis.bounds import is_nonnegative
from ...dialect.analysis.boxes import Box
from ...dialect.analysis.values import element_of, is_structured, shape_of, users
from ...dialect.emitter import INDEX, Emitter, integer_array, segments, static_shape


def separate_crop(op: tensor.PadOp, emit: Emitter) -> bool:
    """Turns a pad that may crop into a slice and a pad that cannot, and leaves `op` unused."""
    low, high = emit.extents.lists(op, "static_low", "static_high")
    if all(is_nonnegative(amount, emit.extents) for amount in (*low, *high)):
        return False
    inner = emit.extents.shape(op.source)
    outer = [Poly.sum(terms) for terms in zip(low, inner, high, strict=True)]
    is_uniform = all(index.first_use is None for index in op.region.block.args)
    if is_uniform and all(map(is_structured, users(op.result))):
        # Kernels read a slice where it lies, and the source can still be made inside the pad.
        widths = [[_at_least_zero(amount, emit) for amount in side] for side in (low, high)]
        starts = [width - amount for width, amount in zip(widths[0], low, strict=True)]
        result = emit.slice(
            _pad(op, op.source, widths[0], widths[1], emit), Box.dense(starts, outer)
        )
    else:
        starts, sizes, before, after = [], [], [], []
        for first, extent, last, total in zip(low, inner, high, outer, strict=True):
            # One side may crop away more than there is, and so a part of the other's padding.
            crops = [_at_least_zero(amount, emit) - amount for amount in (first, last)]
            starts.append(_least(crops[0], extent, emit))
            sizes.append(extent - starts[-1] - _least(crops[1], extent - starts[-1], emit))
            width = first + crops[0]
            before.append(width if crops[1] == 0 else _least(width, total, emit))
            after.append(total - before[-1] - sizes[-1])
        result = _pad(op, emit.slice(op.source, Box.dense(starts, sizes)), before, after, emit)
    op.result.replace_all_uses_with(emit.cast(result, op.result.type))
    return True


def _at_least_zero(amount: Poly, emit: Emitter) -> Poly:
    if amount.constant is not None or is_nonnegative(amount, emit.extents):
        return ZERO if (amount.constant or 0) < 0 else amount
    return emit.extents.integer(
        emit.make(arith.MaxSIOp, [emit.index(amount), emit.index(0)], INDEX)
    )


def _least(left: Poly, right: Poly, emit: Emitter) -> Poly:
    """Of two numbers that are not negative."""
    if ZERO in (left, right):
        return ZERO
    if left.constant is not None and right.constant is not None:
        return Poly.of(min(left.constant, right.constant))
    return emit.extents.integer(
        emit.make(arith.MinSIOp, [emit.index(left), emit.index(right)], INDEX)
    )


def _pad(
    like: tensor.PadOp, source: SSAValue, low: list[Poly], high: list[Poly], emit: Emitter
) -> SSAValue:
    static = [static_shape(low), static_shape(high)]
    dynamic = [emit.dynamic(low, static[0]), emit.dynamic(high, static[1])]
    sums = zip(static[0], shape_of(source), static[1], strict=True)
    shape = [DYNAMIC if DYNAMIC in terms else sum(terms) for terms in sums]
    properties = like.properties | segments(1, *map(len, dynamic))
    properties |= {"static_low": integer_array(static[0]), "static_high": integer_array(static[1])}
    padded = tensor.PadOp.create(
        operands=[source, *dynamic[0], *dynamic[1]],
        result_types=[TensorType(element_of(source), shape)],
        properties=properties,
        regions=[like.region.clone()],
    )
    return emit.value(padded)
