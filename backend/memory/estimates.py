"""Typical values for run-time sizes, from which a plan of memory learns their proportions."""

from __future__ import annotations

from contextlib import suppress

from ...bridge.mlir import defining_op, ir
from ...core.formulas import OPERATIONS

MAX_ESTIMATE = 2**48
"""Sums of many such sizes still fit in a word."""
_TYPICAL = 256
"""An extent that stays whole and above 1 when a network halves it again and again."""
_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_LLVM_NAMES = {"add": "addi", "mul": "muli", "bitcast": "index_cast"}


class Estimates(dict[ir.Value, int]):
    """Gives the value of an integer when all that it is computed from is typical."""

    def __missing__(self, wanted: ir.Value) -> int:
        pending = [wanted]
        while pending:  # A chain of sizes can be longer than Python recurses.
            op = defining_op(pending[-1])
            operands = list(op.operands) if op and _operation(op) in OPERATIONS else []
            if unknown := [each for each in operands if each not in self]:
                pending += unknown
            else:
                self[pending.pop()] = _computed(op, [self[each] for each in operands])
        return self[wanted]


def _operation(op: ir.Operation) -> str:
    name: str = op.name.rpartition(".")[2]
    if op.name == "arith.cmpi":
        return _PREDICATES[op.attributes["predicate"].value]
    return _LLVM_NAMES.get(name, name)


def _computed(op: ir.Operation | None, operands: list[int]) -> int:
    if op and op.name.endswith(".constant"):
        value = op.attributes["value"]
        return int(value.value) if isinstance(value, ir.IntegerAttr | ir.BoolAttr) else _TYPICAL
    if op and operands:
        with suppress(ZeroDivisionError, ValueError, OverflowError):
            return min(int(OPERATIONS[_operation(op)](*operands)), 2**62)
    return _TYPICAL
