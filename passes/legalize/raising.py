from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects import tensor
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...core.polynomial import ZERO, Poly
from ...dialect.analysis.boxes import Box
from ...dialect.analysis.extents import Extents, kept_dimensions
from ...dialect.analysis.functions import routines
from ...dialect.analysis.regions import tensor_blocks
from ...dialect.analysis.values import (
    element_of,
    erase_unused,
    insertion_chain,
    is_tensor,
    name_of,
    shape_of,
    tags_of,
    walk,
)
from ...dialect.contents import contents_of, is_bound
from ...dialect.emitter import Emitter, reassociation, static_shape
from ...dialect.ops import ConcatOp, SplitOp
from ...dialect.shapes import RuleError
from ...dialect.verification import verify_op


@dataclass(frozen=True)
class RaisePass(ModulePass):
    """Recovers abut ops from their upstream spellings.

    `tensor.concat`, and a chain of `tensor.insert_slice` that tiles an axis, become `abut.concat`.
    Slices that partition a value become `abut.split`. Unless `fills=false`, fills and splats
    become `abut.zeros`, `abut.ones` or `abut.full`. A slice or a fill with a discardable attribute
    stays as it is.
    """

    name = "abut-raise"
    fills: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in routines(op):
            replaced: list[Operation] = []
            # Extents are traced through abut's concat, so it is raised first.
            for concat in [each for each in walk(function) if each.name == tensor.ConcatOp.name]:
                _raise_concat(cast(tensor.ConcatOp, concat), replaced)
            extents = Extents()
            for block in tensor_blocks(function):
                _BlockRaiser(block, extents, replaced).run(self.fills)
            if replaced:
                erase_unused(function)


def _substitute(op: Operation, value: SSAValue, emit: Emitter, replaced: list[Operation]) -> None:
    value = emit.cast(value, op.results[0].type)
    value.name_hint = value.name_hint or op.results[0].name_hint
    op.results[0].replace_all_uses_with(value)
    replaced.append(op)


def _raise_concat(op: tensor.ConcatOp, replaced: list[Operation]) -> None:
    if all(map(is_tensor, (*op.operands, op.result))):
        emit = Emitter.before(op)
        raised = emit.make(ConcatOp, op.operands, op.result.type, {"axis": op.dim})
        assert isinstance(raised.owner, ConcatOp)
        verify_op(raised.owner)
        raised.owner.attributes.update(op.attributes)
        _substitute(op, raised, emit, replaced)


def _tiling(
    boxes: Sequence[Box], shape: Sequence[Poly], extents: Extents
) -> tuple[int, list[Box]] | None:
    """An axis, and some of `boxes` in order that cover `shape` exactly along it."""
    for axis in range(len(shape)):
        starting: dict[Poly, list[Box]] = defaultdict(list)
        for box in boxes:
            sizes = [*shape[:axis], box.sizes[axis], *shape[axis + 1 :]]
            is_proper = box.sizes[axis] not in (ZERO, shape[axis])
            if is_proper and box == Box.along(axis, box.offsets[axis], sizes):
                starting[box.offsets[axis]].append(box)
        reached_by: dict[Poly, Box] = {}
        pending = [ZERO]
        while pending:
            for box in starting.pop(pending.pop(), ()):
                pending.append(end := extents.shortened(box.offsets[axis] + box.sizes[axis]))
                reached_by.setdefault(end, box)
        tiles, end = [], shape[axis]
        while end != 0 and end in reached_by:
            tiles.append(reached_by.pop(end))
            end = tiles[-1].offsets[axis]
        if tiles and end == 0:
            return axis, tiles[::-1]
    return None


def _unit_groups(op: Operation, reduced: SSAValue, rank: int) -> list[list[int]]:
    """The reassociation between a slice's box and its rank-reduced form."""
    kept = kept_dimensions(op, reduced)
    starts = [0, *kept[1:], rank]
    return [list(range(starts[i], starts[i + 1])) for i in range(len(kept))]


