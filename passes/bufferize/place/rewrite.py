"""Carries out a plan: homes become allocations, and placed values are made in views of them.

Each later use gets its own read-only tensor of the view. Were it writable, one-shot bufferization
could update it in place, unaware that it is also a part of something else.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.builder import Builder
from xdsl.dialects import memref
from xdsl.dialects.builtin import UNKNOWN_LOC, ArrayAttr, MemRefType
from xdsl.ir import Block, Operation, OpResult, SSAValue, Use
from xdsl.rewriter import InsertPoint, Rewriter

from ....core.explanation import Outcome
from ....dialect.analysis.op_table import BRANCHES, RESHAPES
from ....dialect.analysis.regions import blocks_of
from ....dialect.analysis.values import (
    declares_destinations,
    destination_positions,
    element_of,
    integers,
    is_tensor,
    name_of,
    through_reshapes,
)
from ....dialect.attribute_names import DESTINATIONS, OVERWRITES
from ....dialect.contents import Contents
from ....dialect.emitter import Emitter
from ..report.report import Report
from ..views import View, any_layout, read_buffer
from .assembly import Assembly, Piece
from .calls import BUFFER_TYPES
from .decision import Operand, Place, Plan, Setting
from .lifetimes import is_elementwise_update, reads_destination
from .updates import read_as_input


@dataclass
class Progress:
    """What the rewriters of all blocks share."""

    report: Report
    views: dict[Place, View] = field(default_factory=dict)
    outcomes: dict[SSAValue, Outcome] = field(default_factory=dict)
    """For the result of a placed branch, the outcome that its arms decide."""


class BlockRewriter:
    def __init__(self, block: Block, plan: Plan, setting: Setting, progress: Progress):
        self.block, self.plan, self.setting, self.extents = block, plan, setting, setting.extents
        self.progress, self.views, self.report = progress, progress.views, progress.report
        self.receivers: dict[SSAValue, Operation] = {}
        self.fixed: set[Operation] = set()
        """The ops that must keep their operand, as they are what puts it in its slot."""

    def write_slots(self) -> None:
        """Run for a block before those in it."""
        if not (self.plan.places or self.plan.deliveries):
            return
        delivered: dict[Operation, list[int]] = {}
        for op, i in self.plan.deliveries:
            delivered.setdefault(op, []).append(i)
        emit = Emitter(None, UNKNOWN_LOC, self.extents)
        for op in list(self.block.ops):
            placed = [result for result in op.results if result in self.plan.places]
            if placed and (assembly := self.plan.assemblies.get(op)):
                self.assemble(assembly, emit.advance(op))
            elif name_of(op) not in RESHAPES:
                for result in placed:
                    self.produce(result, emit.advance(op))
            for i in delivered.get(op, []):
                self.deliver((op, i), emit.advance(op))

    def read_slots(self) -> None:
        """Run once all blocks have written theirs, and for a block after those in it."""
        if not (self.plan.places or self.plan.deliveries):
            return
        replaced = {op for assembly in self.plan.assemblies.values() for op in assembly.ops}
        replaced |= {op for op, _ in self.plan.deliveries if op is not self.block.last_op}
        for op in list(reversed(self.block.ops)):
            placed = [result for result in op.results if result in self.plan.places]
            for result in placed:
                self.seal(self.plan.places[result], op)
            if op in replaced or (placed and name_of(op) in RESHAPES):
                Rewriter.erase_op(op)
            elif placed and name_of(op) in BRANCHES:
                _drop_results(op, placed)
            elif declares_destinations(op):
                self.pass_buffers(op)

    def seal(self, place: Place, op: Operation) -> None:
        value, view = place.value, self.views[place]
        uses = [use for use in value.uses if use.operation not in self.fixed]
        writable = value in self.plan.writable
        # One-shot must see that writers, and values that leave the block, share their storage.
        is_shared = writable or value in self.plan.carried
        groups: list[list[Use]] = [uses] if is_shared and uses else [[use] for use in uses]
        while op.next_op in self.fixed and op.next_op:
            op = op.next_op
        for group in groups:
            emit = Emitter(Builder(InsertPoint.after(op)), op.location, self.extents)
            sealed = view.as_tensor(value.type, emit, writable)
            self.report.sealed.add(through_reshapes(sealed)[-1])
            for use in group:
                use.operation.operands[use.index] = sealed

    def view(self, place: Place, emit: Emitter) -> View:
        """The storage of a place. It is created, with all that is above it, on first need."""
        pending: list[Place] = []
        above: Place | None = place
        while above and above not in self.views:
            pending.append(above)
            above = above.parent
        for each in reversed(pending):
            self.views[each] = self.open(each, emit)
            assembly = isinstance(each.value, OpResult) and self.plan.assemblies.get(each.value.op)
            if assembly and assembly.background and assembly.borders is None:
                self.paint(assembly.background, self.views[each], emit)
        return self.views[place]

    def open(self, place: Place, emit: Emitter) -> View:
        value, link = place.value, place.link
        if isinstance(value.type, MemRefType):
            return View(value)
        if home := self.setting.homes.get(value):
            return View(home.buffer)
        assert isinstance(value, OpResult)
        user_location, emit.location = emit.location, value.op.location
        if place.parent is None:
            view = View.allocate(element_of(value), self.extents.shape(value), place.space, emit)
        elif isinstance(link, Piece):
            view = self.views[place.parent].subview(link.box, link.kept, emit)
        elif link is not None and name_of(link) in RESHAPES:
            groups, sizes = integers(link, "reassociation"), self.extents.shape(value)
            view = self.views[place.parent].reshape(groups, sizes, emit)
        else:
            view = self.views[place.parent]
        emit.location = user_location
        return view

    def paint(self, contents: Contents, view: View, emit: Emitter) -> None:
        if not contents.is_unspecified:
            emit.fill(contents.scalar(emit), view.buffer)

    def assemble(self, assembly: Assembly, emit: Emitter) -> None:
        op = assembly.op
        home = self.setting.homes.get(op.results[0])
        whole, decision = self.view(self.plan.places[op.results[0]], emit), self.report.decision(op)
        if assembly.background and assembly.borders:
            for box in (box for box in assembly.borders if 0 not in box.sizes):
                border = whole.subview(box, range(len(box.sizes)), emit)
                self.paint(assembly.background, border, emit)
        for i, piece in enumerate(assembly.pieces):
            outcome = self.report.add_outcome(decision, piece.value)
            if 0 in piece.box.sizes or (home and i in home.resident):
                continue
            if (op, i) in self.plan.refusals or piece.value in self.plan.fills:
                slot = whole.subview(piece.box, piece.kept, emit)
                self.put(piece.value, slot, (op, i), outcome, emit)
            else:
                self.entrust(piece.value, outcome)

    def deliver(self, operand: Operand, emit: Emitter) -> None:
        op, place = operand[0], self.plan.deliveries[operand]
        value = op.operands[operand[1]]
        if op is self.block.last_op:
            outcome = self.progress.outcomes.get(place.value)
        else:
            outcome = self.report.add_outcome(self.report.decision(op), value)
        self.put(value, self.view(place, emit), operand, outcome, emit)
        if operand not in self.plan.refusals and outcome:
            self.entrust(value, outcome)

    def put(
        self, value: SSAValue, view: View, operand: Operand, outcome: Outcome | None, emit: Emitter
    ) -> None:
        """Writes a value that is not computed in `view`."""
        if refusal := self.plan.refusals.get(operand):
            user, reason = operand[0], str(refusal)
            if name_of(user) == "scf.yield":
                reason = f"in one arm {reason}"
            elif outcome is None:
                reason = f"{name_of(user)} updates a tensor, which cannot be its slot: {reason}"
            self.report.expect_copy(view.receive(value, emit), user, reason, outcome)
        elif contents := self.plan.fills.get(value):
            self.paint(contents, view, emit)

    def entrust(self, value: SSAValue, outcome: Outcome) -> None:
        """The producer of a placed value may yet turn out to copy it."""
        made = through_reshapes(value)[-1]
        if receiver := self.receivers.get(made):
            self.report.suspect_receiver(receiver, outcome)
        else:
            self.progress.outcomes[made] = outcome

    def produce(self, result: OpResult, emit: Emitter) -> None:
        op, view = result.op, self.view(self.plan.places[result], emit)
        if name_of(op) in BRANCHES:
            return
        position = destination_positions(op)[result.index]
        start = op.operands[position]
        is_input = (op, result.index) in self.plan.refusals and is_elementwise_update(op)
        if reads_destination(op, result.index) and not is_input:
            self.put(start, view, (op, result.index), None, emit)
        if declares_destinations(op):
            op.operands[position] = view.buffer
            return
        if is_input:
            read_as_input(op, view.as_tensor(start.type, emit, writable=True))
        elif not (start in self.plan.writable and self.plan.places[start].link is op):
            op.operands[position] = view.as_tensor(start.type, emit, writable=True)
        after = Emitter(Builder(InsertPoint.after(op)), op.location, self.extents)
        self.receivers[result] = view.receive(result, after)
        self.fixed.add(self.receivers[result])

    def pass_buffers(self, op: Operation) -> None:
        """An op of another dialect takes memrefs and gives nothing, as a linalg op does."""
        emit = Emitter.before(op)
        if isinstance(types := op.attributes.pop(BUFFER_TYPES, None), ArrayAttr):
            # One-shot knows what a callee does with its other operands.
            for i, type in zip(destination_positions(op), types.data, strict=True):
                op.operands[i] = emit.make(memref.CastOp, [op.operands[i]], type)
            del op.attributes[DESTINATIONS]
            op.attributes.pop(OVERWRITES, None)
        for i, value in enumerate(op.operands):
            if is_tensor(value) and types is None:
                type = any_layout(value, self.setting.spaces.of(value))
                op.operands[i] = read_buffer(value, type, emit)
        _drop_results(op, list(op.results))


def _drop_results(op: Operation, dropped: list[OpResult]) -> None:
    kept = [result for result in op.results if result not in dropped]
    if name_of(op) in BRANCHES:
        for end in filter(None, (block.last_op for block in blocks_of(op))):
            end.operands = [end.operands[result.index] for result in kept]
    smaller = op.create(
        operands=op.operands,
        result_types=[result.type for result in kept],
        properties=op.properties,
        attributes=op.attributes,
        location=op.location,
        regions=[op.detach_region(region) for region in op.regions],
    )
    new = dict(zip(kept, smaller.results, strict=True))
    Rewriter.replace_op(op, [smaller], [new.get(result) for result in op.results])
