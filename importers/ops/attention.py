"""Scaled dot-product attention, on tensors of [batch, head, position, element].

Sequences that have their own lengths run one by one, each over only the keys that it can see. So a
step costs what is valid in a cache and not its capacity, and the unused rows are never read.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..arrays.builder import builder
from ..arrays.checks import require, require_fit, unify_shapes
from ..arrays.control import repeat
from ..arrays.dtypes import BOOL, INT64, DType, wide
from ..arrays.lifting import as_size
from ..arrays.nests import cast, compute, elementwise
from ..arrays.scalars import Scalar, where
from ..arrays.sizes import (
    Extent,
    as_scalar,
    choose,
    clamp,
    equal,
)
from ..arrays.tensors import Shape, Tensor, empty
from ..arrays.views import extract, replaced, reshape, transpose, update
from .products import Factor, contract
from .reductions import Reduction

_SWAP = [0, 2, 1, 3]
"""Exchanges heads and positions."""


def as_heads(x: Tensor, count: Extent) -> Tensor:
    """From [batch, position, hidden] to [batch, head, position, element]."""
    batch, length, hidden = x.shape
    return transpose(reshape(x, [batch, length, count, hidden // count]), _SWAP)


def joined_heads(x: Tensor) -> Tensor:
    """The reverse of `as_heads`."""
    batch, count, length, size = x.shape
    return reshape(transpose(x, _SWAP), [batch, length, count * size])


@dataclass(frozen=True)
class Attention:
    """Consecutive heads of the queries may share one head of the keys and values.

    Results of half types are in f32.
    """

    q: Tensor
    k: Tensor
    v: Tensor
    scale: Scalar | float | None = None
    """By default, one over the square root of a head's size."""
    softcap: float = 0.0
    masks: Sequence[Tensor] = ()
    """They broadcast to the scores. A bool one tells which keys are seen, and another is added."""
    lengths: Tensor | None = None
    """How many keys each sequence has. The rows after those may hold anything."""
    offset: Tensor | Extent = 0
    """The position of the first query among the keys. With `lengths`, each sequence has its own."""
    before: int | None = None
    after: int | None = None
    """How far a query sees to each side of its position. Causal attention sees 0 keys after it."""
    pins_padding: bool = False
    """Whether a query past the end of its sequence has the position of the last key."""
    sinks: Tensor | None = None
    """For each head, one more score that has no value."""
    unseen: float = 0.0
    """The result of a query that sees no key."""

    @property
    def _shape(self) -> list[Extent]:
        """The shape of the scores."""
        return [*self.q.shape[:3], self.k.shape[2]]

    @property
    def _dtype(self) -> DType:
        return wide(self.q.dtype)

    @property
    def _group(self) -> Extent:
        return self.q.shape[1] // self.k.shape[1]

    def _check(self) -> None:
        (batch, heads, _, size), (_, shared, total, width) = self.q.shape, self.v.shape
        unify_shapes(self.k.shape, [batch, shared, total, size], "keys")
        unify_shapes(self.v.shape, [batch, shared, total, width], "values")
        message = "cannot share {} heads of keys among {} of queries"
        require(equal(self._group * shared, heads), message, shared, heads)
        for mask in self.masks:
            require_fit(mask.shape, self._shape)
        if self.lengths:
            unify_shapes(self.lengths.shape, [batch], "lengths")

    def results(self, with_logs: bool = False) -> list[Tensor]:
        """The weighted values. `with_logs` adds the log of each softmax's sum, of width 1."""
        self._check()
        if self.lengths is None:
            return self._at_once(with_logs)

        def step(n: Extent, *wholes: Tensor) -> list[Tensor]:
            pairs = zip(wholes, self._of_sequence(n)._at_once(with_logs), strict=True)
            return [update(whole, [n, 0, 0, 0], transpose(y, _SWAP)) for whole, y in pairs]

        # Positions come before heads, as nearly every reader wants them.
        (batch, heads, length, _), widths = self._shape, [self.v.shape[3], *[1] * with_logs]
        wholes = [empty([batch, length, heads, width], self._dtype) for width in widths]
        return [transpose(whole, _SWAP) for whole in repeat(batch, wholes, step)]

    def scores(self, hidden: float = -math.inf) -> Tensor:
        """What the softmax takes, with `hidden` for each key that is not seen."""
        self._check()
        return self._scores(hidden)

    def weights(self) -> Tensor:
        """What the softmax gives."""
        powers, totals, _ = self._softmax(self.scores())
        return elementwise(self._share, powers, totals)

    def of_queries(self, first: Extent, count: Extent) -> Attention:
        """The attention of some of the queries, whose sequences must share one offset."""
        self._check()
        assert not isinstance(self.offset, Tensor)
        return self._cut([0, 0, first, 0], replaced(self._shape, 2, count), self.offset)

    def _of_sequence(self, n: Extent) -> Attention:
        assert self.lengths
        _, heads, length, total = self._shape
        offset = as_size(self.offset[n]) if isinstance(self.offset, Tensor) else self.offset
        end = clamp(as_size(self.lengths[n]), 0, total)
        first = 0 if self.before is None else clamp(offset - self.before, 0, end)
        return self._cut([n, 0, 0, first], [1, heads, length, end - first], offset)

    def _cut(self, starts: Shape, shape: Shape, offset: Extent) -> Attention:
        """The attention that has this box of the scores."""
        (n, _, i, j), (batch, _, length, total) = starts, shape
        return replace(
            self,
            q=_rows(self.q, n, batch, i, length),
            k=_rows(self.k, n, batch, j, total),
            v=_rows(self.v, n, batch, j, total),
            masks=[_part_of_mask(mask, self._shape, starts, shape) for mask in self.masks],
            lengths=None,
            offset=offset + i - j,
        )

    def _in_groups(self, x: Tensor, labels: str) -> Factor:
        return Factor(reshape(x, replaced(x.shape, 1, self.k.shape[1], self._group)), labels)

    def _scores(self, hidden: float = -math.inf) -> Tensor:
        shape, dtype = self._shape, self._dtype
        factors = [self._in_groups(self.q, "nhgie"), Factor(self.k, "nhje", dtype)]
        dots = reshape(contract(factors, "nhgij"), shape)
        root = as_scalar(self.q.shape[3], dtype).call("sqrt")

        def score(*at: Extent) -> Scalar:
            value = dots[at] * (1 / root if self.scale is None else self.scale)
            if self.softcap:
                value = (value / self.softcap).call("tanh") * self.softcap
            is_seen = self._is_seen(at[0], at[2], at[3])
            for mask in self.masks:
                if mask.dtype == BOOL:
                    is_seen &= mask.spread(at, shape)
                else:
                    value += mask.spread(at, shape).cast(dtype)
            return where(is_seen, value, hidden)

        return compute(shape, score)

    def _is_seen(self, sequence: Extent, query: Extent, key: Extent) -> Scalar:
        offset = self.offset[sequence] if isinstance(self.offset, Tensor) else self.offset
        position, j = as_scalar(offset) + as_scalar(query), as_scalar(key)
        end = self.lengths[sequence].cast(INT64) if self.lengths else as_scalar(self.k.shape[2])
        is_seen = j < end if self.lengths else as_scalar(True, BOOL)
        if self.before is not None:
            is_seen &= j >= (position.min(end - 1) if self.pins_padding else position) - self.before
        return is_seen if self.after is None else is_seen & (j <= position + self.after)

    def _softmax(self, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The exponentials, their sums, and what was subtracted from the scores first."""
        over = Reduction(scores.shape, [3])
        peaks = over.max(scores)
        sinks = self.sinks and cast(reshape(self.sinks, [scores.shape[1], 1, 1]), self._dtype)
        peaks = elementwise(Scalar.max, peaks, sinks) if sinks else peaks

        def power(score: Scalar, peak: Scalar) -> Scalar:
            return (score - where(peak.eq(-math.inf), 0, peak)).call("exp")

        totals = over.total(powers := elementwise(power, scores, peaks))
        if sinks:
            totals = elementwise(lambda total, *pair: total + power(*pair), totals, sinks, peaks)
        return powers, totals, peaks

    def _share(self, part: Scalar, total: Scalar) -> Scalar:
        return where(total.eq(0), self.unseen, part / total)

    def _at_once(self, with_logs: bool) -> list[Tensor]:
        powers, totals, peaks = self._softmax(self._scores())
        factors = [self._in_groups(powers, "nhgij"), Factor(self.v, "nhje", self._dtype)]
        sums = reshape(contract(factors, "nhgie"), replaced(self.q.shape, 3, self.v.shape[3]))
        results = [elementwise(self._share, sums, totals)]
        if with_logs:
            results.append(elementwise(_log_of_sum, totals, peaks))
        return results


def _log_of_sum(total: Scalar, peak: Scalar) -> Scalar:
    return where(total.eq(0), 0, peak + total.call("log"))


def _rows(x: Tensor, sequence: Extent, batch: Extent, first: Extent, count: Extent) -> Tensor:
    """Some positions of some sequences. A transpose comes after the cut, where it costs nothing."""
    offsets, sizes = [sequence, 0, first, 0], [batch, x.shape[1], count, x.shape[3]]
    if not (earlier := builder().recall(("transposed", x))):
        return extract(x, offsets, sizes)
    source, order = earlier
    back = [list(order).index(d) for d in range(x.rank)]
    return transpose(extract(source, [offsets[d] for d in back], [sizes[d] for d in back]), order)


def _part_of_mask(mask: Tensor, whole: Shape, offsets: Shape, sizes: Shape) -> Tensor:
    """A dimension that broadcasts is kept as it is."""
    last = range(-mask.rank, 0)
    spreads = {d: mask.shape[d] != whole[d] and equal(mask.shape[d], 1) for d in last}
    starts = [choose(spreads[d], 0, offsets[d]) for d in last]
    return extract(mask, starts, [choose(spreads[d], 1, sizes[d]) for d in last])
