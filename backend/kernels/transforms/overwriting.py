"""Lets a layer with a residual sum write over the tensor that it adds, if that is its last use."""

from __future__ import annotations

from ..ir.buffers import Access, Buffer
from ..ir.expressions import Expr, Gather, Load, load
from ..ir.nests import Nest
from ..ir.variables import magnitude
from .scope import Scope

_FEWEST_ELEMENTS = 2**14
"""A smaller buffer is not worth the time that it takes to rename."""


def overwrite_residuals(nests: list[Nest], scope: Scope) -> list[Nest]:
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for at, nest in enumerate(nests):
        for buffer in nest.read.buffers | nest.written.buffers:
            first[buffer], last[buffer] = first.get(buffer, at), at

    def is_own(buffer: Buffer) -> bool:
        return scope.is_local(buffer) and buffer not in scope.written_elsewhere

    homes: dict[Buffer, Buffer] = {}
    for at, nest in enumerate(nests):
        if len(nest.stores) != 1 or not _is_layer(nest):
            continue
        ((new, address),) = nest.stores
        if first[new] != at or new in nest.read.buffers or new.checked or not is_own(new):
            continue
        for old in (each.buffer for each in nest.reads):
            is_alike = (old.element, old.count) == (new.element, new.count)
            is_aligned = all(x.access.address == address for x in nest.reads if x.buffer is old)
            if last[old] == at and is_alike and is_aligned and is_own(old):
                homes[new] = homes.get(old, old)
                break
    return [_renamed(nest, homes) for nest in nests]


def _is_layer(nest: Nest) -> bool:
    """Whether it is large, and sums over weights."""
    is_large = magnitude(nest.count) >= _FEWEST_ELEMENTS
    return is_large and bool(nest.reductions) and any(each.recipe for each in nest.read.buffers)


def _renamed(nest: Nest, homes: dict[Buffer, Buffer]) -> Nest:
    if homes.keys().isdisjoint(nest.read.buffers | nest.written.buffers):
        return nest

    def moved(access: Access) -> Access:
        return Access(homes.get(access.buffer, access.buffer), access.address)

    def change(expr: Expr) -> Expr | None:
        if isinstance(expr, Gather) and expr.buffer in homes:
            return Gather(expr.type, expr.args, homes[expr.buffer])
        return load(moved(expr.access), expr.type) if isinstance(expr, Load) else None

    changed = nest.rewrite(change)
    return changed.with_stores({moved(access): value for access, value in changed.stores.items()})
