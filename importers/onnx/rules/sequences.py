"""Ops on sequences, and on optionals. An optional is its value, or None."""

from __future__ import annotations

from typing import Any

from ....core.diagnostics import Error
from ...arrays.checks import require, unify, unify_shapes
from ...arrays.control import repeat
from ...arrays.dtypes import BOOL, INT64
from ...arrays.lifting import as_size
from ...arrays.nests import summed
from ...arrays.scalars import Constant, Scalar
from ...arrays.sizes import Extent, as_scalar, ceil_div, choose, maximum, minimum, product
from ...arrays.tensors import (
    Tensor,
    constant,
    empty,
    from_scalar,
    from_sizes,
    size_of,
    zeros,
)
from ...arrays.views import concat, flatten, narrow, replaced, reshape, split, unsqueeze, update
from ...ops.indexing import checked_position
from ..files import dtype_of
from ..sequences import AnySequence, Listed, Ragged, ragged
from ..table import Node, rule

_MAX_LISTED = 256
"""A split into more parts is a loop."""


def _sequence(value: Any) -> AnySequence:
    if not isinstance(value, AnySequence):
        raise Error("needs a sequence, but got a tensor")
    return value


def _ragged(sequence: AnySequence) -> Ragged:
    return ragged(sequence, sequence.outline)


def _require_dtype(sequence: AnySequence, item: Tensor) -> None:
    if item.dtype != sequence.dtype:
        raise Error(f"puts {item.dtype} in a sequence of {sequence.dtype}")


@rule("Identity", sequences=True)
def identity(value: Any) -> list[Any]:
    return [value]


@rule("Optional", sequences=True)
def optional(value: Any = None, *, type: Any = None) -> list[Any]:
    return [value]


@rule("OptionalHasElement", sequences=True)
def optional_has_element(value: Any = None) -> Tensor:
    return constant(value is not None, BOOL)


@rule("OptionalGetElement", sequences=True)
def optional_get_element(value: Any) -> list[Any]:
    require(value is not None, "has no element to get")
    return [value]


