"""The shape of a state that is left out at the start of a stream, and so begins as zeros."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator

from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ....core.polynomial import Poly
from ....dialect.analysis.extents import Extents
from ....dialect.analysis.values import argument_attribute, is_tensor, producer, walk
from ....dialect.attribute_names import DECLARED_DIMS, STATE
from ....dialect.checks import comparison_of
from ....dialect.ops import CheckOp
from .tensors import CarriedTensor

Node = Poly | str
"""An extent, or a name that the model gives to some."""
_UNKNOWN, _REPLACED = (-1, -1), (-2, 0)


class Defaults:
    """Follows what the program checks or says to be equal, from a state's extent to an input's."""

    def __init__(self, function: FuncOp, tensors: list[CarriedTensor], extents: Extents):
        self._extents = extents
        sure: list[tuple[Node, Node]] = []
        likely: list[tuple[Node, Node]] = []
        self._found: dict[Node, tuple[int, int]] = {}
        for argument in filter(is_tensor, function.args):
            names = argument_attribute(argument, DECLARED_DIMS)
            for d, extent in enumerate(extents.shape(argument)):
                name = names.data[d] if isinstance(names, ArrayAttr) else None
                likely += (
                    [(extent, name.data)] if isinstance(name, StringAttr) and name.data else []
                )
                if extent.constant is None and argument_attribute(argument, STATE) is None:
                    self._found[extent] = argument.index, d
        for check in (op for op in walk(function) if op.name == CheckOp.name):
            is_sure = comparison_of(check.operands[0]) is not None
            (sure if is_sure else likely).extend(self._equalities(check.operands[0]))
        for phase in (carried.phases[0] for carried in tensors if is_tensor(carried.argument)):
            likely += zip(extents.shape(phase.argument), extents.shape(phase.next), strict=True)
        # An extent that may also broadcast is not 1 for that.
        self._spread(sure)
        self._spread(sure + [pair for pair in likely if not any(map(_constant, pair))])
        self._spread(sure + likely)

    def _equalities(self, condition: SSAValue) -> Iterator[tuple[Poly, Poly]]:
        if either := producer(condition, "arith.ori", "arith.andi"):
            for operand in either.operands:
                yield from self._equalities(operand)
        elif (test := comparison_of(condition)) and test[1] == "eq":
            yield self._extents.integer(test[0]), self._extents.integer(test[2])

    def _spread(self, pairs: list[tuple[Node, Node]]) -> None:
        neighbours: dict[Node, list[Node]] = defaultdict(list)
        for a, b in pairs:
            neighbours[a].append(b)
            neighbours[b].append(a)
        self._found |= {
            n: (-1, n.constant or 0) for n in neighbours if isinstance(n, Poly) and _constant(n)
        }
        pending = deque(self._found)
        while pending:
            node = pending.popleft()
            for other in neighbours[node]:
                if other not in self._found:
                    self._found[other] = self._found[node]
                    pending.append(other)

    def of(self, carried: CarriedTensor, axis: int | None) -> list[int]:
        """The numbers of the attribute `abut.defaults`, for a state with a window on `axis`."""
        (phase,), numbers = carried.phases, []
        if not is_tensor(phase.argument):
            return []
        pairs = zip(*map(self._extents.shape, (phase.argument, phase.next)), strict=True)
        for d, (own, then) in enumerate(pairs):
            grows = then != own and (d == axis or own.names <= self._extents.names([then]))
            if own.constant is not None or grows:
                numbers += -1, own.constant or 0
            else:
                numbers += self._found.get(own, _UNKNOWN if then == own else _REPLACED)
        return numbers


def _constant(node: Node) -> bool:
    return isinstance(node, Poly) and node.constant is not None and node.constant >= 0
