"""Has upstream specialize chosen generic ops, after giving them the loops that it looks for."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from .mlir import create, find_ops, indexing_maps, ir, ops_in, ops_named, run_transform

_PLAIN = {
    "linalg.yield",
    *(f"arith.{name}" for name in ("mulf", "muli", "addf", "addi", "maximumf", "maxsi")),
    *(f"arith.{name}" for name in ("extf", "extsi", "sitofp")),
}
"""What the bodies of named ops hold. Upstream would also take an unsigned cast for a signed one."""
_SCRIPT = """
%ops = transform.structured.match ops{["linalg.generic"]} attributes{MARK} in %root : (!any) -> !any
transform.foreach %ops : !any {
^bb0(%op: !any):
  transform.sequence %op : !any failures(suppress) {
  ^bb0(%one: !any):
    %named = transform.structured.specialize %one {OPTIONS} : (!any) -> !any
  }
}""".replace("!any", "!transform.any_op")

_Loops = Sequence[int | None]
"""The loop that indexes each dimension of an operand, or None for one of size 1 that none does."""


def specialize(module: ir.Module, mark: str) -> None:
    """Specializes the generic ops that have the attribute `mark`, and removes it."""
    marked = [op for op in ops_named(module, "linalg.generic") if mark in op.attributes]
    if not marked:
        return
    for op in marked:
        maps: list[Any] = [each.value for each in indexing_maps(op) or ()]
        windows = [e for each in maps for e in each.results if isinstance(e, ir.AffineBinaryExpr)]
        if any(inner.name not in _PLAIN for inner in ops_in(op.regions[0].blocks[0])):
            del op.attributes[mark]
        elif windows:
            _reorder_loops(op, maps)
        else:
            _merge_loops(op, [[getattr(e, "position", None) for e in m.results] for m in maps])
    for options in ("", "emit_category = true"):
        run_transform(module, _SCRIPT.replace("MARK", mark).replace("OPTIONS", options))
    for op in find_ops(module, lambda name: name.startswith("linalg.")):
        if mark in op.attributes:
            del op.attributes[mark]


def _loops_in(expression: Any) -> list[int]:
    if isinstance(expression, ir.AffineBinaryExpr):
        return _loops_in(expression.lhs) + _loops_in(expression.rhs)
    return [expression.position] if isinstance(expression, ir.AffineDimExpr) else []


def _reorder_loops(op: ir.Operation, maps: list[Any]) -> None:
    """Upstream's depthwise convolutions loop over channels after places, in any layout."""
    if len(maps) != 3:
        return
    weights, result = ({d for e in each.results for d in _loops_in(e)} for each in maps[1:])
    windows = [loops for loops in map(_loops_in, maps[0].results) if len(loops) > 1]
    moving, kinds = {d for loops in windows for d in loops}, list(op.attributes["iterator_types"])
    if not weights - result <= moving:
        return

    def rank(d: int) -> tuple[bool, bool]:
        is_channel = d in weights and d not in moving
        return d not in result or (is_channel and len(windows) == 3), is_channel

    order = sorted(range(len(kinds)), key=rank)
    renaming = ir.AffineMap.get_permutation([order.index(d) for d in range(len(order))])
    renamed = ([e.compose(renaming) for e in each.results] for each in maps)
    _set_loops(op, [kinds[d] for d in order], renamed)


def _set_loops(op: ir.Operation, kinds: list[Any], accesses: Iterable[list[Any]]) -> None:
    maps = [ir.AffineMapAttr.get(ir.AffineMap.get(len(kinds), 0, each)) for each in accesses]
    op.attributes["indexing_maps"] = ir.ArrayAttr.get(maps)
    op.attributes["iterator_types"] = ir.ArrayAttr.get(kinds)


