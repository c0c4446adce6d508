"""The run-time checks of a linalg op: its operands agree on each loop, and no index leaves one."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects import arith
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineBinaryOpExpr, AffineConstantExpr, AffineDimExpr, AffineExpr
from xdsl.ir.affine import AffineBinaryOpKind as Kind

from ...core.polynomial import ZERO, Poly
from ...dialect.analysis.bounds import is_provable
from ...dialect.analysis.values import (
    indexing_maps,
    integers,
    is_tensor,
    name_of,
    shape_of,
)
from ...dialect.emitter import Emitter


def check_structured(
    op: Operation, emit: Emitter, is_checked: Callable[[SSAValue], bool] = is_tensor
) -> None:
    operands = [(i, value) for i, value in enumerate(op.operands) if is_checked(value)]
    is_dynamic = any(DYNAMIC in shape_of(value) for _, value in operands)
    if not is_dynamic or not (maps := indexing_maps(op)):
        return
    accesses = [
        (expression, extent, i, d)
        for i, value in operands
        for d, (expression, extent) in enumerate(
            zip(maps[i].results, emit.extents.shape(value), strict=True)
        )
    ]
    loops: dict[int, tuple[Poly, int]] = {}
    windows = []
    for access in sorted(accesses, key=lambda each: each[1].constant is None):
        expression, extent, i, d = access
        if not isinstance(expression, AffineDimExpr):
            windows.append(access)
            continue
        size, witness = loops.setdefault(expression.position, (extent, i))
        if size is not extent:
            message = f"{name_of(op)} operand {i} has size {{}} in dimension {d},"
            emit.require(extent, "eq", size, f"{message} but operand {witness} has {{}}")
    if len(loops) < maps[0].num_dims:
        return  # A memref gives one of the loops its size.
    sizes = [loops[position][0] for position in sorted(loops)]
    open_sizes = list(dict.fromkeys(size for size in sizes if not size.constant))
    for expression, extent, i, d in windows:
        for index in _index_range(expression, sizes, emit):
            if is_provable(index, "ult", extent) or not emit.is_new((index, extent, *open_sizes)):
                continue
            holds = emit.compare(index, "ult", extent)
            for size in open_sizes:  # An op without iterations reads nothing.
                holds = emit.make(arith.OrIOp, [emit.compare(size, "eq", ZERO), holds], holds.type)
            message = f"{name_of(op)} reads index {{}} in dimension {d} of operand {i},"
            emit.check(holds, message + " which has size {}", index, extent)


def check_softmax(op: Operation, emit: Emitter) -> None:
    for d, sizes in enumerate(zip(*map(emit.extents.shape, op.operands), strict=True)):
        message = f"linalg.softmax operand 1 has size {{}} in dimension {d}, but operand 0 has {{}}"
        emit.require(sizes[1], "eq", sizes[0], message)


def check_tiles(op: Operation, emit: Emitter) -> None:
    """The tiles of a pack or an unpack cover the plain tensor, exactly if nothing pads it."""
    name, shapes = name_of(op), [emit.extents.shape(each) for each in op.operands[:2]]
    plain, packed = shapes if name == "linalg.pack" else shapes[::-1]
    (sizes,) = emit.extents.lists(op, "static_inner_tiles")
    tiles = dict(zip(integers(op, "inner_dims_pos"), sizes, strict=True))
    for size, extent in zip(sizes, packed[len(plain) :], strict=True):
        emit.require(extent, "eq", size, f"{name} has tiles of size {{}}, but says {{}}")
    is_exact = name == "linalg.pack" and integers(op, "operandSegmentSizes")[2] == 0
    for d, count in zip(integers(op, "outer_dims_perm") or range(len(plain)), packed, strict=False):
        predicate = "ule" if d in tiles and not is_exact else "eq"
        message = f"{name} has size {{}} in dimension {d}, but its tiles hold {{}}"
        emit.require(plain[d], predicate, count * tiles.get(d, 1), message)


def _index_range(expression: AffineExpr, sizes: list[Poly], emit: Emitter) -> tuple[Poly, Poly]:
    """The least and the greatest value over loops of these sizes."""
    if isinstance(expression, AffineConstantExpr):
        return Poly.of(expression.value), Poly.of(expression.value)
    if isinstance(expression, AffineDimExpr):
        return ZERO, sizes[expression.position] - 1
    assert isinstance(expression, AffineBinaryOpExpr)
    low, high = _index_range(expression.lhs, sizes, emit)
    other_low, other = _index_range(expression.rhs, sizes, emit)
    if expression.kind is Kind.Add:
        return low + other_low, high + other
    if expression.kind is Kind.Mul:
        low, high = low * other, high * other
        return (high, low) if (other.constant or 0) < 0 else (low, high)
    if expression.kind is Kind.Mod:
        if low != 0:
            return ZERO, other - 1
        least = emit.value(arith.MinSIOp(emit.index(high), emit.index(other - 1)))
        return ZERO, emit.extents.integer(least)
    divide = arith.FloorDivSIOp if expression.kind is Kind.FloorDiv else arith.CeilDivSIOp
    bounds = [emit.value(divide(emit.index(bound), emit.index(other))) for bound in (low, high)]
    return emit.extents.integer(bounds[0]), emit.extents.integer(bounds[1])
