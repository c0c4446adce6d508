"""A transpose, a pack or an unpack, as a change of layout that can be inverted and applied."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import DYNAMIC_INDEX as DYNAMIC
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue

from ...core.polynomial import Poly
from ...dialect.analysis.values import element_of, integers, is_tensor, name_of, named_op, shape_of
from ...dialect.emitter import Emitter, integer_array, segments, static_shape


@dataclass(frozen=True)
class Relayout:
    order: tuple[int, ...]
    """The plain dimension that each outer dimension comes from."""
    tiles: tuple[tuple[int, int], ...] = ()
    """Each blocked plain dimension and its block."""
    unpacks: bool = False

    @property
    def inverse(self) -> Relayout:
        if self.tiles:
            return replace(self, unpacks=not self.unpacks)
        return Relayout(tuple(self.order.index(d) for d in range(len(self.order))))

    def axis(self, axis: int) -> int | None:
        """None for an axis inside a block."""
        if self.unpacks:
            return self.order[axis] if axis < len(self.order) else None
        return self.order.index(axis)

    def extent(self, axis: int, extent: Poly) -> Poly:
        if self.unpacks:
            return extent * dict(self.tiles).get(self.order[axis], 1)
        return extent.divide(Poly.of(dict(self.tiles).get(axis, 1)))[0]

    def fits(self, shape: Sequence[int]) -> bool:
        """Whether a tensor of this shape changes without padding."""
        if self.unpacks:
            return list(shape[len(self.order) :]) == [block for _, block in self.tiles]
        return all(shape[d] != DYNAMIC and shape[d] % block == 0 for d, block in self.tiles)

    def shape(self, extents: Sequence[Poly]) -> list[Poly]:
        outer = {self.axis(d): self.extent(d, extents[d]) for d in range(len(self.order))}
        blocks = [] if self.unpacks else [Poly.of(block) for _, block in self.tiles]
        return [outer[d] for d in range(len(self.order))] + blocks

    def type(self, value: SSAValue) -> TensorType:
        extents = [Poly.of("?" if extent == DYNAMIC else extent) for extent in shape_of(value)]
        return TensorType(element_of(value), static_shape(self.shape(extents)))

    def emit(self, value: SSAValue, emit: Emitter) -> SSAValue:
        if not self.tiles:
            return emit.transpose(value, self.order)
        type = self.type(value)
        init = emit.empty(self.shape(emit.extents.shape(value)), type)
        dimensions, blocks = zip(*self.tiles, strict=True)
        properties = {} if self.unpacks else segments(1, 1, 0, 0)
        properties["inner_dims_pos"] = integer_array(dimensions)
        properties["static_inner_tiles"] = integer_array(blocks)
        properties["outer_dims_perm"] = integer_array(self.order)
        kind = named_op("linalg.unpack" if self.unpacks else "linalg.pack")
        return emit.make(kind, [value, init], type, properties)


def relayout_of(op: object) -> Relayout | None:
    """None for any other op, and for a pack or an unpack that pads."""
    if not isinstance(op, Operation) or len(op.results) != 1 or not is_tensor(op.results[0]):
        return None
    if (name := name_of(op)) == "linalg.transpose":
        return Relayout(tuple(integers(op, "permutation")))
    blocks = integers(op, "static_inner_tiles")
    if name not in ("linalg.pack", "linalg.unpack") or not blocks or DYNAMIC in blocks:
        return None
    plain, packed = (op.operands[0], op.results[0])[:: 1 if name == "linalg.pack" else -1]
    order = integers(op, "outer_dims_perm") or range(len(shape_of(plain)))
    pack = Relayout(tuple(order), tuple(zip(integers(op, "inner_dims_pos"), blocks, strict=True)))
    if not pack.fits(shape_of(plain)) or pack.type(plain) != packed.type:
        return None
    return pack if name == "linalg.pack" else pack.inverse
