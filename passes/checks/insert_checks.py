from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import ModuleOp, TensorType, UnitAttr, UnrankedTensorType, f64, i64
from xdsl.ir import Attribute, Block, Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.polynomial import ONE, ZERO, Poly
from ...dialect.analysis.bounds import MAX_EXTENT, WORD_LIMIT, greatest, is_nonnegative, is_tile
from ...dialect.analysis.extents import kept_dimensions
from ...dialect.analysis.functions import routines
from ...dialect.analysis.regions import blocks_of, loop_bounds
from ...dialect.analysis.values import (
    element_of,
    integers,
    is_ranked,
    is_structured,
    is_tensor,
    name_of,
    producer,
    shape_of,
    walk,
)
from ...dialect.canonical.edit import CHECKED
from ...dialect.checks import comparison_of, emit_checks, is_static
from ...dialect.constants import OpaqueAttr, constant_integer
from ...dialect.contents import contents_of
from ...dialect.emitter import INDEX, Emitter
from ...dialect.ops import CheckOp, ConcatOp, SplitOp, TensorOp
from .crop import separate_crop
from .memref_checks import check_copy, check_layout, check_reinterpretation, check_view
from .structured_checks import check_softmax, check_structured, check_tiles

Check = Callable[[Operation, Emitter], None]
_STRUCTURED = "linalg"
"""Stands for all linalg ops with a body."""


@dataclass(frozen=True)
class InsertChecksPass(ModulePass):
    """Adds an `abut.check` for each condition on extents that the types do not prove.

    It covers the abut ops; upstream's slices, casts, reshapes, pads and linalg ops, which take
    their dynamic extents on trust; sizes that could overflow; and the steps of loops. A pad that
    may crop becomes a slice and a pad. It must run before upstream folds any of these.

    With `memrefs`, as for native code, it covers the same ops on memrefs, and their copies.
    """

    name = "abut-insert-checks"
    memrefs: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        checks = _CHECKS | _ON_MEMREFS if self.memrefs else _CHECKS
        for routine in routines(op):
            emit = Emitter(None, routine.location)
            for block in blocks_of(routine):
                _check_block(block, emit.nested(), checks)


def _check_block(block: Block, emit: Emitter, checks: Mapping[str, Check]) -> None:
    cropping = []
    for op in list(block.ops):
        check = checks.get(_STRUCTURED if is_structured(op) else name_of(op))
        if op.name.startswith("abut.") and isinstance(op, TensorOp):
            _check_own(op, emit.advance(op))
        elif check and _has_known_shapes(op):
            check(op, emit.advance(op))
            if isinstance(op, tensor.PadOp) and separate_crop(op, emit):
                cropping.append(op)
        if name_of(op) == "scf.forall.in_parallel":  # It can hold nothing but its insertions.
            for insertion in filter(_has_known_shapes, walk(op)[1:]):
                _check_slice(insertion, emit.advance(op))
            continue
        for inner in blocks_of(op):
            _check_block(inner, emit.nested(), checks)
    for op in cropping:
        Rewriter.erase_op(op)


def _has_known_shapes(op: Operation) -> bool:
    """False for a tensor op on encoded or unranked tensors, which abut leaves alone."""
    if name_of(op).startswith("memref."):
        return all(is_ranked(v) for v in (*op.operands, *op.results) if "memref<" in str(v.type))
    if not name_of(op).startswith(("bufferization.", "tensor.")):
        return True
    values = (*op.operands[:2], *op.results)
    return all(is_tensor(value) or not _is_any_tensor(value.type) for value in values)


def _is_any_tensor(type: Attribute) -> bool:
    is_unranked = isinstance(type, OpaqueAttr | UnrankedTensorType) and str(type).startswith(
        "tensor<"
    )
    return is_unranked or isinstance(type, TensorType)


