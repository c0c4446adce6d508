"""Turns what is computed from constants alone, such as batch-norm scales, into constants."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from ....core.dtypes import numpy_dtype
from ..ir.buffers import ITEM_BYTES, Buffer, Role
from ..ir.evaluation import Array, can_evaluate, evaluate, recipe_for, view
from ..ir.nests import Nest
from ..ir.variables import stays_within
from .scope import Scope

_SMALL = 4096
"""Elements that are not worth keeping narrow, or computing again."""
_MOST_GROWTH = 8


def fold_constants(nests: list[Nest], scope: Scope) -> list[Nest]:
    """Leaves narrow weights narrow, since a product can widen them as it reads them."""
    return _fold(nests, scope, lambda nest: not _widens(nest))


def fold_weights(nests: list[Nest], scope: Scope) -> list[Nest]:
    """Widens the narrow weights that no product has taken in."""
    return _fold(nests, scope, lambda _: True)


def _widens(nest: Nest) -> bool:
    largest = max(nest.reads, key=lambda read: read.count.estimate(0), default=None)
    stored = ITEM_BYTES[nest.writes[0].buffer.element]
    is_narrow = largest is not None and ITEM_BYTES[largest.buffer.element] < stored
    return is_narrow and nest.count.estimate(0) > _SMALL


def _fold(nests: list[Nest], scope: Scope, is_wanted: Callable[[Nest], bool]) -> list[Nest]:
    writers: dict[Buffer, list[Nest]] = defaultdict(list)
    for nest in nests:
        for buffer in nest.written.buffers:
            writers[buffer].append(nest)
    read: set[Buffer] = set()
    folded: set[Nest] = set()
    for nest in nests:
        read |= nest.read.buffers
        for buffer in nest.written.buffers - read:
            makers = writers[buffer]
            is_complete = makers[-1] is nest and buffer not in scope.written_elsewhere
            if is_complete and _can_fold(buffer, makers) and all(map(is_wanted, makers)):
                compute = partial(_run, buffer.element, buffer.count.estimate(0), makers)
                recipe = recipe_for(f"{buffer.count} x {buffer.element}", makers, {}, compute)
                buffer.role, buffer.recipe = Role.CONSTANT, recipe
                folded.update(makers)
    return [nest for nest in nests if nest not in folded]


def _can_fold(buffer: Buffer, makers: list[Nest]) -> bool:
    count = buffer.count.constant
    if not count or not buffer.is_private or not all(map(_is_computable, makers)):
        return False
    # A fill or a broadcast is cheaper to redo than to keep.
    inputs = sum(read.count.estimate(0) for nest in makers for read in nest.reads)
    is_broadcast = count > _MOST_GROWTH * inputs or any(map(_broadcasts, makers))
    return inputs > 0 and (count <= _SMALL or not is_broadcast)


def _broadcasts(nest: Nest) -> bool:
    used = frozenset().union(*(root.names for root in nest.roots))
    return bool(nest.reads) and not used.issuperset(nest.loops)


def _is_computable(nest: Nest) -> bool:
    return (
        len(nest.written.buffers) == 1
        and all(buffer.recipe for buffer in nest.read.buffers)
        and can_evaluate(nest.roots, nest.loops)
        and all(stays_within(a.address, nest.loops, a.buffer.count) for a in nest.stores)
    )


def _run(element: str, count: int, nests: list[Nest]) -> Array:
    array = np.zeros(count, numpy_dtype(element))
    for nest in nests:
        for access, value in nest.stores.items():
            target = view(array, access, nest.loops)
            target[...] = evaluate(value, nest.loops).view(target.dtype)
    return array
