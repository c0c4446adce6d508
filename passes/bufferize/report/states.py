"""Finds the state, if any, in whose storage a buffer lies."""

from __future__ import annotations

from ....bridge.mlir import defining_op, ir, ops_in
from ....dialect.analysis.op_table import BRANCHES, MEMREF_ALIASES
from ....dialect.attribute_names import STATE


def state_under(buffer: ir.Value) -> int | None:
    """The number of the state. One that a branch or a loop may hand on counts too."""
    seen = set(pending := [buffer])
    while pending:
        value = pending.pop()
        if (op := defining_op(value)) is None:
            owner, position = value.owner.owner.operation, value.arg_number
            if owner.name == "func.func":
                own = (
                    owner.attributes["arg_attrs"][position]
                    if "arg_attrs" in owner.attributes
                    else {}
                )
                if STATE in own:
                    return own[STATE].value
            sources = _starts(owner, position - len(value.owner.arguments))
        elif op.name in BRANCHES:
            ends = (ops_in(block)[-1] for region in op.regions for block in region.blocks)
            sources = [end.operands[value.result_number] for end in ends]
        elif op.name in MEMREF_ALIASES:
            sources = [op.operands[0]]
        else:
            sources = _starts(op, value.result_number - len(op.results))
        pending += (new := [each for each in sources if each not in seen])
        seen.update(new)
    return None


def _starts(loop: ir.Operation, from_end: int) -> list[ir.Value]:
    """The operand that a value of a loop starts from, counted from the last."""
    operands = list(loop.operands) if loop.name in ("scf.for", "scf.while") else []
    return operands[from_end:][:1] if -from_end <= len(operands) else []
