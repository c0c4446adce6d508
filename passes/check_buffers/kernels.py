"""The ops that compute whole arrays: linalg ops, vector transfers and ops of unknown dialects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...bridge.mlir import find_ops, indexing_maps, ir
from ...dialect.attribute_names import DESTINATIONS, OVERWRITES
from .arrays import writable_copy
from .buffers import copy
from .labels import Labels
from .memory import Memref
from .nodes import BeyondError, OpInfo, is_array
from .run import Run
from .scalars import ZERO, Tracked, compare
from .twins import has_twin, recall, record

_LOADS = ("tensor.extract", "memref.load")
_MEASURES = ("tensor.dim", "memref.dim")


@dataclass(frozen=True)
class _Accesses:
    """Of a linalg op, by the position of the operand."""

    written: range
    read: set[int]
    maps: list[Any]


def _accesses(node: OpInfo) -> _Accesses:
    maps, count = [each.value for each in indexing_maps(node.op) or []], len(node.operands)
    outputs = 1
    if "operandSegmentSizes" in node.op.attributes:
        outputs = node.integers("operandSegmentSizes")[1]
    elif node.name == "linalg.reduce":
        outputs = count // 2
    written, arguments = range(count - outputs, count), node.op.regions[0].blocks[0].arguments
    read = {i for i, argument in enumerate(arguments) if any(True for _ in argument.uses)}
    # The elements that the map of a destination misses keep their old values.
    read |= {i for i in written if not _covers(maps[i], node.operands[i].type.shape)}
    return _Accesses(written, read, maps)


def _covers(map: Any, shape: Sequence[int]) -> bool:
    indices = [index for index, extent in zip(map.results, shape, strict=True) if extent != 1]
    loops = {index.position for index in indices if isinstance(index, ir.AffineDimExpr)}
    return len(loops) == len(indices)


def _indexed(node: OpInfo) -> list[ir.Value]:
    """The arrays that the body of an op loads from."""
    arrays = []
    for op in find_ops(node.op, lambda name: not name.startswith(("arith.", "math.")))[1:]:
        if op.name in _LOADS:
            arrays.append(op.operands[0])
        elif op.name not in _MEASURES and any(is_array(value.type) for value in op.operands):
            raise BeyondError(f"{op.name} in the body of {node.name}", node)
    return arrays


def _indexed_views(run: Run, node: OpInfo) -> list[Memref]:
    return [run.values[value] for value in node.fact(_indexed) if value in run.values]


def generated(run: Run, node: OpInfo, sizes: Sequence[Tracked]) -> Labels:
    """The labels of a tensor whose elements the body of `node` gives."""
    indexed = [run.snapshot(view, node) for view in _indexed_views(run, node)]
    if run.reference:
        twin = recall(run, node, [None], indexed)
        assert twin is not None
        return twin.results[0]
    labels = run.fresh([size.value for size in sizes], node)
    return record(run, node, [None], [labels], indexed).results[0] if labels.size else labels


def _deliver(
    run: Run, node: OpInfo, targets: Sequence[Memref], labels: Sequence[Labels]
) -> list[Memref]:
    """On tensors the labels become results, and on memrefs they are written."""
    pairs = list(zip(targets, labels, strict=True))
    if node.results:
        return [run.tensor(each, target.sizes, node) for target, each in pairs]
    for target, each in pairs:
        run.write(target, each, node)
    return []


def structured(run: Run, node: OpInfo, *operands: Any) -> list[Memref]:
    accesses = node.fact(_accesses)
    targets = [operands[i] for i in accesses.written]
    if any(isinstance(each, Memref) and 0 in each.shape for each in operands):
        return targets
    if (moved := _moved(run, node, operands)) is not None:
        return moved
    sources = {
        i: each
        for i, each in enumerate(operands)
        if i in accesses.read and isinstance(each, Memref)
    }
    look = run.read if run.reference else run.snapshot
    reads = [look(sources[i], node) if i in sources else None for i in range(len(operands))]
    indexed = _indexed_views(run, node)
    loaded = [look(view, node) for view in indexed]
    if not run.reference:
        made = [run.fresh(target.shape, node) for target in targets]
        return _deliver(run, node, targets, record(run, node, reads, made, loaded).results)
    twin = recall(run, node, reads, loaded)
    assert twin is not None
    if twin.node.results and not node.results:
        for i, target in zip(accesses.written, targets, strict=True):
            # Reading and writing the very same view, element by element, is the one safe overlap.
            others = [
                source
                for j, source in sources.items()
                if not (accesses.maps[i] == accesses.maps[j] and target.is_same(source))
            ]
            others += [operands[j] for j in accesses.written if j != i]
            run.read(target, node)
            if any(map(target.overlaps, (*others, *indexed))):
                raise run.fault(node, "overwrites what it has yet to read")
    return _deliver(run, node, targets, twin.results)


def _only_copies(node: OpInfo) -> bool:
    if node.name == "linalg.transpose":
        return node.integers("permutation") == sorted(node.integers("permutation"))
    if node.name == "linalg.broadcast":
        return not node.integers("dimensions")
    elements = [getattr(value.type, "element_type", None) for value in node.operands]
    return node.name == "linalg.copy" and str(elements[0]) == str(elements[1])


def _moved(run: Run, node: OpInfo, operands: Sequence[Any]) -> list[Memref] | None:
    """The results of a fill or a copy, which upstream makes and removes at will."""
    target, element = operands[-1], node.operands[-1].type.element_type
    if node.fact(_only_copies):
        if not node.results:
            copy(run, node, operands[0], target)
        return [operands[0]]
    if node.name == "linalg.fill":
        value = node.operands[0]
    elif node.name == "linalg.map" and run.reference and not has_twin(run, node):
        value = node.blocks[0].end.operands[0]
    else:
        return None
    if value.type != element or value not in run.values:
        return None
    return _deliver(run, node, [target], [run.label(run.values[value], element, node)])


def _transferred(
    run: Run, node: OpInfo, array: Memref, indices: Sequence[Tracked], mask: Sequence[Tracked]
) -> Memref:
    """The box of `array` that a transfer of a vector touches."""
    vector = (node.results if node.name.endswith("read") else node.operands)[0].type
    results = node.op.attributes["permutation_map"].value.results
    lengths = {
        index.position: length
        for index, length in zip(results, vector.shape, strict=True)
        if isinstance(index, ir.AffineDimExpr)
    }
    if mask:
        limits = run.known(mask[0], node).value
        lengths = {d: min(lengths[d], n) for d, n in zip(sorted(lengths), limits, strict=True)}
    sizes, offset = [], array.offset
    for d, index in enumerate(indices):
        start = run.known(index, node)
        run.insist([compare(start, "sge", ZERO)], node, "is out of bounds")
        sizes.append(Tracked(max(min(lengths.get(d, 1), array.shape[d] - start.value), 0)))
        offset += start.value * array.strides[d]
    return replace(array, offset=offset, sizes=sizes)


def _transfer_read(run: Run, node: OpInfo, *operands: Any) -> Tracked:
    (array,), indices, _, mask = node.segments(list(operands))
    reads = [run.snapshot(_transferred(run, node, array, indices, mask), node)]
    if run.reference:
        recall(run, node, reads)
    else:
        record(run, node, reads, [])
    return Tracked(None)


def _transfer_write(run: Run, node: OpInfo, *operands: Any) -> Memref:
    _, (array,), indices, mask = node.segments(list(operands))
    array = writable_copy(run, array, node) if node.results else array
    box = _transferred(run, node, array, indices, mask)
    twin = (
        recall(run, node, [])
        if run.reference
        else record(run, node, [], [run.fresh(box.shape, node)])
    )
    assert twin is not None
    run.write(box, twin.results[0], node)
    return array


def unknown(run: Run, node: OpInfo, *operands: Any) -> list[Any]:
    """It is taken to read all its operands, and to write only the destinations that it declares."""
    if len(node.op.regions):
        raise BeyondError(node.name, node)
    reads = [run.snapshot(each, node) if isinstance(each, Memref) else None for each in operands]
    twin = recall(run, node, reads) if run.reference else None
    original = twin.node if twin else node
    if any(
        isinstance(value.type, ir.MemRefType) for value in (*original.operands, *original.results)
    ):
        raise BeyondError(node.name, node)
    overwrites_second = node.name in ("linalg.pack", "linalg.softmax", "linalg.unpack")
    if overwrites_second or DESTINATIONS in original.op.attributes:
        positions = [1] if overwrites_second else original.integers(DESTINATIONS)
        targets = [operands[i] for i in positions]
        if twin is None:
            if overwrites_second or OVERWRITES in node.op.attributes:
                reads = [None if i in positions else each for i, each in enumerate(reads)]
            twin = record(run, node, reads, [run.fresh(each.shape, node) for each in targets])
        return _deliver(run, node, targets, twin.results)
    if twin is None:
        twin = record(run, node, reads, [])
        twin.values = [_unknown_result(run, node, result.type) for result in node.results]
    return list(twin.values)


def _unknown_result(run: Run, node: OpInfo, type: Any) -> Memref | Tracked:
    if not is_array(type):
        return run.scalar_of_label(int(run.fresh([], node)), type, node)
    if not type.has_rank:
        raise BeyondError("an unranked tensor", node)
    extents = (run.sample.integer(run.visit(node), is_extent=True) for _ in type.shape)
    sizes = run.sizes(type.shape, extents, node)
    return run.tensor(run.fresh([size.value for size in sizes], node), sizes, node)


OPS: dict[str, Callable[..., Any]] = {
    "vector.transfer_read": _transfer_read,
    "vector.transfer_write": _transfer_write,
}
