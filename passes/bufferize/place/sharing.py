"""Rewrites that leave each value in fewer concats, so that fewer homes compete for it."""

from __future__ import annotations

from collections import defaultdict

from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.dialects.tensor import ExtractSliceOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr
from xdsl.rewriter import Rewriter

from ....core.polynomial import ZERO
from ....dialect.analysis.boxes import Box
from ....dialect.analysis.op_table import ASSEMBLIES, RESHAPES
from ....dialect.analysis.values import (
    element_of,
    indexing_maps,
    is_structured,
    is_tensor,
    name_of,
    shape_of,
    users,
    walk,
)
from ....dialect.checks import boxes_of
from ....dialect.contents import contents_of
from ....dialect.emitter import Emitter
from ....dialect.ops import ConcatOp, SplitOp


def nest_shared_runs(block: Block) -> None:
    """concat(a, b, c) -> concat(concat(a, b), c), where the program has concat(a, b) anyway.

    A run of all the parts of a split becomes the split's source in the same way.
    """
    order = {op: i for i, op in enumerate(block.ops)}
    wholes: dict[tuple[int, SSAValue], list[tuple[list[SSAValue], SSAValue]]] = defaultdict(list)
    for split in (op for op in order if isinstance(op, SplitOp)):
        wholes[split.dimension, split.parts[0]].append((list(split.parts), split.source))
    concats = [op for op in order if isinstance(op, ConcatOp)]
    for op in sorted(concats, key=lambda each: len(each.inputs)):
        flat, nested, at = list(op.inputs), [], 0
        while at < len(flat):
            known = reversed(wholes.get((op.dimension, flat[at]), ()))
            alone = [flat[at]], flat[at]
            run, whole = next(((r, w) for r, w in known if flat[at : at + len(r)] == r), alone)
            inner = whole.owner
            if len(run) > 1 and isinstance(inner, ConcatOp) and inner in order:
                if op.inplace and list(inner.inputs) != run and inner.inplace is None:
                    run, whole = alone
                elif order[inner] > order[op] or op.inplace:
                    _adopt(inner, op, order)
            nested.append(whole)
            at += len(run)
        op.operands = nested
        if len(flat) > 1 and not all(map(contents_of, flat)):
            wholes[op.dimension, flat[0]].append((flat, op.result))


def _adopt(inner: ConcatOp, outer: ConcatOp, order: dict[Operation, int]) -> None:
    """Moves `inner` before `outer`, with the concats that it was itself nested from."""
    pending = [inner]
    while pending:
        owners = (operand.owner for operand in pending[-1].inputs)
        later = [o for o in owners if isinstance(o, ConcatOp) and order.get(o, -1) > order[outer]]
        if later:
            pending += later
            continue
        op = pending.pop()
        if order[op] > order[outer] and outer.parent:
            op.detach()
            outer.parent.insert_op_before(op, outer)
            order[op] = order[outer]
        if outer.inplace:
            op.inplace = UnitAttr()


def cut_producers(block: Block) -> None:
    """split(f(x)) -> f of each part of x, if a part must live in another tensor than the rest.

    The same for a slice, such as that of a pad that crops.
    """
    cuts = [op for op in block.ops if op.name in (SplitOp.name, ExtractSliceOp.name)]
    for cut in reversed(cuts):
        whole = cut.operands[0]
        op = whole.owner
        if not (isinstance(op, Operation) and op.parent is block and is_structured(op)):
            continue
        if not whole.has_one_use() or not any(map(_is_assembled, cut.results)):
            continue
        emit = Emitter.before(cut)
        loops = _loops_cut_by(op, cut, emit)
        if loops is None:
            continue
        pairs = zip(boxes_of(cut, emit), cut.results, strict=True)
        Rewriter.replace_op(
            cut, [], [emit.cast(_part(op, loops, box, emit), part.type) for box, part in pairs]
        )
        Rewriter.erase_op(op)


def _is_assembled(value: SSAValue) -> bool:
    pending = users(value)
    while pending and name_of(pending[-1]) not in ASSEMBLIES:
        if name_of(user := pending.pop()) in RESHAPES:
            pending += users(user.results[0])
    return bool(pending)


def _loops_cut_by(op: Operation, cut: Operation, emit: Emitter) -> dict[AffineExpr, int] | None:
    """The loops of `op` that run along the dimensions which are cut, if they can be shortened."""
    maps, shape = indexing_maps(op), emit.extents.shape(cut.operands[0])
    if not maps or len(op.results) != 1 or any(name_of(o) == "linalg.index" for o in walk(op)):
        return None
    if not all(
        is_tensor(value) or not each.results for value, each in zip(op.operands, maps, strict=True)
    ):
        return None
    if isinstance(cut, SplitOp):
        axes = [cut.dimension]
    elif (box := emit.extents.box(cut)).is_dense and len(shape_of(cut.results[0])) == len(shape):
        axes = [d for d, size in enumerate(box.sizes) if size != shape[d]]
    else:
        return None
    loops = {maps[-1].results[d]: d for d in axes}
    for loop in loops:
        if not isinstance(loop, AffineDimExpr):
            return None
        for each in maps:
            found = [index for index in each.results if loop.position in index.used_dims()]
            if found not in ([], [loop]):
                return None
    return loops


def _part(op: Operation, loops: dict[AffineExpr, int], box: Box, emit: Emitter) -> SSAValue:
    """`op` again, for one box of its result."""
    operands = []
    for value, each in zip(op.operands, indexing_maps(op) or [], strict=True):
        axes = [loops.get(index) for index in each.results]
        if all(d is None for d in axes):
            operands.append(value)
            continue
        pairs = zip(axes, emit.extents.shape(value), strict=True)
        sizes = [extent if d is None else box.sizes[d] for d, extent in pairs]
        offsets = [ZERO if d is None else box.offsets[d] for d in axes]
        if contents := contents_of(value):
            part = contents.tensor(sizes, emit)
        else:
            part = emit.slice(value, Box.dense(offsets, sizes))
        # Some ops want their operands' types to agree on which extents are static.
        rows = zip(axes, shape_of(value), shape_of(part), strict=True)
        shape = [old if d is None else new for d, old, new in rows]
        operands.append(emit.cast(part, TensorType(element_of(value), shape)))
    part = op.create(
        operands=operands,
        result_types=[operands[-1].type],
        properties=op.properties,
        attributes=op.attributes,
        regions=[op.regions[0].clone()],
    )
    emit.insert(part).location = op.location
    return part.results[0]
