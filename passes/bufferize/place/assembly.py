"""Concats, pads and insertion chains as one thing: a tensor that is put together from boxes."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import tensor
from xdsl.ir import Operation, SSAValue

from ....core.polynomial import ZERO, Poly
from ....dialect.analysis.boxes import Box, are_apart
from ....dialect.analysis.extents import Extents, kept_dimensions
from ....dialect.analysis.op_table import INSPECTIONS
from ....dialect.analysis.values import (
    element_of,
    insertion_chain,
    is_tensor,
    name_of,
    producer,
    users,
)
from ....dialect.contents import Contents, contents_of
from ....dialect.ops import ConcatOp
from ..report.conflicts import certain_conflict


@dataclass(frozen=True)
class Piece:
    value: SSAValue
    box: Box
    kept: tuple[int, ...]
    """The dimensions of the box that the value has."""


@dataclass(frozen=True)
class Assembly:
    ops: list[Operation]
    pieces: list[Piece]
    background: Contents | None = None
    borders: list[Box] | None = None
    """Where the background shows. If None, it is painted everywhere before any piece is made."""

    @property
    def op(self) -> Operation:
        return self.ops[-1]

    @property
    def is_inplace(self) -> bool:
        return isinstance(self.op, ConcatOp) and self.op.inplace is not None


def assembly_of(op: Operation, extents: Extents) -> Assembly | None:
    if len(op.results) != 1 or not is_tensor(op.results[0]):
        return None
    if isinstance(op, ConcatOp):
        return _concat(op, extents)
    if isinstance(op, tensor.PadOp):
        return _pad(op, extents)
    return _chain(chain, extents) if (chain := insertion_chain(op)) else None


def _concat(op: ConcatOp, extents: Extents) -> Assembly:
    axis, shapes = op.dimension, [extents.shape(value) for value in op.inputs]
    offsets = extents.offsets(shape[axis] for shape in shapes)
    whole = extents.shape(op.result)
    pieces = []
    for value, offset, shape in zip(op.inputs, offsets, shapes, strict=False):
        # Off the axis they are checked to be equal. One name shows that a box takes whole rows.
        pairs = enumerate(zip(shape, whole, strict=True))
        sizes = [b if d != axis and a.constant is None is b.constant else a for d, (a, b) in pairs]
        box = _clipped(Box.along(axis, offset, sizes), whole)
        pieces.append(Piece(value, box, tuple(range(len(shape)))))
    return Assembly([op], pieces)


def _pad(op: tensor.PadOp, extents: Extents) -> Assembly | None:
    body = op.region.block
    assert body.last_op is not None
    scalar = body.last_op.operands[0]
    if op.is_ancestor(scalar.owner) and not producer(scalar, "arith.constant"):
        return None
    low, high = extents.lists(op, "static_low", "static_high")
    inner, outer = extents.shape(op.source), extents.shape(op.result)
    borders = []
    for d in range(len(inner)):
        for start, size in ((ZERO, low[d]), (low[d] + inner[d], high[d])):
            offsets = [*low[:d], start, *[ZERO] * (len(inner) - d - 1)]
            border = Box.dense(offsets, [*inner[:d], size, *outer[d + 1 :]])
            borders.append(_clipped(border, outer))
    piece = Piece(op.source, _clipped(Box.dense(low, inner), outer), tuple(range(len(inner))))
    return Assembly([op], [piece], Contents.of_scalar(scalar, element_of(op.result)), borders)


def _chain(chain: list[Operation], extents: Extents) -> Assembly | None:
    background = contents_of(start := chain[0].operands[1])
    if (fill := producer(start, "linalg.fill")) and not _is_wasted(fill, chain[0]):
        return None
    pieces = [
        Piece(op.operands[0], extents.box(op), tuple(kept_dimensions(op, op.operands[0])))
        for op in chain
    ]
    if background is None or not are_apart([piece.box for piece in pieces]):
        return None
    covered = Poly.sum(extents.product(piece.box.sizes) for piece in pieces)
    whole = extents.product(extents.shape(chain[-1].results[0]))
    hidden = background.is_unspecified or covered == whole
    return Assembly(chain, pieces, None if hidden else background)


def _is_wasted(fill: Operation, insertion: Operation) -> bool:
    """Whether a home of its own is no extra buffer, as the fill's could not be updated anyway."""
    readers = [user for user in users(fill.results[0]) if name_of(user) not in INSPECTIONS]
    is_for_this = readers == [insertion] and contents_of(fill.operands[1]) is not None
    return is_for_this or certain_conflict(fill.results[0], insertion, set()) is not None


def _clipped(box: Box, whole: list[Poly]) -> Box:
    """A box that starts at the very end must be empty, and upstream refuses a view of it."""
    for offset, extent in zip(box.offsets, whole, strict=True):
        if offset.constant is not None and offset == extent:
            return Box.dense(box.offsets, [ZERO] * len(whole))
    return box
