"""Narrows each block of a masked chain to the columns that one of its rows can see.

The call searches the mask itself, so a causal, a windowed and a given mask are all alike.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

from ....core.polynomial import ONE, ZERO, Poly
from ..ir import expressions as e
from ..ir.buffers import Access, Buffer, Role
from ..ir.expressions import Expr, Load, Reduce, apply
from ..ir.nests import Nest, simplify_reduction, storing
from ..ir.variables import Loops, NonNegative, position_in, reduced
from .chains import Chain
from .factors import widest_stride
from .masks import GREATEST_SQUARES, Mask, column_of, sums_columns
from .steps import Cut, Define
from .tiling import lengths, starts

_START, _LENGTH = NonNegative("visible_start"), NonNegative("visible_length")
_ALIGNMENT = 64
"""Columns are left out in whole panels."""
_NO_COLUMN = {"minsi": 2**31 - 1, "maxsi": -1}


@dataclass(frozen=True)
class VisibleColumns:
    gate: Poly
    """The search runs only if this is positive, as it is if the queries span several blocks."""
    once: list[Nest]
    each_block: Nest
    defines: tuple[Define, ...]
    """What names the columns of a block, after `each_block`."""
    chain: Chain
    longest: Loops
    """The most that the new length in the chain can be."""


def visible_columns(chain: Chain, mask: Mask, cuts: dict[str, Cut]) -> VisibleColumns:
    count, query = chain.pitches[chain.scores], list(cuts.values())[-1]
    rows = {name: size for name, size in chain.rows.items() if name in mask.is_hidden.names}
    ends = {op: _temporary("i32", rows) for op in _NO_COLUMN}
    of_rows = [storing(_end(op, mask, count), place, rows) for op, place in ends.items()]
    is_safe, span = _temporary("i1", {}), _temporary("i64", {reduced(0): Poly.of(2)})
    places = [span.substitute({reduced(0): at}) for at in (ZERO, ONE)]
    own = {name: cuts[name] for name in rows}
    first, last = (_of_block(op, place, own) for op, place in ends.items())
    found, whole = _widened(first, last, count), (e.index(0), e.index(count))
    safe = [e.select(e.load(is_safe), *pair) for pair in zip(found, whole, strict=True)]
    gate = query.extent - query.longest
    has_searched = e.compare(e.index(gate), "sgt", 0)
    defines = (
        Define(name, e.select(has_searched, e.load(place), default))
        for name, place, default in zip((_START, _LENGTH), places, whole, strict=True)
    )
    once = [
        of_rows[0].with_stores({**of_rows[0].stores, **of_rows[1].stores}),
        Nest((), {is_safe: _are_moderate(mask.factors)}),
    ]
    origins = chain.nests[0].origins
    return VisibleColumns(
        gate,
        [replace(nest, origins=origins) for nest in once],
        Nest((), dict(zip(places, safe, strict=True)), origins=origins),
        tuple(defines),
        _narrowed(chain, mask),
        {_LENGTH: count},
    )


def _temporary(element: str, loops: Loops) -> Access:
    return Access(Buffer(Role.TEMPORARY, element, Poly.product(loops.values())), position_in(loops))


def _reduced(op: str, initial: float, term: Expr, loops: Loops) -> Expr:
    """Combines the term over these loops, which may be of any kind."""
    (term,) = e.substitute([term], {name: Poly.of(reduced(d)) for d, name in enumerate(loops)})
    args = e.number(initial, term.type), apply(op, e.Accumulator(term.type, (), 0), term)
    reduction = Reduce(term.type, args, tuple(loops.values()), (0,))
    return simplify_reduction(reduction) or reduction


def _end(op: str, mask: Mask, count: Poly) -> Expr:
    """The first or the last column that a row sees."""
    column = e.convert("trunci", e.index(Poly.of(mask.column)), "i32")
    term = e.select(mask.is_hidden, _NO_COLUMN[op], column)
    return _reduced(op, _NO_COLUMN[op], term, {mask.column: count})


def _of_block(op: str, ends: Access, cuts: dict[str, Cut]) -> Expr:
    moved = ends.substitute({name: Poly.of(name) + at for name, at in starts(cuts).items()})
    return e.convert("extsi", _reduced(op, _NO_COLUMN[op], e.load(moved), lengths(cuts)), "i64")


def _widened(first: Expr, last: Expr, count: Poly) -> tuple[Expr, Expr]:
    """A start and a length that keep a hidden column on each side that has one."""
    before = apply("subi", apply("minsi", first, e.index(count)), 1)
    start = apply("andi", apply("maxsi", before, 0), -_ALIGNMENT)
    end = apply("andi", apply("addi", apply("maxsi", last, start), 1 + _ALIGNMENT), -_ALIGNMENT)
    return start, apply("subi", apply("minsi", end, e.index(count)), start)


def _are_moderate(factors: list[tuple[Expr, Loops]]) -> Expr:
    def is_moderate(factor: Expr, loops: Loops) -> Expr:
        names = sorted(factor.names & loops.keys(), key=lambda n: (-widest_stride(factor, n), n))
        squares = _reduced("addf", 0, apply("mulf", factor, factor), {n: loops[n] for n in names})
        return e.compare(squares, "olt", GREATEST_SQUARES)

    return reduce(lambda a, b: apply("andi", a, b), (is_moderate(*each) for each in factors))


def _narrowed(chain: Chain, mask: Mask) -> Chain:
    """The temporaries keep only the visible columns, from the start of each row."""
    start, length = Poly.of(_START), Poly.of(_LENGTH)

    def shifted(roots: list[Expr], column: str) -> list[Expr]:
        def change(expr: Expr) -> Expr | None:
            if expr.args or (isinstance(expr, Load) and expr.access.buffer in mask.wide):
                return None
            return e.substitute([expr], {column: Poly.of(column) + start})[0]

        return e.rewrite(roots, change)

    def narrowed_sum(expr: Expr) -> Expr | None:
        if not isinstance(expr, Reduce) or not sums_columns(expr, mask.wide):
            return None
        args = (*expr.initials, *shifted(list(expr.updates), reduced(0)))
        return Reduce(expr.type, args, (length,), expr.numbers)

    def narrowed(nest: Nest) -> Nest:
        if column_of(nest, chain, mask.wide) != nest.innermost:
            return nest.rewrite(narrowed_sum)
        roots = shifted(nest.roots, nest.innermost)
        return nest.with_roots(roots, (*nest.sizes[:-1], length), nest.stores)

    pitches = {**chain.pitches, **dict.fromkeys(mask.wide, length)}
    return replace(chain, nests=list(map(narrowed, chain.nests)), pitches=pitches)
