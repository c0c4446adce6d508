"""The way from the entry function, which still holds upstream's structured ops, to LLVM."""

from __future__ import annotations

from ..bridge.mlir import (
    create,
    defining_op,
    find_ops,
    ir,
    ops_in,
    ops_named,
    position_of,
    run_passes,
)
from ..core.diagnostics import Error
from ..dialect.analysis.op_table import BRANCHES
from .entry.exits import expand_checks

STRUCTURED = (
    "func.func(scf-forall-to-for,lower-affine,memref-expand,convert-bufferization-to-memref)"
)
_LOOPS = (
    "func.func(convert-linalg-to-loops,convert-vector-to-scf,expand-strided-metadata,lower-affine,"
    "convert-complex-to-standard,arith-expand{include-f8e8m0 include-f4e2m1})"
)
# Upstream's pipeline in two halves, kept away from the LLVM functions.
_OWNERSHIP = (
    "func.func(expand-realloc{emit-deallocs=false},canonicalize,"
    "ownership-based-buffer-deallocation)"
)
_DEALLOCATION = (
    "func.func(canonicalize,buffer-deallocation-simplification),"
    "bufferization-lower-deallocations,func.func(cse,canonicalize)"
)
_TO_LLVM = (
    "convert-vector-to-llvm,convert-math-to-llvm{approximate-log1p=false},convert-math-to-libm,"
    "finalize-memref-to-llvm,convert-arith-to-llvm,convert-to-llvm,reconcile-unrealized-casts"
)


def place_deallocations(module: ir.Module) -> None:
    _copies_to_linalg(module)
    run_passes(module, "func.func(cse,canonicalize)")
    if any(map(_is_repeated, ops_named(module, "memref.alloc"))):
        run_passes(module, _OWNERSHIP)
        # What is left at the end is released by the caller, once it has its results and states.
        for op in ops_named(module, "bufferization.dealloc"):
            if op.parent.name == "func.func":
                op.erase()
        run_passes(module, _DEALLOCATION)
        _copies_to_linalg(module)


def _is_repeated(op: ir.Operation) -> bool:
    while (op := op.parent.operation).name in BRANCHES:
        pass
    return op.name != "func.func"


def to_llvm(module: ir.Module) -> None:
    run_passes(module, _LOOPS + ",convert-scf-to-cf")
    if ops_named(module, "math.ipowi"):
        run_passes(module, "convert-math-to-funcs,convert-scf-to-cf")
    expand_checks(module)
    run_passes(module, _TO_LLVM)
    _hoist_allocas(module)
    for op in find_ops(module, lambda name: not name.startswith(("llvm.", "builtin.module"))):
        culprit = next((use.owner for result in op.results for use in result.uses), op)
        op = culprit if op.name.startswith("builtin.") else op
        raise Error(f"'{op.name}' cannot be compiled to native code", position_of(op.location))


def _hoist_allocas(module: ir.Module) -> None:
    """Upstream lowers some ops through the stack, which in a loop would grow with each trip."""
    for op in ops_named(module, "llvm.alloca"):
        size, first = defining_op(op.operands[0]), op.block.region.blocks[0]
        if op.block != first and size is not None and size.name == "llvm.mlir.constant":
            start = first.operations[0]
            op.operands[0] = size.clone(ir.InsertionPoint(start)).result
            op.move_before(start)


def link(module: ir.Module, other: ir.Module) -> None:
    """Moves the symbols of `other` into `module`. A definition replaces a declaration."""
    present = {
        op.attributes["sym_name"].value: op
        for op in ops_in(module.body)
        if "sym_name" in op.attributes
    }
    for op in ops_in(other.body):
        if (old := present.get(op.attributes["sym_name"].value)) is None:
            module.body.append(op)
        elif is_definition(op):
            module.body.append(op)
            old.erase()


def is_definition(op: ir.Operation) -> bool:
    return bool(len(op.regions[0].blocks)) or "value" in op.attributes


def _copies_to_linalg(module: ir.Module) -> None:
    """A strided `memref.copy` would call a runtime library that the bindings do not ship."""
    for op in ops_named(module, "memref.copy"):
        element = op.operands[0].type.element_type
        with ir.InsertionPoint(op), op.location:
            segments = {"operandSegmentSizes": ir.Attribute.parse("array<i32: 1, 1>")}
            copy = ir.Operation.create("linalg.copy", [], list(op.operands), segments, regions=1)
            with ir.InsertionPoint(body := copy.regions[0].blocks.append(element, element)):
                create("linalg.yield", [body.arguments[0]])
        op.erase()
