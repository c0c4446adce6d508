"""What became of each concat, split and pad, and which ops may yet turn into copies."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field

from xdsl.dialects.builtin import NameLoc, StringAttr
from xdsl.ir import Operation, SSAValue

from ....core.diagnostics import position_of
from ....core.explanation import Carried, Decision, Outcome
from ....dialect.analysis.values import element_of, name_of, shape_of, spelling
from ....dialect.contents import contents_behind
from ....dialect.ops import ConcatOp
from .sizes import Sizes, static_bytes

MOVE = "abut.move"
"""Marks the copy of a window to a longer buffer, which costs a constant for each new element."""


@dataclass(frozen=True)
class Suspect:
    """An op on tensors that bufferization may give a copy or an allocation."""

    op: Operation
    name: str
    reason: str | None = None
    """Set if placement has planned the copy."""
    outcome: Outcome | None = None


@dataclass
class Report:
    sizes: Sizes
    carried: list[Carried]
    names: dict[Operation, str]
    """What to call the ops that the source does not have."""
    in_place: dict[int, Carried] = field(default_factory=dict)
    """What is told of each state that is meant to stay in place, by its number."""
    decisions: list[Decision] = field(default_factory=list)
    suspects: dict[str, Suspect] = field(default_factory=dict)
    """By their tag."""
    sealed: set[SSAValue] = field(default_factory=set)
    """The tensors that stand for placed values."""
    insertions: dict[Operation, str] = field(default_factory=dict)
    """Why what an insertion takes may not be computed in its slice."""
    _prefix: str = field(default_factory=lambda: uuid.uuid4().hex)
    """No name in the source can be taken for a tag."""

    def decision(self, op: Operation) -> Decision:
        inplace = isinstance(op, ConcatOp) and op.inplace is not None
        self.decisions.append(Decision(self.names.get(op, name_of(op)), position_of(op), inplace))
        return self.decisions[-1]

    def add_outcome(self, decision: Decision, value: SSAValue, is_view: bool = False) -> Outcome:
        action = "filled" if contents_behind(value) and not is_view else "aliased"
        size = static_bytes(shape_of(value), spelling(element_of(value)))
        outcome = Outcome(len(decision.outcomes), spelled(value), size, action)
        outcome.formula = self.sizes.bytes_of(value)
        decision.outcomes.append(outcome)
        return outcome

    def expect_copy(
        self, copy: Operation, user: Operation, reason: str, outcome: Outcome | None
    ) -> None:
        self._tag(Suspect(copy, name_of(user), reason, outcome))

    def suspect_receiver(self, receiver: Operation, outcome: Outcome) -> None:
        self._tag(Suspect(receiver, name_of(receiver), None, outcome))

    def suspect(self, op: Operation) -> None:
        if not (isinstance(op.location, NameLoc) and op.location.desc.data in self.suspects):
            self._tag(Suspect(op, name_of(op)))

    def _tag(self, suspect: Suspect) -> None:
        """Locations are what survives bufferization, so they carry the tag."""
        tag = f"{self._prefix}{len(self.suspects)}"
        suspect.op.location = NameLoc(StringAttr(tag), suspect.op.location)
        self.suspects[tag] = suspect


def spelled(value: SSAValue) -> str:
    extents = ["?" if extent < 0 else str(extent) for extent in shape_of(value)]
    return f"tensor<{'x'.join([*extents, spelling(element_of(value))])}>"
