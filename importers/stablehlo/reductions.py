"""Reductions, over axes and over windows, and sums of products."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from torch_mlir._mlir_libs import _stablehlo
from xdsl.ir import Region

from ...dialect.analysis.values import name_of
from ..arrays import views
from ..arrays.control import visit
from ..arrays.dtypes import INT64, DType, is_float, wide
from ..arrays.nests import Indices, accumulate, cast
from ..arrays.scalars import Constant, Scalar, where
from ..arrays.sizes import as_scalar, clamp, maximum, product
from ..arrays.tensors import Shape, Tensor, full, sizes_of, zeros
from ..ops.convolution import convolve, convolve_transposed
from ..ops.padding import spread_out
from ..ops.products import Factor, contract
from ..ops.reductions import Reduction, running, running_type
from ..ops.windows import Slide, Windows, flat_position
from .table import Statement, dtype_of, rule

_PLAIN = {"stablehlo.add": operator.add, "stablehlo.multiply": operator.mul}


class _Reducer:
    """The region of a reduction. A plain sum or product is kept in the type that `kept` gives."""

    def __init__(self, op: Statement, region: Region, starts: Sequence[Tensor], kept: Any = wide):
        self.op, self.region = op, region
        self.dtypes: list[Any] = [dtype_of(each) for each in op.op.result_types]
        first, *others = region.block.ops
        is_plain = len(others) == len(starts) == 1 and set(first.operands) == set(region.block.args)
        self.formula = _PLAIN.get(name_of(first)) if is_plain else None
        dtypes = map(kept, self.dtypes) if self.formula else self.dtypes
        self.starts = [each.item().cast(dtype) for each, dtype in zip(starts, dtypes, strict=True)]

    def step(self, sofar: Sequence[Scalar], elements: Sequence[Scalar]) -> list[Scalar]:
        elements = [new.cast(old.dtype) for new, old in zip(elements, sofar, strict=True)]
        if self.formula:
            return [self.formula(*sofar, *elements)]
        return self.op.on_scalars(self.region, *sofar, *elements)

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
    shape, axes = inputs[0].shape, op.integers("dimensions")
    reducer = _Reducer(op, op.op.regions[0], starts)

    def step(at: Indices, _: Indices, *sofar: Scalar) -> list[Scalar]:
        return reducer.step(sofar, [x[at] for x in inputs])

    results = reducer.rounded(Reduction(shape, axes).run(reducer.starts, step))
    kept = [extent for d, extent in enumerate(shape) if d not in axes]
    return [views.reshape(each, kept) for each in results]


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
    lows, highs = padding[::2], padding[1::2]
    shape, long = inputs[0].shape, [d for d, extent in enumerate(taps) if extent != 1]
    if len(long) == 1 and all(each == 1 for each in (*strides, *steps, *dilations)):
        # JAX writes a running total as windows over all that came before, which is quadratic.
        (axis,), none = long, (0,) * len(shape)
        reach = views.replaced(none, axis, shape[axis] - 1)
        is_backward = (*lows, *highs) == (*none, *reach)
        if taps[axis] == shape[axis] and (is_backward or (*lows, *highs) == (*reach, *none)):
            scan = _Reducer(op, region, starts, running_type)

            def advance(at: Indices, *sofar: Scalar) -> list[Scalar]:
                return scan.step(sofar, [x[at] for x in inputs])

            return running(shape, axis, scan.starts, scan.dtypes, advance, is_backward)
    reducer, fillers = _Reducer(op, region, starts), [each.item() for each in starts]
    inputs = [spread_out(x, steps, filler) for x, filler in zip(inputs, fillers, strict=True)]
    windows = Windows(list(map(Slide, inputs[0].shape, taps, strides, dilations, lows, highs)))
    readers = list(map(windows.reader, inputs, fillers))

    def step(at: Indices, position: Indices, *sofar: Scalar) -> list[Scalar]:
        tap = dict.fromkeys(range(len(shape)), 0) | dict(zip(long, position, strict=True))
        return reducer.step(sofar, [read(at, list(tap.values())) for read in readers])

    results = [full(windows.counts, start) for start in reducer.starts]
    return reducer.rounded(accumulate(results, [taps[d] for d in long], step, may_be_named=True))


@rule("select_and_scatter")
def _select_and_scatter(op: Statement, x: Tensor, source: Tensor, start: Tensor) -> Tensor:
    """The gradient of a pooling. The padding is never selected."""
    (select, scatter), ones = op.op.regions, [1] * x.rank
    taps, strides = op.integers("window_dimensions", ones), op.integers("window_strides", ones)
    lows = op.integers("padding", [0, 0] * x.rank)[::2]
    windows = Windows(list(map(Slide, x.shape, taps, strides, ones, lows)))

    def choose(at: Indices, tap: Indices, best: Scalar, chosen: Scalar) -> list[Scalar]:
        place, is_inside = windows.place(at, tap)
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
    return cast(contract([Factor(x, ours, dtype), Factor(y, theirs, dtype)], kept), op.dtype)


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
    by_channel, by_batch = op.integer("feature_group_count"), op.integer("batch_group_count")
    image = Factor(_batch_to_channels(x, of_x, by_batch), of_x, _product_type(op, x, w))
    ones, space = [1] * (x.rank - 2), n.kernel_spatial_dimensions
    padding = op.integers("padding", [0, 0] * len(ones))
    padding = padding if given is None else sizes_of(views.flatten(given))
    strides, steps = op.integers("window_strides", ones), op.integers("lhs_dilation", ones)
    extents, taps = [image.extents[d] for d in range(len(ones))], [w.shape[d] for d in space]
    settings = taps, strides, op.integers("rhs_dilation", ones), padding[::2], padding[1::2]
    spread = [maximum((n - 1) * step + 1, 0) for n, step in zip(extents, steps, strict=True)]
    windows = Windows(list(map(Slide, spread, *settings)))
    # With its input spread out, it is a transposed convolution by the reversed weights.
    is_transposed = steps != ones
    reversals = zip(space, op.integers("window_reversal", [0] * len(ones)), strict=True)
    w = views.flip(w, [d for d, is_reversed in reversals if bool(is_reversed) != is_transposed])
    weights = Factor(w, of_weights, image.dtype).in_groups("filter", by_channel * by_batch)
    if not is_transposed:
        return cast(convolve(image, weights, None, windows, of_result), op.dtype)
    slides = []
    for s, count, step, extent in zip(windows.slides, windows.counts, steps, extents, strict=True):
        whole = maximum((count - 1) * s.stride + 1, 0)
        slides.append(Slide(whole, s.taps, step, s.dilation, s.span - 1 - s.low, count=extent))
    sums = convolve_transposed(image, weights, None, Windows(slides), of_result)
    sizes = dict(zip(of_result, sums.shape, strict=True)) | dict(enumerate(windows.counts))
    apart = [strides[label] if isinstance(label, int) else 1 for label in of_result]
    return cast(views.extract(sums, [0] * x.rank, list(sizes.values()), apart), op.dtype)


def _batch_to_channels(x: Tensor, labels: list[Any], groups: int) -> Tensor:
    """Turns groups of the batch, as the gradient of a grouped convolution has, into channels."""
    if groups == 1:
        return x
    batch, channel = labels.index("batch"), labels.index("channel")
    shape = views.replaced(x.shape, batch, x.shape[batch] // groups)
    split = views.reshape(x, (*shape[:batch], groups, *shape[batch:]))
    moved = views.move_axis(split, batch, channel)
    return views.reshape(moved, views.replaced(shape, channel, groups * shape[channel]))
