"""Finds the reads of an old value that come too late for an op to overwrite it, and moves them.

A late read is cured by reading the same elements from the new value, by reading earlier, or by
copying the few elements that it needs. Each costs less than a copy of the whole.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.bufferization import AllocTensorOp
from xdsl.ir import Block, Operation, OpResult, SSAValue, Use
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialect.analysis.boxes import Box, are_apart
from ....dialect.analysis.op_table import BRANCHES, INSPECTIONS, MATERIALIZE, SLICES, UPDATES, VIEWS
from ....dialect.analysis.values import (
    destination_positions,
    is_foreign,
    is_ranked,
    is_tensor,
    name_of,
    producer,
    walk,
)
from ....dialect.checks import boxes_of
from ....dialect.emitter import Emitter
from ..place.lifetimes import never_aliases
from ..place.schedule import is_scalar
from .aliases import copy_of, results_from
from .facts import FunctionFacts

Cure = Callable[[], object]


@dataclass(frozen=True)
class Overwrite:
    """An op that is to write in the storage of some old tensors."""

    op: Operation
    old: Sequence[SSAValue]
    """The first is the whole that was carried, or the one that `op` updates."""
    own: frozenset[int]
    """The operands through which `op` takes what it leaves in place."""
    boxes: Sequence[Box] | None = None
    """All that `op` writes in the first old tensor, if that is known."""

    def reads(self) -> Iterator[Use]:
        """Each other use that may look at an element in that storage."""
        seen = set(pending := list(self.old))
        while pending:
            for use in pending.pop().uses:
                user, name = use.operation, name_of(use.operation)
                if name in INSPECTIONS or (user is self.op and use.index in self.own):
                    continue
                if name not in VIEWS:
                    yield use
                owner = user.parent_op() if user.next_op is None else user
                is_new = never_aliases(user) or name in (*UPDATES, AllocTensorOp.name)
                if owner and not is_new and not owner.is_ancestor(self.op):
                    pending += (new := [r for r in results_from(use) if r not in seen])
                    seen.update(new)

    def late_reads(self, facts: FunctionFacts) -> list[Use]:
        def is_late(user: Operation) -> bool:
            writer, reader = _siblings(self.op, user)
            if writer is reader:
                return writer is self.op or name_of(writer) not in BRANCHES
            timeline = facts.timeline(_block_of(writer))
            return timeline.time(reader) > timeline.time(writer)

        return [use for use in self.reads() if is_late(use.operation)]


def _block_of(op: Operation) -> Block:
    assert op.parent is not None
    return op.parent


def _siblings(first: Operation, second: Operation) -> tuple[Operation, Operation]:
    """The two ops, or the ops around them, in the innermost block that holds both."""
    while (other := _block_of(first).find_ancestor_op_in_block(second)) is None:
        parent = first.parent_op()
        assert parent is not None
        first = parent
    return first, other


class ReadMover:
    """Cures the late reads of an overwrite, if each of them has a cure."""

    def __init__(self, facts: FunctionFacts):
        self.facts = facts
        self.copies: dict[tuple[SSAValue, Operation], Operation] = {}
        """The copy of each small tensor that is taken before an op overwrites it."""

    def cure(self, overwrite: Overwrite) -> bool:
        late = overwrite.late_reads(self.facts)
        untouched = [use for use in late if self._is_untouched(use, overwrite)]
        others = [use for use in late if use not in untouched]
        if not late or not all(self._cure_for(use, overwrite) for use in others):
            return False
        for use in untouched:
            _read_from_result(use, overwrite)
        # What depends on those reads can no longer run earlier, so the others are looked at anew.
        for cure in filter(None, (self._cure_for(use, overwrite) for use in others)):
            cure()
        self.facts.forget_timelines()
        return True

    def _cure_for(self, use: Use, overwrite: Overwrite) -> Cure | None:
        writer, reader = _siblings(overwrite.op, use.operation)
        value = use.operation.operands[use.index]
        is_final = never_aliases(reader) or is_scalar(reader)
        if is_final and self._needed_by(reader, writer) is not None:
            return partial(self._hoist, reader, writer)
        owner = value.op if isinstance(value, OpResult) else None
        if owner is None or not self._is_small(value, overwrite.old[0]):
            return None
        # One from an outer block must be ready before the op of that block that holds the writer.
        holder = _block_of(owner).find_ancestor_op_in_block(writer)
        if holder and self._needed_by(owner, holder) is not None:
            return partial(self._copy, use, value, holder)
        return None

    def _is_small(self, part: SSAValue, whole: SSAValue) -> bool:
        extents = self.facts.extents
        sizes = (extents.product(extents.shape(each)) for each in (part, whole))
        small, large = (self.facts.typical(size, whole) for size in sizes)
        return is_tensor(part) and 2 * small <= large

    def _is_untouched(self, use: Use, overwrite: Overwrite) -> bool:
        """Whether it reads, after the op, a view of a slice that the op leaves as it is."""
        writer, reader = _siblings(overwrite.op, use.operation)
        if reader is writer or writer is not overwrite.op:
            return False
        view = use.operation.operands[use.index]
        while (op := producer(view, *VIEWS)) and op.operands[0] is not overwrite.old[0]:
            view = op.operands[0]
        if op is None or name_of(op) not in SLICES or overwrite.boxes is None:
            return False
        assert isinstance(view, OpResult)
        box = boxes_of(op, Emitter(None, op.location, self.facts.extents))[view.index]
        return all(are_apart([box, written]) for written in overwrite.boxes)

    def _needed_by(self, op: Operation, writer: Operation) -> set[Operation] | None:
        """The ops that must go with `op` to run before `writer`, or None if it cannot."""
        later, at = set[Operation](), writer
        while at:
            later.add(at)
            at = at.next_op
        needed = set(pending := [op] if op in later else [])
        while pending:
            inner = walk(each := pending.pop())
            if each is writer or each.next_op is None or not all(map(_is_pure, inner)):
                return None
            owners = later.intersection(value.owner for user in inner for value in user.operands)
            pending += owners - needed
            needed |= owners
        return needed

    def _hoist(self, op: Operation, writer: Operation) -> None:
        """Scalar ops go along where they can, so that each check stays before what it guards."""
        needed, staying = self._needed_by(op, writer) or set(), {writer}
        following = writer.next_op
        while needed and following:
            each, following = following, following.next_op
            is_free = is_scalar(each) and staying.isdisjoint(v.owner for v in each.operands)
            if each in needed or (is_free and _is_pure(each)):
                needed.discard(each)
                each.detach()
                Rewriter.insert_op(each, InsertPoint.before(writer))
            else:
                staying.add(each)

    def _copy(self, use: Use, value: SSAValue, writer: Operation) -> None:
        assert isinstance(value, OpResult)
        self._hoist(value.op, writer)
        first, reader = _siblings(writer, use.operation)
        if reader.is_before_in_block(first):
            return  # The cure of another read has taken this one along.
        if (copy := self.copies.get((value, writer))) is None:
            copy = self.copies[value, writer] = copy_of(value, Emitter.before(writer))
        use.operation.operands[use.index] = copy.results[0]


def _is_pure(op: Operation) -> bool:
    """Whether it may change places with other ops. A check may: it only decides which fails."""
    values = (*op.operands, *op.results)
    has_buffers = any(is_ranked(value) and not is_tensor(value) for value in values)
    is_opaque = is_foreign(op) or name_of(op).startswith(("func.", "vector.", MATERIALIZE))
    return not (has_buffers or is_opaque)


def _read_from_result(use: Use, overwrite: Overwrite) -> None:
    """Takes the view that `use` reads once more, from the result of the overwrite."""
    (operand,), op = overwrite.own, overwrite.op
    result = op.results[list(destination_positions(op)).index(operand)]

    def again(view: SSAValue) -> SSAValue:
        if view is overwrite.old[0]:
            return result
        assert isinstance(view, OpResult)
        source, clone = again(view.op.operands[0]), view.op.clone()
        clone.operands[0] = source
        Rewriter.insert_op(clone, InsertPoint.before(use.operation))
        return clone.results[view.index]

    use.operation.operands[use.index] = again(use.operation.operands[use.index])
