"""Settles a report against the copies and the allocations that really remain."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.ir import SSAValue

from ....bridge.mlir import defining_op, find_ops, ir, position_of
from ....core.diagnostics import Error, note
from ....core.explanation import Decision, Outcome, StateMove
from ....core.polynomial import Poly
from ....dialect.analysis.op_table import MATERIALIZE, VIEWS
from ....dialect.analysis.values import (
    destinations,
    is_foreign,
    is_ranked,
    name_of,
    shape_of,
)
from .conflicts import why_not_in_place
from .report import MOVE, Report, Suspect
from .sizes import static_bytes
from .states import state_under
from .timeline import is_copy

_ALLOCATIONS = ("memref.alloc", "tensor.empty")
_BOUNDARIES = {
    "func.return": {
        "layout": "it is returned, and a result cannot be a view into a larger buffer",
        "space": "it is returned, and a result lies in the default memory space",
    },
    "func.call": {
        "layout": "it may be a view, but the callee takes another layout; inline it, or give"
        " its argument a bufferization.buffer_layout",
        "space": "it is passed to a call, and an argument lies in the default memory space",
    },
}
_ALWAYS_COPY = {
    "bufferization.alloc_tensor": "the op asks for one, or writes only a part of its destination",
    "bufferization.to_buffer": "the buffer may be written, or has a layout that the tensor has not",
    "tensor.concat": "it is not an abut.concat; run abut-raise first",
    "tensor.pad": "its padding is not one value",
}
_COPY_IF_STRIDED = {
    "tensor.collapse_shape": "it flattens dimensions that are not contiguous; reshape them sooner",
    "tensor.reshape": "it reshapes a strided view; use collapse_shape and expand_shape",
}
_INSERTED = "one-shot bufferization cannot prove that nothing still needs what the slice held"
_FROM_LOOP = "a loop cannot hand on a tensor that lies outside it, or hand on one twice"
_FROM_WHILE = "scf.while copies a value at each trip unless it is updated in place; use scf.for"
_FROM_ARM = "the branch's result is updated, but what this arm yields is read-only or still needed"


class Settlement:
    def __init__(self, report: Report):
        self.report = report
        self.formulas: dict[ir.Value, Poly] = {}
        """The bytes of each allocation of dynamic size."""
        self._suspects: dict[ir.Operation, Suspect] = {}
        self._untagged: dict[ir.Attribute, tuple[ir.Location, Suspect | None]] = {}

    def settle(self, module: ir.Module) -> None:
        """Marks as copied exactly what the IR copies, and takes the tags off."""
        ops = find_ops(module, lambda name: True)
        for op in ops:
            self._take_tag(op)
        for op in ops:
            if op.name == "memref.alloc" and not op.result.type.has_static_shape:
                if formula := self._formula(op.result, op):
                    self.formulas[op.result] = formula
            elif op.name == "memref.copy" and MOVE in op.attributes:
                del op.attributes[MOVE]
            elif is_copy(op):
                self._record(op)

    def _take_tag(self, op: ir.Operation) -> None:
        location, suspect = self._without_tags(op.location)
        if suspect is not None:
            op.location, self._suspects[op] = location, suspect
        if suspect is not None or op.name.startswith("scf."):
            for block in (block for region in op.regions for block in region.blocks):
                for argument in block.arguments:
                    argument.set_location(self._without_tags(argument.location)[0])

    def _without_tags(self, location: ir.Location) -> tuple[ir.Location, Suspect | None]:
        if not isinstance(location, ir.NameLoc | ir.FusedLoc):
            return location, None
        if (key := location.attr) not in self._untagged:
            found = None
            if isinstance(location, ir.FusedLoc):
                parts, suspects = zip(*map(self._without_tags, location.locations), strict=True)
                if found := next(filter(None, suspects), None):
                    location = ir.Location.fused(list(parts), location.metadata)
            elif found := self.report.suspects.get(location.name_str):
                location = self._without_tags(location.child_loc)[0]
            self._untagged[key] = location, found
        return self._untagged[key]

    def _record(self, copy: ir.Operation) -> None:
        suspect = self._suspects.get(copy)
        size = static_bytes(_shape(copy), copy.operands[0].type.element_type)
        name, reason, is_planned = self._explanation(copy, suspect)
        if suspect and is_planned and (outcome := suspect.outcome):
            if suspect.reason is None:
                self._refuse_if_promised(outcome, reason, copy)
            if outcome.action != "copied":
                outcome.action, outcome.reason = "copied", reason
                outcome.bytes = outcome.bytes if size is None else size
                return self._charge(copy, outcome)
        self.add_copy(copy, name, reason, self._formula(copy.operands[1], copy))
        return self._charge(copy, self.report.decisions[-1].outcomes[0])

    def _charge(self, copy: ir.Operation, outcome: Outcome) -> None:
        """Counts a copy out of a state among the bytes that a step moves for that state."""
        source, target = map(state_under, copy.operands) if self.report.in_place else (None, None)
        if source is not None and source != target and (state := self.report.in_place.get(source)):
            when = "" if copy.parent.name == "func.func" else "in a loop or a branch"
            move = StateMove("copies", outcome.bytes, outcome.reason or "", when, outcome.formula)
            state.moves = [*(state.moves or ()), move]

    def add_copy(
        self, copy: ir.Operation, name: str, reason: str, formula: Poly | None = None
    ) -> None:
        """Reports a copy that is no operand's outcome, and blames the op called `name`."""
        shape, element = _shape(copy), copy.operands[0].type.element_type
        size, type = static_bytes(shape, element), ir.RankedTensorType.get(shape, element)
        outcome = Outcome(0, str(type), size, "copied", reason, formula if size is None else None)
        self.report.decisions.append(Decision(name, position_of(copy.location), outcomes=[outcome]))

    def _explanation(self, copy: ir.Operation, suspect: Suspect | None) -> tuple[str, str, bool]:
        """The op that is to blame, the reason, and whether the copy is the suspect's own."""
        source, target = copy.operands
        is_new = _is_allocation(target)
        user = _only_user(target, copy) if is_new and not (suspect and suspect.reason) else None
        if user and user.name in _BOUNDARIES and (what := _mismatch(source, target)):
            return user.name, _BOUNDARIES[user.name][what], False
        if suspect is None:
            return copy.name, "the program itself copies it", False
        return suspect.name, suspect.reason or self._reason(suspect, copy), True

    def _reason(self, suspect: Suspect, copy: ir.Operation) -> str:
        op, name, sealed = suspect.op, name_of(suspect.op), self.report.sealed
        is_new = _is_allocation(copy.operands[1])
        if name == MATERIALIZE and not op.results:
            return "the op that makes it does not update its destination in place"
        if name == MATERIALIZE:
            return "it is not computed in its destination; give that as a `restrict` memref"
        if name.endswith("insert_slice") and not is_new:
            return self.report.insertions.get(op, _INSERTED)
        if is_foreign(op):
            return f"upstream's bufferization of {name} needs it"
        if name in _ALWAYS_COPY:
            return _ALWAYS_COPY[name]
        if name in _COPY_IF_STRIDED and _mismatch(*copy.operands):
            return _COPY_IF_STRIDED[name]
        if name == "scf.condition":
            return _FROM_WHILE
        if name == "scf.yield":
            return (
                _FROM_ARM
                if (parent := op.parent_op()) and name_of(parent) == "scf.if"
                else _FROM_LOOP
            )
        if name in VIEWS:
            whole = why_not_in_place(op.operands[0], op, sealed)
            return f"it is updated later, but is a view of {whole}"
        starts = [value for value in destinations(op) or op.operands if is_ranked(value)]
        fitting = [start for start in starts if _fits(shape_of(start), copy.operands[0])] or starts
        reasons = dict.fromkeys(why_not_in_place(start, op, sealed) for start in fitting)
        return f"it updates {'; or '.join(reasons)}"

    def _refuse_if_promised(self, outcome: Outcome, reason: str, copy: ir.Operation) -> None:
        """One-shot kept a placed value out of its slot, which an `inplace` concat cannot accept."""
        for decision in self.report.decisions:
            if decision.inplace and any(each is outcome for each in decision.outcomes):
                message = f"abut.concat inplace must copy operand {outcome.index}: {reason}"
                made = note("it is made here", position_of(copy.location))
                raise Error(f"{message} (concat C9)", decision.position, made)

    def _formula(self, buffer: ir.Value, op: ir.Operation) -> Poly | None:
        """The bytes of a buffer that `op` makes or fills, from the tensor that it stands for."""
        if (suspect := self._suspects.get(op)) and suspect.name in _ALLOCATIONS:
            return self.report.sizes.bytes_of(suspect.op.results[0])
        candidates: Sequence[SSAValue] = []
        copies = [use.owner.operation for use in buffer.uses if is_copy(use.owner.operation)]
        user = _only_user(buffer, *copies)
        if user and user.name in _BOUNDARIES and user in self._suspects:
            operands = zip(user.operands, self._suspects[user].op.operands, strict=True)
            candidates = [tensor for value, tensor in operands if value == buffer]
        if suspect and not candidates:
            if suspect.name.endswith("insert_slice") and not _is_allocation(buffer):
                candidates = suspect.op.operands[:1]
            else:
                candidates = suspect.op.results or suspect.op.operands
        fitting = [each for each in candidates if is_ranked(each) and _fits(shape_of(each), buffer)]
        formulas = {self.report.sizes.bytes_of(each) for each in fitting}
        return formulas.pop() if len(formulas) == 1 else None


