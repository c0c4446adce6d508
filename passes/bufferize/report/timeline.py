"""When each buffer of a bufferized program is live, and when each slot in it is written."""

from __future__ import annotations

from collections.abc import Mapping

from ....bridge.mlir import find_ops, ir, ops_in, ops_named, position_of
from ....core.polynomial import Poly
from ....core.timeline import BufferSpan, SlotSpan
from ....dialect.analysis.op_table import MEMREF_VIEWS
from .sizes import static_bytes

_ON_SCALARS = ("abut_ir.check", "arith.", "cf.assert", "linalg.index", "linalg.yield", "math.")


def is_copy(op: ir.Operation) -> bool:
    return op.name in ("memref.copy", "linalg.copy") and op.operands[0] != op.operands[1]


def timeline(module: ir.Module, formulas: Mapping[ir.Value, Poly]) -> list[BufferSpan]:
    buffers: list[BufferSpan] = []
    roots: dict[ir.Value, BufferSpan] = {}
    slots: dict[tuple[int, ...], SlotSpan] = {}
    step = 0
    for function in ops_named(module, "func.func"):
        for outer in (op for block in function.regions[0].blocks for op in ops_in(block)):
            is_step = False
            for op in find_ops(outer, lambda name: not name.startswith(_ON_SCALARS)):
                if op.name == "memref.alloc":
                    type = op.result.type
                    name = str(type).removeprefix("memref<").removesuffix(">")
                    span = BufferSpan(
                        name, static_bytes(type.shape, type.element_type), position_of(op.location)
                    )
                    span.formula = formulas.get(op.result)
                    buffers.append(roots.setdefault(op.result, span))
                elif op.name in MEMREF_VIEWS and op.operands[0] in roots:
                    roots[op.result] = roots[op.operands[0]]
                elif touched := [value for value in op.operands if value in roots]:
                    is_step = True
                    for span in map(roots.__getitem__, touched):
                        span.first, span.last = (step if span.first < 0 else span.first), step
                    if (is_copy(op) or op.name.startswith("linalg.")) and op.operands[-1] in roots:
                        _record_write(roots[op.operands[-1]], op, step, slots)
            step += is_step
    return [span for span in buffers if span.first >= 0]


def _record_write(
    span: BufferSpan, op: ir.Operation, step: int, slots: dict[tuple[int, ...], SlotSpan]
) -> None:
    type = op.operands[-1].type
    if not type.has_rank:
        return
    size, offset = (
        static_bytes(type.shape, type.element_type) or 0,
        type.get_strides_and_offset()[1],
    )
    action = "copied" if is_copy(op) else "filled" if op.name == "linalg.fill" else "computed"
    key = (offset if offset >= 0 else step, size)
    if (slot := slots.get((id(span), *key))) is None:
        slot = slots[id(span), *key] = SlotSpan(*key, step, action, position_of(op.location))
        span.slots.append(slot)
    if slot.action == "filled":  # That was only the start of a sum.
        slot.action, slot.position = action, position_of(op.location)
