"""Keeps long sums accurate in the reference back end, whose loops add one term after another."""

from __future__ import annotations

import math

from ..bridge.mlir import create, defining_op, indexing_maps, ir, ops_in, ops_named, run_passes

_SHORT_SUM = 256


def widen_long_sums(module: ir.Module) -> None:
    """Each long sum of f32 collects in a temporary of f64."""
    run_passes(module, "func.func(linalg-generalize-named-ops)")
    for op in ops_named(module, "linalg.generic"):
        body = op.regions[0].blocks[0]
        results = list(ops_in(body)[-1].operands)
        for i, result in enumerate(results, len(op.operands) - len(results)):
            addition, running = defining_op(result), body.arguments[i]
            is_sum = addition is not None and addition.name == "arith.addf"
            is_sum = is_sum and [use.owner.operation for use in running.uses] == [addition]
            is_single = str(result.type) == "f32" and len(list(result.uses)) == 1
            if addition is not None and is_sum and is_single and _terms(op, i) > _SHORT_SUM:
                with op.location:
                    _widen(op, i, addition)


def _terms(op: ir.Operation, output: int) -> float:
    """How many go into one element of that operand. A dynamic extent counts as endless."""
    maps = [list(each.value.results) for each in indexing_maps(op) or ()]
    sizes = {
        index.position: math.inf if value.type.is_dynamic_dim(d) else value.type.shape[d]
        for value, indices in zip(op.operands, maps, strict=True)
        for d, index in enumerate(indices)
        if isinstance(index, ir.AffineDimExpr) and index not in maps[output]
    }
    return math.prod(sizes.values())


def _widen(op: ir.Operation, output: int, addition: ir.Operation) -> None:
    narrow, double = op.operands[output], ir.F64Type.get()
    with ir.InsertionPoint(op):
        dims = (d for d in range(narrow.type.rank) if narrow.type.is_dynamic_dim(d))
        places = [create("arith.constant", [], ["index"], value=f"{d} : index") for d in dims]
        sizes = [create("memref.dim", [narrow, d.result], ["index"]).result for d in places]
        type = ir.MemRefType.get(narrow.type.shape, double)
        segments = ir.DenseI32ArrayAttr.get([len(sizes), 0])
        wide = create("memref.alloc", sizes, [type], operandSegmentSizes=segments).result
        _convert("arith.extf", narrow, wide)
    with ir.InsertionPoint.after(op):
        _convert("arith.truncf", wide, narrow)
    op.operands[output], running = wide, op.regions[0].blocks[0].arguments[output]
    term = int(addition.operands[0] == running)
    with ir.InsertionPoint(addition):
        addition.operands[term] = create("arith.extf", [addition.operands[term]], [double]).result
    running.set_type(double)
    addition.result.set_type(double)


def _convert(name: str, source: ir.Value, target: ir.Value) -> None:
    segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([1, 1])}
    copy = ir.Operation.create("linalg.copy", [], [source, target], segments, regions=1)
    elements = source.type.element_type, target.type.element_type
    with ir.InsertionPoint(body := copy.regions[0].blocks.append(*elements)):
        create("linalg.yield", [create(name, [body.arguments[0]], [elements[1]]).result])
