"""Decides where each tensor of a block lives. It changes nothing.

A home is one buffer. Its root is an assembly, or a buffer that the program gives, and every other
value in it is a view of its parent's storage. The block is swept backwards, so that a value's place
is known before its operands ask for theirs. A placed branch hands its place down to its arms.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import MemRefType, NoneAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, SSAValue, Use

from ....core.polynomial import Poly, row_major_strides
from ....dialect.analysis.extents import Extents
from ....dialect.analysis.op_table import (
    ASSEMBLIES,
    BRANCHES,
    INSPECTIONS,
    LOOPS,
    REPLACEMENTS,
    SLICES,
    UPDATES,
)
from ....dialect.analysis.regions import blocks_of, yielded
from ....dialect.analysis.values import (
    declares_destinations,
    destinations,
    is_structured,
    is_tensor,
    name_of,
    producer,
    through_reshapes,
)
from ....dialect.attribute_names import CONTIGUOUS
from ....dialect.contents import Contents, contents_behind, is_blank
from ..report.reasons import CALLER_CAN_PLACE, Cause, Refusal
from ..views import DEFAULT_SPACE, View
from .assembly import Assembly, Piece, assembly_of
from .calls import fits_callee
from .given import Home, gives_buffer, is_given_a_buffer, privacy_of
from .hardware import Hardware, gaps
from .lifetimes import Lifetimes, destination_index, never_aliases, reads_destination
from .reshapes import forced_copies, is_reshape, strides_across
from .spaces import Spaces
from .updates import is_tile_of

_HINDRANCES = (
    Cause.OVERWRITTEN,
    Cause.LATE_EXTENT,
    Cause.LATE_VALUE,
    Cause.BUSY_BUFFER,
    Cause.NOT_CONTIGUOUS,
    Cause.OUTLIVES,
    Cause.UNALIGNED,
    Cause.INSIDE_A_BYTE,
    Cause.WANTS_CONTIGUOUS,
    Cause.CALLEE_LAYOUT,
)

Operand = tuple[Operation, int]


@dataclass(eq=False)
class Place:
    value: SSAValue
    strides: tuple[Poly, ...]
    space: Attribute
    wait: Refusal | None = None
    """The last op that must run before its storage can be written, and why."""
    overwriter: Operation | None = None
    """The op that reuses this storage; the value must be dead by then."""
    parent: Place | None = None
    link: Piece | Operation | None = None
    """A box of the parent, the reshape that gives the parent, or the op that hands it on."""
    promise: Operand | None = None
    """The operand of an `inplace` concat that depends on it."""
    is_borrowed: bool = False
    """Whether its home outlasts the block: it is given, or belongs to a block further out."""
    root: Place = field(init=False)
    at_start: bool = field(init=False)
    """Whether it begins where its home does."""

    def __post_init__(self) -> None:
        self.root = self.parent.root if self.parent else self
        is_moved = isinstance(self.link, Piece) and any(n != 0 for n in self.link.box.offsets)
        self.at_start = not self.parent or (self.parent.at_start and not is_moved)

    @property
    def offset(self) -> Poly | None:
        """The elements before it in its home's buffer. None if it is all of its home."""
        place, terms = self, []
        while place.parent:
            if isinstance(place.link, Piece):
                pairs = zip(place.link.box.offsets, place.parent.strides, strict=True)
                terms += [at * stride for at, stride in pairs]
            place = place.parent
        start = View(place.value).offset if isinstance(place.value.type, MemRefType) else 0
        return (
            Poly.sum([*terms, Poly.of("offset" if start == DYNAMIC else start)]) if terms else None
        )

    def child(self, value: SSAValue, link: Piece | Operation, **changes: object) -> Place:
        return replace(self, value=value, parent=self, link=link, **changes)


@dataclass
class Plan:
    assemblies: dict[Operation, Assembly] = field(default_factory=dict)
    deliveries: dict[Operand, Place] = field(default_factory=dict)
    """The operands that must end up in a place: what an arm yields, or what is materialized."""
    places: dict[SSAValue, Place] = field(default_factory=dict)
    refusals: dict[Operand, Refusal] = field(default_factory=dict)
    """Why a piece of an assembly, a delivery, or the destination of a placed op is copied."""
    broken_promises: dict[Operand, Refusal] = field(default_factory=dict)
    """The same for the operands of `inplace` concats."""
    fills: dict[SSAValue, Contents] = field(default_factory=dict)
    """What is filled into its place. During rewriting, a fill may stop looking like one."""
    writable: set[SSAValue] = field(default_factory=set)
    """Placed values that later ops may overwrite: nothing else in their home lives that long."""
    carried: set[SSAValue] = field(default_factory=set)
    """Roots that leave the block for the next iteration of a loop."""


