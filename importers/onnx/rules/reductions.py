"""Sums and extremes along axes, and the softmax."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ...arrays.checks import require
from ...arrays.control import either
from ...arrays.dtypes import real
from ...arrays.nests import cast, compute, elementwise
from ...arrays.scalars import Scalar, where
from ...arrays.sizes import Extent, as_scalar, equal, product
from ...arrays.tensors import Tensor, sizes_of
from ...arrays.views import replaced, reshape
from ...ops.reductions import Reduction, cumulative, extreme, softmax
from ..table import Node, rule
from .shapes import Integers, positive_axes, without_axes


def _as_real(value: Scalar) -> Scalar:
    return value.cast(real(value.dtype))


def _then(name: str, totals: Tensor) -> Tensor:
    return elementwise(lambda total: _as_real(total).call(name), totals)


def _log_sum_exp(over: Reduction, x: Tensor) -> Tensor:
    def finite(value: Scalar) -> Scalar:
        return where(abs(_as_real(value)) < float("inf"), _as_real(value), 0)

    peak = elementwise(finite, over.max(x))
    totals = over.sum(peak.dtype, lambda at, own: (_as_real(x[at]) - peak[own]).call("exp"))
    return elementwise(lambda total, shift: total.call("log") + shift, totals, peak)


_REDUCTIONS: dict[str, Callable[[Reduction, Tensor], Tensor]] = {
    "ReduceSum": Reduction.total,
    "ReduceMean": Reduction.mean,
    "ReduceProd": lambda over, x: over.combined(x, 1, operator.mul, x.dtype),
    "ReduceMax": Reduction.max,
    "ReduceMin": Reduction.min,
    "ReduceL1": lambda over, x: over.total(x, abs),
    "ReduceSumSquare": lambda over, x: over.total(x, lambda v: v * v),
    "ReduceL2": lambda over, x: _then("sqrt", over.total(x, lambda v: _as_real(v) ** 2)),
    "ReduceLogSum": lambda over, x: _then("log", over.total(x)),
    "ReduceLogSumExp": _log_sum_exp,
}


@rule(*_REDUCTIONS)
def reduce(
    x: Tensor, axes: Integers = (), *, keepdims: int, noop_with_empty_axes: int = 0, node: Node
) -> Tensor:
    given = axes if sizes_of(axes) or noop_with_empty_axes else range(x.rank)
    chosen = list(dict.fromkeys(positive_axes(given, x.rank, may_repeat=True)))
    result = cast(_REDUCTIONS[node.op_type](Reduction(x.shape, chosen), x), x.dtype)
    return result if keepdims else reshape(result, without_axes(result.shape, chosen))


@rule("ArgMax", "ArgMin")
def arg_extreme(
    x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0, node: Node
) -> Tensor:
    axis = x.axis(axis)
    others = product(replaced(x.shape, axis))
    require((x.shape[axis] > 0) | equal(others, 0), "has an empty axis")
    _, found = extreme(x, axis, node.op_type == "ArgMax", bool(select_last_index))
    return found if keepdims else reshape(found, replaced(x.shape, axis))


def softmax_axes(x: Tensor, axis: int, opset: int) -> range:
    return range(x.axis(axis), x.rank if opset < 13 else x.axis(axis) + 1)


@rule("Softmax", "LogSoftmax")
def softmax_node(x: Tensor, *, axis: int, node: Node) -> Tensor:
    return softmax(x, softmax_axes(x, axis, node.opset), node.op_type == "LogSoftmax")


@rule("Hardmax")
def hardmax(x: Tensor, *, axis: int, node: Node) -> Tensor:
    axes = softmax_axes(x, axis, node.opset)
    axis = axes.start
    rows = reshape(x, [*x.shape[:axis], product(x.shape[axis : axes.stop]), *x.shape[axes.stop :]])
    _, found = extreme(rows, axis, greatest=True)

    def element(*at: Extent) -> Scalar:
        return found[replaced(at, axis, 0)].eq(as_scalar(at[axis])).cast(x.dtype)

    return reshape(compute(rows.shape, element), x.shape)


def for_each_axis(
    axis: Tensor | int, rank: int, build: Callable[[int], Tensor], count: int
) -> Tensor:
    """An axis that is known only at run time chooses among the first `count`."""
    (chosen,) = positive_axes(axis if isinstance(axis, Tensor) else [axis], rank)
    require(chosen < count, "cannot work along axis {}", chosen)

    def from_axis(d: int) -> list[Tensor]:
        is_it = d == count - 1 or equal(chosen, d)
        return either(is_it, lambda: [build(d)], lambda: from_axis(d + 1))

    return from_axis(0)[0]


@rule("CumSum", "CumProd")
def scan(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int, node: Node) -> Tensor:
    start, combine = (0, operator.add) if node.op_type == "CumSum" else (1, operator.mul)
    order = {"backward": bool(reverse), "exclusive": bool(exclusive)}
    return for_each_axis(axis, x.rank, lambda d: cumulative(x, d, start, combine, **order), x.rank)
