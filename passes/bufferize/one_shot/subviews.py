"""Mends the subviews that upstream's canonicalizer makes, and its verifier then refuses.

It folds a cast into a subview even if the source's static extent then shows that the subview starts
at the very end, as an empty one may, or lies outside, as one that is never reached may.
"""

from __future__ import annotations

from ....bridge.mlir import create, ir, mixed_operands, ops_named

_LISTS = ("static_offsets", "static_sizes", "static_strides")


def hide_offsets(module: ir.Module) -> None:
    """Such an offset becomes an operand, which the verifier does not look at."""
    dynamic = ir.ShapedType.get_dynamic_size()
    for op in ops_named(module, "memref.subview"):
        source, type = op.operands[0], op.result.type
        offsets, sizes, strides = mixed_operands(op, *_LISTS)
        rows = enumerate(zip(offsets, sizes, strides, source.type.shape, strict=True))
        if not (outside := [d for d, row in rows if _is_outside(*row)]):
            continue
        with ir.InsertionPoint(op), op.location:
            for d in outside:
                offsets[d] = create(
                    "arith.constant", [], ["index"], value=f"{offsets[d]} : index"
                ).result
            operands = [
                [n for n in each if not isinstance(n, int)] for each in (offsets, sizes, strides)
            ]
            layout = ir.StridedLayoutAttr.get(dynamic, type.get_strides_and_offset()[0])
            view = create(
                "memref.subview",
                [source, *(value for group in operands for value in group)],
                [ir.MemRefType.get(type.shape, type.element_type, layout, type.memory_space)],
                operandSegmentSizes=ir.DenseI32ArrayAttr.get([1, *map(len, operands)]),
                static_offsets=ir.DenseI64ArrayAttr.get(
                    [n if isinstance(n, int) else dynamic for n in offsets]
                ),
                static_sizes=op.attributes["static_sizes"],
                static_strides=op.attributes["static_strides"],
            )
            op.result.replace_all_uses_with(create("memref.cast", [view.result], [type]).result)
        op.erase()


def _is_outside(offset: object, size: object, stride: object, extent: int) -> bool:
    if extent < 0 or not isinstance(offset, int):
        return False
    if isinstance(size, int) and isinstance(stride, int) and size > 0:
        return offset >= extent or not 0 <= offset + (size - 1) * stride < extent
    return offset >= extent