def _shape(copy: ir.Operation) -> list[int]:
    type = copy.operands[0].type
    return type.shape if type.has_rank else [DYNAMIC]


def _is_allocation(buffer: ir.Value) -> bool:
    return (op := defining_op(buffer)) is not None and op.name == "memref.alloc"


def _fits(shape: Sequence[int], buffer: ir.Value) -> bool:
    own = buffer.type.shape if buffer.type.has_rank else []
    pairs = zip(shape, own, strict=False)
    return len(shape) == len(own) and all(a == b or DYNAMIC in (a, b) for a, b in pairs)


def _only_user(buffer: ir.Value, *ignored: ir.Operation) -> ir.Operation | None:
    """Through a cast, and apart from its release."""
    users = {use.owner.operation for use in buffer.uses} - set(ignored)
    users = [user for user in users if user.name not in ("memref.dealloc", "memref.dim")]
    if len(users) != 1:
        return None
    return _only_user(users[0].result) if users[0].name == "memref.cast" else users[0]


def _mismatch(source: ir.Value, target: ir.Value) -> str | None:
    while (cast := defining_op(source)) and cast.name == "memref.cast":
        source = cast.operands[0]
    if str(source.type.memory_space) != str(target.type.memory_space):
        return "space"
    is_view = isinstance(getattr(source.type, "layout", None), ir.StridedLayoutAttr)
    return "layout" if is_view else None
