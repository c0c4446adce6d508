"""Transforms 3x3 filters for Winograd's method: at compile time, or else in each call.

The loops are those over the filters, the window's rows and columns, and the channels. The panels
are laid out by position in the 4x4 patch, then by channel, then by filter.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ....core.polynomial import Poly
from ..ir import expressions as e
from ..ir.buffers import Access, Buffer, Role
from ..ir.evaluation import Array, apply_to_arrays, constant_buffer, evaluate, recipe_for
from ..ir.expressions import Expr, Load
from ..ir.nests import Nest, storing
from ..ir.variables import Loops, Parallel, is_index, magnitude, position_in
from .tiling import round_up

POSITIONS = 16
_Value = TypeVar("_Value")
_PANEL, _POSITION, _LANE = map(Parallel, ("panel", "position", "lane"))


def _spread(taps: Sequence[_Value], apply: Callable[..., _Value]) -> list[_Value]:
    """The transform along one axis, on arrays or on expressions."""
    ends, middle = (apply("mulf", x, 0.5) for x in (apply("addf", taps[0], taps[2]), taps[1]))
    return [taps[0], apply("addf", ends, middle), apply("subf", ends, middle), taps[2]]


def _transformed(taps: Sequence[Sequence[_Value]], apply: Callable[..., _Value]) -> list[_Value]:
    """The value at each position, from the rows of a 3x3 filter."""
    columns = [_spread(column, apply) for column in zip(*taps, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in _spread(row, apply)]


def constant_panels(weights: Expr, loops: Loops, width: int) -> Buffer:
    filters, _, _, channels = map(magnitude, loops.values())
    padded = round_up(filters, width)

    def compute() -> Array:
        whole = np.broadcast_to(evaluate(weights, loops), (filters, 3, 3, channels))
        panels = np.zeros((padded // width, POSITIONS, channels, width), np.float32)
        for at, panel in enumerate(panels):
            taps = np.ascontiguousarray(np.moveaxis(whole[at * width : (at + 1) * width], 0, -1))
            panel[..., : taps.shape[-1]] = _transformed(list(taps), apply_to_arrays)
        return panels.reshape(-1)

    recipe = recipe_for(f"Winograd panels of {width}", [weights], loops, compute)
    return constant_buffer("f32", padded * POSITIONS * channels, recipe)


def can_transform(weights: Expr, loops: Loops, width: int) -> bool:
    """Whether they fill whole panels, and are the same for all images and groups."""
    filters, *_ = sizes = [size.constant or 0 for size in loops.values()]
    is_shared = set(filter(is_index, weights.names)) <= loops.keys()
    return isinstance(weights, Load) and is_shared and all(sizes) and filters % width == 0


def computed_panels(taps: Load, loops: Loops, width: int) -> tuple[Nest, Buffer]:
    """The nest that fills the panels, and the panels."""
    along, row, column, channel = loops
    own: Loops = {
        _PANEL: Poly.of(magnitude(loops[along]) // width),
        channel: loops[channel],
        _LANE: Poly.of(width),
    }
    layout: Loops = {_PANEL: own[_PANEL], _POSITION: Poly.of(POSITIONS), **own}
    panels = Buffer(Role.TEMPORARY, "f32", Poly.product(layout.values()))

    def tap(i: int, j: int) -> Expr:
        at = {along: Poly.of(_PANEL) * width + Poly.of(_LANE), row: Poly.of(i), column: Poly.of(j)}
        return e.load(taps.access.substitute(at))

    values = _transformed([[tap(i, j) for j in range(3)] for i in range(3)], e.apply)
    parts = [
        storing(value, Access(panels, position_in(layout).substitute({_POSITION: Poly.of(i)})), own)
        for i, value in enumerate(values)
    ]
    return parts[0].with_stores({a: v for part in parts for a, v in part.stores.items()}), panels
