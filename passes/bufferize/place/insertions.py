"""Has an inserted tensor be computed in its slice, where the insertions make up no assembly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects.bufferization import AllocTensorOp
from xdsl.dialects.builtin import MemRefType, NoneAttr
from xdsl.dialects.func import FuncOp
from xdsl.dialects.tensor import ExtractSliceOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ....core.polynomial import Poly, row_major_strides
from ....dialect.analysis.extents import Extents, kept_dimensions
from ....dialect.analysis.op_table import (
    ALLOCATIONS,
    INSPECTIONS,
    REPLACEMENTS,
    RESHAPES,
    VIEWS,
)
from ....dialect.analysis.regions import carried_by
from ....dialect.analysis.values import (
    argument_attribute,
    destination_positions,
    destinations,
    integers,
    is_ranked,
    is_structured,
    is_tensor,
    name_of,
    producer,
    shape_of,
    users,
    walk,
)
from ....dialect.attribute_names import CONTIGUOUS
from ....dialect.contents import contents_of, is_bound
from ....dialect.emitter import Emitter, segments
from ..boundary import LAYOUT
from ..report.conflicts import certain_conflict
from ..report.reasons import Cause, Refusal
from ..report.report import Report
from .hardware import Hardware, gaps
from .lifetimes import buffer_of, is_elementwise_update, reads_destination
from .updates import move_before, read_as_input

_BOX = ("static_offsets", "static_sizes", "static_strides")
_OWN_STORAGE = (*ALLOCATIONS, "arith.constant", "bufferization.alloc_tensor")


def compute_in_slices(block: Block, hardware: Hardware, extents: Extents, report: Report) -> None:
    """insert(f(x), t) -> insert(f(x) outs(slice of t), t), which one-shot does in place."""
    for op in list(block.ops):
        is_parallel = name_of(op) == "scf.forall.in_parallel"
        for each in walk(op)[1:] if is_parallel else [op]:
            if name_of(each).endswith("insert_slice") and all(map(is_tensor, each.operands[:2])):
                insertion = _Insertion(each, op, hardware, extents, report)
                if refusal := insertion.rewrite():
                    report.insertions[each] = str(refusal)


class _Insertion(NamedTuple):
    op: Operation
    anchor: Operation
    """The op of the block that is the insertion, or holds it."""
    hardware: Hardware
    extents: Extents
    report: Report

    @property
    def whole(self) -> SSAValue:
        return self.op.operands[1]

    def rewrite(self) -> Refusal | None:
        """Gives the reason if the inserted tensor may have to be copied."""
        value = self._without_unit_dimensions(self.op.operands[0])
        contents = contents_of(value)
        chain = [] if contents else self._chain(value)
        if not (chain or contents):
            return self._why_no_chain(value)
        conflict = self.op is self.anchor and certain_conflict(
            self.whole, self.op, self.report.sealed
        )
        if refusal := self._objection(value, chain) or self._hindrance(chain, bool(conflict)):
            return refusal
        if contents and contents.is_unspecified:
            return None
        first = chain[0] if chain else self.anchor
        if conflict or not self._can_start_at(first):
            if refusal := self._why_not_sunk(chain):
                return refusal
            for each in chain:
                move_before(each.results[0], self.anchor)
        emit = Emitter.before(first, self.extents)
        if conflict:
            self._copy_whole_first(emit, conflict)
        part = self._slice(value, emit)
        start = destinations(first)[0] if chain else value
        if (fill := contents_of(start)) and (not chain or reads_destination(first, 0)):
            part = part if fill.is_unspecified else emit.fill(fill.scalar(emit), part).results[0]
        if chain and not fill and reads_destination(first, 0):
            read_as_input(first, part)
        elif chain:
            first.operands[destination_positions(first)[0]] = part
        self.op.operands[0] = value if chain else part
        return None

    def _without_unit_dimensions(self, value: SSAValue) -> SSAValue:
        """An insertion adds those itself."""
        expansion = producer(value, "tensor.expand_shape")
        if expansion is None or _readers(value) != [self.op]:
            return value
        shapes = [[n for n in shape_of(each) if n != 1] for each in (value, expansion.operands[0])]
        source = expansion.operands[0]
        fits = len(kept_dimensions(self.op, source)) == len(shape_of(source))
        return source if fits and shapes[0] == shapes[1] else value

    def _chain(self, value: SSAValue) -> list[Operation]:
        """The ops that make `value`, in order, each from the one before, which only it uses."""
        chain: list[Operation] = []
        while isinstance(value, OpResult) and value.op.parent is self.anchor.parent:
            op = value.op
            if len(_readers(value)) > 1 or contents_of(value) or not _writes_anywhere(op):
                break
            if chain and (sum(each is value for each in chain[-1].operands) > 1):
                break
            chain.append(op)
            if not reads_destination(op, 0):
                break
            value = destinations(op)[0]
        return chain[::-1]

    def _why_no_chain(self, value: SSAValue) -> Refusal:
        if not (isinstance(value, OpResult) and _writes_anywhere(value.op)):
            return Refusal(Cause.STORED_ELSEWHERE, None)
        if value.op.parent is not self.anchor.parent:
            return Refusal(Cause.OUTER_BLOCK, value.op)
        inserted = self.op.operands[0].owner
        other = next(user for user in _readers(value) if user not in (self.op, inserted))
        return Refusal(Cause.OTHER_USE, other)

    def _objection(self, value: SSAValue, chain: list[Operation]) -> Refusal | None:
        asker = next((op for op in chain if CONTIGUOUS in op.attributes), None)
        if not (asker or (chain and self.hardware.minds_offset(value))):
            return None
        box, steps = self.extents.box(self.op), row_major_strides(self.extents.shape(self.whole))
        if not _is_whole_buffer(self.whole):
            steps = [Poly.of(f"stride {d}") for d in range(len(steps))]
        strides = [steps[d] * box.strides[d] for d in kept_dimensions(self.op, value)]
        offset = Poly.sum(at * step for at, step in zip(box.offsets, steps, strict=True))
        offset += Poly.of(0 if _is_whole_buffer(self.whole) else "offset")
        shape = self.extents.shape(value)
        if asker and gaps(shape, strides):
            return Refusal(Cause.WANTS_CONTIGUOUS, asker)
        cause = self.hardware.objection(value, offset, shape, strides)
        return cause and Refusal(cause, self.op)

    def _hindrance(self, chain: list[Operation], copies_whole: bool) -> Refusal | None:
        if (
            self.anchor is not self.op
            and sum(self.whole in o.operands for o in walk(self.anchor)) > 1
        ):
            return Refusal(Cause.READS_THE_WHOLE, self.anchor)
        if not chain:
            return None
        first, start, storage = chain[0], destinations(chain[0])[0], buffer_of(self.whole)
        if producer(start, *VIEWS) and buffer_of(start) is storage and not copies_whole:
            return Refusal(Cause.OWN_TILE, first)
        if is_bound(start) and buffer_of(start) is not storage and not _is_input(start, first):
            return Refusal(Cause.BOUND, first)
        is_read = reads_destination(first, 0) and not contents_of(start)
        if is_read and not is_elementwise_update(first):
            return Refusal(Cause.STARTS_ELSEWHERE, first)
        in_buffer = isinstance(storage.type, MemRefType)
        for op, value in _inputs(chain):
            other = buffer_of(value)
            if not copies_whole and (other is storage or (in_buffer and not _is_known(other))):
                return Refusal(Cause.READS_THE_WHOLE, op)
        return None

    def _between(self, first: Operation) -> Iterator[Operation]:
        """The ops from `first` up to the insertion, with those in their regions."""
        op: Operation | None = first
        while op and op is not self.anchor:
            yield from walk(op)
            op = op.next_op

    def _can_start_at(self, first: Operation) -> bool:
        """Whether the slice exists by then, and nothing later looks at what it held."""
        storage, needed = buffer_of(self.whole), set(self.op.operands[1:])
        in_buffer = isinstance(storage.type, MemRefType)
        for op in self._between(first):
            arrays = [] if name_of(op) in INSPECTIONS else filter(is_ranked, op.operands)
            touches = (buffer_of(each) for each in arrays if each not in destinations(first))
            if needed.intersection(op.results) or any(
                each is storage or (in_buffer and not _is_known(each)) for each in touches
            ):
                return False
        return True

    def _why_not_sunk(self, chain: list[Operation]) -> Refusal | None:
        """The chain can move down to the insertion if nothing on the way overwrites its inputs."""
        read = {buffer_of(value) for _, value in _inputs(chain)}
        made = {op.results[0] for op in chain}
        reads_buffers = any(
            isinstance(each.type, MemRefType) or not _is_known(each) for each in read
        )
        own = {inner for op in chain for inner in walk(op)}
        for op in (each for each in self._between(chain[0]) if each not in own) if chain else ():
            name, starts = name_of(op), destinations(op)
            is_effect = not op.results and any(isinstance(t, MemRefType) for t in op.operand_types)
            is_opaque = name == "func.call" or name == "scf.while"
            overwrites = any(
                buffer_of(each) in read for each in (op.operands if is_opaque else starts)
            )
            is_measure = name in INSPECTIONS and op.operands[0] in made
            if overwrites or is_measure or (reads_buffers and (is_effect or is_opaque)):
                return Refusal(Cause.LATE_SLICE, op)
        return None

    def _copy_whole_first(self, emit: Emitter, conflict: str) -> None:
        """One-shot would copy it only at the insertion, which is too late to compute there."""
        copy = emit.make(AllocTensorOp, [self.whole], self.whole.type, segments(0, 1, 0))
        assert isinstance(copy, OpResult)
        copy.op.location = self.op.location
        self.report.expect_copy(copy.op, self.op, f"it updates {conflict}", None)
        self.op.operands[1] = copy

    def _slice(self, like: SSAValue, emit: Emitter) -> SSAValue:
        box = {name: self.op.get_attr_or_prop(name) for name in _BOX}
        counts = integers(self.op, "operandSegmentSizes")[1:]
        properties = {name: each for name, each in box.items() if each} | segments(*counts)
        return emit.make(ExtractSliceOp, self.op.operands[1:], like.type, properties)


def _writes_anywhere(op: Operation) -> bool:
    return len(op.results) == 1 and (is_structured(op) or name_of(op) in REPLACEMENTS)


def _readers(value: SSAValue) -> list[Operation]:
    return [user for user in users(value) if name_of(user) not in INSPECTIONS]


def _is_input(start: SSAValue, op: Operation) -> bool:
    return sum(each is start for each in op.operands) > 1


def _inputs(chain: list[Operation]) -> Iterator[tuple[Operation, SSAValue]]:
    """The arrays from outside the chain that its ops read, in their bodies too."""
    for op in chain:
        position = destination_positions(op)[0]
        keeps_start = op is chain[0] and reads_destination(op, 0)
        values = [each for i, each in enumerate(op.operands) if i != position or keeps_start]
        values += [each for inner in walk(op)[1:] for each in inner.operands]
        yield from ((op, each) for each in values if is_ranked(each) and not contents_of(each))


def _is_known(storage: SSAValue) -> bool:
    """Whether it overlaps no other storage. What a branch or a call gives may be anything."""
    if isinstance(storage, BlockArgument):
        return isinstance(storage.block.parent_op(), FuncOp) and is_tensor(storage)
    return producer(storage, *_OWN_STORAGE, "memref.alloc") is not None


def _is_whole_buffer(value: SSAValue) -> bool:
    """Whether it is certain to be contiguous, and to start where its buffer does."""
    while True:
        if isinstance(value, BlockArgument):
            owner = value.block.parent_op()
            starts = (
                [each.start for each in carried_by(owner) if each.argument is value]
                if owner
                else []
            )
            if not starts:
                return isinstance(owner, FuncOp) and argument_attribute(value, LAYOUT) is None
            value = starts[0]
        elif edge := producer(value, "bufferization.to_tensor"):
            return isinstance(getattr(edge.operands[0].type, "layout", None), NoneAttr)
        elif view := producer(value, *RESHAPES):
            value = view.operands[0]
        elif isinstance(value, OpResult) and (tied := destinations(value.op)):
            value = tied[value.index]
        else:
            return producer(value, *_OWN_STORAGE) is not None
