"""A perfect nest of parallel loops, and ways to reshape its iteration space."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ....core.polynomial import ONE, ZERO, Poly
from ....core.signature import Origin
from . import expressions
from .buffers import Access
from .expressions import Expr, Gather, Load, Reduce, walk
from .footprints import Footprint, Region
from .variables import Loops, magnitude, parallel, reduced


@dataclass(frozen=True, eq=False)
class Nest:
    """Loop `d` has the variable `parallel(d)`. An iteration loads all before it stores."""

    sizes: tuple[Poly, ...]
    stores: Mapping[Access, Expr]
    assertions: tuple[Expr, ...] = ()
    """Checks that run even if nothing uses their value."""
    origins: tuple[Origin, ...] = ()

    @cached_property
    def loops(self) -> Loops:
        return {parallel(d): size for d, size in enumerate(self.sizes)}

    @property
    def innermost(self) -> str:
        return parallel(max(len(self.sizes) - 1, 0))

    @cached_property
    def count(self) -> Poly:
        return Poly.product(self.sizes)

    @property
    def roots(self) -> list[Expr]:
        return [*self.assertions, *self.stores.values()]

    @cached_property
    def nodes(self) -> list[Expr]:
        return list(walk(self.roots))

    @cached_property
    def loads(self) -> list[Load]:
        return [expr for expr in self.nodes if isinstance(expr, Load)]

    @cached_property
    def reductions(self) -> list[Reduce]:
        return [expr for expr in self.nodes if isinstance(expr, Reduce)]

    @cached_property
    def reads(self) -> list[Footprint]:
        found = {}
        scopes = [(self.roots, self.loops)]
        scopes += [(each.updates, {**self.loops, **each.loops}) for each in self.reductions]
        for roots, loops in scopes:
            nodes = walk(roots, into_loops=False) if self.reductions else self.nodes
            for expr in nodes:
                if isinstance(expr, Load):
                    found[expr, tuple(loops.values())] = Footprint(expr.access, loops)
                elif isinstance(expr, Gather):
                    found[expr.buffer] = Footprint.whole(expr.buffer)
        return list(found.values())

    @cached_property
    def writes(self) -> list[Footprint]:
        return [Footprint(access, self.loops) for access in self.stores]

    @cached_property
    def read(self) -> Region:
        return Region(self.reads)

    @cached_property
    def written(self) -> Region:
        return Region(self.writes)

    @cached_property
    def polynomials(self) -> list[Poly]:
        return [*(access.address for access in self.stores), *expressions.polynomials(self.nodes)]

    def with_roots(
        self, roots: Sequence[Expr], sizes: Iterable[Poly], targets: Iterable[Access]
    ) -> Nest:
        count = len(self.assertions)
        stores = dict(zip(targets, roots[count:], strict=True))
        return Nest(tuple(sizes), stores, tuple(roots[:count]), self.origins)

    def with_stores(self, stores: Mapping[Access, Expr]) -> Nest:
        return Nest(self.sizes, stores, self.assertions, self.origins)

    def rewrite(self, change: Callable[[Expr], Expr | None]) -> Nest:
        roots = expressions.rewrite(self.roots, change)
        return self if roots == self.roots else self.with_roots(roots, self.sizes, self.stores)

    def reindex(self, sizes: Iterable[Poly], values: Mapping[str, Poly]) -> Nest:
        """The same work over new loops. `values` gives the old variables in the new ones."""
        targets = [access.substitute(values) for access in self.stores]
        return self.with_roots(expressions.substitute(self.roots, values), sizes, targets)

    def permute(self, order: Sequence[int]) -> Nest:
        """Keeps the loops in `order`; the others run only their first iteration."""
        if list(order) == list(range(len(self.sizes))):
            return self
        values = dict.fromkeys(self.loops, ZERO)
        values |= {parallel(d): Poly.of(parallel(new)) for new, d in enumerate(order)}
        return self.reindex([self.sizes[d] for d in order], values)

    def restrict(self, ranges: Mapping[str, tuple[Poly, Poly]]) -> Nest:
        """Only the iterations in a start and a length of some loops, without loops of one."""
        sizes: list[Poly] = []
        values = {}
        for name, whole in self.loops.items():
            values[name], length = ranges.get(name, (ZERO, whole))
            if length != 1:
                values[name] += Poly.of(parallel(len(sizes)))
                sizes.append(length)
        return self.reindex(sizes, values)

    def split(self, name: str, inner: Poly) -> Nest:
        """One loop as two. The inner one has this size, which must divide the whole."""
        d = list(self.loops).index(name)
        outer = self.sizes[d].divide(inner)[0]
        return _refine(self, [*self.sizes[:d], outer, inner, *self.sizes[d + 1 :]])

    def normalize(self) -> Nest:
        """Drops the loops of one iteration, and orders the rest as the first store is laid out."""
        address = next(iter(self.stores)).address if self.stores else ZERO
        kept = [d for d, size in enumerate(self.sizes) if size != 1]
        return self.permute(
            sorted(kept, key=lambda d: -magnitude(address.coefficient(parallel(d))))
        )

    def coalesce(self, first: int = 0) -> Nest:
        """Merges the neighbouring loops, from `first` on, that every access walks as one."""
        among = range(first, len(self.sizes))
        sizes, values = merge_loops(parallel, self.sizes, self.polynomials, among)
        return self if len(sizes) == len(self.sizes) else self.reindex(sizes, values)


def merge_loops(
    variable: Callable[[int], str], sizes: Sequence[Poly], polynomials: Sequence[Poly], among: range
) -> tuple[list[Poly], dict[str, Poly]]:
    """New sizes, and the old variables in the new ones. A merged loop keeps its inner variable."""
    merged: list[Poly] = []
    values: dict[str, Poly] = {}
    for d, size in enumerate(sizes):
        outer, inner = variable(d - 1), variable(d)
        if d in among[1:] and all(
            p.coefficient(outer) == p.coefficient(inner) * size for p in polynomials
        ):
            values[outer], size = ZERO, merged.pop() * size
        values[inner] = Poly.of(variable(len(merged)))
        merged.append(size)
    return merged, values


def reorder_reduction(expr: Reduce, order: Sequence[str]) -> Reduce:
    """Keeps the loops in `order`, merged where they can be. The others run only once."""
    values = dict.fromkeys(expr.loops, ZERO)
    values |= {name: Poly.of(reduced(new)) for new, name in enumerate(order)}
    polynomials = [p.substitute(values) for p in expressions.polynomials(walk(expr.updates))]
    kept = [expr.loops[name] for name in order]
    sizes, merged = merge_loops(reduced, kept, polynomials, range(len(kept)))
    if tuple(sizes) == expr.sizes and list(order) == list(expr.loops):
        return expr
    values = {name: value.substitute(merged) for name, value in values.items()}
    args = (*expr.initials, *expressions.substitute(expr.updates, values))
    return Reduce(expr.type, args, tuple(sizes), expr.numbers)


def simplify_reduction(expr: Expr) -> Expr | None:
    """Drops and merges the loops of a `Reduce` where that keeps their order."""
    if not isinstance(expr, Reduce):
        return None
    return reorder_reduction(expr, [name for name, size in expr.loops.items() if size != 1])


def common_space(first: Nest, second: Nest) -> tuple[Nest, Nest] | None:
    """Both nests over the same loops, each still in its own order of iterations."""
    if first.sizes == second.sizes:
        return first, second
    if first.count != second.count:
        return None
    if not (sizes := _common_refinement(list(first.sizes), list(second.sizes))):
        first, second = first.coalesce(), second.coalesce()
        sizes = _common_refinement(list(first.sizes), list(second.sizes))
    return (_refine(first, sizes), _refine(second, sizes)) if sizes else None


def with_common_outer_loops(nests: Sequence[tuple[Nest, int]]) -> tuple[list[Nest], Loops] | None:
    """The nests, of which so many outer loops each are split to be the same, and those loops."""
    sizes: list[Poly] | None = list(nests[0][0].sizes[: nests[0][1]])
    for nest, count in nests:
        sizes = sizes and _common_refinement(list(sizes), list(nest.sizes[:count]))
    if not sizes:
        return None
    refined = [_refine(nest, [*sizes, *nest.sizes[count:]]) for nest, count in nests]
    return refined, {parallel(d): size for d, size in enumerate(sizes)}


def _common_refinement(a: list[Poly], b: list[Poly]) -> list[Poly] | None:
    sizes: list[Poly] = []
    while a and b:
        x, y = a.pop(), b.pop()
        if x == y:
            sizes.append(x)
        elif rest := x.exact_quotient(y):
            sizes.append(y)
            a.append(rest)
        elif rest := y.exact_quotient(x):
            sizes.append(x)
            b.append(rest)
        else:
            return None
    return None if a or b else sizes[::-1]


def _refine(nest: Nest, sizes: list[Poly]) -> Nest:
    if tuple(sizes) == nest.sizes:
        return nest
    values, new = {}, len(sizes)
    for name, size in reversed(list(nest.loops.items())):
        values[name], covered = ZERO, ONE
        while covered != size:
            new -= 1
            values[name] += Poly.of(parallel(new)) * covered
            covered *= sizes[new]
    return nest.reindex(sizes, values)


def storing(value: Expr, target: Access, loops: Loops, start: Loops | None = None) -> Nest:
    """Stores `value` over `loops`, which may be of any kind. It is read from `start` on."""
    values = {name: Poly.of(parallel(d)) for d, name in enumerate(loops)}
    moved = values | {name: values.get(name, ZERO) + at for name, at in (start or {}).items()}
    (source,) = expressions.substitute([value], moved)
    return Nest(tuple(loops.values()), {target.substitute(values): source})
