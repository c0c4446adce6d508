"""The run-time half of the rules: what the types of an abut op cannot prove."""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue

from ..core.polynomial import ZERO, Poly
from .analysis.boxes import Box
from .analysis.values import is_tensor, producer, shape_of
from .emitter import INDEX, Emitter
from .like_ops import CreationOp
from .ops import ConcatOp, SplitOp, TensorOp


def is_static(op: TensorOp) -> bool:
    """Whether the verifier has proved everything about `op`."""
    if isinstance(op, SplitOp) and op.dynamic_sizes:
        return False
    values = (*op.operands, *op.results)
    return not any(is_tensor(value) and DYNAMIC in shape_of(value) for value in values)


def emit_checks(op: TensorOp, emit: Emitter) -> None:
    if is_static(op):
        return
    if isinstance(op, ConcatOp):
        _check_concat(op, emit)
    elif isinstance(op, SplitOp):
        _check_split(op, emit)
    elif isinstance(op, CreationOp) and op.model:
        _check_declared(op, 0, emit.extents.shape(op.model), "like L1", emit)
    else:
        for d, extent in enumerate(emit.extents.shape(op.results[0])):
            message = f"{op.name} extent {d} is {{}}, but must not be negative (like L3)"
            emit.require(extent, "sge", ZERO, message, extent)


def comparison_of(condition: SSAValue) -> tuple[SSAValue, str, SSAValue] | None:
    """The sides and the predicate, if `condition` is a comparison such as the checks make."""
    test = producer(condition, "arith.cmpi")
    if test is None or test.operands[0].type != INDEX:
        return None
    code = test.get_attr_or_prop("predicate")
    assert isinstance(code, IntegerAttr)
    predicate = arith.CMPI_COMPARISON_OPERATIONS[code.value.data]
    is_ours = predicate in ("eq", "sge", "ule", "ult")
    return (test.operands[0], predicate, test.operands[1]) if is_ours else None


def split_sizes(op: SplitOp, emit: Emitter) -> list[Poly]:
    if (sizes := op.mixed_sizes) is not None:
        return [emit.extents.integer(size) for size in sizes]
    extent, count = emit.extents.extent(op.source, op.dimension), len(op.parts)
    size = extent.exact_quotient(Poly.of(count))
    if size is None:
        size = emit.extents.integer(
            emit.value(arith.DivUIOp(emit.index(extent), emit.index(count)))
        )
    return [size] * count


def boxes_of(cut: Operation, emit: Emitter) -> list[Box]:
    """Where each result of a split, or that of a slice, lies in the source."""
    if not isinstance(cut, SplitOp):
        return [emit.extents.box(cut)]
    axis, shape, sizes = cut.dimension, emit.extents.shape(cut.source), split_sizes(cut, emit)
    pairs = zip(emit.extents.offsets(sizes), sizes, strict=False)
    return [Box.along(axis, at, [*shape[:axis], size, *shape[axis + 1 :]]) for at, size in pairs]


def _check_concat(op: ConcatOp, emit: Emitter) -> None:
    shapes = [emit.extents.shape(operand) for operand in op.inputs]
    inferred = []
    for d, extents in enumerate(zip(*shapes, strict=True)):
        if d == op.dimension:
            inferred.append(emit.extents.sum(extents))
            continue
        witness = max(range(len(extents)), key=lambda i: shape_of(op.inputs[i])[d] != DYNAMIC)
        inferred.append(extents[witness])
        for i, extent in enumerate(extents):
            message = (
                f"abut.concat operand {i} has size {{}} in dimension {d}, but operand {witness}"
                f" has {{}}; only axis {op.dimension} may differ (concat C5)"
            )
            emit.require(extent, "eq", extents[witness], message)
    _check_declared(op, 0, inferred, "concat C7", emit)


def _check_split(op: SplitOp, emit: Emitter) -> None:
    axis, shape, sizes = op.dimension, emit.extents.shape(op.source), split_sizes(op, emit)
    extent, total = shape[axis], emit.extents.sum(sizes)
    if op.sizes is None:
        message = f"abut.split cannot cut size {{}} of axis {axis} into {len(sizes)} equal parts"
        emit.require(total, "eq", extent, f"{message} (split S5)", extent)
    else:
        negative = "abut.split size {i} is {{}}, but sizes must not be negative (split S4)"
        # Huge sizes could wrap around to the right sum.
        huge = "abut.split size {i} is {{}}, but the axis has size {{}} (split S4)"
        dynamic = [(i, sizes[i]) for i, s in enumerate(op.sizes.get_values()) if s == DYNAMIC]
        for i, size in dynamic:
            emit.require(size, "sge", ZERO, negative.format(i=i), size)
        message = f"abut.split sizes sum to {{}}, but axis {axis} has size {{}} (split S4)"
        emit.require(total, "eq", extent, message)
        if len(dynamic) > 1:
            for i, size in dynamic:
                emit.require(size, "ule", extent, huge.format(i=i))
    for i, size in enumerate(sizes):
        _check_declared(op, i, [*shape[:axis], size, *shape[axis + 1 :]], "split S1", emit)


def _check_declared(op: TensorOp, index: int, actual: list[Poly], rule: str, emit: Emitter) -> None:
    role = f"result {index}" if isinstance(op, SplitOp) else "result"
    for d, declared in enumerate(shape_of(op.results[index])):
        if declared != DYNAMIC:
            message = f"{op.name} {role} has size {{}} in dimension {d}, but is declared with {{}}"
            emit.require(actual[d], "eq", Poly.of(declared), f"{message} ({rule})")