@rule("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Listed:
    return Listed(dtype_of(dtype), ())


@rule("SequenceConstruct")
def sequence_construct(*items: Tensor) -> Listed:
    sequence = Listed(items[0].dtype, items)
    for item in items:
        _require_dtype(sequence, item)
    return sequence


@rule("SequenceLength", sequences=True)
def sequence_length(sequence: AnySequence) -> Tensor:
    return from_scalar(as_scalar(_sequence(sequence).length))


@rule("SequenceAt", sequences=True)
def sequence_at(sequence: AnySequence, position: Tensor) -> Tensor:
    index = checked_position(size_of(position), _sequence(sequence).length)
    if isinstance(sequence, Listed) and isinstance(index, int):
        return sequence.items[index]
    return _ragged(sequence).item(index)


@rule("SequenceInsert", sequences=True)
def sequence_insert(
    sequence: AnySequence, item: Tensor, position: Tensor | None = None
) -> AnySequence:
    _require_dtype(_sequence(sequence), item)
    length = sequence.length
    index = size_of(position) if position else length
    is_within = (index >= -length) & (index <= length)
    require(is_within, "has the position {} in {} items", index, length)
    index = choose(index < 0, index + length, index)
    if isinstance(sequence, Listed) and isinstance(index, int):
        return Listed(item.dtype, [*sequence.items[:index], item, *sequence.items[index:]])
    return _ragged(sequence).inserted(index, item)


@rule("SequenceErase", sequences=True)
def sequence_erase(sequence: AnySequence, position: Tensor | None = None) -> AnySequence:
    index = checked_position(size_of(position or -1), _sequence(sequence).length)
    if isinstance(sequence, Listed) and isinstance(index, int):
        return Listed(sequence.dtype, replaced(sequence.items, index))
    return _ragged(sequence).erased(index)


@rule("SequenceMap", sequences=True)
def sequence_map(*inputs: Any, body: Any, node: Node) -> list[Any]:
    sequences = [each for each in inputs if not isinstance(each, Tensor)]
    for each in sequences:
        unify(_sequence(inputs[0]).length, each.length, "has sequences of {} and {} items")
    if not all(isinstance(each, Listed) and each.items for each in sequences):
        return node.expand(inputs)
    rows = [
        node.run(body, [each if isinstance(each, Tensor) else each.items[i] for each in inputs])
        for i in range(inputs[0].length)
    ]
    return [sequence_construct(*column) for column in zip(*rows, strict=True)]


@rule("SplitToSequence")
def split_to_sequence(
    x: Tensor, sizes: Tensor | None = None, *, axis: int, keepdims: int
) -> AnySequence:
    axis = x.axis(axis)
    extent, drops_axis = x.shape[axis], sizes is None and not keepdims
    if sizes and sizes.rank:
        count, common = sizes.shape[0], None
    else:
        step = size_of(sizes or 1)
        require(step > 0, "has parts of size {}", step)
        count, common = ceil_div(extent, step), step

    def size_at(i: Extent) -> Extent:
        if common is None:
            assert sizes
            return as_size(sizes[i])
        return common if extent % common == 0 else minimum(common, extent - i * common)

    def shaped(part: Tensor) -> Tensor:
        return reshape(part, replaced(x.shape, axis)) if drops_axis else part

    if isinstance(count, int) and count <= _MAX_LISTED:
        parts = split(x, [size_at(i) for i in range(count)], axis) if count else []
        return Listed(x.dtype, [shaped(part) for part in parts])

    def append(i: Extent, data: Tensor, table: Tensor, done: Scalar) -> list[Any]:
        start, size = as_size(done), size_at(i)
        require(size >= 0, "has a part of size {}", size)
        part = shaped(narrow(x, axis, start, size))
        offset = start * product(replaced(x.shape, axis))
        row = unsqueeze(from_sizes([offset, *part.shape]), 0)
        data, table = update(data, [offset], flatten(part)), update(table, [i, 0], row)
        return [data, table, as_scalar(start + size)]

    is_even = common is not None and extent % common == 0
    outline = replaced(x.shape, axis, *([] if drops_axis else [common if is_even else None]))
    state = [empty([product(x.shape)], x.dtype), empty([count, 1 + len(outline)], INT64)]
    data, table, done = repeat(count, [*state, Constant(0, INT64)], append)
    unify(as_size(done), extent, "has sizes that sum to {}, but needs {}")
    return Ragged(data, table, outline)


@rule("ConcatFromSequence", sequences=True)
def concat_from_sequence(sequence: AnySequence, *, axis: int, new_axis: int) -> Tensor:
    require(_sequence(sequence).length > 0, "has an empty sequence")
    require(sequence.outline is not None, "has an empty sequence")
    rank = len(sequence.outline or ()) + bool(new_axis)
    require(-rank <= axis < rank, "has axis {}, but the rank is {}", axis, rank)
    axis %= rank

    def shaped(item: Tensor) -> Tensor:
        return unsqueeze(item, axis) if new_axis else item

    if isinstance(sequence, Listed):
        return concat([shaped(item) for item in sequence.items], axis)
    first = shaped(sequence.item(0))
    if new_axis or (sequence.outline or ())[axis] is not None:
        total = first.shape[axis] * sequence.length
    else:
        column = narrow(sequence.table, 1, 1 + axis, 1)
        sizes = summed(zeros([], INT64), column.shape, lambda _, at: column[at])
        total = maximum(as_size(sizes.item()), 0)

    def place(i: Extent, whole: Tensor, done: Scalar) -> list[Any]:
        item = shaped(sequence.item(i))
        unify_shapes(replaced(item.shape, axis), replaced(first.shape, axis), "an item")
        whole = update(whole, replaced([0] * rank, axis, as_size(done)), item)
        return [whole, done + as_scalar(item.shape[axis])]

    whole = empty(replaced(first.shape, axis, total), sequence.dtype)
    return repeat(sequence.length, [whole, Constant(0, INT64)], place)[0]
