"""TOSA, through upstream's conversions, except for the ops on floats that those get wrong."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ..bridge.mlir import ir, ops_named, run_passes
from ..bridge.unit import Unit
from .arrays import views
from .arrays.dtypes import INT64, DType, is_float, limits, wide
from .arrays.nests import Indices, accumulate, cast
from .arrays.scalars import Constant, Scalar, where
from .arrays.sizes import as_scalar
from .arrays.tensors import Tensor, full
from .conversion import DTYPES, as_concat, dtype_of, lower_by, refuse_leftovers
from .ops.convolution import convolve_transposed
from .ops.products import Factor
from .ops.reductions import Combine, Reduction
from .ops.windows import Slide, Windows

# Upstream's own pipeline also holds the program to one profile, and leaves all but linalg undone.
_TO_LINALG = (
    "func.func(tosa-optional-decompositions,tosa-infer-shapes,tosa-make-broadcastable,"
    "tosa-to-scf,tosa-to-linalg-named,tosa-to-linalg,tosa-to-tensor,"
    "tosa-to-arith{include-apply-rescale})"
)


def convert(unit: Unit) -> None:
    module = unit.mlir()
    if ops_named(module, *_RULES):
        run_passes(module, "func.func(tosa-infer-shapes)")
    for op in ops_named(module, *_RULES):
        dtypes = [dtype_of(each.type) for each in (*op.operands, op.result)]
        if all(each is not None for each in dtypes) and is_float(dtypes[0]):  # pyright: ignore
            lower_by(unit, op, partial(_RULES[op.name], op))
    for op in ops_named(module, "tosa.concat"):
        as_concat(op, op.attributes["axis"].value)
    run_passes(module, _TO_LINALG)
    for op in ops_named(module, "tosa.const_shape"):
        if not any(op.result.uses):
            op.erase()
    refuse_leftovers(module, "tosa")


def _result_type(op: ir.Operation) -> DType:
    return DTYPES[str(op.result.type.element_type)]


def _extreme(op: ir.Operation) -> tuple[float, Combine]:
    """The neutral value and the step. Upstream starts from a finite value, which may then win."""
    neutral, pick = (math.inf, Scalar.min) if op.name.endswith("min") else (-math.inf, Scalar.max)
    if "IGNORE" not in str(op.attributes.get("nan_mode")):
        return neutral, pick
    return math.nan, lambda a, b: where(a.ne(a), b, where(b.ne(b), a, pick(a, b)))


def _along_axis(op: ir.Operation, x: Tensor) -> Reduction:
    return Reduction(x.shape, [op.attributes["axis"].value])


def _reduce_to_extreme(op: ir.Operation, x: Tensor) -> Tensor:
    return cast(_along_axis(op, x).combined(x, *_extreme(op), x.dtype), x.dtype)


def _reduce_sum(op: ir.Operation, x: Tensor) -> Tensor:
    """Upstream adds halves in their own type, where a long sum stops growing."""
    return cast(_along_axis(op, x).total(x), x.dtype)


def _argmax(op: ir.Operation, x: Tensor) -> Tensor:
    over, axis, nowhere = _along_axis(op, x), op.attributes["axis"].value, limits(INT64)[1]
    greatest = over.combined(x, *_extreme(op), x.dtype)

    def position(at: Indices, own: Indices) -> Scalar:
        value, best = x[at].widen(), greatest[own]
        return where(
            value.eq(best) | (value.ne(value) & best.ne(best)), as_scalar(at[axis]), nowhere
        )

    first = over.fold(Constant(nowhere, INT64), Scalar.min, position)
    return views.reshape(cast(first, _result_type(op)), views.replaced(x.shape, axis))


def _max_pool(op: ir.Operation, x: Tensor) -> Tensor:
    taps, strides, pad = (list(op.attributes[name]) for name in ("kernel", "stride", "pad"))
    windows = Windows(list(map(Slide, x.shape[1:3], taps, strides, [1, 1], pad[::2], pad[1::2])))
    neutral, pick = _extreme(op)
    padded = windows.padded(x, start := Constant(neutral, x.dtype), [1, 2])

    def step(at: Indices, tap: Indices, best: Scalar) -> list[Scalar]:
        return [pick(best, padded[*windows.source(at[:3], tap), at[3]])]

    starts = [full([x.shape[0], *windows.counts, x.shape[3]], start)]
    return accumulate(starts, windows.kernel, step, may_be_named=True)[0]


def _transposed_convolution(op: ir.Operation, x: Tensor, w: Tensor, *others: Tensor) -> Tensor:
    """Upstream pads the filter with zeros, which make NaNs of infinities that they meet."""
    strides, pad = (list(op.attributes[name]) for name in ("stride", "out_pad"))
    slides, dtype = [], _result_type(op)
    for d, (stride, low, high) in enumerate(zip(strides, pad[::2], pad[1::2], strict=True), 1):
        extent = (x.shape[d] - 1) * stride + w.shape[d] + low + high
        slides.append(Slide(extent, w.shape[d], stride, 1, -low, count=x.shape[d]))
    image = Factor(x, ["batch", 0, 1, "channel"], wide(dtype))
    weights = Factor(w, ["filter", 0, 1, "channel"], image.dtype)
    bias, labels = views.expand(others[0], w.shape[:1]), ["batch", 0, 1, "filter"]
    return cast(convolve_transposed(image, weights, bias, Windows(slides), labels), dtype)


_RULES: dict[str, Callable[..., Tensor]] = {
    "tosa.reduce_max": _reduce_to_extreme,
    "tosa.reduce_min": _reduce_to_extreme,
    "tosa.reduce_sum": _reduce_sum,
    "tosa.argmax": _argmax,
    "tosa.max_pool2d": _max_pool,
    "tosa.transpose_conv2d": _transposed_convolution,
}
