"""Tensors that only rearrange others. Small known ones are rearranged while importing."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import TensorType
from xdsl.ir import SSAValue

from ...dialect.dtypes import element_type
from ...dialect.shapes import concat_type, split_types
from .builder import builder, integer_list
from .checks import assume, require_extents, unify
from .lifting import as_size
from .nests import compute
from .scalars import Scalar
from .sizes import (
    Extent,
    Size,
    as_scalar,
    clamp,
    emit_extent,
    equal,
    maximum,
    minimum,
    product,
    refined,
)
from .tensors import (
    MAX_FOLDED,
    Index,
    Shape,
    Tensor,
    dynamic_extents,
    emit_index,
    empty,
    from_elements,
    full,
    static_count,
    tensor_type,
)

_MAX_LIFTED = 16
"""Integer vectors up to this length may be shapes."""


def replaced(values: Sequence[Any], axis: int, *others: Any) -> tuple[Any, ...]:
    """With any number of others in the place of one value."""
    return (*values[:axis], *others, *values[axis + 1 :])


def _static(extents: Shape) -> list[int]:
    return [extent if isinstance(extent, int) else DYNAMIC for extent in map(refined, extents)]


def _is_static(*lists: Shape) -> bool:
    return all(DYNAMIC not in _static(extents) for extents in lists)


def _without_data(x: Tensor, shape: Shape) -> Tensor | None:
    """A rearrangement of `x`, if it does not matter where the elements go."""
    if 0 in shape or 0 in x.shape:
        return empty(shape, x.dtype)
    return None if x.uniform is None else full(shape, x.uniform)


def reshape(x: Tensor, shape: Shape) -> Tensor:
    """Collapses and expands the shortest runs of dimensions that have the same product."""
    unify(product(x.shape), product(shape), "cannot turn {} elements into {}")
    source, shape = x.shape, tuple(map(refined, shape))
    if source == shape:
        return x
    if x.known is not None and x.is_small and _is_static(shape):
        return from_elements(x.known.reshape(_static(shape)), x.dtype)
    if (plain := _without_data(x, shape)) is not None:
        return plain
    if x.reshaped and product(x.reshaped.shape) == product(shape):
        return reshape(x.reshaped, shape)
    result = Tensor(x.dtype, shape, _emit_reshape(x, shape))
    result.reshaped = x
    return result


def _emit_reshape(x: Tensor, shape: Shape) -> SSAValue:
    build, dtype, source = builder(), x.dtype, x.shape
    ours, theirs = _common_groups(source, shape)

    def typed(value: SSAValue, extents: Sequence[Extent | None]) -> SSAValue:
        type = tensor_type(dtype, extents)
        is_typed = value.type == build.attribute(type)
        return value if is_typed else build.value("tensor.cast", [value], type)

    # Only static ones collapse to rank 0, or expand from it.
    value = typed(x.emit(), source if shape else [1] * x.rank)
    expanded = shape if source else [1] * len(shape)
    if len(ours) < len(source):
        type = tensor_type(dtype, [_joined([source[d] for d in group]) for group in ours])
        value = build.value("tensor.collapse_shape", [value], type, reassociation=str(ours))
    value = typed(value, [_joined([shape[d] for d in group]) for group in theirs])
    if len(theirs) < len(shape):
        value = build.value(
            "tensor.expand_shape",
            [value, *dynamic_extents(expanded)],
            tensor_type(dtype, expanded),
            reassociation=str(theirs),
            static_output_shape=integer_list(_static(expanded)),
        )
    return typed(value, shape)


def _joined(extents: Shape) -> int | None:
    return int(static_count(extents)) if _is_static(extents) else None


def _common_groups(source: Shape, target: Shape) -> tuple[list[list[int]], list[list[int]]]:
    if not source or not target:
        return [], []
    cuts = [(0, 0)]
    for i in range(1, len(source)):
        before, after = product(source[:i]), product(source[i:])
        for j in range(cuts[-1][1] + 1, len(target)):
            if product(target[:j]) == before or product(target[j:]) == after:
                cuts.append((i, j))
                break
    cuts.append((len(source), len(target)))
    ours, theirs = ([list(range(*ends)) for ends in pairwise(s)] for s in zip(*cuts, strict=True))
    return ours, theirs


def flatten(x: Tensor) -> Tensor:
    return reshape(x, [product(x.shape)])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    shape = [x.shape[d] for d in order]
    if x.known is not None and x.is_small:
        return from_elements(x.known.transpose(order), x.dtype)
    moved = [d for d in order if x.shape[d] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    if earlier := builder().recall(("transposed", x)):
        source, first = earlier
        return transpose(source, [first[d] for d in order])
    result = compute(shape, lambda *at: x[[at[list(order).index(d)] for d in range(x.rank)]])
    builder().scope.memo["transposed", result] = x, order
    return result


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    x, earlier = builder().recall(("flipped", x)) or (x, ())
    shape, turned = x.shape, set(axes) ^ set(earlier)
    result = compute(
        shape, lambda *at: x[[shape[d] - 1 - i if d in turned else i for d, i in enumerate(at)]]
    )
    builder().scope.memo["flipped", result] = x, turned if result is not x else ()
    return result


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    order = [d for d in range(x.rank) if d != source]
    order.insert(target, source)
    return transpose(x, order)


def expand(x: Tensor, shape: Shape) -> Tensor:
    """The caller has made sure that `x` broadcasts to `shape`."""
    if (1,) * (len(shape) - x.rank) + x.shape == tuple(shape):
        return reshape(x, shape)
    return compute(shape, lambda *at: x.spread(at, shape))


def _box(
    operands: Sequence[SSAValue], whole: Tensor, offsets: Shape, sizes: Shape, steps: Shape
) -> tuple[list[SSAValue], dict[str, str]]:
    """The operands and the properties of an op that takes a slice of `whole`."""
    lists = {"static_offsets": offsets, "static_sizes": sizes, "static_strides": steps}
    static = {name: _static(entries) for name, entries in lists.items()}
    # Upstream refuses a static offset at the very end, where an empty slice may start.
    pairs = zip(static["static_offsets"], _static(whole.shape), strict=True)
    static["static_offsets"] = [DYNAMIC if 0 <= end <= at else at for at, end in pairs]
    dynamic = [
        [emit_extent(e) for e, known in zip(lists[name], entries, strict=True) if known == DYNAMIC]
        for name, entries in static.items()
    ]
    properties = {name: integer_list(entries) for name, entries in static.items()}
    counts = [1] * len(operands) + [len(values) for values in dynamic]
    properties["operandSegmentSizes"] = integer_list(counts, "i32")
    return [*operands, *(value for values in dynamic for value in values)], properties


def extract(x: Tensor, offsets: Shape, sizes: Shape, steps: Shape | None = None) -> Tensor:
    """A slice with positive steps."""
    steps = steps or [1] * x.rank
    if x.shape == tuple(sizes) and all(at == 0 for at in offsets):
        return x
    if x.known is not None and _is_static(offsets, sizes, steps):
        entries = zip(_static(offsets), _static(sizes), _static(steps), strict=True)
        part = x.known[tuple(slice(at, at + size * step, step) for at, size, step in entries)]
        if part.shape == tuple(sizes) and (x.is_small or part.size <= MAX_FOLDED):
            return from_elements(part.copy(), x.dtype)
    if (plain := _without_data(x, sizes)) is not None:
        return plain
    operands, properties = _box([x.emit()], x, offsets, sizes, steps)
    type = tensor_type(x.dtype, [*map(refined, sizes)])
    value = builder().value("tensor.extract_slice", operands, type, **properties)
    return Tensor(x.dtype, sizes, value)


def narrow(x: Tensor, axis: int, start: Extent, size: Extent) -> Tensor:
    return extract(x, replaced([0] * x.rank, axis, start), replaced(x.shape, axis, size))


def select(x: Tensor, axis: int, index: Extent) -> Tensor:
    """Without the axis."""
    return reshape(narrow(x, axis, index, 1), replaced(x.shape, axis))


def unsqueeze(x: Tensor, axis: int) -> Tensor:
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def update(whole: Tensor, offsets: Shape, part: Tensor, steps: Shape | None = None) -> Tensor:
    if 0 in part.shape:
        return whole
    values = [part.emit(), whole.emit()]
    operands, properties = _box(values, whole, offsets, part.shape, steps or [1] * part.rank)
    value = builder().value("tensor.insert_slice", operands, whole.type, **properties)
    return Tensor(whole.dtype, whole.shape, value)


def store(whole: Tensor, indices: Sequence[Index], element: Scalar) -> Tensor:
    operands = [element.emit(), whole.emit(), *map(emit_index, indices)]
    return Tensor(whole.dtype, whole.shape, builder().value("tensor.insert", operands, whole.type))


def pad(x: Tensor, lows: Shape, highs: Shape, value: Scalar) -> Tensor:
    """A negative amount crops, also from the padding at the other end."""
    shape = [low + extent + high for low, extent, high in zip(lows, x.shape, highs, strict=True)]
    require_extents(shape)
    if 0 in shape or 0 in x.shape:
        return full(shape, value)
    starts = [minimum(maximum(-low, 0), extent) for low, extent in zip(lows, x.shape, strict=True)]
    lows = [clamp(low, 0, extent) for low, extent in zip(lows, shape, strict=True)]
    highs = [clamp(high, 0, e - low) for low, e, high in zip(lows, shape, highs, strict=True)]
    kept = [extent - low - high for low, extent, high in zip(lows, shape, highs, strict=True)]
    x = extract(x, starts, kept)
    if all(amount == 0 for amount in (*lows, *highs)):
        return x
    if 0 in x.shape:
        return full(shape, value)
    return _padded(x, lows, highs, shape, value)


def _padded(x: Tensor, lows: Shape, highs: Shape, shape: Shape, value: Scalar) -> Tensor:
    build, filler = builder(), value.emit()
    with build.inside(build.new_scope()) as body:
        for _ in shape:
            build.argument("index")
        build.op("tensor.yield", [filler])
    before, after = dynamic_extents(lows), dynamic_extents(highs)
    op = build.op(
        "tensor.pad",
        [x.emit(), *before, *after],
        [tensor_type(x.dtype, [*map(refined, shape)])],
        [body],
        static_low=integer_list(_static(lows)),
        static_high=integer_list(_static(highs)),
        operandSegmentSizes=integer_list([1, len(before), len(after)], "i32"),
    )
    return Tensor(x.dtype, shape, op.results[0])


def _declared_type(x: Tensor) -> TensorType:
    """With its sign, for the rules of the abut ops."""
    return TensorType(element_type(x.dtype), _static(x.shape))


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    concat_type([_declared_type(part) for part in parts], axis)  # For its errors.
    axis %= first.rank
    filled = [part for part in parts if part.shape[axis] != 0 or not _is_static(part.shape)]
    parts = filled or [first]
    if (known := _known_parts(parts)) is not None:
        return from_elements(np.concatenate(known, axis), first.dtype)
    values = [part.emit(exact=False) for part in parts]
    columns = list(zip(*(part.shape for part in parts), strict=True))
    shape = [min(column, key=lambda extent: isinstance(extent, Size)) for column in columns]
    shape[axis] = sum(columns[axis])
    type = tensor_type(first.dtype, shape)
    value = builder().value("abut.concat", values, type, axis=str(axis))
    result = Tensor(first.dtype, shape, value)
    # The op checks that the other extents agree.
    for column in replaced(columns, axis):
        for extent in column[1:]:
            assume(equal(column[0], extent))
    return result


def _known_parts(parts: Sequence[Tensor]) -> list[Any] | None:
    """Pieces of a shape that come from data are read at once, so that the others stay known."""
    count = sum(static_count(part.shape) for part in parts)
    if all(part.numbers is not None and part.is_small for part in parts):
        return [part.numbers for part in parts]
    is_shape = parts[0].dtype.kind == "i" and parts[0].rank == 1 and count <= _MAX_LIFTED
    are_known = [part.known is not None for part in parts]
    if count > MAX_FOLDED or not (any(are_known) if is_shape else all(are_known)):
        return None
    arrays = []
    for part in parts:
        scalars = part.scalars()
        if part.known is None:
            scalars = [as_scalar(as_size(each), part.dtype) for each in scalars]
        arrays.append(np.array(scalars, object).reshape(_static(part.shape)))
    return arrays


def split(x: Tensor, sizes: Shape, axis: int) -> list[Tensor]:
    split_types(_declared_type(x), axis, _static(sizes), len(sizes))
    axis = x.axis(axis)
    if x.is_small and _is_static(sizes):
        starts = accumulate(sizes, initial=0)
        return [narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]
    shapes = [replaced(x.shape, axis, refined(size)) for size in sizes]
    op = builder().op(
        "abut.split",
        [x.emit(), *dynamic_extents(sizes)],
        [tensor_type(x.dtype, shape) for shape in shapes],
        axis=str(axis),
        sizes=integer_list(_static(sizes)),
    )
    parts = [Tensor(x.dtype, shape, value) for shape, value in zip(shapes, op.results, strict=True)]
    for size in sizes:
        assume(size >= 0)
    assume(equal(sum(sizes), x.shape[axis]))
    return parts
