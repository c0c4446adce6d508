"""The ops that make, fill, take apart and free memrefs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...core.dtypes import element_bytes
from .arrays import element, new_sizes, require_equal
from .memory import Memory, Memref
from .nodes import BeyondError, OpInfo
from .run import Run
from .scalars import Tracked


def _allocate(run: Run, node: OpInfo, sizes: Sequence[Tracked]) -> Memref:
    run.count([size.value for size in sizes], node)
    buffer = run.promise(node.results[0].type, node).new_view(sizes)
    if node.name != "memref.alloca":
        buffer.storage.is_allocated = True
        run.allocations.append((buffer.storage, node))
    return buffer


def _alloc(run: Run, node: OpInfo, *dynamic: Tracked) -> Memref:
    return _allocate(run, node, new_sizes(run, node, dynamic))


def _clone(run: Run, node: OpInfo, source: Memref) -> Memref:
    run.write(buffer := _allocate(run, node, source.sizes), run.read(source, node), node)
    return buffer


def _dealloc(run: Run, node: OpInfo, buffer: Memref) -> None:
    if not buffer.storage.is_allocated:
        raise run.fault(node, "frees a buffer that the function did not allocate")
    if buffer.storage.is_freed:
        raise run.fault(node, "frees a buffer twice")
    buffer.storage.is_freed = True


def _global(run: Run, node: OpInfo) -> Memref:
    attributes = run.program.symbols[node.op.attributes["name"].value].op.attributes
    if "constant" not in attributes or "initial_value" not in attributes:
        raise BeyondError("a global variable", node)
    labels = run.constants.of_tensor(attributes["initial_value"])
    return Memref.of(Memory(labels), new_sizes(run, node, []))


def _store(run: Run, node: OpInfo, scalar: Tracked, array: Memref, *indices: Tracked) -> None:
    label = run.label(scalar, node.operands[0].type, node)
    run.write(element(run, node, array, indices), label, node)


def copy(run: Run, node: OpInfo, source: Memref, target: Memref) -> None:
    require_equal(run, node, source.sizes, target.sizes)
    labels = run.read(source, node)
    if source.is_same(target):
        return
    run.read(target, node)
    if source.overlaps(target):
        raise run.fault(node, "overwrites what it has yet to read")
    run.write(target, labels, node)


def _reinterpret(run: Run, node: OpInfo, source: Memref, *operands: Tracked) -> Memref:
    dynamic, names = iter(operands), ("static_offsets", "static_sizes", "static_strides")
    (offset,), sizes, strides = [run.sizes(node.integers(name), dynamic, node) for name in names]
    return Memref(source.storage, offset.value, sizes, [stride.value for stride in strides])


def _view(run: Run, node: OpInfo, arena: Memref, start: Tracked, *dynamic: Tracked) -> Memref:
    sizes, size = new_sizes(run, node, dynamic), element_bytes(node.results[0].type.element_type)
    first, count = run.known(start, node).value, math.prod(each.value for each in sizes)
    if not 0 <= first <= first + count * size <= arena.shape[0] or first % min(size, 8):
        raise run.fault(node, "reaches outside its buffer, or is not aligned in it")
    return Memref.of(arena.storage.viewed(arena.offset + first, count, size), sizes)


def _transpose(run: Run, node: OpInfo, view: Memref) -> Memref:
    order = [each.position for each in node.op.attributes["permutation"].value.results]
    sizes, strides = [view.sizes[d] for d in order], [view.strides[d] for d in order]
    return Memref(view.storage, view.offset, sizes, strides)


def _metadata(run: Run, node: OpInfo, view: Memref) -> list[Any]:
    base = Memref(view.storage, 0, [], [])
    return [base, Tracked(view.offset), *view.sizes, *map(Tracked, view.strides)]


def _address(run: Run, node: OpInfo, view: Memref) -> Tracked:
    """Good only for telling whether two memrefs are views of one buffer."""
    return Tracked(id(view.storage))


def _same(run: Run, node: OpInfo, view: Memref) -> Memref:
    return view


OPS: dict[str, Callable[..., Any]] = {
    "bufferization.clone": _clone,
    "memref.alloc": _alloc,
    "memref.alloca": _alloc,
    "memref.assume_alignment": _same,
    "memref.copy": copy,
    "memref.dealloc": _dealloc,
    "memref.extract_aligned_pointer_as_index": _address,
    "memref.extract_strided_metadata": _metadata,
    "memref.get_global": _global,
    "memref.memory_space_cast": _same,
    "memref.reinterpret_cast": _reinterpret,
    "memref.store": _store,
    "memref.transpose": _transpose,
    "memref.view": _view,
}
