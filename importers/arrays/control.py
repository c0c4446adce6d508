"""Loops and branches over tensors and scalars."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.ir import SSAValue

from .builder import BlockScope, builder
from .checks import MisfitError, assume, require
from .dtypes import BOOL, type_name
from .scalars import Computed, Scalar
from .sizes import (
    Condition,
    Extent,
    as_scalar,
    counter,
    emit_extent,
    maximum,
    poly_of,
    proved,
    refuted,
    unknown,
)
from .tensors import Shape, Tensor, measured, tensor_type

ENDLESS = 2**63 - 1

Item = Tensor | Scalar
Outline = Sequence[Extent | None]
"""A shape, with None for each extent that may differ from one trip or branch to another."""


def _type_of(item: Item, outline: Outline) -> str:
    return tensor_type(item.dtype, outline) if isinstance(item, Tensor) else type_name(item.dtype)


def _outline_of(item: Item) -> Outline:
    return item.shape if isinstance(item, Tensor) else ()


def _emit_as(item: Item, outline: Outline) -> SSAValue:
    build, value, type = builder(), item.emit(), _type_of(item, outline)
    if value.type == build.attribute(type):
        return value
    return build.value("tensor.cast", [value], type)


def _like(item: Item, outline: Outline, value: SSAValue) -> Any:
    if isinstance(item, Tensor):
        return measured(value, item.dtype, outline)
    return Computed(value, item.dtype)


def common_outline(ours: Outline, theirs: Outline) -> Outline:
    return tuple(a if a == b else None for a, b in zip(ours, theirs, strict=True))


class Loop:
    """Makes up to `count` trips. Within `body()`, `carry` adds values and `go_on` ends a trip."""

    def __init__(self, count: Extent):
        build = builder()
        self.count, self._outer, self._scope = count, build.scope, build.new_scope()
        self._older_symbols = f"s{len(build.symbols):07}"
        argument = build.argument("index", self._scope)
        self.index = counter(lambda: argument, count)
        self._carried: list[tuple[Item, Outline, SSAValue]] = []
        self._updates: list[SSAValue] = []
        self._again: SSAValue | None = None

    @contextmanager
    def body(self) -> Iterator[BlockScope]:
        with builder().inside(self._scope) as scope:
            yield scope

    @contextmanager
    def before(self) -> Iterator[None]:
        with builder().inside(self._outer):
            yield

    def carry(self, start: Any, outline: Outline | None = None) -> Any:
        with self.before():
            outline = _outline_of(start) if outline is None else outline
            self._carried.append((start, outline, _emit_as(start, outline)))
        return _like(start, outline, builder().argument(_type_of(start, outline), self._scope))

    def predates(self, extent: Extent) -> bool:
        """Whether all its symbols were there before the loop."""
        return all(name < self._older_symbols for name in poly_of(extent).names)

    def invariant(self, extent: Extent) -> Extent | None:
        """An extent of the body as one that holds outside, if all trips have the same."""
        if self.predates(extent):
            outer = extent
        elif builder().depth_of(value := emit_extent(extent)) < self._scope.depth:
            outer = unknown(lambda: value, low=-(2**47))
        else:
            return None
        with self.before():
            return maximum(outer, 0)  # It may be anything if there are no trips.

    def go_on(self, updates: Sequence[Item], again: Condition = True) -> None:
        pairs = zip(updates, self._carried, strict=True)
        self._updates = [_emit_as(update, outline) for update, (_, outline, _) in pairs]
        self._again = None if proved(again) else as_scalar(again, BOOL).emit()

    def finish(self, enters: Condition = True) -> list[Any]:
        types = [_type_of(item, outline) for item, outline, _ in self._carried]
        starts = [value for _, _, value in self._carried]
        if self._again is None and proved(enters):
            builder().op("scf.yield", self._updates, scope=self._scope)
            bounds = [emit_extent(bound) for bound in (0, self.count, 1)]
            results = builder().op("scf.for", bounds + starts, types, [self._scope]).results
        else:
            results = self._finish_while(starts, types, as_scalar(enters, BOOL))
        pairs = zip(self._carried, results, strict=True)
        return [_like(item, outline, value) for (item, outline, _), value in pairs]

    def _finish_while(self, starts: list[SSAValue], types: list[str], enters: Scalar) -> Any:
        """The flag comes last, since a tensor stays in place only if it keeps its position."""
        build = builder()
        with self.body():
            again = self._again or as_scalar(True, BOOL).emit()
            build.op("scf.yield", [emit_extent(self.index + 1), *self._updates, again])
        with build.inside(build.new_scope()) as test:
            index, *values, flag = [build.argument(type) for type in ("index", *types, "i1")]
            holds = Computed(flag, BOOL) & (unknown(lambda: index) < self.count)
            build.op("scf.condition", [holds.emit(), index, *values])
        operands = [emit_extent(0), *starts, enters.emit()]
        return build.op("scf.while", operands, ["index", *types], [test, self._scope]).results[1:]


def repeat(count: Extent, state: Sequence[Any], step: Callable[..., Sequence[Any]]) -> list[Any]:
    """`step` takes the number of the trip and the state, whose shapes it must keep."""
    if count == 0:
        return list(state)
    if count == 1:
        return list(step(0, *state))
    loop = Loop(count)
    with loop.body() as scope:
        scope.loads_at_once = True
        loop.go_on(step(loop.index, *map(loop.carry, state)))
    return loop.finish()


def visit(shape: Shape, state: Sequence[Any], step: Callable[..., Sequence[Any]]) -> list[Any]:
    """As `repeat`, for each position of `shape` in row-major order."""

    def descend(position: tuple[Extent, ...], values: Sequence[Any]) -> Sequence[Any]:
        if len(position) == len(shape):
            return step(position, *values)
        extent = shape[len(position)]
        return repeat(extent, values, lambda i, *inner: descend((*position, i), inner))

    return list(descend((), state))


def repeat_while(
    enters: Condition, state: Sequence[Any], step: Callable[..., Sequence[Any]]
) -> list[Any]:
    """`step` takes the state, and returns whether to go on, followed by the next state."""
    loop = Loop(ENDLESS)
    with loop.body() as scope:
        scope.loads_at_once = True
        again, *updates = step(*map(loop.carry, state))
        loop.go_on(updates, again)
    return loop.finish(enters)


class Branch:
    """Both sides are built first, and `finish` joins their results."""

    def __init__(self, condition: Scalar):
        self._test, self._condition = condition, condition.emit()
        self.only_side = True
        self._scopes = {True: builder().new_scope(), False: builder().new_scope(False)}

    @contextmanager
    def side(self, taken: bool) -> Iterator[None]:
        with builder().inside(self._scopes[taken]):
            yield

    def build(self, sides: Mapping[bool, Callable[[], Any]]) -> tuple[Any, Any] | None:
        """None if one side could never run. The caller then builds `only_side` on its own."""
        results = []
        for taken in (True, False):
            try:
                with self.side(taken):
                    assume(self._test if taken else ~self._test)
                    results.append(sides[taken]())
            except MisfitError as error:
                self.rule_out(taken, error.diagnostics[0].message.replace("{}", "{ }"))
                return None
        return results[0], results[1]

    def rule_out(self, taken: bool, reason: str) -> None:
        self.only_side = not taken
        require(~self._test if taken else self._test, f"took a branch that cannot run: {reason}")

    def finish(self, chosen: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        pairs = zip(chosen, others, strict=True)
        outlines = [common_outline(_outline_of(a), _outline_of(b)) for a, b in pairs]
        for taken, items in ((True, chosen), (False, others)):
            with self.side(taken):
                builder().op("scf.yield", list(map(_emit_as, items, outlines)))
        types = list(map(_type_of, chosen, outlines))
        op = builder().op("scf.if", [self._condition], types, list(self._scopes.values()))
        return list(map(_like, chosen, outlines, op.results))


def either(
    condition: Condition, then: Callable[[], Sequence[Any]], otherwise: Callable[[], Sequence[Any]]
) -> list[Any]:
    if proved(condition) or refuted(condition):
        return list(then() if proved(condition) else otherwise())
    branch, sides = Branch(as_scalar(condition, BOOL)), {True: then, False: otherwise}
    if (results := branch.build(sides)) is None:
        return list(sides[branch.only_side]())
    return branch.finish(*results)
