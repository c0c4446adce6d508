"""Tensors given by a formula for each element. Each becomes one `linalg.generic`, or is folded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product as combinations
from typing import Any

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from ...dialect.attribute_names import SPECIALIZE
from .builder import builder, integer_list
from .checks import broadcast_shapes
from .dtypes import INT8, DType, type_name
from .scalars import Computed, Constant, Scalar
from .sizes import Extent, Size, counter, poly_of, refined
from .symbols import lone_name
from .tensors import (
    MAX_FOLDED,
    Element,
    Shape,
    Tensor,
    empty,
    from_scalars,
    full,
    static_count,
    static_shape,
)

Indices = tuple[Extent, ...]
_MAX_HEIGHT = 32
"""A formula that has grown deeper by folding becomes a tensor."""


def _counter(d: int, extent: Extent) -> Size:
    """Nests share it, but each has its own op for it."""

    def emit() -> SSAValue:
        return builder().value("linalg.index", [], "index", dim=str(d))

    return builder().remembered(("counter", d, poly_of(extent)), lambda: counter(emit, extent))


class _GenericBuilder:
    """An element whose indices are linear in the loops comes from an operand with that indexing
    map. Any other is extracted in the body.
    """

    def __init__(self, shape: Shape, reduced: Shape):
        self.shape, self.extents = shape, (*shape, *reduced)
        self.scope = builder().new_scope()
        self.scope.take_operand = self.take_operand
        self.counters = tuple(map(_counter, range(len(self.extents)), self.extents))
        self.loops = {lone_name(each.poly): d for d, each in enumerate(self.counters)}
        self.operands: dict[tuple[SSAValue, tuple[str, ...]], SSAValue] = {}

    def take_operand(self, element: Element) -> SSAValue | None:
        access = list(map(self._expression, element.indices, element.tensor.shape))
        if None in access:
            return None
        key: Any = (element.tensor.emit(exact=False), tuple(access))
        if key not in self.operands:
            type = builder().attribute(type_name(element.dtype))
            block, location = self.scope.block, builder().location
            self.operands[key] = block.insert_arg(type, len(self.operands), location)
        return self.operands[key]

    def _expression(self, index: Extent | Scalar, extent: Extent) -> str | None:
        if isinstance(index, Scalar):
            return None
        poly, terms = poly_of(index), []
        if (d := self.loops.get(lone_name(poly))) is not None:
            # Upstream takes the loop's size from such an operand.
            return f"d{d}" if extent == self.extents[d] else None
        for monomial, factor in poly.terms.items():
            if len(monomial) > 1 or (monomial and monomial[0] not in self.loops):
                return None
            terms.append(f"d{self.loops[monomial[0]]} * {factor}" if monomial else str(factor))
        return " + ".join(terms) or "0"

    def finish(
        self, results: Sequence[Scalar], starts: Sequence[Tensor], is_marked: bool = False
    ) -> list[Tensor]:
        """Call it outside the scope, whose last arguments must be those of `starts`."""
        build, rank = builder(), len(self.shape)
        loops = [f"d{d}" for d in range(len(self.extents))]
        with build.inside(self.scope):
            yielded = [result.emit() for result in results]
            sized = {expression for _, access in self.operands for expression in access}
            if unsized := [d for d in range(rank, len(loops)) if loops[d] not in sized]:
                window = Tensor(INT8, [self.extents[d] for d in unsized])
                self.take_operand(Element(window, [self.counters[d] for d in unsized]))
            build.op("linalg.yield", yielded)
        accesses = [access for _, access in self.operands] + [loops[:rank]] * len(starts)
        maps = [f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>" for each in accesses]
        kinds = ["parallel"] * rank + ["reduction"] * (len(loops) - rank)
        op = build.op(
            "linalg.generic",
            [*(value for value, _ in self.operands), *(start.emit() for start in starts)],
            [start.type for start in starts],
            [self.scope],
            indexing_maps=f"[{', '.join(maps)}]",
            iterator_types=f"[{', '.join(f'#linalg.iterator_type<{kind}>' for kind in kinds)}]",
            operandSegmentSizes=integer_list([len(self.operands), len(starts)], "i32"),
        )
        if is_marked:
            op.attributes[SPECIALIZE] = UnitAttr()
        pairs = zip(starts, op.results, strict=True)
        return [Tensor(start.dtype, start.shape, value) for start, value in pairs]


def _positions(shape: Shape) -> list[Indices]:
    return list(combinations(*map(range, static_shape(shape) or ())))


def _is_foldable(scalar: Scalar) -> bool:
    return not scalar.reads_data and scalar.height < _MAX_HEIGHT


def compute(shape: Shape, formula: Callable[..., Scalar]) -> Tensor:
    """`formula` takes the indices of an element. It must not check anything or make tensors."""
    build, shape = builder(), tuple(map(refined, shape))
    if 0 < static_count(shape) <= MAX_FOLDED:
        scalars = []
        for position in _positions(shape):
            scalars.append(formula(*position))
            if not _is_foldable(scalars[-1]):
                break
        else:
            return from_scalars(scalars, static_shape(shape) or (), scalars[0].dtype)
    nest = _GenericBuilder(shape, ())
    with build.inside(nest.scope):
        result = formula(*nest.counters)
    if 0 in shape:
        return empty(shape, result.dtype)
    if isinstance(result, Constant):
        return full(shape, result)
    if isinstance(result, Element) and (result.tensor.shape, result.indices) == (
        shape,
        nest.counters,
    ):
        return result.tensor
    build.argument(type_name(result.dtype), nest.scope)
    return nest.finish([result], [empty(shape, result.dtype)])[0]


def elementwise(formula: Callable[..., Scalar], *operands: Tensor) -> Tensor:
    """The operands broadcast as in numpy."""
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    return compute(shape, lambda *at: formula(*(each.spread(at, shape) for each in operands)))


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else elementwise(lambda value: value.cast(dtype), x)


def accumulate(
    starts: Sequence[Tensor],
    reduced: Shape,
    step: Callable[..., Sequence[Scalar]],
    may_be_named: bool = False,
) -> list[Tensor]:
    """Updates the elements of `starts` for each position of `reduced`.

    `step` takes the indices of an element, those of the position, and the values so far. With
    `may_be_named`, the op is marked for `abut-specialize`, and keeps its loops of one trip.
    """
    build, shape, reduced = builder(), starts[0].shape, tuple(map(refined, reduced))
    if 0 in shape or 0 in reduced:
        return list(starts)
    if static_count((*shape, *reduced)) <= MAX_FOLDED and (done := _fold(starts, reduced, step)):
        return done
    loops = [d for d, extent in enumerate(reduced) if may_be_named or extent != 1]
    nest = _GenericBuilder(shape, [reduced[d] for d in loops])
    looped = dict(zip(loops, nest.counters[len(shape) :], strict=True))
    position = tuple(looped.get(d, 0) for d in range(len(reduced)))
    with build.inside(nest.scope):
        sofar = [Computed(build.argument(type_name(each.dtype)), each.dtype) for each in starts]
        results = step(nest.counters[: len(shape)], position, *sofar)
    return nest.finish(results, starts, may_be_named)


def _fold(
    starts: Sequence[Tensor], reduced: Shape, step: Callable[..., Sequence[Scalar]]
) -> list[Tensor] | None:
    shape: Any = starts[0].shape
    rows = []
    for at in _positions(shape):
        values = [start[at] for start in starts]
        for position in _positions(reduced):
            values = step(at, position, *values)
            if not all(map(_is_foldable, values)):
                return None
        rows.append(values)
    return [from_scalars(column, shape, column[0].dtype) for column in zip(*rows, strict=True)]


def summed(
    start: Tensor,
    reduced: Shape,
    term: Callable[[Indices, Indices], Scalar],
    may_be_named: bool = False,
) -> Tensor:
    def step(at: Indices, position: Indices, total: Scalar) -> list[Scalar]:
        return [total + term(at, position)]

    return accumulate([start], reduced, step, may_be_named)[0]
