"""Which buffers a memref can be, when it comes out of a branch or goes round a loop."""

from __future__ import annotations

from collections.abc import Callable

from ...bridge.mlir import defining_op, ir, ops_in
from ...dialect.analysis.op_table import BRANCHES
from ..kernels.ir.buffers import Buffer


class Aliases:
    def __init__(self) -> None:
        self._unknown: dict[Buffer, list[tuple[Buffer, ir.Value]]] = {}
        """For each buffer, those of unknown origin that can be it."""

    def note(self, buffer: Buffer, roots: set[Buffer], value: ir.Value) -> None:
        """Sets the `aliases` of the buffer of a memref that can be any of `roots`."""
        buffer.aliases = set(roots)
        for root in roots:
            for other, other_value in self._unknown.setdefault(root, []):
                if other.aliases is not None and not _take_turns(value, other_value):
                    buffer.aliases.add(other)
                    other.aliases.add(buffer)
            self._unknown[root].append((buffer, value))


def origins_of(value: ir.Value, is_known: Callable[[ir.Value], bool]) -> list[ir.Value] | None:
    """The known memrefs that `value` can be. None if it can be a part of one, or anything else."""
    origins, seen, pending = [], {value}, [value]
    while pending:
        if is_known(value := pending.pop()):
            origins.append(value)
        elif (sources := _sources(value)) is None:
            return None
        else:
            pending += [each for each in sources if each not in seen]
            seen.update(sources)
    return origins


def is_made_within(inner: ir.Value, value: ir.Value) -> bool:
    """Whether the op that has `value` as a result or an argument also makes `inner`."""
    owner, op = (defining_op(each) or each.owner.owner.operation for each in (value, inner))
    while op is not None and op != owner:
        op = op.parent and op.parent.operation
    return op is not None


def _yielded(op: ir.Operation, region: int) -> list[ir.Value]:
    return list(ops_in(op.regions[region].blocks[0])[-1].operands)


def _sources(value: ir.Value) -> list[ir.Value] | None:
    """All that `value` can be, one step back."""
    if op := defining_op(value):
        i = value.result_number
        if op.name == "memref.cast":
            return [op.operands[0]]
        if op.name in BRANCHES:
            return [_yielded(op, arm)[i] for arm in range(len(op.regions))]
        if op.name == "scf.while":
            return [_yielded(op, 0)[1 + i]]
        return [op.operands[3 + i], _yielded(op, 0)[i]] if op.name == "scf.for" else None
    loop, i = value.owner.owner.operation, value.arg_number
    if loop.name == "scf.for":
        return [loop.operands[2 + i], _yielded(loop, 0)[i - 1]]
    if loop.name != "scf.while":
        return None
    is_first = value.owner == loop.regions[0].blocks[0]
    return [loop.operands[i], _yielded(loop, 1)[i]] if is_first else [_yielded(loop, 0)[1 + i]]


def _take_turns(a: ir.Value, b: ir.Value) -> bool:
    """Whether the two are arguments of one loop that only ever swaps two separate allocations."""
    if defining_op(a) or defining_op(b) or a.owner != b.owner:
        return False
    seen, pending = {(a, b)}, [(a, b)]
    while pending:
        first, second = pending.pop()
        ops = defining_op(first), defining_op(second)
        if first == second:
            return False
        if all(op and op.name == "memref.alloc" for op in ops):
            continue
        if any(ops) or first.owner != second.owner:
            return False
        pairs = set(zip(_sources(first) or [first], _sources(second) or [first], strict=True))
        pending += pairs - seen
        seen |= pairs
    return True
