"""Another order for a function's ops, which finishes one line of work before it starts the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from ....bridge.mlir import defining_op, find_ops, ir
from ....dialect.analysis.op_table import SCALAR_DIALECTS
from .aliases import root_of
from .reuse import output_count

_WORLD = "what any op may see"
_OUTSIDE = "the memrefs that the program is given, which may overlap"
_TOUCH_ONLY_OPERANDS = (*SCALAR_DIALECTS, "affine.", "linalg.", "memref.", "scf.")
_TRANSFERS = ("vector.transfer_read", "vector.transfer_write")


def depth_first(
    ops: list[ir.Operation], sizes: Mapping[ir.Value, int], has_given_memrefs: bool
) -> list[ir.Operation]:
    """Each op comes right after those that it waits for, the one that needs most scratch first.

    For a tree this is the order of Sethi and Ullman. `sizes` has the bytes of each temporary.
    """
    waits: list[list[int]] = []
    held: list[dict[Hashable, int]] = []
    scratch: list[int] = []
    for sources, written in _dependences(ops, has_given_memrefs):
        waits.append(sorted(sources, key=lambda i: (-scratch[i], i)))
        held.append({each: sizes[each] for each in written if each in sizes})
        live: dict[Hashable, int] = {}
        peak = total = 0
        for i in waits[-1]:
            total += sum(size for each, size in held[i].items() if each not in live)
            live |= held[i]
            peak = max(peak, total + scratch[i])
        scratch.append(max(peak, sum((live | held[-1]).values())) - sum(held[-1].values()))
    awaited = {i for sources in waits for i in sources}
    pending = [(i, False) for i in reversed(range(len(ops))) if i not in awaited]
    order: dict[int, None] = {}
    while pending:
        i, is_ready = pending.pop()
        if is_ready:
            order[i] = None
        elif i not in order:
            pending += [(i, True), *((source, False) for source in reversed(waits[i]))]
    return [ops[i] for i in order]


def _dependences(
    ops: list[ir.Operation], has_given_memrefs: bool
) -> Iterator[tuple[set[int], set[Hashable]]]:
    """For each op, the earlier ones that must stay before it, and the buffers that it writes."""
    makers = {result: i for i, op in enumerate(ops) for result in op.results}
    writer: dict[Hashable, int] = {}
    readers: dict[Hashable, list[int]] = defaultdict(list)
    for i, op in enumerate(ops):
        inner = find_ops(op, lambda name: True) if len(op.regions) else [op]
        sources = {makers[value] for each in inner for value in each.operands if value in makers}
        read: set[Hashable] = {_WORLD}
        written: set[Hashable] = set()
        for each in inner:
            for buffer, is_written in _accesses(each, has_given_memrefs):
                (written if is_written else read).add(buffer)
        sources.update(writer[each] for each in read | written if each in writer)
        for each in read - written:
            readers[each].append(i)
        for each in written:
            sources.update(readers.pop(each, ()))
            writer[each] = i
        yield sources, written


def _accesses(op: ir.Operation, has_given_memrefs: bool) -> Iterator[tuple[Hashable, bool]]:
    """The buffers that `op` itself touches, and whether it may write each."""
    name, count = op.name, len(op.operands)
    if not name.startswith(_TOUCH_ONLY_OPERANDS + _TRANSFERS) or "dma" in name:
        yield _WORLD, True
    if name == "memref.dim" or (len(op.results) and root_of(op.results[0]) != op.results[0]):
        return
    if name.startswith("linalg."):
        inputs = count - output_count(op)
    else:
        inputs = count if name.endswith((".load", "_read")) else int(name == "memref.copy")
    for i, value in enumerate(op.operands):
        if not isinstance(value.type, ir.MemRefType | ir.UnrankedMemRefType):
            continue
        source = defining_op(root := root_of(value))
        is_argument = source is None and root.owner.owner.operation.name == "func.func"
        if source and source.name == "memref.alloc":
            yield root, i >= inputs
        elif is_argument or (source and source.name == "memref.get_global"):
            yield _OUTSIDE if has_given_memrefs else root, i >= inputs
        else:
            yield _WORLD, True