def check_destination(op: Operation, emit: Emitter) -> None:
    if not all(map(is_ranked, op.operands)):
        return
    for d, sizes in enumerate(zip(*map(emit.extents.shape, op.operands), strict=True)):
        message = f"a tensor has size {{}} in dimension {d}, but its destination has {{}}"
        emit.require(sizes[0], "eq", sizes[1], message)


def _learn(op: Operation, emit: Emitter) -> None:
    """A check that the program has already is not made again."""
    if comparison := comparison_of(op.operands[0]):
        left, predicate, right = comparison
        emit.needs_check(emit.extents.integer(left), predicate, emit.extents.integer(right))


def _check_own(op: TensorOp, emit: Emitter) -> None:
    if is_static(op):
        return
    if isinstance(op, ConcatOp):
        terms = [emit.extents.extent(operand, op.dimension) for operand in op.inputs]
        if greatest(Poly.sum(terms), emit.extents) >= WORD_LIMIT:
            for i, term in enumerate(terms):
                _check_limit(term, f"abut.concat operand {i}", op.dimension, emit)
    elif isinstance(op, SplitOp) and len(op.dynamic_sizes) > 2:
        extent = emit.extents.extent(op.source, op.dimension)
        _check_limit(extent, "abut.split operand 0", op.dimension, emit)
    emit_checks(op, emit)
    op.attributes[CHECKED] = UnitAttr()


def _check_limit(extent: Poly, subject: str, d: int, emit: Emitter) -> None:
    """A sum of extents that are within the limit cannot overflow."""
    if greatest(extent, emit.extents) > MAX_EXTENT:
        message = f"{subject} has size {{}} in dimension {d}; the limit is {MAX_EXTENT}"
        emit.require(extent, "ule", Poly.of(MAX_EXTENT), message, extent)


def _check_slice(op: Operation, emit: Emitter) -> None:
    name, box, inserts = name_of(op), emit.extents.box(op), name_of(op).endswith("insert_slice")
    whole = emit.extents.shape(op.operands[1 if inserts else 0])
    for d, items in enumerate(zip(box.offsets, box.sizes, box.strides, whole, strict=True)):
        offset, size, stride, extent = items
        message = f"{name} is out of bounds in dimension {d}: offset {{}}, size {{}}, stride {{}},"
        message += f" but the {name.partition('.')[0]} has size {{}}"
        if stride == 1 and is_tile(offset, size, extent, emit.extents):
            continue
        if stride == 1:
            emit.require(offset, "ule", extent, message, *items)
            emit.require(size, "ule", extent - offset, message, *items)
        elif any(item.constant is None for item in items) or (size.constant or 0) < 1:
            if not emit.is_new(("slice", *items)):
                continue
            # The first and the last element must exist, and the steps between must not wrap.
            inside = [
                emit.compare(offset, "ult", extent),
                emit.compare(offset + (size - 1) * stride, "ult", extent),
                emit.compare(size, "ule", extent),
            ]
            short_step = emit.compare(stride + extent, "ule", extent * 2)
            holds = emit.value(arith.OrIOp(short_step, emit.compare(size, "eq", ONE)))
            for condition in inside:
                holds = emit.value(arith.AndIOp(holds, condition))
            holds = emit.value(arith.OrIOp(holds, emit.compare(size, "eq", ZERO)))
            emit.check(holds, message, *items)
        else:
            emit.require(offset, "ult", extent, message, *items)
            emit.require(offset + (size - 1) * stride, "ult", extent, message, *items)
    if not inserts:
        return
    for i, d in enumerate(kept_dimensions(op, op.operands[0])):
        message = f"{name} inserts size {{}} in dimension {d}, but the slice has size {{}}"
        emit.require(emit.extents.extent(op.operands[0], i), "eq", box.sizes[d], message)


def _check_extents(op: Operation, emit: Emitter) -> None:
    for d, extent in enumerate(emit.extents.shape(op.results[0])):
        if shape_of(op.results[0])[d] == DYNAMIC:
            message = f"{name_of(op)} extent {d} is {{}}, but must not be negative"
            emit.require(extent, "sge", ZERO, message, extent)


