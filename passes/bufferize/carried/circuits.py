"""The way that a tensor takes round a loop, or from one step of a stream to the next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from ....dialect.analysis.regions import blocks_of, yielded
from ....dialect.analysis.values import argument_attribute, element_of, is_tensor, name_of, shape_of
from ....dialect.attribute_names import STATE


class Leg(NamedTuple):
    """Through one block: in as an argument, and out as that operand of the terminator."""

    argument: BlockArgument
    exit: int

    @property
    def block(self) -> Block:
        return self.argument.block

    @property
    def next(self) -> SSAValue:
        return yielded(self.block)[self.exit]


@dataclass(frozen=True)
class Circuit:
    owner: Operation
    legs: tuple[Leg, ...]
    """Two for an `scf.while`, and else one."""
    entrance: int | None = None
    """The loop's operand. A stream has none, and no result."""
    result: OpResult | None = None

    @property
    def argument(self) -> BlockArgument:
        return self.legs[0].argument

    @property
    def start(self) -> SSAValue:
        assert self.entrance is not None
        return self.owner.operands[self.entrance]


def circuits_of(op: Operation) -> list[Circuit]:
    """Empty for any op but an `scf.for`, an `scf.while`, or a function with states."""
    if isinstance(op, FuncOp):
        return _of_function(op)
    if name_of(op) == "scf.while":
        return _of_while(op)
    if name_of(op) != "scf.for":
        return []
    arguments = blocks_of(op)[0].args[1:]
    return [
        Circuit(op, (Leg(arguments[i], i),), 3 + i, result)
        for i, result in enumerate(op.results)
        if is_tensor(result)
    ]


def _of_function(function: FuncOp) -> list[Circuit]:
    exits = {each.data.get(STATE): i for i, each in enumerate(function.res_attrs or ())}
    numbers = ((each, argument_attribute(each, STATE)) for each in function.args)
    return [Circuit(function, (Leg(each, exits[n]),)) for each, n in numbers if n is not None]


def _of_while(loop: Operation) -> list[Circuit]:
    """The two regions may list the values in different orders."""
    test, body = blocks_of(loop)
    passed, returned, circuits = yielded(test)[1:], yielded(body), []
    free = {each.index: each for each in body.args if is_tensor(each)}
    forwarded = {value: j for j, value in reversed(list(enumerate(passed)))}
    for first in filter(is_tensor, test.args):
        i, last = first.index, returned[first.index]
        j = forwarded.get(first, last.index if last in body.args else i)  # pyright: ignore[reportAttributeAccessIssue]
        if j in free and _kind(free[j]) == _kind(first):
            legs = Leg(first, 1 + j), Leg(free.pop(j), i)
            circuits.append(Circuit(loop, legs, i, loop.results[j]))
    return circuits


def _kind(value: SSAValue) -> tuple[object, int]:
    return element_of(value), len(shape_of(value))
