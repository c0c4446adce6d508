"""Lets the function compute its results in the caller's arrays."""

from __future__ import annotations

from ...bridge.mlir import create, ir, ops_in
from ...core.signature import Spacing
from ..kernels.emit.frame import write_word
from ..kernels.ir.buffers import Buffer, Role
from ..memory.heap import KEPT, Heap, item_bytes, new_copy
from ..nests.views import Root, Strided, Views
from .boundary import Boundary
from .early import Early
from .host_code import HostCode
from .states import keep_states


def bind_results(
    boundary: Boundary, early: Early, heap: Heap, views: Views, spacings: tuple[Spacing, ...]
) -> list[ir.Value]:
    """Returns their arrays. A result that is all of a temporary replaces it; others are copied."""
    terminator, measuring = ops_in(boundary.block)[-1], HostCode()
    results, following = boundary.results()
    with ir.InsertionPoint(terminator), terminator.location:
        end = create("func.return")
    terminator.erase()
    keeping = keep_states(boundary, following, views, end)
    values = [port.values[0] for port in results]
    arrays, bound = [], dict[Buffer, ir.Value]()
    for i, (value, parameter) in enumerate(zip(values, boundary.signature.results, strict=True)):
        view = None if parameter.is_scalar else views[value]
        root = Root(Role.RESULT, f"out{i}", view.sizes if view else ())
        parameter.is_late = not early.knows(root.sizes)
        code = HostCode() if parameter.is_late else measuring
        for d, word in parameter.extents.items():
            write_word(code, word, root.sizes[d])
        if parameter.is_late:
            # The caller copies it out before the call's memory is released.
            boundary.signature.uses_heap = True
            arrays.append(value if view and view.is_contiguous else new_copy(value, views, end))
            start = views[arrays[-1]].offset * item_bytes(value.type)
            pointer = code.address_of(boundary.premises.splicer.raw(arrays[-1]), arrays[-1].type)
            write_word(code, parameter.pointer, pointer + start)
            boundary.premises.splicer.insert(code, end)
            continue
        if view:
            heap.require_size(measuring, root.sizes, value.type, end)
        is_strided = bool(spacings) and spacings[i] != Spacing()
        if view and view.buffer not in bound and _can_bind(view, is_strided, views):
            whole = views.memrefs[view.buffer]
            root = Root(Role.RESULT, root.name, views[whole].sizes)
            bound[view.buffer] = boundary.array(root, parameter.pointer, whole.type, whole.owner)
            arrays.append(bound[view.buffer])
            continue
        arrays.append(boundary.array(root, parameter.pointer, value.type, end))
        with ir.InsertionPoint(end), end.location:
            create("memref.copy" if view else "memref.store", [value, arrays[-1]])
    boundary.premises.splicer.insert(keeping, end)
    for buffer, array in bound.items():
        views.memrefs[buffer].replace_all_uses_with(array)
    boundary.premises.splicer.insert(measuring, early.end)
    return arrays


def _can_bind(view: Strided, is_strided: bool, views: Views) -> bool:
    if view.buffer.role is not Role.TEMPORARY or not view.is_whole:
        return False
    alloc = views.memrefs[view.buffer].owner.operation
    is_free = alloc.block == views.block and KEPT not in alloc.attributes
    return is_free and not (is_strided and views[alloc.result].sizes != view.sizes)
