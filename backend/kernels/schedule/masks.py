"""Proves that a chain gives the same results without the columns whose scores are -inf.

Hidden columns all get the same values further down a softmax. A maximum needs only one of them, and
so does a sum, since each adds 0 or NaN. So all hidden columns of a row but one can be left out.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto

from ....core.polynomial import Poly
from ..ir import expressions as e
from ..ir.buffers import FLOATS, Buffer
from ..ir.evaluation import value_of
from ..ir.expressions import Apply, Expr, Immediate, Load, Reduce, is_op, walk
from ..ir.nests import Nest
from ..ir.products import combined_term, is_float_sum
from ..ir.variables import Loops, reduced
from .chains import Chain

GREATEST_SQUARES = 2.0**100
"""If the squares of each factor add up to less, no score overflows, even at the greatest scale."""
_GREATEST_SCALE = 2.0**20
_IDEMPOTENT = ("maximumf", "maxnumf", "minimumf", "minnumf", "andi", "ori")
_FALSE = e.number(0, "i1")


class _Hidden(Enum):
    """What a value is in the hidden columns of a row. It is the same in all of them."""

    ANY = auto()
    LOWEST = auto()
    """-inf or NaN."""
    ZERO = auto()
    """0 or NaN."""


@dataclass(frozen=True)
class Mask:
    is_hidden: Expr
    """In the loops over rows, and in `column`."""
    column: str
    wide: frozenset[Buffer]
    """The temporaries that have the columns."""
    factors: list[tuple[Expr, Loops]]
    """The proof holds only while these are moderate: 0 times an infinite value is not 0."""


def mask_of(chain: Chain) -> Mask | None:
    first, *others = chain.nests
    pitch, query = chain.pitches[chain.scores], list(chain.rows)[-1]
    wide = frozenset(buffer for buffer, own in chain.pitches.items() if own == pitch)
    if first.written.buffers != {chain.scores} or len(first.reductions) != 1:
        return None
    column, (dots,) = first.innermost, first.reductions
    term, is_hidden = combined_term(dots), _is_hidden(*first.stores.values())
    if not term or not is_op(term, "mulf") or not is_float_sum(dots) or first.assertions:
        return None
    # A bias for each head would take as long to search as it may save.
    is_shared = not e.loads([is_hidden]) or not is_hidden.names >= chain.rows.keys()
    if not is_shared or not {query, column} <= is_hidden.names:
        return None
    if column_of(first, chain, wide) != column or not wide.isdisjoint(first.read.buffers):
        return None
    factors = list[tuple[Expr, Loops]]((x, {**first.loops, **dots.loops}) for x in term.args)
    proof = _Proof(chain, wide, {chain.scores: _Hidden.LOWEST}, factors)
    is_proved = all(map(proof.follows, others))
    return Mask(is_hidden, column, wide, factors) if is_proved else None


def column_of(nest: Nest, chain: Chain, wide: frozenset[Buffer]) -> str | None:
    """The one loop that runs over all columns. It is empty if the nest sees no columns."""
    own = [each for each in (*nest.reads, *nest.writes) if each.buffer in wide]
    if not own:
        return ""
    name = nest.innermost if wide & nest.written.buffers else reduced(0)
    is_plain = all(
        each.access.address.without(chain.rows) == Poly.of(name)
        and each.loops.get(name) == chain.pitches[chain.scores]
        for each in own
    )
    return name if is_plain else None


def sums_columns(reduction: Reduce, wide: frozenset[Buffer]) -> bool:
    return any(each.access.buffer in wide for each in e.loads(reduction.updates))


def _has_sum(value: Expr) -> bool:
    return any(isinstance(expr, Reduce | e.Checked | e.Gather) for expr in walk([value]))


def _is_hidden(score: Expr) -> Expr:
    """A condition under which the score is -inf, and which takes no product to tell."""
    if is_op(score, "extf", "truncf"):
        return _is_hidden(score.args[0])
    if not _has_sum(score):
        is_known = isinstance(score, Immediate)
        lowest = e.number(-math.inf, score.type)
        return e.number(score is lowest, "i1") if is_known else e.compare(score, "oeq", lowest)
    if is_op(score, "select") and not _has_sum(score.args[0]):
        then, otherwise = map(_is_hidden, score.args[1:])
        return then if then is otherwise else e.select(score.args[0], then, otherwise)
    if is_op(score, "addf"):
        bias, dots = sorted(score.args, key=_has_sum)
        return _is_hidden(bias) if _is_moderate(dots) and not _has_sum(bias) else _FALSE
    return _FALSE


def _is_moderate(dots: Expr) -> bool:
    """Whether it is the sum of products, at most scaled by a constant."""
    if is_op(dots, "mulf", "divf") and isinstance(scale := dots.args[1], Immediate):
        is_moderate = 1 / _GREATEST_SCALE < abs(value_of(scale)) < _GREATEST_SCALE
        dots = dots.args[0] if is_moderate else dots
    return isinstance(dots, Reduce) and dots.initials[0] is e.number(0, dots.type)


@dataclass
class _Proof:
    chain: Chain
    wide: frozenset[Buffer]
    contents: dict[Buffer, _Hidden | None]
    factors: list[tuple[Expr, Loops]]

    def follows(self, nest: Nest) -> bool:
        """Whether the nest needs only one hidden column. It notes what the nest stores there."""
        column = column_of(nest, self.chain, self.wide)
        if column is None or nest.assertions or any(isinstance(x, e.Checked) for x in nest.nodes):
            return False
        if column != nest.innermost:
            sums = (each for each in nest.reductions if sums_columns(each, self.wide))
            return all(self._needs_one(each, nest) for each in sums)
        self.contents |= {a.buffer: self._value(v, column) for a, v in nest.stores.items()}
        return not nest.reductions and nest.written.buffers <= self.wide

    def _needs_one(self, reduction: Reduce, nest: Nest) -> bool:
        term, column = combined_term(reduction), reduced(0)
        if not term or len(reduction.sizes) != 1:
            return False
        if is_op(reduction.updates[0], *_IDEMPOTENT):
            return self._value(term, column) is not None
        if is_op(term, "mulf") and self._value(term, column) is None:
            values, term = sorted(term.args, key=lambda x: self._value(x, column) is not None)
            written = {buffer for each in self.chain.nests for buffer in each.written.buffers}
            if _has_sum(values) or any(x.access.buffer in written for x in e.loads([values])):
                return False
            self.factors.append((values, {**nest.loops, **reduction.loops}))
        return is_float_sum(reduction) and self._value(term, column) is _Hidden.ZERO

    def _value(self, root: Expr, column: str) -> _Hidden | None:
        """None if it may differ between hidden columns."""
        found: dict[Expr, _Hidden | None] = {}
        for expr in walk([root]):
            args = [found[arg] for arg in expr.args]
            if column not in expr.names:
                is_zero = expr.type in FLOATS and expr is e.number(0, expr.type)
                found[expr] = _Hidden.ZERO if is_zero else _Hidden.ANY
            elif isinstance(expr, Load):
                found[expr] = self.contents.get(expr.access.buffer)
            else:
                is_known = isinstance(expr, Apply) and None not in args
                found[expr] = _applied(expr, args) if is_known else None
        return found[root]


def _applied(expr: Expr, args: list[_Hidden | None]) -> _Hidden | None:
    if is_op(expr, "extf", "truncf") or (is_op(expr, "subf") and args[0] is _Hidden.LOWEST):
        return args[0]
    is_zero = (
        (is_op(expr, "exp", "exp2") and args[0] is _Hidden.LOWEST)
        or (is_op(expr, "divf") and args[0] is _Hidden.ZERO)
        or (is_op(expr, "mulf") and _Hidden.ZERO in args)
        or (is_op(expr, "select") and args[1] is args[2] is _Hidden.ZERO)
    )
    return _Hidden.ZERO if is_zero else _Hidden.ANY
