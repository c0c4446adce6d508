"""Brings the factors of a product into the form that its register kernel reads.

The *column* factor is read as vectors, from panels that are packed at compile time if it is
constant, and else by each task. The *row* factor stays where it is, and is broadcast.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ....core.polynomial import Poly
from ..ir import expressions as e
from ..ir.buffers import ITEM_BYTES, Access, Buffer, Role
from ..ir.evaluation import Array, bytes_of, can_evaluate, constant_buffer, evaluate, recipe_for
from ..ir.expressions import Accumulator, Expr, Index, Load, walk
from ..ir.nests import Nest, storing
from ..ir.products import Product, is_constant
from ..ir.variables import Loops, Reduced, magnitude, position_in
from ..transforms.folding import SMALL
from .tiling import round_up


def outermost(root: Expr, is_wanted: Callable[[Expr], bool]) -> list[Expr]:
    """The largest subexpressions that are wanted."""
    found, seen, pending = [], set(), [root]
    while pending:
        if (expr := pending.pop()) not in seen:
            seen.add(expr)
            if is_wanted(expr):
                found.append(expr)
            else:
                pending += expr.args[::-1]
    return found


def sides(product: Product, update: Expr) -> tuple[list[Expr], list[Expr]]:
    """The values in `update` that belong only to the rows, and only to the columns."""

    def is_of_rows(leaf: Expr) -> bool:
        if not isinstance(leaf, Load | Index) or product.along in leaf.names:
            return False
        is_summed = any(isinstance(name, Reduced) for name in leaf.names)
        return not leaf.names.isdisjoint(product.rows) or (is_summed and not is_constant(leaf))

    of_rows: set[Expr] = set()
    of_sums: set[Expr] = set()
    for expr in walk([update]):
        if is_of_rows(expr) or not of_rows.isdisjoint(expr.args):
            of_rows.add(expr)
        if isinstance(expr, Accumulator) or not of_sums.isdisjoint(expr.args):
            of_sums.add(expr)
    rows = outermost(update, lambda x: x in of_rows - of_sums and product.along not in x.names)
    columns = outermost(update, lambda x: x not in of_rows | of_sums and product.along in x.names)
    return rows, columns


def widest_stride(value: Expr, name: str) -> int:
    return max((magnitude(each.access.stride(name)) for each in e.loads([value])), default=0)


def stored_first(value: Expr, loops: Loops, nest: Nest, last: str = "") -> tuple[Nest, Load]:
    """A nest that computes a factor once for all tasks, with the loop `last` innermost."""
    order = sorted(loops, key=lambda name: (name == last, -widest_stride(value, name)))
    return stored_in_order(value, {name: loops[name] for name in order}, nest)


def stored_in_order(value: Expr, loops: Loops, nest: Nest) -> tuple[Nest, Load]:
    own = {name: size for name, size in loops.items() if name in value.names}
    stored = Access(
        Buffer(Role.TEMPORARY, value.type, Poly.product(own.values())), position_in(own)
    )
    return replace(storing(value, stored, own), origins=nest.origins), e.load(stored)


def to_pack(columns: Sequence[Expr], product: Product) -> list[Expr] | None:
    """These values, or else the loads in them if that saves much; None if neither is known."""
    loops = {**product.nest.loops, **product.reduction.loops}

    def is_known(expr: Expr) -> bool:
        return can_evaluate([expr], {n: size for n, size in loops.items() if n in expr.names})

    if not product.has_constant_columns or not all(map(is_known, product.column_leaves)):
        return None
    whole = [
        each
        for value in columns
        for each in outermost(value, lambda x: product.along in x.names and is_known(x))
    ]
    sizes = [max(bytes_of(values, loops), 4 * SMALL) for values in (whole, product.column_leaves)]
    return whole if sizes[0] <= sizes[1] else list(product.column_leaves)


def packed(values: Sequence[Expr], panel: Loops, loops: Loops, width: int) -> dict[Expr, Load]:
    """Lays constants out panel by panel, with zeros past the last column.

    `panel` has the loops that the lanes run along, and `loops` all others, those of the sum last.
    The lanes are contiguous, and an address is right only for the first column of a panel.
    """
    groups: dict[object, list[Expr]] = defaultdict(list)
    for value in dict.fromkeys(values):
        groups[value.names.difference(panel), ITEM_BYTES[value.type]].append(value)
    found = {}
    for group in groups.values():
        used = {name: size for name, size in loops.items() if name in group[0].names}
        first = _pack(group, panel, used, width)
        found |= {v: e.load(first.moved(j * width), v.type) for j, v in enumerate(group)}
    return found


def _pack(values: list[Expr], panel: Loops, loops: Loops, width: int) -> Access:
    batch = {name: size for name, size in loops.items() if not isinstance(name, Reduced)}
    depth: Loops = {name: size for name, size in loops.items() if isinstance(name, Reduced)}
    order = {**batch, **panel, **depth}
    batches, columns, terms = (
        math.prod(size.estimate(0) for size in part.values()) for part in (batch, panel, depth)
    )
    panels, element = round_up(columns, width) // width, values[0].type

    def compute() -> Array:
        raw = np.dtype(f"u{ITEM_BYTES[element]}")
        array = np.zeros((batches, panels, terms, len(values), width), raw)
        for j, value in enumerate(values):
            whole = evaluate(value, order).view(raw)
            whole = np.broadcast_to(whole, [size.estimate(0) for size in order.values()])
            if len(panel) > 1:
                whole = whole.reshape(*whole.shape[: len(batch)], columns, terms)
            for at in range(panels):
                part = whole[(*[slice(None)] * len(batch), slice(at * width, (at + 1) * width))]
                lanes_last = np.moveaxis(part, len(batch), -1)
                target = array[:, at, :, j, : lanes_last.shape[-1]]
                target.reshape(lanes_last.shape, copy=False)[...] = lanes_last
        return array.reshape(-1)

    recipe = recipe_for(f"panels of {width} along {list(panel)}", values, order, compute)
    column = terms * len(values)
    buffer = constant_buffer(element, batches * panels * width * column, recipe)
    start = (position_in(batch) * panels * width + position_in(panel)) * column
    return Access(buffer, start + position_in(depth) * len(values) * width)
