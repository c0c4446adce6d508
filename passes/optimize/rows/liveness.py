"""A model of the memory and the work of a block, as they will be once it is placed and fused."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import islice
from typing import cast

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ....core.dtypes import element_bytes
from ....core.formulas import OPERATIONS
from ....core.polynomial import Poly
from ....dialect.analysis.extents import Extents
from ....dialect.analysis.op_table import ASSEMBLIES, VIEWS
from ....dialect.analysis.values import (
    element_of,
    is_foreign,
    is_structured,
    is_tensor,
    name_of,
    shape_of,
    spelling,
    walk,
)
from ....dialect.ops import ConcatOp
from .costs import ASSUMED_EXTENT, WORK_OF_A_STORE
from .reach import is_repeatable, loop_sources, readers, reduces


class Liveness:
    """A *step* is an op that will be a kernel of its own. Elementwise ops fuse into the step
    before them if they can, and views and assemblies lie in the storage of their operands.
    """

    def __init__(self, ops: list[Operation], extents: Extents):
        self.ops = ops
        self.position = {op: i for i, op in enumerate(self.ops)}
        self.steps: set[Operation] = set()
        self.light: set[Operation] = set()
        """The ops that could run later at no cost, as they neither sum nor fuse with a sum."""
        self.storage: dict[SSAValue, set[SSAValue]] = defaultdict(set)
        """The tensors that own the memory of each. One made of constants alone has none."""
        self.live_at: dict[Operation, set[SSAValue]] = {}
        """The owners that are in use while each op runs."""
        self.live_after: dict[Operation, set[SSAValue]] = {}
        self.reserved_at: dict[Operation, list[Operation]] = defaultdict(list)
        """The later concats that have their memory at each op, since an operand lies there."""
        self._extents, self._is_summing = extents, False
        self._fused: set[SSAValue] = set()
        self._values: dict[str, int] = {}
        self._shapes: dict[SSAValue, list[int]] = {}
        self.work_of = cache(self._work_of)
        arguments = cast(Block, ops[0].parent).args
        self._bytes: dict[SSAValue, int] = dict.fromkeys(arguments, 0)
        for argument in filter(is_tensor, arguments):
            self.storage[argument] = {argument}
        read = {op: self._visit(op) for op in self.ops}
        self._bytes |= dict.fromkeys(read[ops[-1]], 0)  # Results are not in the workspace.
        self.stored: set[SSAValue] = set()
        """The owners that outlast their own step. The others are fused away."""
        self.overwritten: dict[Operation, set[SSAValue]] = defaultdict(set)
        """The residual that a step adds, if it then stores the sum there."""
        live, following, fused = set[SSAValue](), set[SSAValue](), list[Operation]()
        for op in reversed(self.ops):
            self.live_after[op], self.live_at[op] = live, live | read[op]
            live = self.live_at[op].difference(op.results)
            if op in self.steps:
                self.stored |= live
                dying = live - following - read[op]
                self.overwritten[op] = self._residual(op, fused, dying)
                following, fused = live, []
            elif is_structured(op) and read[op]:
                fused.append(op)

    def _residual(
        self, step: Operation, fused: list[Operation], dying: set[SSAValue]
    ) -> set[SSAValue]:
        def is_plain(op: Operation) -> bool:
            return all(map(is_structured, readers(op)))

        if not fused or not reduces(step) or not is_plain(fused[0]):
            return set()
        alike = (x for op in fused for x in op.operands if x in dying and isinstance(x, OpResult))
        found = (x for x in alike if x.type == fused[0].results[0].type and is_plain(x.op))
        return set(islice(found, 1))

    def _visit(self, op: Operation) -> set[SSAValue]:
        """Finds the storage of the results, and returns that of the operands."""
        name, operands = name_of(op), [value for each in walk(op) for value in each.operands]
        read = {owner for value in operands for owner in self.storage.get(value, ())}
        is_placed = name in ASSEMBLIES and not any(isinstance(v, BlockArgument) for v in read)
        for result in filter(is_tensor, op.results):
            self.storage[result] = read if name in VIEWS or is_placed or not read else {result}
        is_light = is_structured(op) or name in ASSEMBLIES or not (op.regions or is_foreign(op))
        has_effects = name.startswith(("func.", "bufferization.")) or any(
            isinstance(value.type, MemRefType) for value in operands
        )
        is_computed = bool(read) and is_structured(op) and is_tensor(op.operands[-1])
        if has_effects or not is_light or (is_computed and not self._fuses(op, read)):
            self.steps.add(op)
            self._fused, self._is_summing = set[SSAValue](op.results), reduces(op)
        elif is_computed:
            self._fused.update(op.results)
        is_loose = is_computed and not self._is_summing and is_repeatable(op)
        if read and not has_effects and (is_loose or name in (*VIEWS, "tensor.pad")):
            self.light.add(op)
        if is_placed and read and isinstance(op, ConcatOp):
            first = min(self.position[cast(Operation, owner.owner)] for owner in read)
            for earlier in self.ops[first : self.position[op]]:
                self.reserved_at[earlier].append(op)
        return read

    def _fuses(self, op: Operation, read: set[SSAValue]) -> bool:
        """Whether it is elementwise, and goes on from what the last step computes."""
        count = math.prod(self.shape(op.results[0]))
        return not reduces(op) and any(
            math.prod(self.shape(v)) == count for v in read & self._fused
        )

    def needed_by(self, step: Operation) -> set[SSAValue]:
        return self.live_at[step] - self.overwritten[step]

    @property
    def peak(self) -> int:
        return max(self.with_reserved(self.needed_by(x), self.reserved_at[x]) for x in self.steps)

    def with_reserved(self, owners: set[SSAValue], concats: Iterable[Operation]) -> int:
        """The bytes of `owners`, and of all that will lie in `concats`."""
        return self.bytes_of(owners.union(*(self.storage[each.results[0]] for each in concats)))

    def bytes_of(self, owners: Iterable[SSAValue]) -> int:
        return sum(map(self._size, owners))

    def _size(self, value: SSAValue) -> int:
        if (size := self._bytes.get(value)) is None:
            size = self._bytes[value] = self.size_of(value)
        return size

    def size_of(self, value: SSAValue) -> int:
        """Its bytes, whether or not they are in the workspace."""
        return math.prod(self.shape(value)) * element_bytes(spelling(element_of(value)))

    def _work_of(self, op: Operation) -> int:
        if not is_structured(op) or not is_tensor(op.operands[-1]):
            return 0
        loops = (self.shape(value)[d] for value, d in loop_sources(op).values() if is_tensor(value))
        return math.prod(loops) + WORK_OF_A_STORE * math.prod(self.shape(op.operands[-1]))

    def shape(self, value: SSAValue) -> list[int]:
        if (shape := self._shapes.get(value)) is None:
            extents = self._extents.shape(value)
            shape = self._shapes[value] = [max(self._estimate(each), 0) for each in extents]
        return shape

    def _estimate(self, poly: Poly) -> int:
        # Names sort from the oldest, so that each is known by the time that another needs it.
        for name in sorted(self._extents.names([poly]) - self._values.keys()):
            self._values[name] = ASSUMED_EXTENT
            self._values[name] = self._guess(name)
        return poly.estimate(self._values)

    def _guess(self, name: str) -> int:
        if name in self._extents.abbreviations:
            return self._estimate(self._extents.abbreviations[name])
        value, dimension = self._extents.unknowns[name]
        if dimension is not None:
            return 1 if dimension == 0 and len(shape_of(value)) > 2 else ASSUMED_EXTENT
        op = value.owner
        kind = name_of(op).removeprefix("arith.") if isinstance(op, Operation) else ""
        if not isinstance(op, Operation) or not kind.endswith(("divui", "divsi", "maxsi", "minsi")):
            return ASSUMED_EXTENT
        left, right = (self._estimate(self._extents.integer(each)) for each in op.operands)
        return OPERATIONS[kind](left, right or 1)