@dataclass(frozen=True)
class Setting:
    """What holds for all the blocks of one function."""

    extents: Extents
    spaces: Spaces
    returns_to_caller: bool
    homes: Mapping[SSAValue, Home]
    carried: Mapping[SSAValue, Refusal]
    """Why each carried value cannot be given a place."""
    given: Container[SSAValue]
    """The writable arguments and buffers that the program names, as tensors."""
    hardware: Hardware
    is_enabled: bool


def decide(block: Block, setting: Setting, outer: Plan | None = None) -> Plan:
    """`outer` is the plan of the block around it."""
    assemblies = {op: found for op in block.ops if (found := assembly_of(op, setting.extents))}
    handed_down: dict[Operand, Place] = {}
    if outer and (branch := block.parent_op()) and name_of(branch) in BRANCHES and block.last_op:
        placed = filter(outer.places.__contains__, branch.results)
        handed_down = {(block.last_op, result.index): outer.places[result] for result in placed}
    if not (assemblies or handed_down or any(map(_needs_place, block.ops))):
        return Plan()
    lifetimes = Lifetimes(block, setting.returns_to_caller, handed_down.keys())
    independent: set[SSAValue] = set()
    while True:
        plan = _Placer(Plan(assemblies, dict(handed_down)), setting, lifetimes, independent).run()
        # An inplace concat that its surroundings hinder gets a home of its own.
        hindered = {
            op.results[0]
            for (op, _), refusal in plan.broken_promises.items()
            if refusal.cause in _HINDRANCES
        }
        if hindered <= independent:
            return plan
        independent |= hindered


def _needs_place(op: Operation) -> bool:
    return gives_buffer(op) or declares_destinations(op)