class _BlockRaiser:
    def __init__(self, block: Block, extents: Extents, replaced: list[Operation]):
        self.extents, self.replaced = extents, replaced
        self.order: dict[Any, int] = {op: i for i, op in enumerate(block.ops)}

    def run(self, raises_fills: bool) -> None:
        slices: dict[SSAValue, list[Operation]] = defaultdict(list)
        for op in self.order:
            if not op.results or not is_tensor(op.results[0]):
                continue
            if chain := insertion_chain(op):
                if not any(map(tags_of, chain)):
                    self.raise_stack(chain)
            elif op.name == tensor.ExtractSliceOp.name and is_tensor(source := op.operands[0]):
                # The parts of a fill would become fills, each in a buffer of its own.
                if not tags_of(op) and (raises_fills or not contents_of(source)):
                    slices[source].append(op)
            elif raises_fills and name_of(op) in ("linalg.fill", "tensor.splat", "arith.constant"):
                self.raise_fill(op)
        for ops in slices.values():
            if len(ops) > 1:
                self.raise_splits(ops)

    def raise_fill(self, op: Operation) -> None:
        if contents := contents_of(op.results[0]):
            emit = Emitter.before(op, self.extents)
            raised = contents.tensor(self.extents.shape(op.results[0]), emit)
            _substitute(op, raised, emit, self.replaced)

    def raise_stack(self, chain: list[Operation]) -> None:
        last, inserted = chain[-1], {self.extents.box(op): op for op in chain}
        tiling = _tiling(list(inserted), self.extents.shape(last.results[0]), self.extents)
        if not tiling or len(tiling[1]) != len(chain) or is_bound(chain[0].operands[1]):
            return
        emit, pieces = Emitter.before(last, self.extents), []
        for box in tiling[1]:
            piece, rank = inserted[box].operands[0], len(box.sizes)
            kept = kept_dimensions(inserted[box], piece)
            if self.extents.shape(piece) != [box.sizes[d] for d in kept]:
                return  # Only the insertion's own run-time check can tell.
            if len(kept) < rank:
                type = TensorType(element_of(piece), static_shape(box.sizes))
                groups = _unit_groups(inserted[box], piece, rank)
                refined = TensorType(type.element_type, [type.get_shape()[d] for d in kept])
                piece = emit.expand(emit.cast(piece, refined), groups, box.sizes, type)
            pieces.append(piece)
        _substitute(last, emit.value(ConcatOp(pieces, tiling[0])), emit, self.replaced)

    def raise_splits(self, ops: list[Operation]) -> None:
        source = ops[0].operands[0]
        readers: dict[Box, list[Operation]] = defaultdict(list)
        for op in ops:
            readers[self.extents.box(op)].append(op)
        while tiling := _tiling(list(readers), self.extents.shape(source), self.extents):
            axis, boxes = tiling
            groups = [readers.pop(box) for box in boxes]
            first = min((op for group in groups for op in group), key=self.order.__getitem__)
            sizes = [box.sizes[axis] for box in boxes]
            if not all(self.is_known_at(size, first) for size in sizes):
                continue
            emit = Emitter.before(first, self.extents)
            try:
                split = emit.insert(SplitOp(source, emit.mixed(sizes), axis))
            except RuleError:
                continue  # The slices are out of bounds, as their run-time checks will say.
            for part, group in zip(split.parts, groups, strict=True):
                for op in group:
                    _substitute(op, self.reduce_rank(op, part, emit), emit, self.replaced)

    def reduce_rank(self, op: Operation, part: SSAValue, emit: Emitter) -> SSAValue:
        result, shape = op.results[0], shape_of(part)
        if len(shape_of(result)) == len(shape):
            return part
        kept = kept_dimensions(op, result)
        unit = [shape[d] if d in kept else 1 for d in range(len(shape))]
        part = emit.cast(part, TensorType(element_of(part), unit))
        groups = {"reassociation": reassociation(_unit_groups(op, result, len(shape)))}
        type = TensorType(element_of(part), [shape[d] for d in kept])
        return emit.make(tensor.CollapseShapeOp, [part], type, groups)

    def is_known_at(self, extent: Poly, op: Operation) -> bool:
        owners = (source.value.owner for source in self.extents.sources(extent))
        here = op.parent
        return all(
            self.order.get(owner, len(self.order) if owner.parent is here else -1) < self.order[op]
            for owner in owners
        )
