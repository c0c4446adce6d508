"""What is known about a function before any of its carried values is rewritten."""

from __future__ import annotations

from xdsl.builder import Builder
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import DictionaryAttr, LocationAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ....core.polynomial import Poly
from ....dialect.analysis.extents import Extents, Quantity
from ....dialect.analysis.regions import blocks_of
from ....dialect.analysis.values import argument_attribute, name_of, producer, shape_of
from ....dialect.attribute_names import PART
from ....dialect.checks import comparison_of
from ....dialect.emitter import Emitter
from ....dialect.ops import CheckOp
from ..place.schedule import is_scalar
from ..report.sizes import declared_place
from .tensors import CarriedTensor, tensors_carried_by

_LONG, _SHORT, _DEPTH = 1 << 20, 2, 8
_CHOICES = {"arith.minsi": min, "arith.minui": min, "arith.maxsi": max, "arith.maxui": max}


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

    def equate_parts(self, function: Operation) -> None:
        """Gives one name to each dynamic extent that the parts of a state share."""
        first: dict[tuple[int, int], Quantity] = {}
        for argument in blocks_of(function)[0].args:
            if isinstance(part := argument_attribute(argument, PART), DictionaryAttr):
                whole, axes = declared_place(part)
                for d in (d for d, n in enumerate(shape_of(argument)) if n == DYNAMIC):
                    own = Quantity(argument, d)
                    self.extents.equate(own, first.setdefault((whole, axes[d]), own))

    def forget_timelines(self) -> None:
        """Call it after ops have moved."""
        self._timelines.clear()

    def typical(self, poly: Poly, whole: SSAValue) -> int:
        """The value of `poly` if the extents of `whole` are long, and all other unknowns small."""
        values = dict.fromkeys(self.extents.names(self.extents.shape(whole)), _LONG)

        def value_of(poly: Poly, depth: int) -> int:
            for name in poly.names - values.keys():
                values[name] = _SHORT
                if name in self.extents.abbreviations:
                    values[name] = value_of(self.extents.abbreviations[name], depth)
                elif depth and (op := producer(self.extents.unknowns[name].value, *_CHOICES)):
                    sides = (value_of(self.extents.integer(x), depth - 1) for x in op.operands)
                    values[name] = _CHOICES[name_of(op)](sides)
            return poly.estimate(values)

        return value_of(poly, _DEPTH)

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
