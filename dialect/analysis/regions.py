"""How values flow through upstream's loops and branches."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from .values import Mixed, integers, is_structured, name_of


class LoopValue(NamedTuple):
    """One value that a loop hands from each iteration to the next."""

    start: SSAValue
    argument: SSAValue
    next: SSAValue


def blocks_of(op: Operation) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def tensor_blocks(op: Operation) -> list[Block]:
    """The blocks under `op` that can hold any tensor op, outer ones first."""
    if is_structured(op) or name_of(op) == "scf.forall.in_parallel":
        return []
    blocks = blocks_of(op)
    nesting = [each for block in blocks for each in block.ops if each.regions]
    return blocks + [inner for each in nesting for inner in tensor_blocks(each)]


def yielded(block: Block) -> list[SSAValue]:
    assert block.last_op is not None
    return list(block.last_op.operands)


def carried_by(loop: Operation) -> list[LoopValue]:
    """The values that an `scf.for` or an `scf.while` carries. Any other op has none."""
    if name_of(loop) not in ("scf.for", "scf.while"):
        return []
    blocks = blocks_of(loop)
    # The bounds and the counter of an `scf.for` come first, and `zip` stops short of them.
    backwards = zip(
        loop.operands[::-1], blocks[0].args[::-1], yielded(blocks[-1])[::-1], strict=False
    )
    return [LoopValue(*each) for each in backwards][::-1]


def loop_bounds(loop: Operation) -> list[tuple[Mixed, Mixed, Mixed]]:
    """The start, the end and the step of each counter that `loop` has."""
    name, operands = name_of(loop), iter(loop.operands)
    if name == "scf.forall":
        lists = [integers(loop, f"static{part}") for part in ("LowerBound", "UpperBound", "Step")]
    elif name in ("scf.for", "scf.parallel"):
        lists = [[DYNAMIC] * (1 if name == "scf.for" else len(blocks_of(loop)[0].args))] * 3
    else:
        return []
    starts, ends, steps = ([next(operands) if n == DYNAMIC else n for n in each] for each in lists)
    return list(zip(starts, ends, steps, strict=True))


def counter_bounds(value: SSAValue) -> tuple[Mixed, Mixed, Mixed] | None:
    """The start, the end and the step of `value`, if it is the signed counter of a loop."""
    loop = value.block.parent_op() if isinstance(value, BlockArgument) else None
    if loop is None or loop.get_attr_or_prop("unsignedCmp") is not None:
        return None
    counters = zip(blocks_of(loop)[0].args, loop_bounds(loop), strict=False)
    return next((bounds for counter, bounds in counters if counter is value), None)
