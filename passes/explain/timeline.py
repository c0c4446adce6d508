"""When each buffer of a bufferized program is live, and when each slot in it is written."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...bridge.mlir import find_ops, ir, ops_in, ops_named, position_of
from ...dialect.diagnostics import Position
from ..bufferize.one_shot import is_copy
from ..bufferize.report import size_in_bytes

_VIEWS = ("memref.subview", "memref.cast", "memref.expand_shape", "memref.collapse_shape")


@dataclass
class SlotSpan:
    offset: int
    bytes: int
    first: int
    action: str
    """One of computed, filled and copied."""
    position: Position | None


@dataclass
class BufferSpan:
    """Steps count the ops that read or write memory. A loop is one step."""

    type: str
    bytes: int | None
    position: Position | None
    first: int = -1
    last: int = -1
    slots: dict[tuple[int, int], SlotSpan] = field(default_factory=dict)


def timeline(module: ir.Module) -> list[BufferSpan]:
    buffers: list[BufferSpan] = []
    roots: dict[ir.Value, BufferSpan] = {}
    step = 0
    for function in ops_named(module, "func.func"):
        for outer in (op for block in function.regions[0].blocks for op in ops_in(block)):
            is_step = False
            for op in find_ops(outer, lambda _: True):
                if op.name == "memref.alloc":
                    type = op.result.type
                    name = str(type).removeprefix("memref<").removesuffix(">")
                    span = BufferSpan(
                        name, size_in_bytes(type.shape, type.element_type), position_of(op.location)
                    )
                    buffers.append(roots.setdefault(op.result, span))
                elif op.name in _VIEWS and op.operands[0] in roots:
                    roots[op.result] = roots[op.operands[0]]
                elif touched := [value for value in op.operands if value in roots]:
                    is_step = True
                    for span in map(roots.__getitem__, touched):
                        span.first, span.last = (step if span.first < 0 else span.first), step
                    if (is_copy(op) or op.name.startswith("linalg.")) and op.operands[-1] in roots:
                        _record_write(roots[op.operands[-1]], op, step)
            step += is_step
    return [span for span in buffers if span.first >= 0]


def _record_write(span: BufferSpan, op: ir.Operation, step: int) -> None:
    type = op.operands[-1].type
    size, offset = (
        size_in_bytes(type.shape, type.element_type) or 0,
        type.get_strides_and_offset()[1],
    )
    action = "copied" if is_copy(op) else "filled" if op.name == "linalg.fill" else "computed"
    key = (offset if offset >= 0 else step, size)
    slot = span.slots.setdefault(key, SlotSpan(*key, step, action, position_of(op.location)))
    if slot.action == "filled":  # That was only the start of a sum.
        slot.action, slot.position = action, position_of(op.location)
