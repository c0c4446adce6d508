"""Turns what is computed from constants alone, such as batch-norm scales, into constants."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from ....core.dtypes import numpy_dtype
from ....core.polynomial import Poly
from ..ir.buffers import ITEM_BYTES, Buffer, Recipe, Role
from ..ir.evaluation import (
    LIBRARY_FUNCTIONS,
    Array,
    FailedCheckError,
    can_evaluate_from,
    evaluate,
    recipe_for,
    view,
)
from ..ir.expressions import Checked, Gather, Reduce, is_op, loads
from ..ir.nests import Nest
from ..ir.products import is_sum_of_products
from ..ir.quantized import quantized
from ..ir.variables import stays_within
from .scope import Scope

SMALL = 4096
"""Elements that are not worth keeping narrow, or computing again."""
_MOST_GROWTH = 8
_LARGEST_TABLE = 2**25
"""The most elements that a constant may grow to, or that numpy may hold on the way to one."""
_MOST_PRODUCTS = 2**32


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
    # However few they are, quantized weights may meet quantized activations.
    is_scaled = (found := quantized(nest.roots[-1])) is not None and found.scale is not None
    return is_narrow and (is_scaled or nest.count.estimate(0) > SMALL)


def _fold(nests: list[Nest], scope: Scope, is_wanted: Callable[[Nest], bool]) -> list[Nest]:
    writers: dict[Buffer, list[Nest]] = defaultdict(list)
    for nest in nests:
        for buffer in nest.written.buffers:
            writers[buffer].append(nest)
    products = [nest for nest in nests if any(map(is_sum_of_products, nest.reductions))]
    factors = {x.access.buffer for nest in products for x in loads(nest.reductions[0].updates)}
    known, read, folded = _Known(), set[Buffer](), set[Nest]()
    for nest in nests:
        read |= nest.read.buffers - nest.written.buffers
        for buffer in nest.written.buffers - read:
            makers = writers[buffer]
            is_complete = makers[-1] is nest and buffer not in scope.written_elsewhere
            if not is_complete or not known.can_compute(buffer, makers):
                continue
            if not all(map(is_wanted, makers)) or not (recipe := known.add(buffer, makers)):
                continue
            if _is_worth_keeping(buffer, makers, buffer in factors):
                buffer.role, buffer.recipe = Role.CONSTANT, recipe
                folded.update(makers)
    return [nest for nest in nests if nest not in folded]


def _is_worth_keeping(buffer: Buffer, makers: list[Nest], is_factor: bool) -> bool:
    """A fill, a broadcast or light arithmetic on one is cheaper to redo, except for a product."""
    count, nodes = buffer.count.estimate(0), [expr for nest in makers for expr in nest.nodes]
    is_costly = any(isinstance(x, Reduce | Gather) or is_op(x, *LIBRARY_FUNCTIONS) for x in nodes)
    if is_costly or (is_factor and any(expr.args for expr in nodes)):
        return True
    reads = [read for nest in makers for read in nest.reads]
    inputs = sum(read.count.estimate(0) for read in reads if read.buffer.recipe)
    is_broadcast = count > _MOST_GROWTH * inputs or any(map(_broadcasts, makers))
    return inputs > 0 and (count <= SMALL or not is_broadcast)


def _broadcasts(nest: Nest) -> bool:
    used = frozenset().union(*(root.names for root in nest.roots))
    return bool(nest.reads) and not used.issuperset(nest.loops)


def _is_affordable(nest: Nest) -> bool:
    """Whether numpy needs little more memory than the nest reads, and seconds at most."""
    most = max([_LARGEST_TABLE, *(2 * read.buffer.count.estimate(0) for read in nest.reads)])
    for reduction in nest.reductions:
        terms = (nest.count * Poly.product(reduction.sizes)).estimate(0)
        if terms > (_MOST_PRODUCTS if is_sum_of_products(reduction) else most):
            return False
    return all(each.count.estimate(0) <= most for each in (nest, *nest.reads))


class _Known:
    """The buffers of a run that depend only on constants, whether or not they are kept."""

    def __init__(self) -> None:
        self.makers: dict[Buffer, list[Nest]] = {}
        self.keys: dict[Buffer, str] = {}

    def can_compute(self, buffer: Buffer, makers: list[Nest]) -> bool:
        def is_computable(nest: Nest) -> bool:
            def is_given(source: Buffer) -> bool:
                is_update = source is buffer and nest is not makers[0]
                return is_update or bool(source.recipe) or source in self.makers

            return (
                len(nest.written.buffers) == 1
                and all(map(is_given, nest.read.buffers))
                and can_evaluate_from(nest.roots, nest.loops, is_given)
                and all(stays_within(a.address, nest.loops, buffer.count) for a in nest.stores)
                and _is_affordable(nest)
            )

        return bool(buffer.count.constant) and buffer.is_private and all(map(is_computable, makers))

    def add(self, buffer: Buffer, makers: list[Nest]) -> Recipe | None:
        """The recipe of the buffer, or None if one of the checks that it holds fails."""
        sources = [self.keys.get(read.buffer, "") for nest in makers for read in nest.reads]
        description = f"{buffer.count} x {buffer.element} from {sources}"
        recipe = recipe_for(description, makers, {}, partial(self._compute, buffer))
        self.makers[buffer], self.keys[buffer] = makers, recipe.key
        if any(isinstance(expr, Checked) for nest in makers for expr in nest.nodes):
            try:
                recipe.compute()
            except FailedCheckError:
                del self.makers[buffer]
                return None
        return recipe

    def _compute(self, wanted: Buffer) -> Array:
        """Runs the makers of `wanted` and of all that it comes from, each once."""
        last_readers = {wanted: wanted}
        for buffer, makers in reversed(self.makers.items()):
            for nest in makers if buffer in last_readers else ():
                for source in nest.read.buffers:
                    last_readers.setdefault(source, buffer)
        arrays: dict[Buffer, Array] = {}

        def contents(buffer: Buffer) -> Array:
            if buffer not in arrays and buffer.recipe:
                arrays[buffer] = buffer.recipe.compute()
            return arrays[buffer]

        for buffer in filter(last_readers.__contains__, self.makers):
            array = arrays[buffer] = np.zeros(buffer.count.estimate(0), numpy_dtype(buffer.element))
            for nest in self.makers[buffer]:
                for assertion in nest.assertions:
                    evaluate(assertion, nest.loops, contents)
                for access, value in nest.stores.items():
                    target = view(array, access, nest.loops)
                    target[...] = evaluate(value, nest.loops, contents).view(target.dtype)
            for source in [x for x in arrays if last_readers[x] is buffer and x is not wanted]:
                del arrays[source]
        return arrays[wanted]
