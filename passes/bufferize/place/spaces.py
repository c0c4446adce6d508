"""The memory space of each tensor. Tensors in different spaces cannot share a buffer."""

from __future__ import annotations

import math
from collections import Counter

from xdsl.dialects.builtin import MemRefType, NoneAttr
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue

from ....dialect.analysis.op_table import ASSEMBLIES, BRANCHES, VIEWS
from ....dialect.analysis.regions import blocks_of, carried_by, yielded
from ....dialect.analysis.values import destinations, is_tensor, name_of, shape_of, users, walk
from ....dialect.contents import contents_of
from ..views import DEFAULT_SPACE


class Spaces:
    def __init__(self, routine: Operation):
        self._known: dict[SSAValue, Attribute] = {}
        ops = walk(routine)
        if any(_stated_space(op) for op in ops if name_of(op).startswith("bufferization.")):
            self._visit(routine)

    def of(self, value: SSAValue) -> Attribute:
        if isinstance(value.type, MemRefType):
            return value.type.memory_space
        return self._known.get(value, DEFAULT_SPACE)

    def _visit(self, op: Operation) -> None:
        for start, argument, _ in carried_by(op):
            self._known[argument] = self.of(start)
        for i, block in enumerate(blocks_of(op)):
            if name_of(op) == "scf.forall":
                starts = zip(block.args[::-1], destinations(op)[::-1], strict=False)
                self._known |= {argument: self.of(start) for argument, start in starts}
            elif name_of(op) == "scf.while" and i == 1:
                passed = zip(block.args, yielded(blocks_of(op)[0])[1:], strict=True)
                self._known |= {argument: self.of(value) for argument, value in passed}
            for inner in block.ops:
                self._visit(inner)
        for result in filter(is_tensor, op.results):
            self._known[result] = self._space_of(result)

    def _space_of(self, result: OpResult) -> Attribute:
        op, name = result.op, name_of(result.op)
        if space := _stated_space(op):
            return space
        if name in ASSEMBLIES:
            return self._of_most(result, [value for value in op.operands if is_tensor(value)])
        if name in VIEWS or (name == "bufferization.alloc_tensor" and op.operands):
            return self.of(op.operands[0])
        if name in BRANCHES or name == "scf.while":
            return self.of(yielded(blocks_of(op)[0])[result.index + (name == "scf.while")])
        return self.of(tied[result.index]) if (tied := destinations(op)) else DEFAULT_SPACE

    def _of_most(self, whole: SSAValue, parts: list[SSAValue]) -> Attribute:
        """A home goes where most of its elements are computed.

        One that is yielded stays where upstream would put it, as the other ways expect.
        """
        if any(name_of(user) in ("scf.yield", "scf.condition") for user in users(whole)):
            return DEFAULT_SPACE
        votes: Counter[Attribute] = Counter()
        for part in parts:
            if not isinstance(part, BlockArgument) and contents_of(part) is None:
                votes[self.of(part)] += math.prod(max(extent, 1) for extent in shape_of(part))
        return max(votes, key=votes.__getitem__, default=DEFAULT_SPACE)


def _stated_space(op: Operation) -> Attribute | None:
    space = None
    if name_of(op) == "bufferization.alloc_tensor":
        space = op.get_attr_or_prop("memory_space")
    elif name_of(op) == "bufferization.to_tensor":
        space = getattr(op.operands[0].type, "memory_space", None)
    is_default = isinstance(space, NoneAttr) or str(space).partition(" :")[0] == "0"
    return None if is_default else space
