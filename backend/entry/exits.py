"""Turns the markers of checks into branches that leave the function."""

from __future__ import annotations

from ...bridge.mlir import create, ir, ops_in, ops_named
from .host_code import CHECK


def is_check(op: ir.Operation) -> bool:
    callee = op.attributes.get("callee") if op.name == "llvm.call" else None
    return callee is not None and callee.value == CHECK


def expand_checks(module: ir.Module) -> None:
    """Splits the block at each check, and leaves the function if it fails."""
    checks = [op for op in ops_named(module, "llvm.call") if is_check(op)]
    failures: dict[ir.Operation, ir.Block] = {}
    for block in dict.fromkeys(check.block for check in checks):
        current = block
        for op in ops_in(block):
            if current is not block:
                current.append(op)
            if not is_check(op):
                continue
            frame, holds, *report = op.operands
            if (function := block.owner.operation) not in failures:
                failures[function] = _failure_block(block.region, frame, report)
            segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 0, len(report)])}
            successors = [rest := current.create_after(), failures[function]]
            place = ir.InsertionPoint(op)
            ir.Operation.create("cf.cond_br", [], [holds, *report], segments, successors, ip=place)
            op.erase()
            current = rest


def _failure_block(region: ir.Region, frame: ir.Value, report: list[ir.Value]) -> ir.Block:
    block = region.blocks.append(*(value.type for value in report))
    with ir.InsertionPoint(block):
        create(
            "llvm.call",
            [frame, *block.arguments],
            callee="@abut_fail",
            op_bundle_sizes="array<i32>",
            operandSegmentSizes=f"array<i32: {1 + len(report)}, 0>",
        )
        create("func.return")
    return block
