"""Rewrites a chain as a loop that makes its last result strip by strip.

Each op computes only rows that exist. With static heights a strip at an edge moves inward, so that
each trip has the same shapes. With dynamic ones it is cut short. A pad is applied to every strip on
all sides; its readers take the rows that they need, which include its border only at a real edge.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import NamedTuple, cast

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects import arith, scf, tensor
from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineDimExpr
from xdsl.rewriter import InsertPoint, Rewriter

from ....core.polynomial import ZERO, Poly
from ....dialect.analysis.boxes import Box
from ....dialect.analysis.extents import Extents
from ....dialect.analysis.values import (
    element_of,
    indexing_maps,
    integers,
    is_structured,
    name_of,
    shape_of,
    type_of,
    users,
    walk,
)
from ....dialect.attribute_names import STRIPS
from ....dialect.constants import constant_integer
from ....dialect.contents import contents_of
from ....dialect.emitter import INDEX, Emitter, static_shape
from ....dialect.shapes import with_extent
from .chains import Chain
from .indices import RowIndex
from .reach import Reach, loop_of, reaches, reduces

_WHOLE_STRIPS = ("tensor.pad", "tensor.collapse_shape")
"""These take all the rows that their operand's strip has, which lets it be computed in place."""
_MOST_LISTED_TRIPS = 2**16


class RowRange(NamedTuple):
    first: RowIndex
    end: RowIndex

    @property
    def size(self) -> Poly:
        return self.end.poly - self.first.poly


