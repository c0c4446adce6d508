"""Reductions, normalizations, running totals and sorting."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from ...arrays import views
from ...arrays.checks import require
from ...arrays.dtypes import BOOL, INT64, limits, wide
from ...arrays.nests import Indices, cast, elementwise
from ...arrays.scalars import Constant, Scalar, where
from ...arrays.sizes import Extent, as_scalar, product
from ...arrays.tensors import Shape, Tensor
from ...ops.normalization import normalize
from ...ops.reductions import Combine, Reduction, cumulative, extreme, running, softmax
from ...ops.sorting import top_k
from .pointwise import each_element
from .table import Call, Number, as_lines, axis_of, rule, scalar

Dims = int | Sequence[int] | None


def _over(x: Tensor, dims: Dims, empty_is_all: bool = False) -> Reduction:
    if dims is None or (dims == [] and empty_is_all):
        return Reduction(x.shape, range(x.rank))
    return Reduction(x.shape, [axis_of(x, d) for d in ([dims] if isinstance(dims, int) else dims)])


def _finished(call: Call, x: Tensor) -> Tensor:
    return views.reshape(cast(x, call.dtype), call.shape)


def _register_fold(name: str, start: int, combine: Combine) -> None:
    @rule(name, f"prims.{name}")
    def lower(call: Call, x: Tensor, dims: Dims = None, *_: Any, **options: Any) -> Tensor:
        is_primitive = "output_dtype" in options
        over = _over(x, dims, empty_is_all=not is_primitive)
        return _finished(call, over.combined(x, start, combine, call.dtype))


_register_fold("sum", 0, operator.add)
_register_fold("prod", 1, operator.mul)


@rule("any")
def _any(call: Call, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return _finished(call, _over(x, dims).combined(x, False, operator.or_, BOOL))


@rule("all")
def _all(call: Call, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    return _finished(call, _over(x, dims).combined(x, True, operator.and_, BOOL))


@rule("mean")
def _mean(call: Call, x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: Any) -> Tensor:
    x = x if wide(x.dtype) == wide(call.dtype) else cast(x, wide(call.dtype))
    return _finished(call, _over(x, dims, empty_is_all=True).mean(x))


@rule("prims.var")
def _variance(call: Call, x: Tensor, dims: Dims, correction: Number | None, **_: Any) -> Tensor:
    over, dtype = _over(x, dims), wide(x.dtype)
    freedom = as_scalar(over.count, dtype) - scalar(1 if correction is None else correction, dtype)
    return _finished(call, over.mean_square(x, over.mean(x), freedom.max(0)))


@rule("native_layer_norm")
def _layer_norm(
    call: Call, x: Tensor, shape: Shape, scale: Tensor | None, bias: Tensor | None, epsilon: Number
) -> list[Tensor]:
    axes = range(x.rank - len(shape), x.rank)
    results = normalize(x, axes, scalar(epsilon, wide(x.dtype)), scale, bias)
    return list(map(cast, results, call.dtypes))


@rule("_softmax")
def _softmax(call: Call, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return softmax(cast(x, call.dtype), [axis_of(x, dim)])


@rule("_log_softmax")
def _log_softmax(call: Call, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return softmax(cast(x, call.dtype), [axis_of(x, dim)], logarithm=True)


def _register_extremes(name: str, greatest: bool) -> None:
    def value_of(call: Call, x: Tensor, over: Reduction) -> Tensor:
        require(over.count > 0, "reduces a dimension that is empty")
        return _finished(call, over.max(x) if greatest else over.min(x))

    def along(call: Call, x: Tensor, dim: int | None) -> list[Tensor]:
        x, axis = (views.flatten(x), 0) if dim is None or not x.rank else (x, axis_of(x, dim))
        require(x.shape[axis] > 0, "reduces a dimension that is empty")
        best, positions = extreme(x, axis, greatest)
        return [views.reshape(each, call.shape) for each in (cast(best, x.dtype), positions)]

    rule(f"prims.a{name}")(lambda call, x, dims, output_dtype: value_of(call, x, _over(x, dims)))
    rule(f"a{name}")(lambda call, x, dims, keepdim: value_of(call, x, _over(x, dims, True)))
    rule(f"arg{name}")(lambda call, x, dim, keepdim: along(call, x, dim)[1])

    @rule(name)
    def any_overload(call: Call, x: Tensor, other: Any = None, keepdim: bool = False) -> Any:
        if isinstance(other, Tensor):
            return each_element(call, Scalar.max if greatest else Scalar.min, x, other)
        return value_of(call, x, _over(x, None)) if other is None else along(call, x, other)

    @rule(f"cum{name}")
    def so_far(call: Call, x: Tensor, dim: int) -> list[Tensor]:
        def step(at: Indices, best: Scalar, place: Scalar) -> list[Scalar]:
            element = line[at]
            wins = element.ne(element) | (element >= best if greatest else element <= best)
            return [where(wins, element, best), where(wins, as_scalar(at[axis]), place)]

        line, axis = as_lines(x), axis_of(x, dim)
        starts = [Constant(limits(x.dtype)[0 if greatest else 1], x.dtype), Constant(0, INT64)]
        results = running(line.shape, axis, starts, [x.dtype, INT64], step)
        return [views.reshape(each, x.shape) for each in results]


_register_extremes("max", greatest=True)
_register_extremes("min", greatest=False)


def log_add_exp(a: Scalar, b: Scalar) -> Scalar:
    low, high = a.min(b), a.max(b)
    is_plain = low.ne(high) | (low - low).eq(0)
    return where(is_plain, high + (low - high).call("exp").call("log1p"), a)


def _scan(
    start: float, combine: Combine, call: Call, x: Tensor, dim: int, dtype: Any = None
) -> Tensor:
    totals = cumulative(as_lines(cast(x, call.dtype)), axis_of(x, dim), start, combine)
    return views.reshape(totals, call.shape)


rule("cumsum")(partial(_scan, 0, operator.add))
rule("cumprod")(partial(_scan, 1, operator.mul))
rule("logcumsumexp")(partial(_scan, -math.inf, log_add_exp))


@rule("sort")
def _sort(call: Call, x: Tensor, dim: int, descending: bool, stable: Any = None) -> list[Tensor]:
    return _topk(call, x, as_lines(x).shape[axis_of(x, dim)], dim, descending)


@rule("topk")
def _topk(call: Call, x: Tensor, k: Extent, dim: int, largest: bool, *_: bool) -> list[Tensor]:
    found = top_k(as_lines(x), axis_of(x, dim), k if x.rank else 1, largest)
    return [views.reshape(each, call.shape) for each in found]


@rule("kthvalue")
def _kthvalue(call: Call, x: Tensor, k: Extent, dim: int, keepdim: bool) -> list[Tensor]:
    found = top_k(as_lines(x), axis := axis_of(x, dim), k, largest=False)
    return [views.reshape(views.narrow(each, axis, k - 1, 1), call.shape) for each in found]


def refuse_ties(x: Tensor, dim: int, picked: Tensor) -> None:
    """Checks that no element of `picked`, a sorted part of each line of `x`, occurs twice there."""
    if not x.rank or 0 in picked.shape:
        return
    axis = axis_of(x, dim)
    picked = picked if picked.rank == x.rank else views.unsqueeze(picked, axis)

    def equals(a: Tensor, b: Tensor) -> Scalar:
        same = elementwise(lambda i, j: i.widen().eq(j.widen()) | (i.ne(i) & j.ne(j)), a, b)
        return _over(same, None).total(same, lambda value: value.cast(INT64)).item()

    others = picked.shape[axis] - 1
    last = views.narrow(picked, axis, others, 1)
    repeats = equals(views.narrow(picked, axis, 0, others), views.narrow(picked, axis, 1, others))
    is_unique = (repeats + equals(x, last)).eq(as_scalar(product(last.shape)))
    require(is_unique, "has met equal elements, whose order is PyTorch's own")
