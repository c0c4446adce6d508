"""Sequences of tensors: a list while their number is static, and else two tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ...core.diagnostics import Error
from ..arrays.checks import assume
from ..arrays.control import Outline, common_outline
from ..arrays.dtypes import INT64, DType
from ..arrays.lifting import as_size
from ..arrays.sizes import Extent, product
from ..arrays.tensors import Tensor, empty, from_sizes
from ..arrays.views import concat, flatten, narrow, reshape, unsqueeze


@dataclass(frozen=True, eq=False)
class Listed:
    dtype: DType
    items: Sequence[Tensor]

    @property
    def length(self) -> int:
        return len(self.items)

    @property
    def outline(self) -> Outline | None:
        """What the shapes have in common; None if there are none."""
        return reduce(joined_outline, [item.shape for item in self.items], None)


@dataclass(frozen=True, eq=False)
class Ragged:
    data: Tensor
    """The elements of all items, flat."""
    table: Tensor
    """For each item, where it starts in `data`, and then its extents."""
    outline: Outline | None

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def length(self) -> Extent:
        return self.table.shape[0]

    def item(self, index: Extent) -> Tensor:
        if self.outline is None:
            raise Error("reads from a sequence that is always empty")

        def column(number: int) -> Extent:
            size = as_size(self.table[index, number])
            assume(size >= 0)
            return size

        shape = [column(1 + d) if e is None else e for d, e in enumerate(self.outline)]
        return reshape(narrow(self.data, 0, column(0), product(shape)), shape)

    def inserted(self, index: Extent, item: Tensor) -> Ragged:
        outline = joined_outline(self.outline, item.shape)
        table = ragged(self, outline).table
        row = unsqueeze(from_sizes([self.data.shape[0], *item.shape]), 0)
        rows = [narrow(table, 0, 0, index), row, narrow(table, 0, index, self.length - index)]
        return Ragged(concat([self.data, flatten(item)], 0), concat(rows, 0), outline)

    def erased(self, index: Extent) -> Ragged:
        after = narrow(self.table, 0, index + 1, self.length - index - 1)
        return Ragged(self.data, concat([narrow(self.table, 0, 0, index), after], 0), self.outline)


AnySequence = Listed | Ragged


def joined_outline(ours: Outline | None, theirs: Outline | None) -> Outline | None:
    if ours is None or theirs is None:
        return theirs if ours is None else ours
    if len(ours) != len(theirs):
        raise Error(f"mixes values of rank {len(ours)} and {len(theirs)}, but ranks must be static")
    return common_outline(ours, theirs)


def ragged(sequence: AnySequence, outline: Outline | None) -> Ragged:
    """The sequence as two tensors. `outline` must allow for all the items."""
    if isinstance(sequence, Ragged) and sequence.outline is not None:
        return Ragged(sequence.data, sequence.table, outline)
    if isinstance(sequence, Ragged) or not sequence.items:
        table = empty([0, 1 + len(outline or ())], INT64)
        return Ragged(empty([0], sequence.dtype), table, outline)
    rows, start = [], 0
    for item in sequence.items:
        rows.append(unsqueeze(from_sizes([start, *item.shape]), 0))
        start += product(item.shape)
    return Ragged(concat([flatten(item) for item in sequence.items], 0), concat(rows, 0), outline)