def run_in_strips(chain: Chain) -> None:
    """Leaves the ops of the chain unused."""
    (last, d), *_ = chain.dimensions.items()
    result, outside = last.results[0], Emitter.before(last)
    shape = outside.extents.shape(result)
    heights = [shape_of(op.results[0])[along] for op, along in chain.dimensions.items()]
    heights += [shape_of(value)[reach.dimension] for value, reach in _read_in(chain)]
    is_static = min(heights) > 0 and heights[0] <= _MOST_LISTED_TRIPS * chain.rows
    rows = Poly.of(chain.rows) if is_static else _rows_at_run_time(chain, shape, outside)
    height, count = (RowIndex.of(each, outside) for each in (shape[d], rows))
    start, trips, step = map(outside.index, (0, ((height + count - 1) // count).poly, 1))
    whole = outside.empty(shape, type_of(result))
    body = Block(arg_types=[INDEX, result.type])
    loop = outside.insert(scf.ForOp(start, trips, step, [whole], body))
    loop.attributes[STRIPS] = UnitAttr()
    emit = Emitter(Builder(InsertPoint.at_end(body)), last.location, outside.extents)
    starts = np.arange(0, heights[0], chain.rows) if is_static else None
    first = RowIndex(emit.extents.integer(body.args[0]) * rows, starts, emit)
    strip, made = _LoopBody(chain, emit, is_static).build(RowRange(first, first + rows))
    box = _box(shape, d, made.first.poly, made.size)
    strip = emit.cast(strip, TensorType(element_of(result), static_shape(box.sizes)))
    joined = emit.boxed(tensor.InsertSliceOp, [strip, body.args[1]], box, result.type)
    emit.insert(scf.YieldOp(joined))
    for op in chain.dimensions:
        _answer_dims(op, outside.extents)
    result.replace_all_uses_with(loop.results[0])


def _read_in(chain: Chain) -> list[tuple[SSAValue, Reach]]:
    members = chain.dimensions.items()
    return [(r.source(op), r) for op, d in members for r in reaches(op, d) or ()]


def _rows_at_run_time(chain: Chain, shape: list[Poly], emit: Emitter) -> Poly:
    """A height that each upsampling divides. Rows that are shorter than planned come in more."""
    (last, d), *_ = chain.dimensions.items()
    rates = dict[SSAValue, Fraction]({last.results[0]: Fraction(1)})
    for op, along in chain.dimensions.items():
        rate = next(rates[result] for result in op.results if result in rates)
        for reach in reaches(op, along) or ():
            rates[reach.source(op)] = rate * reach.scale / reach.divisor
    unit = math.lcm(*(rate.denominator for rate in rates.values()))
    units = RowIndex.of(-(-chain.rows // unit), emit)
    if chain.row_elements and (row := Poly.product(shape[:d] + shape[d + 1 :])).constant is None:
        units = (units * chain.row_elements // RowIndex.of(row, emit).at_least(1)).at_least(units)
    units = units.at_most((RowIndex.of(shape[d], emit) + unit - 1) // unit)
    return ((units - 1).at_least(0) + 1).poly * unit


def _answer_dims(op: Operation, extents: Extents) -> None:
    for value in op.results:
        for user in [each for each in users(value) if isinstance(each, tensor.DimOp)]:
            if (d := constant_integer(user.operands[1])) in range(len(shape_of(value))):
                extent = Emitter.before(user, extents).index(extents.extent(value, d or 0))
                Rewriter.replace_op(user, [], [extent])


def _box(shape: Sequence[Poly], d: int, first: Poly, count: Poly) -> Box:
    return Box.along(d, first, [*shape[:d], count, *shape[d + 1 :]])


class _LoopBody:
    def __init__(self, chain: Chain, emit: Emitter, is_static: bool):
        self.chain, self.emit, self.is_static = chain, emit, is_static
        self._strips: dict[SSAValue, tuple[SSAValue, RowRange]] = {}
        """For each result in the chain, the tensor with some of its rows, and which those are."""
        self._read_counts = Counter(value.owner for value, _ in _read_in(chain))
        self._cut_short = cache(self._within)
        self._at_most_one = cache(lambda count: RowIndex.of(count, emit).at_most(1).poly)

    def build(self, wanted: RowRange) -> tuple[SSAValue, RowRange]:
        """Makes at least those of these rows that the last result has."""
        last, *_ = members = self.chain.dimensions
        asked, planned = {last: wanted}, dict[Operation, RowRange]()
        for op, d in members.items():
            if name_of(op) in _WHOLE_STRIPS:
                planned[op] = asked[op]
            elif op not in planned:
                planned[op] = self._fitted(asked[op], op.results[0], d)
            for reach in reaches(op, d) or ():
                maker = reach.source(op).owner
                if not isinstance(maker, Operation) or maker not in members:
                    continue
                # Ranges that are not yet cut short are linear in the trip, and so easy to join.
                first, end = reach.rows(*(planned if self.is_static else asked)[op])
                if reach.stretch:
                    start = RowIndex.of(
                        first.poly * self.emit.extents.integer(reach.stretch), self.emit
                    )
                    first, end = start, start + (end - first)
                if known := asked.get(maker):
                    first, end = first.at_most(known.first), end.at_least(known.end)
                asked[maker] = RowRange(first, end)
                if self._is_exact(op, reach):
                    planned[maker] = self._read_by(reach, planned[op])
        for op, d in reversed(members.items()):
            self.emit.location = op.location
            make = self._from_whole_strip if name_of(op) in _WHOLE_STRIPS else self._from_rows
            strips, rows = make(op, d, planned[op])
            self._strips |= {old: (new, rows) for old, new in zip(op.results, strips, strict=True)}
        return self._strips[last.results[0]]

    def _is_exact(self, op: Operation, reach: Reach) -> bool:
        """Whether the operand's maker can make just the rows that `op` reads, its only reader."""
        maker = cast(Operation, reach.source(op).owner)
        is_only = self._read_counts[maker] == 1
        is_simple = self.is_static or (reach.scale == reach.span == 1 and not reach.extract)
        return is_only and is_simple and name_of(op) not in _WHOLE_STRIPS

    def _fitted(self, rows: RowRange, value: SSAValue, d: int) -> RowRange:
        """Rows that `value` has, among them all that it has of `rows`."""
        height = self.emit.extents.shape(value)[d]
        if not self.is_static:
            return self._cut_short(rows.first.poly, rows.end.poly, height)
        first = rows.first.at_most(height - 1).at_least(0)
        count = (rows.end.at_least(first + 1).at_most(height) - first).greatest()
        first = first.at_most(height - count)
        return RowRange(first, first + count)

    def _within(self, start: Poly, end: Poly, height: Poly) -> RowRange:
        first = RowIndex.of(start, self.emit).at_most(height).at_least(0)
        count = RowIndex.of(end, self.emit).at_most(height) - first
        # These two bounds let the workspace be measured before the loop, and prove the sign.
        return RowRange(first, first + count.at_most(end - start).at_least(0))

    def _read_by(self, reach: Reach, rows: RowRange) -> RowRange:
        first, end = reach.rows(*rows)
        if not self.is_static and (halo := reach.span - reach.scale):
            end += (self._at_most_one(rows.size) - 1) * halo  # No rows need no halo.
        return RowRange(first, end)

    def _from_rows(
        self, op: Operation, d: int, rows: RowRange
    ) -> tuple[Sequence[SSAValue], RowRange]:
        emit, operands, found = self.emit, list(op.operands), reaches(op, d) or []
        for reach in (each for each in found if not each.extract):
            value, read = operands[reach.operand], self._read_by(reach, rows)
            operands[reach.operand] = self._part(value, reach.dimension, read)
        types = [_with_rows(result, d, rows.size) for result in op.results]
        if name_of(op) == "tensor.extract_slice":
            box = emit.extents.box(op)
            offsets = (*box.offsets[:d], ZERO, *box.offsets[d + 1 :])
            box = replace(box, offsets=offsets, sizes=_box(box.sizes, d, ZERO, rows.size).sizes)
            return [self._slice(operands[0], box, types[0])], rows
        if name_of(op) == "tensor.expand_shape":
            sizes = _box(emit.extents.shape(op.results[0]), d, ZERO, rows.size).sizes
            return [emit.expand(operands[0], integers(op, "reassociation"), sizes, types[0])], rows
        new = self._like(op, operands, types)
        twins = dict(zip(walk(op), walk(new), strict=True))
        for reach in (each for each in found if each.extract and each.source(op) in self._strips):
            self._read_from_strip(twins[reach.extract or op], reach.dimension, new)
        if maps := is_structured(op) and indexing_maps(op):
            self._shift_indices(new, cast(AffineDimExpr, maps[-1].results[d]).position, rows.first)
        return new.results, rows

    def _from_whole_strip(
        self, op: Operation, d: int, rows: RowRange
    ) -> tuple[Sequence[SSAValue], RowRange]:
        (reach,), value = reaches(op, d) or [], op.operands[0]
        if value in self._strips:
            source, (first, end) = self._strips[value]
        else:
            read = self._fitted(RowRange(*reach.rows(*rows)), value, reach.dimension)
            source, (first, end) = self._part(value, reach.dimension, read), read
        border = sum(sum(integers(op, f"static_{side}")[d : d + 1]) for side in ("low", "high"))
        rows = RowRange(first * reach.divisor, end * reach.divisor + border)
        type = _with_rows(op.results[0], d, rows.size)
        return self._like(op, [source, *op.operands[1:]], [type]).results, rows

    def _part(self, value: SSAValue, d: int, rows: RowRange) -> SSAValue:
        """Exactly these rows. A fill or a broadcast is made anew, so that it is never whole."""
        emit, type = self.emit, _with_rows(value, d, rows.size)
        # An empty strip may start anywhere, but its slice must not.
        scale = 1 if self.is_static else self._at_most_one(rows.size)
        box = _box(emit.extents.shape(value), d, rows.first.poly * scale, rows.size)
        if value in self._strips:
            strip, held = self._strips[value]
            if held.size == rows.size:
                return strip
            box = _box(box.sizes, d, (rows.first - held.first).poly * scale, rows.size)
            return self._slice(strip, box, type)
        if contents := contents_of(value):
            if contents.is_unspecified:
                return emit.empty(box.sizes, type)
            return emit.cast(contents.tensor(box.sizes, emit), type)
        if isinstance(value, OpResult) and _is_broadcast(value.op, d):
            return self._from_rows(value.op, d, rows)[0][0]
        return self._slice(value, box, type)

    def _slice(self, source: SSAValue, box: Box, type: TensorType) -> SSAValue:
        exact = TensorType(type.element_type, static_shape(box.sizes))
        return self.emit.cast(self.emit.boxed(tensor.ExtractSliceOp, [source], box, exact), type)

    def _like(self, op: Operation, operands: list[SSAValue], types: list[TensorType]) -> Operation:
        return self.emit.insert(
            op.create(
                operands=operands,
                result_types=types,
                properties=dict(op.properties),
                attributes=dict(op.attributes),
                regions=[region.clone() for region in op.regions],
            )
        )

    def _read_from_strip(self, extract: Operation, d: int, op: Operation) -> None:
        extract.operands[0], held = self._strips[extract.operands[0]]
        first = Emitter.before(op, self.emit.extents).index(held.first.poly)
        operands = [extract.operands[1 + d], first]
        extract.operands[1 + d] = Emitter.before(extract).make(arith.SubiOp, operands, INDEX)

    def _shift_indices(self, op: Operation, loop: int, first: RowIndex) -> None:
        """Makes `linalg.index` count the rows of the whole."""
        for index in [each for each in walk(op) if name_of(each) == "linalg.index"]:
            if loop_of(index) == loop:
                offset = Emitter.before(op, self.emit.extents).index(first.poly)
                inside, own = Emitter.before(index), index.clone()
                row = inside.make(arith.AddiOp, [inside.value(own), offset], INDEX)
                Rewriter.replace_op(index, [], [row])


def _is_broadcast(op: Operation, d: int) -> bool:
    """Whether it is an elementwise op of which only the destination, a blank one, has rows."""
    found = reaches(op, d) if is_structured(op) and not reduces(op) else None
    return found is not None and len(found) == 1 and contents_of(op.operands[-1]) is not None


def _with_rows(value: SSAValue, d: int, count: Poly) -> TensorType:
    return with_extent(type_of(value), d, static_shape([count])[0])
