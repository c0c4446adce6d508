"""Reductions, over axes and over windows, and sums of products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch_mlir._mlir_libs import _stablehlo
from xdsl.ir import Region

from ...dialect.analysis.values import name_of
from ..arrays import views
from ..arrays.control import visit
from ..arrays.dtypes import INT64, DType, is_float, wide
from ..arrays.nests import Indices, accumulate, cast
from ..arrays.products import (
    Labelled,
    Window,
    contract,
    convolve,
    flat_position,
    spread_out,
    sum_type,
)
from ..arrays.scalars import Constant, Scalar, where
from ..arrays.sequences import running
from ..arrays.sizes import all_of, as_scalar, clamp, product
from ..arrays.tensors import Shape, Tensor, full, sizes_of, zeros
from .elementwise import FORMULAS
from .table import Statement, dtype_of, rule


class _Reducer:
    """The region of a reduction. A plain sum or product may be kept in a wider type."""

    def __init__(self, op: Statement, region: Region, starts: Sequence[Tensor], reduced: Shape):
        self.op, self.region = op, region
        self.dtypes: list[Any] = [dtype_of(each) for each in op.op.result_types]
        first, *others = region.block.ops
        name = name_of(first).removeprefix("stablehlo.")
        is_plain = len(others) == len(starts) == 1 and set(first.operands) == set(region.block.args)
        self.formula = FORMULAS[name] if is_plain and name in ("add", "multiply") else None
        kept = [sum_type(self.dtypes[0], reduced)] if self.formula else self.dtypes
        self.starts = [each.item().cast(dtype) for each, dtype in zip(starts, kept, strict=True)]

    def step(self, sofar: Sequence[Scalar], elements: Sequence[Scalar]) -> list[Scalar]:
        elements = [new.cast(old.dtype) for new, old in zip(elements, sofar, strict=True)]
        if self.formula:
            return [self.formula(*sofar, *elements)]
        return self.op.on_scalars(self.region, *sofar, *elements)

    def over(self, shape: Shape, reduced: Shape, elements: Any) -> list[Tensor]:
        def step(at: Indices, position: Indices, *sofar: Scalar) -> list[Scalar]:
            return self.step(sofar, elements(at, position))

        return self.rounded(accumulate([full(shape, each) for each in self.starts], reduced, step))

    def rounded(self, results: Sequence[Tensor]) -> list[Tensor]:
        return list(map(cast, results, self.dtypes))


def _halves(operands: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]


def _has_complex(*operands: Tensor) -> bool:
    return any(each.dtype.kind == "c" for each in operands)


@rule("reduce")
def _reduce(op: Statement, *operands: Tensor) -> list[Tensor] | None:
    if _has_complex(*operands):
        return None
    inputs, starts = _halves(operands)
    shape, axes = inputs[0].shape, sorted(op.integers("dimensions"))
    kept = [d for d in range(len(shape)) if d not in axes]

    def elements(at: Indices, position: Indices) -> list[Scalar]:
        index = dict(zip([*kept, *axes], [*at, *position], strict=True))
        return [x[[index[d] for d in range(x.rank)]] for x in inputs]

    reducer = _Reducer(op, op.op.regions[0], starts, [shape[d] for d in axes])
    return reducer.over([shape[d] for d in kept], [shape[d] for d in axes], elements)


@rule("reduce_window")
def _reduce_window(op: Statement, *operands: Tensor) -> list[Tensor] | None:
    ones = [1] * operands[0].rank
    names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    settings = [op.integers(name, ones) for name in names]
    padding = op.integers("padding", [0, 0] * len(ones))
    return _over_windows(op, op.op.regions[0], operands, *settings, padding)


def dynamic_reduce_window(op: Statement, *operands: Tensor) -> list[Tensor] | None:
    region = op.callee(op.attribute("called_computations")[0].value)
    settings = [sizes_of(views.flatten(each)) for each in operands[-5:]]
    return _over_windows(op, region, operands[:-5], *settings)


def _over_windows(
    op: Statement, region: Region, operands: Sequence[Tensor], *settings: Shape
) -> list[Tensor] | None:
    if _has_complex(*operands):
        return None
    (inputs, starts), (taps, strides, steps, dilations, padding) = _halves(operands), settings
    lows, highs, reducer = padding[::2], padding[1::2], _Reducer(op, region, starts, taps)
    shape, long = inputs[0].shape, [d for d, extent in enumerate(taps) if extent != 1]
    if len(long) == 1 and all(each == 1 for each in (*strides, *steps, *dilations)):
        # JAX writes a running total as windows over all that came before, which is quadratic.
        (axis,), none = long, (0,) * len(shape)
        reach = views.replaced(none, axis, shape[axis] - 1)
        is_backward = (*lows, *highs) == (*none, *reach)
        if taps[axis] == shape[axis] and (is_backward or (*lows, *highs) == (*reach, *none)):

            def step(at: Indices, *sofar: Scalar) -> list[Scalar]:
                return reducer.step(sofar, [x[at] for x in inputs])

            return reducer.rounded(running(shape, axis, reducer.starts, step, is_backward))
    pairs = zip(inputs, starts, strict=True)
    padded = [spread_out(x, lows, highs, steps, start.item()) for x, start in pairs]
    window = Window(strides, dilations)
    return reducer.over(
        window.places(padded[0].shape, taps),
        taps,
        lambda at, tap: [x[window.source(at, tap)] for x in padded],
    )


@rule("select_and_scatter")
def _select_and_scatter(op: Statement, x: Tensor, source: Tensor, start: Tensor) -> Tensor:
    """The gradient of a pooling. The padding is never selected."""
    (select, scatter), ones = op.op.regions, [1] * x.rank
    window, taps = (
        Window(op.integers("window_strides", ones), ones),
        op.integers("window_dimensions", ones),
    )
    lows = op.integers("padding", [0, 0] * x.rank)[::2]

    def choose(at: Indices, tap: Indices, best: Scalar, chosen: Scalar) -> list[Scalar]:
        place = [i - low for i, low in zip(window.source(at, tap), lows, strict=True)]
        is_inside = all_of((i >= 0) & (i < n) for i, n in zip(place, x.shape, strict=True))
        place = [clamp(i, 0, n - 1) for i, n in zip(place, x.shape, strict=True)]
        wins = ((chosen < 0) | ~op.on_scalars(select, best, x[place])[0]) & is_inside
        position = as_scalar(flat_position(place, x.shape))
        return [where(wins, x[place], best), where(wins, position, chosen)]

    def add(at: Indices, sofar: Tensor) -> list[Tensor]:
        place = [positions[at].max(0)]
        (total,) = op.on_scalars(scatter, old := sofar[place], source[at])
        return [views.store(sofar, place, where(positions[at] < 0, old, total))]

    nothing = [zeros(source.shape, x.dtype), full(source.shape, Constant(-1, INT64))]
    _, positions = accumulate(nothing, taps, choose)
    (flat,) = visit(source.shape, [full([product(x.shape)], start.item())], add)
    return views.reshape(flat, x.shape)


def _product_type(op: Statement, x: Tensor, y: Tensor) -> DType:
    floats = [wide(each) for each in (op.dtype, x.dtype, y.dtype) if is_float(each)]
    return max(floats, key=lambda dtype: dtype.itemsize, default=op.dtype)


@rule("dot_general")
def _dot(op: Statement, x: Tensor, y: Tensor) -> Tensor | None:
    if _has_complex(x, y):
        return None
    numbers = _stablehlo.DotDimensionNumbers(op.attribute("dot_dimension_numbers"))
    batch, summed = numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions
    paired = [*numbers.rhs_batching_dimensions, *numbers.rhs_contracting_dimensions]
    shared = dict(zip(paired, [*batch, *summed], strict=True))
    ours, theirs = range(x.rank), [shared.get(d, x.rank + d) for d in range(y.rank)]
    kept = [*batch, *(label for label in (*ours, *theirs) if label not in shared.values())]
    dtype = _product_type(op, x, y)
    return cast(contract(cast(x, dtype), ours, cast(y, dtype), theirs, kept), op.dtype)


def _labels(spatial: Sequence[int], **others: int) -> list[Any]:
    places = others | dict(enumerate(spatial))
    return sorted(places, key=places.__getitem__)


@rule("convolution", "dynamic_conv")
def _convolution(op: Statement, x: Tensor, w: Tensor, given: Tensor | None = None) -> Tensor | None:
    if _has_complex(x, w):
        return None
    n = _stablehlo.ConvDimensionNumbers(op.attribute("dimension_numbers"))
    of_x = _labels(
        n.input_spatial_dimensions, batch=n.input_batch_dimension, channel=n.input_feature_dimension
    )
    of_weights = _labels(
        n.kernel_spatial_dimensions,
        filter=n.kernel_output_feature_dimension,
        channel=n.kernel_input_feature_dimension,
    )
    of_result = _labels(
        n.output_spatial_dimensions,
        batch=n.output_batch_dimension,
        filter=n.output_feature_dimension,
    )
    ones = [1] * (x.rank - 2)
    padding = op.integers("padding", [0, 0] * len(ones))
    padding = padding if given is None else sizes_of(views.flatten(given))

    def for_x(values: Shape, other: int) -> list[Any]:
        return [values[label] if isinstance(label, int) else other for label in of_x]

    steps = for_x(op.integers("lhs_dilation", ones), 1)
    x = spread_out(x, for_x(padding[::2], 0), for_x(padding[1::2], 0), steps, Constant(0, x.dtype))
    reversals = zip(n.kernel_spatial_dimensions, op.integers("window_reversal"), strict=False)
    w = views.flip(w, [d for d, is_reversed in reversals if is_reversed])
    window = Window(op.integers("window_strides", ones), op.integers("rhs_dilation", ones))
    places = window.places(
        [x.shape[d] for d in n.input_spatial_dimensions],
        [w.shape[d] for d in n.kernel_spatial_dimensions],
    )
    by_channel, by_batch = op.integer("feature_group_count"), op.integer("batch_group_count")
    extents: dict[Any, Any] = dict(enumerate(places))
    extents["batch"] = x.shape[n.input_batch_dimension] // by_batch
    extents["filter"] = w.shape[n.kernel_output_feature_dimension]
    start = zeros([extents[label] for label in of_result], _product_type(op, x, w))
    tensors = Labelled(x, of_x), Labelled(w, of_weights), Labelled(start, of_result)
    grouped_by = "batch" if by_batch > 1 else "channel"
    return cast(convolve(*tensors, window, by_channel * by_batch, grouped_by), op.dtype)
