"""Lets an op of another dialect be placed."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.traits import OpTrait

from ..core.diagnostics import Error
from .analysis.values import integers, is_tensor, name_of
from .attribute_names import DESTINATIONS, OVERWRITES
from .emitter import integer_array


@dataclass(frozen=True)
class Destination(OpTrait):
    """Says that each result of an op starts from an operand of the same type, as in `linalg`.

    Bufferization gives such an op memrefs for its tensors, and takes its results away. The op must
    then leave each result in its destination, and write nothing else. With `overwrites`, it sets
    every element there and reads none.
    """

    operand: str
    """The name of the operand, which may be variadic, in the op's definition."""
    overwrites: bool = False

    def attributes(self, op: Operation) -> dict[str, Attribute]:
        """The attributes that say what this trait does, for passes that lack the op's class."""
        assert isinstance(op, IRDLOperation)
        start, groups = 0, {}
        for name, _ in op.get_irdl_definition().operands:
            group = getattr(op, name)
            count = 1 if isinstance(group, SSAValue) else len(group or ())
            groups[name], start = range(start, start + count), start + count
        if self.operand not in groups:
            raise Error(
                f"{op.name} has no operand named {self.operand!r} to be its destination", op
            )
        positions: dict[str, Attribute] = {DESTINATIONS: integer_array(groups[self.operand])}
        return positions | ({OVERWRITES: UnitAttr()} if self.overwrites else {})


def verify_destinations(op: Operation) -> None:
    positions = integers(op, DESTINATIONS)
    is_valid = isinstance(positions, list) and all(n in range(len(op.operands)) for n in positions)
    if not is_valid or len(set(positions)) != len(positions):
        raise Error(f"{DESTINATIONS} must list distinct positions of operands of {name_of(op)}", op)
    starts = [op.operands[position] for position in positions]
    if [start.type for start in starts] != list(op.result_types) or not all(map(is_tensor, starts)):
        message = "must have one destination for each result: a ranked tensor of the same type"
        raise Error(f"{name_of(op)} {message}", op)
