"""Lets an elementwise op write over an operand that dies there."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....bridge.mlir import find_ops, indexing_maps, ir
from ....core.dtypes import element_bytes
from ....dialect.analysis.op_table import MEMREF_RESHAPES
from ....dialect.attribute_names import CONTIGUOUS
from .aliases import Steps, define_before, root_of
from .temporaries import Temporary


class _Chance(NamedTuple):
    """An op that reads each element of `dying` only to write the same element of `target`."""

    op: ir.Operation
    operand: ir.Value
    dying: Temporary
    target: Temporary


def output_count(op: ir.Operation) -> int:
    """How many of the last operands of a linalg op it may write."""
    if not len(op.regions):
        return len(op.operands) - 1  # Softmax, pack and unpack read only their first.
    if "operandSegmentSizes" in op.attributes:
        return op.attributes["operandSegmentSizes"][1]
    return len(op.operands) // 2 if op.name == "linalg.reduce" else 1


def _elementwise_operands(op: ir.Operation) -> list[ir.Value]:
    """The inputs that it reads just as it writes its one destination, whose old value it drops."""
    is_structured = op.name.startswith("linalg.") and len(op.regions) and output_count(op) == 1
    if not is_structured or (all_maps := indexing_maps(op)) is None:
        return []
    *maps, written = [each.value for each in all_maps]
    *inputs, target = op.operands
    arguments = op.regions[0].blocks[0].arguments
    if len(arguments) > len(inputs) and any(True for _ in arguments[len(inputs)].uses):
        return []
    loops = {each.position for each in written.results if isinstance(each, ir.AffineDimExpr)}
    pairs = zip(written.results, target.type.shape, strict=True)
    indices = [each for each, extent in pairs if isinstance(each, ir.AffineDimExpr) or extent != 1]
    if len(op.results) or not len(indices) == len(loops) == written.n_dims:
        return []
    others = [each for each, map in zip(inputs, maps, strict=True) if map != written]
    return [each for each in inputs if each not in others and isinstance(each.type, ir.MemRefType)]


def _chances(temporaries: list[Temporary], steps: Steps) -> Iterator[_Chance]:
    """In the order of the ops, and for each op with the operand that was made last first."""
    owners = {each.alloc.result: each for each in temporaries}
    for step in sorted({each.last for each in temporaries}):
        op = steps.ops[step]
        operands = _elementwise_operands(op)
        if not operands or not (target := owners.get(root_of(written := op.operands[-1]))):
            continue
        inner = find_ops(op, lambda name: not name.startswith(("arith.", "math.")))[1:]
        read = [*list(op.operands)[:-1], *(value for each in inner for value in each.operands)]
        found = []
        for operand in operands:
            dying = owners.get(root_of(operand, MEMREF_RESHAPES))
            if not dying or dying.last != step or not _is_alike(operand.type, written.type):
                continue
            others = [each for each in read if each != operand]
            is_indexed = any(operand in each.operands for each in inner)
            if not is_indexed and dying.aliases.values.isdisjoint([*others, written]):
                found += [_Chance(op, operand, dying, target)]
        if target.aliases.values.isdisjoint(read):
            yield from sorted(found, key=lambda each: -each.dying.first)


def _is_alike(a: ir.MemRefType, b: ir.MemRefType) -> bool:
    same_size = element_bytes(a.element_type) == element_bytes(b.element_type)
    return same_size and a.shape == b.shape and str(a.memory_space) == str(b.memory_space)


def share_bytes(temporaries: list[Temporary], steps: Steps) -> list[Temporary]:
    """Makes each whole new buffer the heir of an operand. Gives those that are nobody's heir."""
    for each in temporaries:
        each.find_lifetime(steps)
    founders: dict[Temporary, Temporary] = {}
    for op, _, dying, target in _chances(temporaries, steps):
        is_whole = root_of(op.operands[-1], MEMREF_RESHAPES) == target.alloc.result
        if is_whole and target.first == dying.last and target not in founders:
            founders[target] = founders.get(dying, dying)
            founders[target].heirs.append(target)
    return [each for each in temporaries if each not in founders]


def move_to_slots(founders: list[Temporary], steps: Steps) -> list[Temporary]:
    """Computes an operand in the slot that the op will write, where that lowers the live bytes.

    Gives the buffers that still need bytes. The allocations of the others are left without uses.
    """
    founder_of = {each: founder for founder in founders for each in (founder, *founder.heirs)}
    live = np.zeros(len(steps.ops), np.int64)
    for each in founders:
        live[each.first : each.interval.last + 1] += each.bytes
    moved: set[Temporary] = set()
    done: set[ir.Operation] = set()
    for op, operand, dying, target in list(_chances(list(founder_of), steps)):
        founder, home, slot = founder_of[dying], founder_of[target], op.operands[-1]
        chain, start, end = [founder, *founder.heirs], founder.first, dying.last
        if op in done or dying is not chain[-1] or home is founder or target is not home:
            continue
        if operand != dying.alloc.result or not all(_fits(each, slot, op) for each in chain):
            continue
        others = (each for each in target.aliases.users if each != op)
        if any(_overlaps(each, start, end, steps) for each in others):
            continue
        after = live[start : end + 1] - founder.bytes
        after[: max(home.first - start, 0)] += home.bytes
        if after.max() >= live[start : end + 1].max():
            continue
        if not all(define_before([slot], each.alloc) for each in chain):
            continue
        for each in chain:
            each.alloc.result.replace_all_uses_with(slot)
            home.aliases.users.extend(each.aliases.users)
        live[start : end + 1], home.first = after, min(home.first, start)
        moved.add(founder)
        done.add(op)
    return [each for each in founders if each not in moved]


def _fits(temporary: Temporary, slot: ir.Value, op: ir.Operation) -> bool:
    """Whether it can lie in the slot: only linalg ops use it, and they take any strides."""
    users = [use.owner.operation for use in temporary.alloc.result.uses]
    own, other = temporary.type, slot.type
    if own.shape != other.shape or own.element_type != other.element_type:
        return False
    return temporary.alloc.block == op.block and all(
        each.name.startswith("linalg.") and len(each.regions) and CONTIGUOUS not in each.attributes
        for each in users
    )


def _overlaps(op: ir.Operation, start: int, end: int, steps: Steps) -> bool:
    while op not in steps.spans:
        op = op.parent.operation
    first, last = steps.spans[op]
    return first <= end and start <= last
