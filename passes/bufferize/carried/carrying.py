"""What the rewrites of all carried values share, and what they tell placement."""

from __future__ import annotations

from collections import defaultdict

from xdsl.ir import Block, Operation, SSAValue

from ....core.explanation import Carried
from ....core.formulas import Step
from ....dialect.analysis.values import name_of
from ..place.given import Home
from ..report.reasons import Refusal
from ..views import View
from .aliases import aliases, copy_of
from .facts import FunctionFacts, Timeline
from .rewiring import Rewiring

_LEAK = "it is handed on, but lies in the buffer of a carried value, which a later trip reuses"


class Carrying:
    def __init__(self, is_planned: bool) -> None:
        self.is_planned = is_planned
        """Whether an arena will need every buffer to be allocated outside the loops."""
        self.facts = FunctionFacts()
        self.rewiring = Rewiring(self.facts.extents)
        self.homes: dict[SSAValue, Home] = {}
        self.refusals: dict[SSAValue, Refusal] = {}
        """Why a carried value is copied if it is a piece of anything else."""
        self.deliverers: dict[Operation, str] = {}
        """For each op that puts a carried value in its buffer, the op that an explanation names."""
        self.copies: dict[Operation, str] = {}
        """The reason for each copy that keeps a value apart from the storage of a carried one."""
        self.outcomes: list[Carried] = []
        self.in_place: dict[int, Carried] = {}
        """The outcome of each state that stays in place, by its number."""
        self.steps: list[Step] = []
        """What the formulas in the outcomes need."""
        self._protected: dict[Block, list[SSAValue]] = defaultdict(list)

    def timeline_around(self, op: Operation) -> Timeline:
        assert op.parent is not None
        return self.facts.timeline(op.parent)

    def deliver(self, value: SSAValue, view: View, user: Operation) -> None:
        """Has `value` be in `view` before `user` runs."""
        owner = user if user.regions else user.parent_op() or user
        emit = self.timeline_around(user).before(user, owner.location)
        self.deliverers[view.receive(value, emit, is_exclusive=True)] = name_of(owner)

    def protect(self, block: Block, values: list[SSAValue]) -> None:
        """Notes that a later trip may overwrite the storage of these values."""
        self._protected[block] += values

    def finish(self) -> None:
        for block, values in self._protected.items():
            self._copy_leaks(block, values)
        self.rewiring.finish()
        stand_ins = self.rewiring.stand_ins
        self.refusals = {stand_ins.get(value, value): why for value, why in self.refusals.items()}

    def _copy_leaks(self, block: Block, values: list[SSAValue]) -> None:
        """Copies what leaves `block` in such storage, which one-shot takes to be private."""
        end, leaking = block.last_op, aliases(values, block)
        assert end is not None
        for i, value in enumerate(list(end.operands)):
            if value in leaking and not self.rewiring.is_rewired(end, i):
                emit = self.facts.timeline(block).before(end, end.location)
                self.copies[copy := copy_of(value, emit)] = _LEAK
                end.operands[i] = copy.results[0]
