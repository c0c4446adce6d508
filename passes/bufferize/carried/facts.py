"""What is known about a function before any of its carried values is rewritten."""

from __future__ import annotations

from xdsl.builder import Builder
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ....core.polynomial import Poly
from ....dialect.analysis.extents import Extents
from ....dialect.checks import comparison_of
from ....dialect.emitter import Emitter
from ....dialect.ops import CheckOp
from ..place.schedule import is_scalar
from .tensors import CarriedTensor, tensors_carried_by


class Timeline:
    """The ops of a block, as they were before anything was inserted."""

    def __init__(self, block: Block, extents: Extents):
        self.block, self.ops, self._extents = block, list(block.ops), extents
        self._times: dict[object, int] = {op: i for i, op in enumerate(self.ops)}
        self._emitters: dict[Operation, Emitter] = {}
        self._solid_from = [self.ops[-1]] * (len(self.ops) + 1)
        for i, op in reversed(list(enumerate(self.ops[:-1]))):
            self._solid_from[i] = self._solid_from[i + 1] if is_scalar(op) else op

    def time(self, op: object) -> int:
        """The position of `op`, or of the op around it. It is -1 for all that lies outside."""
        if op not in self._times and isinstance(op, Operation):
            op = self.block.find_ancestor_op_in_block(op)
        return self._times.get(op, -1)

    def before(self, op: Operation, location: LocationAttr) -> Emitter:
        if op not in self._emitters:
            self._emitters[op] = Emitter(Builder(InsertPoint.before(op)), location, self._extents)
        self._emitters[op].location = location
        return self._emitters[op]

    def earliest(self, polys: list[Poly], after: list[object], location: LocationAttr) -> Emitter:
        """The first place where the ops in `after` have run, and `polys` are known and checked."""
        owners = [source.value.owner for source in self._extents.sources(*polys)]
        last = max(map(self.time, [*owners, *after]), default=-1)
        return self.before(self._solid_from[last + 1], location)


class FunctionFacts:
    def __init__(self) -> None:
        self.extents = Extents()
        self._timelines: dict[Block, Timeline] = {}
        self._tensors: dict[Operation, list[CarriedTensor]] = {}
        self._classes: dict[Block, dict[Poly, set[Poly]]] = {}

    def timeline(self, block: Block) -> Timeline:
        if block not in self._timelines:
            self._timelines[block] = Timeline(block, self.extents)
        return self._timelines[block]

    def tensors(self, op: Operation) -> list[CarriedTensor]:
        if op not in self._tensors:
            self._tensors[op] = tensors_carried_by(op)
        return self._tensors[op]

    def carried_to(self, result: SSAValue) -> CarriedTensor | None:
        found = self.tensors(result.owner) if isinstance(result.owner, Operation) else []
        return next((carried for carried in found if carried.result is result), None)

    def are_equal(self, a: Poly, b: Poly, block: Block | None) -> bool:
        """Whether they are the same, or a check in `block` or around it makes them equal."""
        while a != b and block and b not in self._checked(block).get(a, ()):
            block = block.parent_block()
        return block is not None

    def _checked(self, block: Block) -> dict[Poly, set[Poly]]:
        if block not in self._classes:
            classes = self._classes[block] = {}
            for op in block.ops:
                test = comparison_of(op.operands[0]) if op.name == CheckOp.name else None
                if test and test[1] == "eq":
                    sides = map(self.extents.integer, (test[0], test[2]))
                    small, large = sorted((classes.setdefault(n, {n}) for n in sides), key=len)
                    large |= small
                    classes.update(dict.fromkeys(small, large))
        return self._classes[block]