class _Placer:
    def __init__(
        self, plan: Plan, setting: Setting, lifetimes: Lifetimes, independent: set[SSAValue]
    ):
        self.plan, self.setting, self.extents = plan, setting, setting.extents
        self.lifetimes, self.time, self.independent = lifetimes, lifetimes.time, independent
        self.passed: dict[SSAValue, Operation] = {}
        """Arguments that a caller can put in a slot, which works for one slot each."""
        self.promised: dict[SSAValue, Operation] = {}
        for assembly in filter(lambda each: each.is_inplace, plan.assemblies.values()):
            for piece in assembly.pieces:
                for value in through_reshapes(piece.value):
                    self.promised.setdefault(value, assembly.op)

    def run(self) -> Plan:
        # What an inplace concat depends on goes first.
        for (op, i), place in sorted(self.plan.deliveries.items(), key=lambda d: not d[1].promise):
            changes = {"wait": None, "overwriter": None, "is_borrowed": True}
            self.settle(place.child(op.operands[i], op, **changes), (op, i))
        for op in reversed(self.lifetimes.ops):
            if assembly := self.plan.assemblies.get(op):
                self.place_pieces(assembly)
            elif not op.results:
                if gives_buffer(op):
                    self.place_in_given_buffer(op)
            else:
                for result in op.results:
                    if declares_destinations(op) and result not in self.plan.places:
                        self.new_home(result)
                    if result in self.plan.places and destinations(op):
                        self.place_destination(result)
        self.find_writable()
        return self.plan

    def time_of(self, wait: Refusal | None) -> int:
        return self.time[wait.conflict] if wait else -1

    def later(self, wait: Refusal | None, cause: Cause, values: Iterable[object]) -> Refusal | None:
        """`wait`, or the last of the ops that define `values` if that comes after it."""
        times = (self.time.get(value.owner, -1) for value in values if isinstance(value, SSAValue))
        last = max(times, default=-1)
        return Refusal(cause, self.lifetimes.ops[last]) if last > self.time_of(wait) else wait

    def once_known(self, wait: Refusal | None, polys: Iterable[Poly]) -> Refusal | None:
        sources = self.extents.sources(*polys)
        return self.later(wait, Cause.LATE_EXTENT, (source.value for source in sources))

    def contiguous(self, value: SSAValue) -> tuple[Poly, ...]:
        return row_major_strides(self.extents.factors(self.extents.shape(value)))

    def place_pieces(self, assembly: Assembly) -> None:
        op, result = assembly.op, assembly.op.results[0]
        place = self.plan.places.get(result) or self.new_home(result)
        # Every extent must have passed its check before anything is written.
        needed = self.extents.shape(result)
        for piece in assembly.pieces:
            needed += [*piece.box.offsets, *piece.box.sizes, *self.extents.shape(piece.value)]
        paint = assembly.background and assembly.borders is None and assembly.background.key
        place.wait = self.later(self.once_known(place.wait, needed), Cause.LATE_VALUE, [paint])
        resident = home.resident if (home := self.setting.homes.get(result)) else ()
        for i, piece in enumerate(assembly.pieces):
            if 0 not in piece.box.sizes and i not in resident:
                strides = tuple(place.strides[d] * piece.box.strides[d] for d in piece.kept)
                promise = (op, i) if assembly.is_inplace else None
                self.settle(
                    place.child(piece.value, piece, strides=strides, promise=promise), (op, i)
                )

    def new_home(self, value: SSAValue) -> Place:
        if given := self.setting.homes.get(value):
            home = replace(self.borrowed(given.buffer, value), value=value, wait=given.wait)
            return self.plan.places.setdefault(value, home)
        lifetime, overwriter = self.lifetimes.of(value), None
        if lifetime.last_update == lifetime.last_use >= 0 and value not in self.independent:
            # Copying the pieces that outlive the update is cheaper than copying the whole.
            overwriter = self.lifetimes.ops[int(lifetime.first_write)]
        if lifetime.is_carried:
            self.plan.carried.add(value)
        home = Place(value, self.contiguous(value), self.setting.spaces.of(value), None, overwriter)
        self.plan.places[value] = home
        return home

    def borrowed(self, buffer: SSAValue, value: SSAValue) -> Place:
        """The place that all of `buffer` is. It has the shape of `value`."""
        given, strides = View(buffer), self.contiguous(value)
        if not isinstance(given.type.layout, NoneAttr):
            named = [f"stride {d}" if n == DYNAMIC else n for d, n in enumerate(given.strides)]
            strides = tuple(map(Poly.of, named))
        return Place(buffer, strides, self.setting.spaces.of(buffer), is_borrowed=True)

    def place_in_given_buffer(self, op: Operation) -> None:
        value, buffer = op.operands
        home = self.borrowed(buffer, value)
        self.plan.deliveries[op, 0] = home
        if (privacy := privacy_of(op, self.lifetimes)) is None:
            if not self.is_made_again(value):
                self.plan.refusals[op, 0] = Refusal(Cause.SHARED_BUFFER, op)
            return
        busy = privacy.opens and Refusal(Cause.BUSY_BUFFER, privacy.opens)
        wait = self.once_known(busy, self.extents.shape(value))
        self.settle(home.child(value, op, wait=wait, overwriter=privacy.closes), (op, 0))

    def place_destination(self, result: OpResult) -> None:
        op, place = result.op, self.plan.places[result]
        start = destinations(op)[result.index]
        if reads_destination(op, result.index):
            uses = (use for use in start.uses if use.operation is op)
            use = next(use for use in uses if destination_index(use) == result.index)
            self.settle(
                place.child(start, op, overwriter=op, promise=None), (op, result.index), use
            )
            if (op, result.index) not in self.plan.refusals and self.has_tile(start, op):
                self.plan.writable.add(start)

    def has_tile(self, start: SSAValue, insertion: Operation) -> bool:
        """Whether a slice of `start` can be updated where it lies, to be put back by `insertion`.

        One-shot then sees all that uses this storage, since no other value lies in it.
        """
        if start not in self.plan.places or start.owner in self.plan.assemblies:
            return False
        others = [use for use in start.uses if use.operation is not insertion]
        tiles = [use for use in others if name_of(use.operation) in SLICES]
        reads = (use for use in others if use not in tiles)
        return (
            isinstance(start, OpResult)
            and bool(destinations(start.op) and tiles)
            and all(is_tile_of(part, insertion) for use in tiles for part in use.operation.results)
            and all(destination_index(use) is None and _only_reads(use.operation) for use in reads)
        )

    def settle(self, wanted: Place, operand: Operand, update: Use | None = None) -> None:
        """Puts a value in its place, or records why it is copied there."""
        if self.is_made_again(wanted.value):
            return
        if refusal := self.claim(wanted, operand[0], update):
            self.plan.refusals[operand] = refusal
            if wanted.promise and refusal.cause not in CALLER_CAN_PLACE:
                self.plan.broken_promises.setdefault(wanted.promise, refusal)

    def is_made_again(self, value: SSAValue) -> bool:
        if contents := contents_behind(value):
            self.plan.fills[value] = contents
        return contents is not None or is_blank(value)

    def claim(self, place: Place, claimant: Operation, update: Use | None) -> Refusal | None:
        """Takes `place` for its value and for those that it is a reshape of, or says why not."""
        claimed, forced = [], []
        while True:
            if refusal := self.obstacle(place, claimant, update):
                return refusal
            claimed.append(place)
            others = [use for use in place.value.uses if use is not update]
            forced += forced_copies(others, place.strides, place.at_start, self.extents)
            op = place.value.owner
            assert isinstance(op, Operation)
            if not is_reshape(op):
                break
            source = op.operands[0]
            strides = strides_across(op, place.strides, self.extents, backward=True)
            if strides is None:
                return Refusal(Cause.NOT_CONTIGUOUS, op)
            # The reshape's own lifetime has just been looked at.
            update = next(use for use in source.uses if use.operation is op)
            wait = self.once_known(place.wait, self.extents.shape(source))
            place = place.child(source, op, strides=strides, wait=wait)
        if len(forced) > 1 and not place.promise:
            # One copy into the slot is fewer than one out of it for each of those uses.
            return Refusal(Cause.NEEDED_WHOLE, forced[0].operation)
        self.plan.places.update((each.value, each) for each in claimed)
        return None

    def obstacle(self, place: Place, claimant: Operation, update: Use | None) -> Refusal | None:
        value, op = place.value, place.value.owner
        space, is_given = (
            self.setting.spaces.of(value),
            isinstance(place.root.value.type, MemRefType),
        )
        # What names no space may be computed in that of a buffer that is given for it.
        if space != place.space and not (is_given and space == DEFAULT_SPACE):
            return Refusal(Cause.MEMORY_SPACE, value)
        if refusal := self.setting.carried.get(value):
            return refusal
        if value in self.setting.homes:
            return Refusal(Cause.TAKEN, op)
        if isinstance(value, BlockArgument):
            return self.refuse_argument(value, place, claimant)
        assert isinstance(op, Operation)
        if not self.setting.is_enabled:
            return Refusal(Cause.DISABLED, op)
        is_assembly = op in self.plan.assemblies or (
            op not in self.time and assembly_of(op, self.extents)
        )
        if not is_assembly and (cause := _why_immovable(value)):
            edge = producer(value, "quant.scast", "tensor.bitcast")  # Its source is to blame.
            return Refusal(
                cause,
                edge.operands[0].owner if edge and isinstance(edge.operands[0], OpResult) else op,
            )
        if op not in self.time:
            return Refusal(Cause.OUTER_BLOCK, op)
        if taken := self.plan.places.get(value):
            while taken.parent and isinstance(taken.link, Operation) and is_reshape(taken.link):
                taken = taken.parent
            user = (
                taken.link
                if isinstance(taken.link, Operation)
                else (taken.parent or taken).value.owner
            )
            return Refusal(Cause.REPEATED if user is claimant else Cause.TAKEN, user)
        if self.promised.get(value, claimant) is not claimant:
            return Refusal(Cause.TAKEN, self.promised[value])
        if value in self.independent:
            return Refusal(Cause.INDEPENDENT, op)
        assert isinstance(value, OpResult)
        if refusal := self.objection(place, value, claimant):
            return refusal
        if place.wait and self.time[op] <= self.time_of(place.wait):
            return Refusal(Cause.OWN_EXTENT, op) if place.wait.conflict is op else place.wait
        lifetime = self.lifetimes.of(value, update if place.overwriter else None)
        if lifetime.is_carried:
            cause = Cause.CARRIED if _is_loop(self.lifetimes.block) else Cause.HANDED_OVER
            return Refusal(cause, self.lifetimes.block.last_op)
        if lifetime.leaves and place.is_borrowed:
            return Refusal(Cause.OUTLIVES, self.lifetimes.block.last_op)
        if place.overwriter and lifetime.last_use >= self.time[place.overwriter]:
            return Refusal(Cause.OVERWRITTEN, lifetime.last_user)
        return None

    def objection(self, place: Place, value: OpResult, claimant: Operation) -> Refusal | None:
        """What the program or the hardware has against a place that is otherwise free."""
        op, hardware = value.op, self.setting.hardware
        if self.setting.given and is_given_a_buffer(value, self.setting.given, bool(place.promise)):
            return Refusal(Cause.BOUND, op)
        if CONTIGUOUS in op.attributes and gaps(self.extents.shape(value), place.strides):
            return Refusal(Cause.WANTS_CONTIGUOUS, op)
        if not fits_callee(value, place.strides, place.space):
            return Refusal(Cause.CALLEE_LAYOUT, op)
        if hardware.minds_offset(value) and (offset := place.offset) is not None:
            cause = hardware.objection(value, offset, self.extents.shape(value), place.strides)
            return cause and Refusal(cause, claimant)
        return None

    def refuse_argument(self, value: BlockArgument, place: Place, claimant: Operation) -> Refusal:
        owner = value.block.parent_op()
        if _is_loop(value.block):
            return Refusal(Cause.FROM_EARLIER_TRIP, value)
        if not isinstance(owner, FuncOp):
            return Refusal(Cause.REGION_ARGUMENT, owner)
        is_updated = claimant not in self.plan.assemblies and bool(claimant.results)
        if is_updated or value.block is not self.lifetimes.block:
            return Refusal(Cause.CALLERS_OWN, value)
        if (rival := self.passed.get(value) or self.promised.get(value)) is claimant:
            if value in self.passed:
                return Refusal(Cause.REPEATED, claimant)
        elif rival:
            return Refusal(Cause.TAKEN, rival)
        self.passed[value] = claimant
        if place.is_borrowed:
            return Refusal(Cause.ARGUMENT_FOR_BUFFER, value)
        is_result = self.lifetimes.of(place.root.value).leaves
        return Refusal(Cause.ARGUMENT if is_result else Cause.ARGUMENT_INSIDE, value)

    def find_writable(self) -> None:
        homes: dict[Place, list[SSAValue]] = defaultdict(list)
        for value, place in self.plan.places.items():
            if not place.is_borrowed:
                homes[place.root].append(value)
        for values in homes.values():
            *others, last = sorted(values, key=self.end_of)
            lifetime = self.lifetimes.of(last)
            others_end = self.end_of(others[-1]) if others else -1
            if others_end < lifetime.first_write < math.inf:
                self.plan.writable.add(last)

    def end_of(self, value: SSAValue) -> float:
        return max(self.lifetimes.of(value).last_use, self.time[value.owner])


