"""The tensors that a loop hands to its next trip, or a stream to its next step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ....dialect.analysis.regions import blocks_of, yielded
from ....dialect.analysis.values import argument_attribute, element_of, is_tensor, name_of, shape_of
from ....dialect.attribute_names import STATE


class Phase(NamedTuple):
    """One block that the tensor passes: it enters as `argument`, and leaves as operand `exit`."""

    argument: BlockArgument
    exit: int

    @property
    def block(self) -> Block:
        return self.argument.block

    @property
    def next(self) -> SSAValue:
        return yielded(self.block)[self.exit]


@dataclass(frozen=True)
class CarriedTensor:
    owner: Operation
    phases: tuple[Phase, ...]
    """An `scf.while` has two phases, and all else has one."""
    entrance: int | None = None
    """The operand that the loop starts from. A stream has none, and no result."""
    result: OpResult | None = None

    @property
    def argument(self) -> BlockArgument:
        return self.phases[0].argument

    @property
    def start(self) -> SSAValue:
        assert self.entrance is not None
        return self.owner.operands[self.entrance]


def tensors_carried_by(op: Operation) -> list[CarriedTensor]:
    """The tensors that an `scf.for` or an `scf.while` carries, or the states of a function."""
    if isinstance(op, FuncOp):
        return _of_function(op)
    if name_of(op) == "scf.while":
        return _of_while(op)
    if name_of(op) != "scf.for":
        return []
    arguments = blocks_of(op)[0].args[1:]
    return [
        CarriedTensor(op, (Phase(arguments[i], i),), 3 + i, result)
        for i, result in enumerate(op.results)
        if is_tensor(result)
    ]


def _of_function(function: FuncOp) -> list[CarriedTensor]:
    exits = {each.data.get(STATE): i for i, each in enumerate(function.res_attrs or ())}
    numbers = ((each, argument_attribute(each, STATE)) for each in function.args)
    return [
        CarriedTensor(function, (Phase(each, exits[n]),)) for each, n in numbers if n is not None
    ]


def _of_while(loop: Operation) -> list[CarriedTensor]:
    """The two regions may list the values in different orders."""
    test, body = blocks_of(loop)
    passed, returned, tensors = yielded(test)[1:], yielded(body), []
    free = {each.index: each for each in body.args if is_tensor(each)}
    forwarded = {value: j for j, value in reversed(list(enumerate(passed)))}
    for first in filter(is_tensor, test.args):
        i, last = first.index, returned[first.index]
        j = forwarded.get(first, last.index if last in body.args else i)  # pyright: ignore[reportAttributeAccessIssue]
        if j in free and _kind(free[j]) == _kind(first):
            phases = Phase(first, 1 + j), Phase(free.pop(j), i)
            tensors.append(CarriedTensor(loop, phases, i, loop.results[j]))
    return tensors


def _kind(value: SSAValue) -> tuple[object, int]:
    return element_of(value), len(shape_of(value))