def _merge_loops(op: ir.Operation, loops: list[_Loops]) -> None:
    """Merges each run of loops that all operands of a contraction have side by side, or lack."""
    kinds, runs = list(op.attributes["iterator_types"]), list[list[int]]()
    for loop in reversed(range(len(kinds))):
        pairs = zip(loops, op.operands, strict=True)
        if runs and all(_can_merge([loop, *runs[0]], own, value.type) for own, value in pairs):
            runs[0].insert(0, loop)
        else:
            runs.insert(0, [loop])
    firsts, destination = [run[0] for run in runs], op.operands[-1]
    with ir.InsertionPoint(op), op.location:
        for i, own in enumerate(loops):
            op.operands[i] = _collapsed(op.operands[i], _groups(own, firsts))
    dims = {loop: ir.AffineDimExpr.get(d) for d, loop in enumerate(firsts)}
    accesses = ([dims[loop] for loop in own if loop in dims] for own in loops)
    _set_loops(op, [kinds[loop] for loop in firsts], accesses)
    if op.results and op.operands[-1] != destination:
        _expand_result(op, destination, _groups(loops[-1], firsts))


def _can_merge(run: list[int], loops: _Loops, type: Any) -> bool:
    places = [d for d, loop in enumerate(loops) if loop in run]
    if not places:
        return True
    within = range(places[0], places[-1] + 1)
    if [loops[d] for d in within if loops[d] is not None] != run:
        return False
    if not _has_strides(type):
        return True
    strides, moving = type.get_strides_and_offset()[0], [d for d in within if type.shape[d] != 1]
    return all(
        min(strides[inner], type.shape[inner]) >= 0
        and strides[outer] == strides[inner] * type.shape[inner]
        for outer, inner in pairwise(moving)
    )


def _has_strides(type: Any) -> bool:
    return isinstance(type, ir.MemRefType) and isinstance(type.layout, ir.StridedLayoutAttr)


def _groups(loops: _Loops, firsts: list[int]) -> list[list[int]]:
    """The dimensions that become one. Those that no loop indexes join a neighbour."""
    starts = [d for d, loop in enumerate(loops) if loop in firsts]
    return [list(range(*ends)) for ends in pairwise([0, *starts[1:], len(loops)]) if starts]


def _collapsed(value: Any, groups: list[list[int]]) -> ir.Value:
    type, dynamic = value.type, ir.ShapedType.get_dynamic_size()
    if len(groups) == type.rank:
        return value
    sizes = [[type.shape[d] for d in group] for group in groups]
    shape = [dynamic if dynamic in each else math.prod(each) for each in sizes]
    if isinstance(type, ir.RankedTensorType):
        dialect, result = "tensor", ir.RankedTensorType.get(shape, type.element_type)
    else:
        layout = None
        if _has_strides(type):
            strides, offset = type.get_strides_and_offset()
            layout = ir.StridedLayoutAttr.get(offset, [_stride(type, strides, g) for g in groups])
        dialect = "memref"
        result = ir.MemRefType.get(shape, type.element_type, layout, type.memory_space)
    return create(f"{dialect}.collapse_shape", [value], [result], reassociation=str(groups)).result


def _stride(type: Any, strides: list[int], group: list[int]) -> int:
    """The stride of a collapsed group, as upstream's verifier works it out."""
    last = next((d for d in reversed(group) if type.shape[d] != 1), group[0])
    is_known = last == group[0] or not type.is_dynamic_dim(last)
    return strides[last] if is_known else ir.ShapedType.get_dynamic_stride_or_offset()


def _expand_result(op: ir.Operation, like: Any, groups: list[list[int]]) -> None:
    type = like.type
    with ir.InsertionPoint.after(op), op.location:
        dynamic = [d for d in range(type.rank) if type.is_dynamic_dim(d)]
        axes = [create("arith.constant", [], ["index"], value=f"{d} : index") for d in dynamic]
        sizes = [create("tensor.dim", [like, axis.result], ["index"]).result for axis in axes]
        expanded = create(
            "tensor.expand_shape",
            [op.result, *sizes],
            [type],
            reassociation=str(groups),
            static_output_shape=ir.DenseI64ArrayAttr.get(type.shape),
        )
    op.result.replace_all_uses_except(expanded.result, expanded)
    op.result.set_type(op.operands[-1].type)