def _check_declared(op: Operation, actual: list[Poly], emit: Emitter) -> None:
    for d, declared in enumerate(shape_of(op.results[0])):
        if declared != DYNAMIC:
            message = f"{name_of(op)} has size {{}} in dimension {d}, but is declared with {{}}"
            emit.require(actual[d], "eq", Poly.of(declared), message)


def _check_cast(op: Operation, emit: Emitter) -> None:
    _check_declared(op, emit.extents.shape(op.operands[0]), emit)


def _check_branch(op: Operation, emit: Emitter) -> None:
    """An extent that all arms agree on is used before the branch, and so before their checks."""
    for result in filter(is_tensor, op.results):
        for d, extent in enumerate(emit.extents.shape(result)):
            if emit.extents.is_known_before(extent, op):
                message = f"{name_of(op)} extent {d} is {{}}, but must not be negative"
                emit.require(extent, "sge", ZERO, message, extent)


def _check_step(op: Operation, emit: Emitter) -> None:
    is_unsigned = op.get_attr_or_prop("unsignedCmp") is not None
    for _, _, step in loop_bounds(op):
        if isinstance(step, int) or (constant_integer(step) or 0) > 0:
            continue
        if step.type != INDEX:
            step = emit.make(arith.IndexCastOp, [step], INDEX)
        amount = emit.extents.integer(step)
        message = f"{name_of(op)} has step {{}}, but it must be positive"
        if is_unsigned:
            emit.require(ZERO, "ult", amount, message, amount)
        else:
            emit.require(amount, "sge", ONE, message, amount)


def _check_pad(op: Operation, emit: Emitter) -> None:
    low, high = emit.extents.lists(op, "static_low", "static_high")
    inner, outer = emit.extents.shape(op.operands[0]), []
    for d, terms in enumerate(zip(low, inner, high, strict=True)):
        outer.append(total := Poly.sum(terms))
        if greatest(total, emit.extents) < WORD_LIMIT and None not in (
            low[d].constant,
            high[d].constant,
        ):
            continue
        _check_limit(inner[d], "tensor.pad operand 0", d, emit)
        message = f"tensor.pad pads dimension {d} by {{}}; the limit is {MAX_EXTENT} either way"
        for amount in (low[d], high[d]):
            if greatest(amount, emit.extents) > MAX_EXTENT:
                emit.require(amount + MAX_EXTENT, "ule", Poly.of(2 * MAX_EXTENT), message, amount)
        if not is_nonnegative(total, emit.extents):
            message = f"tensor.pad crops size {{}} of dimension {d} to {{}}"
            emit.require(total, "sge", ZERO, message, inner[d], total)
    _check_declared(op, outer, emit)


def _check_expand(op: Operation, emit: Emitter) -> None:
    _check_extents(op, emit)
    source, result = emit.extents.shape(op.operands[0]), emit.extents.shape(op.results[0])
    for d, group in enumerate(integers(op, "reassociation")):
        message = f"{name_of(op)} expands size {{}} of dimension {d} into {{}} elements"
        _check_count(source[d], [result[i] for i in group], message, emit)


def _check_collapse(op: Operation, emit: Emitter) -> None:
    source = emit.extents.shape(op.operands[0])
    for d, group in enumerate(integers(op, "reassociation")):
        message = f"{name_of(op)} has too many elements in dimension {d}"
        _check_product([source[i] for i in group], message, emit)


def _check_count(count: Poly, extents: list[Poly], message: str, emit: Emitter) -> None:
    """Checks that `extents` hold `count` elements."""
    emit.require(count, "eq", emit.extents.product(extents), message)
    _check_product(extents, message.format("{}", "too many"), emit, count)