def _only_reads(op: Operation) -> bool:
    return never_aliases(op) or name_of(op) in INSPECTIONS


def _is_loop(block: Block) -> bool:
    owner = block.parent_op()
    return owner is not None and name_of(owner) in LOOPS


def _why_immovable(value: SSAValue) -> Cause | None:
    """Why the op that makes `value` cannot make it anywhere, unless it is an assembly."""
    assert isinstance(value, OpResult)
    op, name = value.op, name_of(value.op)
    if name in BRANCHES:
        arms = [(yielded(block)[value.index], block) for block in blocks_of(op)]
        return None if any(_is_made_in(*arm) for arm in arms) else Cause.NO_ARM
    if name == "arith.constant":
        return Cause.CONSTANT
    if name in SLICES:
        return Cause.PART
    if name == "bufferization.to_tensor":
        return Cause.IN_A_BUFFER
    writes_anywhere = (
        name in (*UPDATES, "scf.for", "scf.forall")
        or is_structured(op)
        or name_of(op) in REPLACEMENTS
        or declares_destinations(op)
    )
    return None if writes_anywhere or is_reshape(op) else Cause.OWN_BUFFER


def is_movable(value: SSAValue, block: Block) -> bool:
    """Whether an op of `block` makes it, and could do so in any buffer."""
    value = through_reshapes(value)[-1]
    if not isinstance(value, OpResult) or value.op.parent is not block:
        return False
    return name_of(value.op) in ASSEMBLIES or not _why_immovable(value)


def _is_made_in(value: SSAValue, arm: Block) -> bool:
    """Whether the arm could fill a slot with it without a copy."""
    while not (contents_behind(value) or is_blank(value)):
        value = through_reshapes(value)[-1]
        if not isinstance(value, OpResult) or value.op.parent is not arm or not is_tensor(value):
            return False
        if name_of(value.op) in ASSEMBLIES:
            return True
        if _why_immovable(value):
            return False
        if not destinations(value.op) or not reads_destination(value.op, value.index):
            return True
        value = destinations(value.op)[value.index]
    return True
