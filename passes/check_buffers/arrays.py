"""What tensors and memrefs have in common: views, extents and single elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul
from typing import Any

from .memory import Memory, Memref, row_major
from .nodes import DYNAMIC, BeyondError, OpInfo
from .run import Run
from .scalars import ONE, ZERO, Tracked, compare
from .twins import recall, record


def writable_copy(run: Run, source: Memref, node: OpInfo) -> Memref:
    run.count(source.shape, node)
    return Memref.of(Memory(run.read(source, node).flatten(), is_writable=True), source.sizes)


def new_sizes(run: Run, node: OpInfo, dynamic: Sequence[Tracked]) -> list[Tracked]:
    """Those of the array that `node` makes, from one operand for each dynamic extent."""
    sizes = run.sizes(node.results[0].type.shape, dynamic, node)
    run.insist((compare(size, "sge", ZERO) for size in sizes), node, "has a negative size")
    return sizes


def require_equal(
    run: Run, node: OpInfo, sizes: Sequence[Tracked], others: Sequence[Tracked]
) -> None:
    pairs = zip(sizes, others, strict=True)
    run.insist((compare(a, "eq", b) for a, b in pairs), node, "has sizes that do not agree")


def cut(run: Run, node: OpInfo, whole: Memref, operands: Sequence[Tracked], type: Any) -> Memref:
    """The box of a slice or a subview, without the unit dimensions that `type` lacks."""
    dynamic, static = iter(operands), node.integers("static_sizes")
    names = ("static_offsets", "static_sizes", "static_strides")
    offsets, sizes, steps = [run.sizes(node.integers(name), dynamic, node) for name in names]
    bounds = [compare(size, "sge", ZERO) for size in sizes]
    if all(size.value > 0 for size in sizes):
        for at, size, step, extent in zip(offsets, sizes, steps, whole.sizes, strict=True):
            bounds += [compare(at, "ult", extent), compare(at + (size - ONE) * step, "ult", extent)]
    run.insist(bounds, node, "is out of bounds")
    kept, shape = [], type.shape
    for d, size in enumerate(static):
        if len(kept) < len(shape) and size == shape[len(kept)]:
            kept.append(d)
    start = sum(at.value * stride for at, stride in zip(offsets, whole.strides, strict=True))
    strides = [whole.strides[d] * steps[d].value for d in kept]
    return Memref(whole.storage, whole.offset + start, [sizes[d] for d in kept], strides)


def element(run: Run, node: OpInfo, array: Memref, indices: Sequence[Tracked]) -> Memref:
    point = [run.known(index, node) for index in indices]
    pairs = zip(point, array.sizes, strict=True)
    run.insist((compare(index, "ult", extent) for index, extent in pairs), node, "is out of bounds")
    start = sum(index.value * stride for index, stride in zip(point, array.strides, strict=True))
    return Memref(array.storage, array.offset + start, [], [])


def load(run: Run, node: OpInfo, array: Memref, *indices: Tracked) -> Tracked:
    cell = element(run, node, array, indices)
    label = run.snapshot(cell, node)
    if run.reference:
        recall(run, node, [label], is_optional=True)
    else:
        record(run, node, [label], [])
    if array.storage.scalars:
        return array.storage.scalars[cell.offset]
    return run.scalar_of_label(int(label), node.results[0].type, node)


def _slice(run: Run, node: OpInfo, whole: Memref, *operands: Tracked) -> Memref:
    return cut(run, node, whole, operands, node.results[0].type)


def _cast(run: Run, node: OpInfo, source: Memref) -> Memref:
    """Whether a memref keeps what its new type promises is checked as for any op's result."""
    type = node.results[0].type
    if type.has_rank and not (run.reference and node.name == "memref.cast"):
        if type.rank != len(source.sizes):
            raise run.fault(node, "changes the rank")
        pairs = zip(source.sizes, type.shape, strict=True)
        stated = [own if said == DYNAMIC else Tracked(said) for own, said in pairs]
        require_equal(run, node, source.sizes, stated)
    return source


def _dim(run: Run, node: OpInfo, array: Memref, index: Tracked) -> Tracked:
    is_inside = compare(run.known(index, node), "ult", Tracked(len(array.sizes)))
    run.insist([is_inside], node, "is out of bounds")
    return array.sizes[index.value]


def _contiguous(run: Run, node: OpInfo, source: Memref) -> Memref:
    """A tensor can always be laid out anew, but a memref must be so already."""
    if source.has_strides(row_major(source.shape)):
        return source
    if node.name.startswith("memref."):
        raise run.fault(node, "is not a view of its source")
    return run.tensor(run.read(source, node), source.sizes, node)


def _collapse(run: Run, node: OpInfo, source: Memref) -> Memref:
    if node.name.startswith("tensor."):
        source = _contiguous(run, node, source)
    sizes, strides = [], []
    for group in node.integers("reassociation"):
        part = Memref(
            source.storage, 0, [source.sizes[d] for d in group], [source.strides[d] for d in group]
        )
        inner = max((d for d in group if source.shape[d] != 1), default=group[-1])
        step = source.strides[inner]
        if 0 not in source.shape and not part.has_strides(
            [step * n for n in row_major(part.shape)]
        ):
            raise run.fault(node, "is not a view of its source")
        sizes.append(reduce(mul, part.sizes))
        strides.append(step)
    return Memref(source.storage, source.offset, sizes, strides)


def _expand(run: Run, node: OpInfo, source: Memref, *dynamic: Tracked) -> Memref:
    sizes = run.sizes(node.integers("static_output_shape"), dynamic, node)
    groups = [[sizes[d] for d in group] for group in node.integers("reassociation")]
    run.insist((compare(size, "sge", ZERO) for size in sizes), node, "has a negative size")
    require_equal(run, node, [reduce(mul, group) for group in groups], source.sizes)
    strides = [
        stride * step
        for group, stride in zip(groups, source.strides, strict=True)
        for step in row_major([size.value for size in group])
    ]
    return Memref(source.storage, source.offset, sizes, strides or [1] * len(sizes))


def _reshape(run: Run, node: OpInfo, source: Memref, shape: Memref) -> Memref:
    type, sizes = node.operands[1].type.element_type, list(shape.storage.scalars)
    if not node.results[0].type.has_rank:
        raise BeyondError("a reshape to an unknown rank", node)
    if len(sizes) != shape.shape[0]:
        sizes = [run.scalar_of_label(each, type, node) for each in run.read(shape, node).tolist()]
    sizes = [run.known(size, node) for size in sizes]
    run.insist((compare(size, "sge", ZERO) for size in sizes), node, "has a negative size")
    require_equal(run, node, [reduce(mul, sizes, ONE)], [reduce(mul, source.sizes, ONE)])
    source = _contiguous(run, node, source)
    strides = row_major([size.value for size in sizes])
    return _cast(run, node, Memref(source.storage, source.offset, sizes, strides))


def _rank(run: Run, node: OpInfo, array: Memref) -> Tracked:
    return Tracked(len(array.sizes))


_SHARED = {
    "cast": _cast,
    "collapse_shape": _collapse,
    "dim": _dim,
    "expand_shape": _expand,
    "rank": _rank,
    "reshape": _reshape,
}
OPS: dict[str, Callable[..., Any]] = {
    **{f"{kind}.{name}": run for kind in ("tensor", "memref") for name, run in _SHARED.items()},
    "memref.load": load,
    "memref.subview": _slice,
    "tensor.extract": load,
    "tensor.extract_slice": _slice,
}