def _check_product(extents: list[Poly], message: str, emit: Emitter, *shown: Poly) -> None:
    """In floating point, where the product of huge extents does not wrap around."""
    dynamic = [extent for extent in extents if extent.constant is None]
    scale = math.prod(extent.constant for extent in extents if extent.constant is not None)
    if not dynamic or (len(dynamic), scale) == (1, 1):
        return
    if greatest(emit.extents.product(extents), emit.extents) < WORD_LIMIT:
        return
    if not emit.is_new(("product", scale, *dynamic)):
        return
    estimate = emit.constant(scale, f64)
    for extent in dynamic:
        word = emit.make(arith.IndexCastOp, [emit.index(extent)], i64)
        estimate = emit.value(arith.MulfOp(estimate, emit.make(arith.SIToFPOp, [word], f64)))
    fits = emit.value(arith.CmpfOp(estimate, emit.constant(2.0**62, f64), "olt"))
    emit.check(fits, message, *shown)


def _check_reshape(op: Operation, emit: Emitter) -> None:
    source, result = emit.extents.shape(op.operands[0]), []
    for d in range(len(shape_of(op.results[0]))):
        element = tensor.ExtractOp(op.operands[1], [emit.index(d)], element_of(op.operands[1]))
        result.append(emit.extents.integer(emit.value(element)))
        message = f"tensor.reshape extent {d} is {{}}, but must not be negative"
        emit.require(result[-1], "sge", ZERO, message, result[-1])
    _check_product(source, "tensor.reshape has too many elements", emit)
    message = "tensor.reshape turns {} elements into {}"
    _check_count(emit.extents.product(source), result, message, emit)
    _check_declared(op, result, emit)


def _check_dim(op: Operation, emit: Emitter) -> None:
    rank = Poly.of(len(shape_of(op.operands[0])))
    message = (
        f"{name_of(op)} asks for dimension {{}} of a {name_of(op).partition('.')[0]} of rank {{}}"
    )
    emit.require(emit.extents.integer(op.operands[1]), "ult", rank, message)


def _check_element(op: Operation, emit: Emitter) -> None:
    """Loads are checked when code is generated, but upstream may fold this one away before."""
    if producer(op.operands[0], "tensor.generate") or contents_of(op.operands[0]):
        for d, extent in enumerate(emit.extents.shape(op.operands[0])):
            message = f"index {{}} is out of bounds in dimension {d}, which has size {{}}"
            emit.require(emit.extents.integer(op.operands[1 + d]), "ult", extent, message)


def _check_memref_cast(op: Operation, emit: Emitter) -> None:
    _check_cast(op, emit)
    check_layout(op, emit)


_CHECKS: dict[str, Check] = {
    _STRUCTURED: check_structured,
    CheckOp.name: _learn,
    "bufferization.alloc_tensor": _check_extents,
    "bufferization.materialize_in_destination": check_destination,
    "linalg.pack": check_tiles,
    "linalg.softmax": check_softmax,
    "linalg.unpack": check_tiles,
    "scf.for": _check_step,
    "scf.forall": _check_step,
    "scf.if": _check_branch,
    "scf.index_switch": _check_branch,
    "scf.parallel": _check_step,
    "scf.while": _check_branch,
    "tensor.cast": _check_cast,
    "tensor.collapse_shape": _check_collapse,
    "tensor.dim": _check_dim,
    "tensor.empty": _check_extents,
    "tensor.expand_shape": _check_expand,
    "tensor.extract": _check_element,
    "tensor.extract_slice": _check_slice,
    "tensor.generate": _check_extents,
    "tensor.insert_slice": _check_slice,
    "tensor.pad": _check_pad,
    "tensor.reshape": _check_reshape,
    "tensor.splat": _check_extents,
}
_ON_MEMREFS: dict[str, Check] = {
    _STRUCTURED: partial(check_structured, is_checked=is_ranked),
    "memref.alloc": _check_extents,
    "memref.alloca": _check_extents,
    "memref.cast": _check_memref_cast,
    "memref.copy": check_copy,
    "memref.dim": _check_dim,
    "memref.expand_shape": _check_expand,
    "memref.reinterpret_cast": check_reinterpretation,
    "memref.subview": _check_slice,
    "memref.view": check_view,
}
