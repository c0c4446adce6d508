"""Turns an op that gives most rows of a state back as they were into a loop over the others.

A select by a mask and a gather by beam indices both compute a whole tensor, of which each element
is the old one unless some condition holds. The condition varies along few axes. So a loop over
those axes tests it, and inserts the rows for which it holds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from xdsl.builder import Builder
from xdsl.dialects import arith, scf, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import IntegerType, TensorType, i1
from xdsl.dialects.func import FuncOp
from xdsl.dialects.linalg.ops import IndexOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ....core.dtypes import element_bytes
from ....core.polynomial import ONE, ZERO, Poly
from ....dialect.analysis.boxes import Box
from ....dialect.analysis.regions import yielded
from ....dialect.analysis.values import defined_by, element_of, is_tensor, shape_of, type_of, walk
from ....dialect.constants import constant_value
from ....dialect.emitter import INDEX, Emitter, static_shape
from .lineage import elementwise_producer, lineage, sources_of
from .parts import Stored
from .terms import Term, TermReader, TermWriter, applied, equal, number

_SHORTEST_ROW_BYTES = 16
_TRUE, _FALSE = number(1, i1), number(0, i1)
_OPPOSITE = {"eq": "ne", "ne": "eq", "slt": "sge", "sge": "slt", "sgt": "sle", "sle": "sgt"}
_MIRRORED = {"eq": "eq", "ne": "ne", "slt": "sgt", "sgt": "slt", "sge": "sle", "sle": "sge"}
_RANGES = {"eq": (0, 1), "sge": (0, None), "sgt": (1, None), "slt": (None, 0), "sle": (None, 1)}
"""For `i PREDICATE n`, what to add to n for the first i, and for the one past the last."""


@dataclass(frozen=True)
class _RowUpdate:
    op: Operation
    old: SSAValue
    is_kept: Term
    new: Term
    """The element where it is not kept."""
    axes: list[int]
    """The axes along which `is_kept` varies. One with limits comes last."""


def update_by_rows(function: FuncOp, states: Sequence[Stored]) -> bool:
    """Tells whether anything has changed."""
    carried: set[SSAValue] = {state.argument for state in states}
    updates: dict[SSAValue, _RowUpdate] = {}
    for value in (each for op in walk(function)[1:] for each in defined_by(op) if is_tensor(each)):
        if (op := elementwise_producer(value)) and (update := _recognized(op, carried)):
            updates[value] = update
        if value in updates or not carried.isdisjoint(sources_of(value)):
            carried.add(value)

    def sources(value: SSAValue) -> list[SSAValue]:
        return [updates[value].old] if value in updates else sources_of(value)

    wanted = lineage((state.next for state in states), sources)
    chosen = [update for value, update in updates.items() if value in wanted]
    # The last goes first, so that no term names a tensor that has been replaced.
    for update in reversed(chosen):
        _rewrite(update)
    return bool(chosen)


def _recognized(op: Operation, carried: set[SSAValue]) -> _RowUpdate | None:
    result = op.results[0]
    if all(value not in carried for inner in walk(op) for value in inner.operands):
        return None
    shape, indices = (
        shape_of(result),
        [Term("index", INDEX, leaf=d) for d in range(len(shape_of(result)))],
    )
    if (term := TermReader(carried.__contains__).of_op(op, indices)) is None:
        return None
    olds = {
        each.leaf for each in term.elements if each.leaf in carried and _may_be(each.leaf, result)
    }
    if len(olds) != 1:
        return None
    (old,) = olds
    is_kept, new = _kept(term, old, indices, shape)
    if is_kept in (_TRUE, _FALSE) or any(each.leaf is old for each in is_kept.elements):
        return None
    axes = sorted(is_kept.axes, key=lambda d: (any(_limits(is_kept, False, d, shape[d])), d))
    is_limited = bool(axes) and any(_limits(is_kept, False, axes[-1], shape[axes[-1]]))
    row = [n for d, n in enumerate(shape) if d not in axes]
    is_long = (
        DYNAMIC in row
        or Poly.product(row).estimate(0) * element_bytes(element_of(old)) >= _SHORTEST_ROW_BYTES
    )
    # If the new value is computed as a whole anyway, there is nothing to gain.
    wide = {d for d, n in enumerate(shape) if n != 1}
    is_whole = any(each.leaf is not old and wide <= each.axes for each in new.elements)
    return (
        _RowUpdate(op, old, is_kept, new, axes)
        if is_limited or (is_long and not is_whole)
        else None
    )


def _may_be(old: SSAValue, new: SSAValue) -> bool:
    """Whether the types allow the two to have the same shape and elements."""
    ours, theirs = shape_of(old), shape_of(new)
    fits = all(a == b or DYNAMIC in (a, b) for a, b in zip(ours, theirs, strict=False))
    return fits and len(ours) == len(theirs) and element_of(old) == element_of(new)


def _kept(
    term: Term, old: SSAValue, indices: list[Term], shape: Sequence[int]
) -> tuple[Term, Term]:
    """The condition under which `term` is the old element, and what it is otherwise."""
    if term.name == "arith.select":
        condition, a, b = term.operands
        (keeps_a, a), (keeps_b, b) = (_kept(arm, old, indices, shape) for arm in (a, b))
        if keeps_a is keeps_b and keeps_a in (_TRUE, _FALSE):
            return keeps_a, term
        if keeps_a is _TRUE:
            return applied(arith.OrIOp, i1, condition, keeps_b), b
        if keeps_b is _TRUE:
            return applied(arith.OrIOp, i1, applied(arith.XOrIOp, i1, condition, _TRUE), keeps_a), a
        return applied(arith.SelectOp, i1, condition, keeps_a, keeps_b), term
    if term.name != "element" or term.leaf is not old:
        return _FALSE, term
    moved = [
        (at, own)
        for at, own, n in zip(term.operands, indices, shape, strict=True)
        if at is not own and not (n == 1 and at.name == "number" and at.leaf == 0)
    ]
    if not moved:
        return _TRUE, term
    # An order that is fixed, or is computed from the index as a roll is, keeps few rows.
    at, own = moved[0]
    is_looked_up = any(constant_value(each.leaf) is None for each in at.elements) and not at.counts
    return (equal(at, own) if len(moved) == 1 and is_looked_up else _FALSE), term


def _limits(term: Term, holds: bool, axis: int, extent: int) -> Iterator[tuple[str, Term, int]]:
    """What `term == holds` implies for the index i, each as `i + shift PREDICATE bound`."""
    if term.name == ("arith.andi" if holds else "arith.ori"):
        for operand in term.operands:
            yield from _limits(operand, holds, axis, extent)
    elif term.name == "arith.xori" and term.operands[1].name == "number":
        yield from _limits(term.operands[0], holds != bool(term.operands[1].leaf), axis, extent)
    elif term.name == "arith.cmpi" and term.predicate in _OPPOSITE:
        predicate, (a, b) = term.predicate if holds else _OPPOSITE[term.predicate], term.operands
        for own, bound, each in ((a, b, predicate), (b, a, _MIRRORED[predicate])):
            shift = _shift(own, axis, extent)
            if shift is not None and axis not in bound.axes and each in _RANGES:
                yield each, bound, shift


def _shift(term: Term, axis: int, extent: int) -> int | None:
    """The constant by which `term` exceeds the index, if it does so and cannot wrap around."""
    if term.name == "index":
        return 0 if term.leaf == axis else None
    if term.name not in ("arith.index_cast", "arith.extsi", "arith.trunci", "arith.addi"):
        return None
    inner, *added = term.operands
    if (shift := _shift(inner, axis, extent)) is None or any(x.name != "number" for x in added):
        return None
    shift += sum(each.leaf for each in added)
    width = term.type.width.data if isinstance(term.type, IntegerType) else 64
    return (
        shift
        if abs(shift) + (2**61 if extent == DYNAMIC else extent) < 2 ** (width - 1) // 2
        else None
    )


def _rewrite(update: _RowUpdate) -> None:
    op, old = update.op, update.old
    result, emit = op.results[0], Emitter.before(op)
    pairs = zip(emit.extents.shape(old), emit.extents.shape(result), strict=True)
    tests = [emit.compare(ours, "eq", theirs) for ours, theirs in pairs if ours != theirs]

    def in_place(emit: Emitter) -> SSAValue:
        return emit.cast(_RowWriter(update, emit).write(), result.type)

    if tests:
        # A gather may also change the number of rows, and then makes a new tensor as it did.
        is_same = reduce(lambda a, b: emit.value(arith.AndIOp(a, b)), tests)
        new = _either(is_same, in_place, lambda inner: inner.value(op.clone()), emit)
    else:
        new = in_place(emit)
    result.replace_all_uses_with(new)


def _region(body: Callable[[Emitter], SSAValue], block: Block, outer: Emitter) -> Region:
    emit = Emitter(Builder(InsertPoint.at_end(block)), outer.location, outer.extents)
    emit.insert(scf.YieldOp(body(emit)))
    return Region(block)


def _either(
    condition: SSAValue,
    then: Callable[[Emitter], SSAValue],
    otherwise: Callable[[Emitter], SSAValue],
    emit: Emitter,
) -> SSAValue:
    first, second = (_region(arm, Block(), emit) for arm in (then, otherwise))
    return emit.value(scf.IfOp(condition, [yielded(first.block)[0].type], first, second))


_RowBody = Callable[[TermWriter, SSAValue, Box], SSAValue]
"""It gives the row that goes to a box of a tensor."""


class _RowWriter:
    def __init__(self, update: _RowUpdate, emit: Emitter):
        self.update, self.emit = update, emit
        self.shape = emit.extents.shape(update.old)

    def write(self) -> SSAValue:
        old, writer = self.update.old, TermWriter(self.emit, {})
        if all(each.leaf is not old for each in self.update.new.elements):
            return self._loop(old, self.update.axes, writer, self._computed)
        # A row may come from one that changes too, so all are read before any is written.
        blank = self.emit.empty(self.shape, type_of(old))
        saved = self._loop(blank, self.update.axes, writer, self._computed)

        def copied(writer: TermWriter, _: SSAValue, box: Box) -> SSAValue:
            return self._row(saved, box, writer.emit)

        return self._loop(old, self.update.axes, writer, copied)

    def _row(self, whole: SSAValue, box: Box, emit: Emitter) -> SSAValue:
        type = TensorType(element_of(whole), static_shape(box.sizes))
        return emit.boxed(tensor.ExtractSliceOp, [whole], box, type)

    def _computed(self, writer: TermWriter, whole: SSAValue, box: Box) -> SSAValue:
        def element(inner: Emitter, _: SSAValue) -> SSAValue:
            free = (d for d in range(len(self.shape)) if d not in writer.indices)
            indices = {d: inner.value(IndexOp(d)) for d in free}
            return TermWriter(inner, indices, writer).value(self.update.new)

        return writer.emit.generic([], self._row(whole, box, writer.emit), element)

    def _loop(self, whole: SSAValue, axes: list[int], outer: TermWriter, row: _RowBody) -> SSAValue:
        """Inserts a row in `whole` at each position along `axes` that is not kept."""
        if not axes:
            is_kept = outer.value(self.update.is_kept)
            return _either(
                is_kept,
                lambda _: whole,
                lambda emit: self._insert(whole, outer, emit, row),
                outer.emit,
            )
        block = Block(arg_types=[INDEX, whole.type])
        index, own = block.args

        def body(emit: Emitter) -> SSAValue:
            return self._loop(own, axes[1:], TermWriter(emit, {axes[0]: index}, outer), row)

        region, (first, end) = _region(body, block, outer.emit), self._range(axes[0], outer)
        return outer.emit.value(scf.ForOp(first, end, outer.emit.index(1), [whole], region))

    def _insert(self, whole: SSAValue, outer: TermWriter, emit: Emitter, row: _RowBody) -> SSAValue:
        at = {d: emit.extents.integer(index) for d, index in outer.indices.items()}
        offsets = [at.get(d, ZERO) for d in range(len(self.shape))]
        box = Box.dense(offsets, [ONE if d in at else n for d, n in enumerate(self.shape)])
        new = row(TermWriter(emit, {}, outer), whole, box)
        return emit.boxed(tensor.InsertSliceOp, [new, whole], box, whole.type)

    def _range(self, axis: int, writer: TermWriter) -> tuple[SSAValue, SSAValue]:
        """Bounds outside of which every row is kept."""
        emit, extent = writer.emit, self.shape[axis]
        first, end = emit.index(0), emit.index(extent)
        static = shape_of(self.update.op.results[0])[axis]
        for predicate, bound, shift in _limits(self.update.is_kept, False, axis, static):
            if not bound.axes <= writer.indices.keys():
                continue
            value = writer.value(
                bound if bound.type == INDEX else applied(arith.IndexCastOp, INDEX, bound)
            )
            # It is brought near the extent first, so that no sum can wrap around.
            value = emit.value(arith.MaxSIOp(value, emit.index(shift - 1)))
            at = (
                emit.extents.integer(emit.value(arith.MinSIOp(value, emit.index(extent + shift))))
                - shift
            )
            low, high = _RANGES[predicate]
            first = first if low is None else emit.value(arith.MaxSIOp(first, emit.index(at + low)))
            end = end if high is None else emit.value(arith.MinSIOp(end, emit.index(at + high)))
        return first, end
