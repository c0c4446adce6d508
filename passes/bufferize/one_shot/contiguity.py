"""Mends the casts by which one-shot bufferization passes a strided view off as contiguous.

Where a result or a callee needs the identity layout, it copies a view unless the two types agree.
But `strided<[?, 1]>` agrees with `memref<?x?xf32>`, whatever the stride is.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from ....bridge.mlir import (
    constant_integer,
    create,
    defining_op,
    ir,
    mixed_operands,
    ops_named,
    run_passes,
)
from ....dialect.analysis.op_table import MEMREF_RESHAPES
from ..views import ALIGNMENT

_USERS_OWN = "abut.own"


@contextmanager
def mending_casts(module: ir.Module, has_casts: bool) -> Iterator[None]:
    """The casts that are there already are the user's promise, and may be written through."""
    if has_casts:
        for cast in ops_named(module, "memref.cast"):
            cast.attributes[_USERS_OWN] = ir.UnitAttr.get()
    yield
    if any(map(_is_doubtful, casts := ops_named(module, "memref.cast"))):
        run_passes(module, "cse")  # Equal extents become one value.
        casts = ops_named(module, "memref.cast")
    for cast in casts:
        if _is_doubtful(cast):
            with ir.InsertionPoint(cast), cast.location:
                cast.result.replace_all_uses_with(fitted(cast.operands[0], cast.result.type))
            cast.erase()
        elif _USERS_OWN in cast.attributes:
            del cast.attributes[_USERS_OWN]


def fitted(source: ir.Value, type: ir.MemRefType) -> ir.Value:
    """A cast to that type if it is sure to be right, or else a copy."""
    is_sure = _is_contiguous(source) and source.type.get_strides_and_offset()[1] == 0
    if is_sure or not _has_identity_layout(type):
        return create("memref.cast", [source], [type]).result
    return copy_of(source, type).operands[1]


def copy_of(source: ir.Value, type: ir.MemRefType) -> ir.Operation:
    """A copy to a new buffer of that type, made at the current insertion point."""
    axes = [d for d in range(type.rank) if type.is_dynamic_dim(d)]
    positions = [create("arith.constant", [], ["index"], value=f"{d} : index") for d in axes]
    sizes = [create("memref.dim", [source, d.result], ["index"]).result for d in positions]
    segments, alignment = f"array<i32: {len(sizes)}, 0>", f"{ALIGNMENT} : i64"
    buffer = create(
        "memref.alloc", sizes, [type], operandSegmentSizes=segments, alignment=alignment
    )
    return create("memref.copy", [source, buffer.result])


def _is_doubtful(cast: ir.Operation) -> bool:
    if _USERS_OWN in cast.attributes or not isinstance(cast.operands[0].type, ir.MemRefType):
        return False
    return _has_identity_layout(cast.result.type) and not _is_contiguous(cast.operands[0])


def _has_identity_layout(type: ir.Type) -> bool:
    return isinstance(type, ir.MemRefType) and type == ir.MemRefType.get(
        type.shape, type.element_type, memory_space=type.memory_space
    )


def _is_contiguous(view: ir.Value) -> bool:
    """Whether its strides are provably row-major."""
    while not _says_row_major(view.type):
        op = defining_op(view)
        if op is None or not (op.name in MEMREF_RESHAPES or _takes_whole_rows(op)):
            return False
        view = op.operands[0]
    return True


def _says_row_major(type: ir.Type) -> bool:
    if _has_identity_layout(type):
        return True
    if not isinstance(type, ir.MemRefType) or not isinstance(type.layout, ir.StridedLayoutAttr):
        return False
    step: int | None = 1
    for d in reversed(range(type.rank)):
        if type.layout.strides[d] != step and type.shape[d] != 1:
            return False
        step = None if step is None or type.is_dynamic_dim(d) else step * type.shape[d]
    return True


def _takes_whole_rows(op: ir.Operation) -> bool:
    if op.name != "memref.subview":
        return False
    _, sizes, steps = mixed_operands(op, "static_offsets", "static_sizes", "static_strides")
    first = next((d for d, size in enumerate(sizes) if _meaning(size) != 1), len(sizes))
    inner = range(first + 1, len(sizes))
    is_dense = all(_meaning(step) == 1 for step in steps[first:])
    return is_dense and all(_meaning(sizes[d]) == _extent(op.operands[0], d) for d in inner)


def _meaning(size: int | ir.Value) -> Hashable:
    """Something that is equal for two sizes only if they are."""
    if isinstance(size, int) or (op := defining_op(size)) is None:
        return size
    if op.name == "memref.dim" and (d := constant_integer(op.operands[1])) is not None:
        return _extent(op.operands[0], d)
    constant = constant_integer(size)
    return size if constant is None else constant


def _extent(view: ir.Value, d: int) -> Hashable:
    if not isinstance(view.type, ir.MemRefType):
        return view, d
    if not view.type.is_dynamic_dim(d):
        return view.type.shape[d]
    op, nth = defining_op(view), sum(map(view.type.is_dynamic_dim, range(d)))
    match op and op.name:
        case "memref.alloc" if op:
            return _meaning(op.operands[nth])
        case "memref.cast" if op:
            return _extent(op.operands[0], d)
        case "memref.subview" if op:
            sizes = mixed_operands(op, "static_offsets", "static_sizes", "static_strides")[1]
            return _meaning([size for size in sizes if not isinstance(size, int)][nth])
        case "memref.expand_shape" if op:
            return _meaning(op.operands[1 + nth])
        case _:
            return view, d
