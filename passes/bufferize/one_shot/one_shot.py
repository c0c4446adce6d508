"""Upstream's one-shot bufferization, for all that placement left on tensors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ....bridge.mlir import (
    create,
    defining_op,
    find_ops,
    ir,
    ops_in,
    ops_named,
    position_of,
    run_passes,
)
from ....bridge.registration import with_plain_names
from ....core.diagnostics import Error
from ....dialect.analysis.op_table import INSERTIONS
from ....dialect.attribute_names import DESTINATIONS, OVERWRITES
from .contiguity import fitted, mending_casts
from .subviews import hide_offsets

_ONE_SHOT = "one-shot-bufferize{{allow-return-allocs-from-loops allow-unknown-ops {}}}"
_BOUNDARIES = "bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
_TM_TENSOR = "func.func(tm-tensor-bufferize),canonicalize,func.func(tm-tensor-to-loops)"


def modules_in(module: ir.Operation) -> list[ir.Operation]:
    """Inner ones first, and `module` last."""
    nested = [op for op in _members(module) if op.name == "builtin.module"]
    return [*(inner for each in nested for inner in modules_in(each)), module]


def _members(module: ir.Operation) -> list[ir.Operation]:
    return ops_in(module.regions[0].blocks[0])


def bufferize_rest(module: ir.Module, names: set[str], may_place: bool) -> None:
    """`names` are those of the ops that placement left, apart from its own.

    If it `may_place`, upstream computes inserted tensors in any slice that it finds for them.
    """
    has_regions = any(name.startswith("scf.") for name in names)
    if (
        may_place
        and names.intersection(INSERTIONS)
        and (not has_regions or _can_eliminate_empties(module))
    ):
        run_passes(module, "eliminate-empty-tensors", verify_each=False)
    if has_regions:
        # Else it takes the layout of what starts as an empty, and is yielded, to be unknown.
        run_passes(module, "empty-tensor-to-alloc-tensor", verify_each=False)
    with mending_casts(module, "memref.cast" in names):
        for each in modules_in(module.operation):
            _bufferize_members(each)
    if any(name.startswith("tm_tensor.") for name in names):
        run_passes(module, _TM_TENSOR)
    if "tensor.bitcast" in names:
        _cast_buffers_instead(module)


def _can_eliminate_empties(module: ir.Module) -> bool:
    """Upstream may replace an empty in a branch with a slice that needs that branch's result."""
    trial = module.operation.clone(ip=False)
    try:
        run_passes(trial, "eliminate-empty-tensors")
    except Error:
        return False
    return True


def _bufferize_members(module: ir.Operation) -> None:
    """With function boundaries, one-shot analyzes only `func.func`, and copies in all else."""
    members = [op for op in _members(module) if len(op.regions)]
    others = [op for op in members if op.name not in ("func.func", "builtin.module")]
    others = [op for op in others if find_ops(op, _may_have_tensors)]
    with _set_aside(others):
        run_passes(module, _ONE_SHOT.format(_BOUNDARIES), verifies=not others)
    if others:
        with _set_aside([op for op in members if op not in others]):
            run_passes(module, _ONE_SHOT.format(""), verifies=False)
        module.verify()
    for function in (op for op in members if op.name == "func.func"):
        attributes = function.attributes.get("arg_attrs")
        if attributes is not None and not any(len(each) for each in attributes):
            del function.attributes["arg_attrs"]


def _may_have_tensors(name: str) -> bool:
    return name.startswith(("bufferization.", "linalg.", "tensor."))


@contextmanager
def _set_aside(ops: list[ir.Operation]) -> Iterator[None]:
    marks = []
    for op in ops:
        marks.append(ir.Operation.create("abut.set_aside", ip=ir.InsertionPoint(op)))
        op.detach_from_parent()
    try:
        yield
    finally:
        for op, mark in zip(ops, marks, strict=True):
            ir.InsertionPoint(mark).insert(op)
            mark.erase()


def _cast_buffers_instead(module: ir.Module) -> None:
    """A signature that keeps its signed or unsigned type needs a buffer of that type."""
    for edge in ops_named(module, "bufferization.to_buffer"):
        cast = defining_op(edge.operands[0])
        tensor = defining_op(cast.operands[0]) if cast and cast.name == "tensor.bitcast" else None
        if tensor is None or tensor.name != "bufferization.to_tensor":
            continue
        buffer, wanted = tensor.operands[0], edge.result.type
        with ir.InsertionPoint(edge), edge.location:
            own = buffer.type
            type = ir.MemRefType.get(own.shape, wanted.element_type, own.layout, own.memory_space)
            retyped = create("builtin.unrealized_conversion_cast", [buffer], [type]).result
            edge.result.replace_all_uses_with(fitted(retyped, wanted))
        edge.erase()


def clean_up(module: ir.Module, has_declared_ops: bool) -> None:
    try:
        run_passes(module, "canonicalize,cse,canonicalize", verify_each=False)
    except Error:
        hide_offsets(module)
        module.operation.verify()
    if not has_declared_ops:
        return
    for op in find_ops(module, lambda name: True):
        if DESTINATIONS not in op.attributes or len(op.results):
            continue
        for name in {DESTINATIONS, OVERWRITES} & set(op.attributes.keys()):
            del op.attributes[name]
        # Upstream folds casts only into the ops that it knows.
        for i, operand in enumerate(list(op.operands)):
            if (cast := defining_op(operand)) and cast.name == "memref.cast":
                op.operands[i] = cast.operands[0]
                if not any(True for _ in operand.uses):
                    cast.erase()


def align_allocations(module: ir.Module, alignment: int) -> None:
    for op in ops_named(module, "memref.alloc"):
        if "alignment" not in op.attributes or op.attributes["alignment"].value < alignment:
            op.attributes["alignment"] = ir.Attribute.parse(f"{alignment} : i64")


def refuse_tensors(module: ir.Module) -> None:
    for bridge in ops_named(module, "bufferization.to_tensor", "bufferization.to_buffer"):
        if bridge.name == "bufferization.to_tensor":
            culprits = [use.owner.operation for use in bridge.result.uses]
        else:
            culprits = [getattr(bridge.operands[0].owner, "operation", bridge)]
        for op in culprits:
            message = f"cannot bufferize '{with_plain_names(op.name)}': lower it to linalg first"
            raise Error(message, position_of(op.location))
