"""The run-time checks of those ops on memrefs that have no counterpart on tensors."""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import MemRefType, NoneAttr, StridedLayoutAttr
from xdsl.ir import BlockArgument, Operation, SSAValue

from ...core.dtypes import element_bytes
from ...core.polynomial import ONE, ZERO, Poly, row_major_strides
from ...dialect.analysis.bounds import MAX_EXTENT
from ...dialect.analysis.op_table import MEMREF_ALLOCATIONS, MEMREF_VIEWS
from ...dialect.analysis.values import element_of, name_of, named_op, producer, shape_of
from ...dialect.emitter import INDEX, Emitter

_METADATA = "memref.extract_strided_metadata"


def check_copy(op: Operation, emit: Emitter) -> None:
    for d, sizes in enumerate(zip(*map(emit.extents.shape, op.operands), strict=True)):
        message = f"memref.copy has size {{}} in dimension {d}, but its target has {{}}"
        emit.require(sizes[0], "eq", sizes[1], message)


def _layout(value: SSAValue, sizes: list[Poly]) -> list[Poly | None] | None:
    """The offset and the strides, as far as the type gives them. None if it has no strides."""
    layout = value.type.layout if isinstance(value.type, MemRefType) else None
    if isinstance(layout, NoneAttr):
        return [ZERO, *row_major_strides(sizes)]
    if not isinstance(layout, StridedLayoutAttr):
        return None
    numbers = (layout.get_offset(), *layout.get_strides())
    return [None if n is None else Poly.of(n) for n in numbers]


def check_layout(cast: Operation, emit: Emitter) -> None:
    source, sizes = cast.operands[0], emit.extents.shape(cast.operands[0])
    known, wanted = _layout(source, sizes), _layout(cast.results[0], sizes)
    if not known or not wanted or all(b in (None, a) for a, b in zip(known, wanted, strict=True)):
        return
    assert isinstance(source.type, MemRefType)
    base = MemRefType(source.type.element_type, [], memory_space=source.type.memory_space)
    types = [base, *[INDEX] * (1 + 2 * len(sizes))]
    _, offset, *rest = emit.insert(
        named_op(_METADATA).create(operands=[source], result_types=types)
    ).results
    names = ["the offset", *(f"stride {d}" for d in range(len(sizes)))]
    for name, found, said, size in zip(
        names, (offset, *rest[len(sizes) :]), wanted, (None, *sizes), strict=True
    ):
        if said is not None:
            actual = emit.extents.integer(found)
            holds = emit.compare(actual, "eq", said)
            if size is not None:  # Nothing steps along a dimension of size 1.
                holds = emit.value(arith.OrIOp(holds, emit.compare(size, "ule", ONE)))
            emit.check(
                holds, f"memref.cast finds {{}} as {name}, but its type says {{}}", actual, said
            )


def _whole_count(buffer: SSAValue, emit: Emitter) -> Poly | None:
    """The elements of the allocation or the argument that `buffer` is a view of, if it is known."""
    while view := producer(buffer, *MEMREF_VIEWS, _METADATA):
        buffer = view.operands[0]
    if isinstance(buffer, BlockArgument):
        is_whole = name_of(owner) == "func.func" if (owner := buffer.block.parent_op()) else False
    else:
        is_whole = producer(buffer, *MEMREF_ALLOCATIONS, "memref.get_global") is not None
    is_plain = isinstance(buffer.type, MemRefType) and isinstance(buffer.type.layout, NoneAttr)
    return emit.extents.product(emit.extents.shape(buffer)) if is_whole and is_plain else None


def check_reinterpretation(op: Operation, emit: Emitter) -> None:
    if (count := _whole_count(op.operands[0], emit)) is None:
        return
    (offset,), sizes, strides = emit.extents.lists(
        op, "static_offsets", "static_sizes", "static_strides"
    )
    ends = [offset, offset]
    for d, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        message = f"memref.reinterpret_cast has size {{}} and stride {{}} in dimension {d}"
        emit.require(size, "ule", Poly.of(MAX_EXTENT), message, size, stride)
        emit.require(stride + MAX_EXTENT, "ule", Poly.of(2 * MAX_EXTENT), message, size, stride)
        reach = emit.index((size - 1) * stride)
        for i, pick in enumerate((arith.MinSIOp, arith.MaxSIOp)):
            ends[i] += emit.extents.integer(emit.value(pick(reach, emit.index(0))))
    is_empty = emit.compare(emit.extents.product(sizes), "eq", ZERO)
    for end in ends:
        holds = emit.value(arith.OrIOp(is_empty, emit.compare(end, "ult", count)))
        emit.check(
            holds, "memref.reinterpret_cast reaches element {} of a buffer of {}", end, count
        )


def check_view(op: Operation, emit: Emitter) -> None:
    source, shift, *dynamic = op.operands
    given, shape = iter(dynamic), shape_of(op.results[0])
    sizes = [emit.extents.integer(next(given) if n == DYNAMIC else n) for n in shape]
    (room,), start = emit.extents.shape(source), emit.extents.integer(shift)
    wanted = emit.extents.product(sizes) * element_bytes(element_of(op.results[0]))
    message = "memref.view takes {} bytes from byte {} of a buffer of {}"
    for size in sizes:
        emit.require(size, "ule", Poly.of(MAX_EXTENT), message, wanted, start, room)
    emit.require(start, "ule", room, message, wanted, start, room)
    emit.require(wanted, "ule", room - start, message, wanted, start, room)
