"""Finds the chains of ops that can run in strips, and what each would cost."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import BlockArgument, Operation, SSAValue

from ....dialect.analysis.op_table import ASSEMBLIES
from ....dialect.analysis.values import is_structured, is_tensor, name_of, shape_of
from .costs import (
    CACHE_BYTES,
    MOST_STEPS,
    WORK_OF_A_COPY,
    WORK_OF_A_LAUNCH,
    WORK_OF_A_MISS,
    WORK_OF_A_WEIGHT,
)
from .liveness import Liveness
from .reach import Reach, reaches, readers, window_dimension


@dataclass(frozen=True)
class Chain:
    """Ops whose results nothing else reads, but for that of the last."""

    dimensions: dict[Operation, int]
    """The ops from the last to the first, each with the dimension that has its rows."""
    positions: range
    whole: set[SSAValue]
    """The tensors that are in memory while it runs, besides its strips."""
    rows: int
    """The height of a strip of the last result."""
    strip_bytes: float
    extra_work: float
    row_elements: int
    """The elements in a row of the last result, if the height is meant for that many."""


class _Wanted(NamedTuple):
    """The rows of a tensor that a strip in the middle reads, for each height that is tried."""

    dimension: int
    first: NDArray[Any]
    end: NDArray[Any]
    step: int
    """That of its last reader, counted from the end of the chain."""
    is_assembled: bool


class ChainFinder:
    def __init__(self, model: Liveness):
        self.model = model
        self._reaches, self._readers = cache(reaches), cache(readers)
        self.ends: dict[Operation, int] = {}
        """The ops that can end a chain, each with the dimension that has its rows."""
        rows: dict[SSAValue, int] = {}
        for op in model.ops:
            if (d := self._dimension_of_rows(op, rows)) is not None:
                rows |= dict.fromkeys(op.results, d)
                if is_structured(op) and op.results[0] in model.stored:
                    self.ends[op] = d

    def _dimension_of_rows(self, op: Operation, rows: dict[SSAValue, int]) -> int | None:
        """The dimension along which a window slides, or else that the rows of an operand become."""
        if not op.results or not is_tensor(op.results[0]):
            return None
        if (sliding := window_dimension(op)) is not None or rows.keys().isdisjoint(op.operands):
            return sliding
        for d in range(len(shape_of(op.results[0]))):
            for reach in self._reaches(op, d) or ():
                if rows.get(reach.source(op)) == reach.dimension:
                    return d
        return None

    def ending_in(
        self, end: Operation, heights: Sequence[int], most_work: float = math.inf
    ) -> Iterator[Chain]:
        """Ever longer chains, in strips of each of these heights that is cheap enough."""
        model, last, rows = self.model, self.model.position[end], np.array(heights)
        shape = list(model.shape(end.results[0]))
        counts = -(-shape.pop(self.ends[end]) // rows)
        wanted = dict[SSAValue, _Wanted]()
        wanted[end.results[0]] = _Wanted(self.ends[end], 0 * rows, rows, 0, False)
        members: dict[Operation, int] = {}
        missed = 0
        steps, work, loads = 0, np.zeros(len(rows)), np.zeros((MOST_STEPS + 1, len(rows)))
        for op in (model.ops[i] for i in range(last, -1, -1)):
            asked = [wanted[result] for result in op.results if result in wanted]
            is_private = op is end or (asked and self._readers(op) <= members.keys())
            found = self._reaches(op, asked[0].dimension) if is_private else None
            has_rows = found and model.storage[op.results[0]]
            own = reduce(_joined, asked[1:], asked[0]) if has_rows else None
            if not found or not own:
                if op in model.steps:
                    return
                continue
            members[op] = own.dimension
            for result in op.results:
                wanted.pop(result, None)
            is_assembled = name_of(op) in ASSEMBLIES
            reader = steps if is_structured(op) else own.step
            for reach in found:
                value = reach.source(op)
                read = _Wanted(reach.dimension, *reach.rows(*own[1:3]), reader, is_assembled)
                if not (both := _joined(wanted.get(value, read), read)):
                    return
                wanted[value] = both
            share = self._share(op.results[0], own)
            if op is not end and op.results[0] in model.stored:
                loads[own.step : steps + 1] += share * (size := model.bytes_of(op.results))
                missed += size * (size > CACHE_BYTES)
            if op in model.steps:
                steps += 1
                work = work + np.maximum(self._total(op, own, counts) - 1, 0) * model.work_of(op)
                work += np.maximum(counts - 1, 0) * self._work_of_a_strip(op, found)
            if steps > MOST_STEPS or work.min() - missed * WORK_OF_A_MISS > most_work:
                return
            if op in model.steps or (steps and is_assembled):
                whole = model.live_after[end] | (model.live_at[op] - set(op.results))
                positions, dimensions = range(model.position[op], last + 1), dict(members)
                sizes, works = self._with_copies(wanted, counts, loads.max(0), work)
                spared = missed * WORK_OF_A_MISS * np.maximum(1 - sizes / CACHE_BYTES, 0)
                # A chain is never better than none, so that only memory is a reason for one.
                works = np.maximum(works - spared, works / 100)
                for costs in zip(heights, sizes.tolist(), works.tolist(), strict=True):
                    if costs[2] <= most_work:
                        yield Chain(dimensions, positions, whole, *costs, math.prod(shape))

    def _share(self, value: SSAValue, rows: _Wanted) -> NDArray[Any]:
        height = max(self.model.shape(value)[rows.dimension], 1)
        return np.minimum((rows.end - rows.first) / height, 1)

    def _total(self, op: Operation, rows: _Wanted, counts: NDArray[Any]) -> NDArray[Any]:
        """How many times all strips together compute the result. Two strips have one halo each."""
        shares = self._share(op.results[0], rows) * counts
        return np.where(counts == 2, (shares + 1) / 2, shares)

    def _with_copies(
        self,
        inputs: dict[SSAValue, _Wanted],
        counts: NDArray[Any],
        sizes: NDArray[Any],
        work: NDArray[Any],
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Adds the costs of the inputs that each strip copies into a pad or a concat."""
        for value, rows in inputs.items():
            # An argument is copied anyway, and its copy is counted as a result of the chain's op.
            if rows.is_assembled and not any(
                isinstance(x, BlockArgument) for x in self.model.storage[value]
            ):
                share = self._share(value, rows)
                sizes = sizes + share * self.model.size_of(value)
                work = work + share * counts * math.prod(self.model.shape(value)) * WORK_OF_A_COPY
        return sizes, work

    def _work_of_a_strip(self, op: Operation, found: list[Reach]) -> int:
        moving = {reach.operand for reach in found}
        others = {value for i, value in enumerate(op.operands) if i not in moving}
        weights = (value for value in others if is_tensor(value))
        return WORK_OF_A_LAUNCH + WORK_OF_A_WEIGHT * sum(map(self.model.size_of, weights))


def _joined(a: _Wanted | None, b: _Wanted) -> _Wanted | None:
    """None if the two have their rows along different dimensions."""
    if a is None or a is b or a.dimension != b.dimension:
        return a if a is b else None
    rows = np.minimum(a.first, b.first), np.maximum(a.end, b.end)
    return _Wanted(a.dimension, *rows, min(a.step, b.step), a.is_assembled or b.is_assembled)
