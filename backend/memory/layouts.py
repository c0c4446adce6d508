"""Chooses which dimensions of each temporary are stored last, such as the channels of an image.

A convolution is fastest with its channels contiguous on both sides. That choice spreads through
the ops around it. It changes only strides, so concats, splits and pads stay views.
"""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass
from itertools import groupby

from ...bridge.mlir import indexing_maps, ir
from ...core.polynomial import Poly
from ..kernels.ir.buffers import Buffer, Role
from ..kernels.ir.variables import magnitude
from ..nests.views import Strided, Views, ops_outside_nests

_FEWEST_CHANNELS = 8


@dataclass(frozen=True)
class _Operand:
    view: Strided
    loops: dict[int, int]
    """The dimension that each loop indexes on its own."""
    has_window: bool

    def axes(self, loops: set[int]) -> frozenset[int]:
        return frozenset[int]().union(
            *(self.view.axes[d] for n, d in self.loops.items() if n in loops)
        )

    def extent(self, loops: set[int]) -> int:
        return magnitude(
            Poly.product(self.view.sizes[d] for n, d in self.loops.items() if n in loops)
        )


def choose_layouts(views: Views) -> dict[ir.Value, range]:
    ops = [found for op in ops_outside_nests(views.block) if (found := _operands(op, views))]
    neighbours: dict[Buffer, list[list[_Operand]]] = defaultdict(list)
    wishes: deque[tuple[_Operand, set[int]]] = deque()
    constants = {buffer for buffer in views.memrefs if buffer.role is Role.CONSTANT}
    for operands in ops:
        *inputs, output = operands
        if inputs and all(each.view.buffer in constants for each in inputs):
            constants.add(output.view.buffer)
            continue
        constants.discard(output.view.buffer)
        if any(n not in output.loops for each in inputs for n in each.loops) and len(inputs) > 1:
            wishes += _wishes(inputs, output, constants)
        else:
            for each in operands:
                neighbours[each.view.buffer].append(operands)
    merged: dict[Buffer, set[frozenset[int]]] = defaultdict(set)
    for view in views.all():
        merged[view.buffer].update(view.axes)
    chosen: dict[Buffer, range | None] = dict.fromkeys(_seen_by_other_ops(views))
    while wishes:
        operand, loops = wishes.popleft()
        buffer = operand.view.buffer
        is_free = buffer.role is Role.TEMPORARY and buffer not in chosen
        if not is_free or operand.extent(loops) < _FEWEST_CHANNELS:
            continue
        chosen[buffer] = last = _moved(operand.axes(loops), merged[buffer])
        if last is None:
            continue
        for operands in neighbours[buffer]:
            own = next(each for each in operands if each.view.buffer is buffer)
            along = {n for n, d in own.loops.items() if not own.view.axes[d].isdisjoint(last)}
            wishes += [(each, along) for each in operands]
    return {views.memrefs[buffer]: last for buffer, last in chosen.items() if last}


def _seen_by_other_ops(views: Views) -> set[Buffer]:
    ops = (op for op in ops_outside_nests(views.block) if op not in views.view_ops)
    others = (op for op in ops if not op.name.startswith(("linalg.", "memref.copy", "memref.dim")))
    return {view.buffer for op in others for value in op.operands if (view := views.known(value))}


def _operands(op: ir.Operation, views: Views) -> list[_Operand] | None:
    if op.name == "memref.copy":
        found = [views.known(value) for value in op.operands]
        return [_Operand(v, {d: d for d in range(len(v.sizes))}, False) for v in found if v]
    if not op.name.startswith("linalg.") or op.name == "linalg.fill" or not op.regions:
        return None
    operands = []
    for value, each in zip(op.operands, indexing_maps(op) or (), strict=False):
        if view := views.known(value):
            indices = list(each.value.results)
            loops = {
                x.position: d for d, x in enumerate(indices) if isinstance(x, ir.AffineDimExpr)
            }
            operands.append(
                _Operand(view, loops, any(isinstance(x, ir.AffineAddExpr) for x in indices))
            )
    return operands


def _wishes(
    inputs: list[_Operand], output: _Operand, constants: set[Buffer]
) -> list[tuple[_Operand, set[int]]]:
    """The channels of the image and of the output, if this is a convolution or a pooling."""
    image = max(inputs, key=lambda x: (x.has_window, x.view.buffer not in constants, len(x.loops)))
    weights = max((x for x in inputs if x is not image), key=lambda x: len(x.loops))
    if not image.has_window and weights.view.buffer not in constants:
        return []
    # Packed weights do not index the fields of a byte, but those are channels too.
    shared = {n for n in image.loops if n in weights.loops or n not in output.loops}
    channels = shared or set(list(image.loops)[-1:])
    wide = [n for n, d in output.loops.items() if output.view.axes[d]]
    # The phases of a transposed convolution belong to its weights too, but come after a gap.
    runs = groupby(wide, lambda n: n in weights.loops or n in channels)
    filters = next((set(run) for is_filter, run in runs if is_filter), set[int]())
    return [(image, channels), (output, filters)]


def _moved(axes: frozenset[int], merged: set[frozenset[int]]) -> range | None:
    """The dimensions to store last, with all that a view merges them with. None if they are."""
    while larger := [group for group in merged if group & axes and not group <= axes]:
        axes = axes.union(*larger)
    last = range(min(axes, default=0), max(axes, default=-1) + 1)
    return last if last and any(d >= last.stop for group in merged for d in group) else None
