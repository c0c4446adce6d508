"""Sums of products, and determinants. Half types are summed in f32, and the caller rounds."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from ..arrays.checks import broadcast_shapes, require, require_fit, unify
from ..arrays.control import repeat
from ..arrays.dtypes import DType, wide
from ..arrays.nests import Indices, cast, compute, summed
from ..arrays.scalars import Constant, Scalar, where
from ..arrays.sizes import Extent, as_scalar, product
from ..arrays.tensors import Shape, Tensor, full, zeros
from ..arrays.views import expand, replaced, reshape
from .reductions import extreme

Labels = Sequence[Hashable]
"""A name for each dimension, as in `einsum`."""


@dataclass
class Factor:
    """An operand of a product. A quantized one has a zero point, which broadcasts to it."""

    tensor: Tensor
    labels: Labels = ()
    sum_type: DType | None = None
    """What it is converted to as it is read, if that is not its own wide type."""
    zero: Tensor | None = None

    def __post_init__(self) -> None:
        if self.zero:
            require_fit(self.zero.shape, self.tensor.shape)
        if (x := self.tensor).uniform is not None and x.known is None:
            # As a number in the body, it would no longer look like a product to the kernels.
            self.tensor = Tensor(x.dtype, x.shape, x.emit())

    @property
    def dtype(self) -> DType:
        return self.sum_type or wide(self.tensor.dtype)

    @property
    def extents(self) -> dict[Any, Extent]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))

    def __getitem__(self, index: Mapping[Any, Extent]) -> Scalar:
        at = [index[label] for label in self.labels]
        value = self.tensor[at].cast(self.dtype)
        if self.zero is None:
            return value
        return value - self.zero.spread(at, self.tensor.shape).cast(self.dtype)

    def broadcast(self, extents: Mapping[Any, Extent]) -> Factor:
        """Makes a broadcast that is decided at run time, which keeps the product itself plain."""
        pairs = zip(self.labels, self.tensor.shape, strict=True)
        own = [1 if extent == 1 else extents.get(label, extent) for label, extent in pairs]
        return replace(self, tensor=expand(self.tensor, own))

    def regrouped(self, label: str, **parts: Extent) -> Factor:
        """Puts other dimensions, with those labels and extents, in the place of one."""
        d, zero = list(self.labels).index(label), self.zero
        if zero and product(zero.shape) == 1:
            zero = reshape(zero, [])
        elif zero:
            zero = reshape(zero, replaced(zero.shape, d, *parts.values()))
        tensor = reshape(self.tensor, replaced(self.tensor.shape, d, *parts.values()))
        return Factor(tensor, replaced(self.labels, d, *parts), self.sum_type, zero)

    def in_groups(self, label: str, groups: Extent) -> Factor:
        """Splits a dimension "group" off that of `label`, unless there is just one group."""
        parts = {"group": groups, label: self.extents[label] // groups}
        return self if groups == 1 else self.regrouped(label, **parts)


def start_from(bias: Tensor | None, shape: Shape, dtype: DType) -> Tensor:
    if bias is None:
        return zeros(shape, dtype)
    require_fit(bias.shape, shape)
    return compute(shape, lambda *at: bias.spread(at, shape).cast(dtype))


def contract(factors: Sequence[Factor], kept: Labels, bias: Tensor | None = None) -> Tensor:
    """Sums over the labels that are not kept, as `einsum` does. A static size of 1 broadcasts."""
    extents: dict[Hashable, Extent] = {}
    for factor in factors:
        for label, extent in zip(factor.labels, factor.tensor.shape, strict=True):
            if extents.setdefault(label, 1) == 1:
                extents[label] = extent
            elif extent != 1:
                extents[label] = unify(extents[label], extent, "multiplies size {} with {}")
    gone = [label for label in extents if label not in kept]
    stretched = [{k: 0 for k, n in x.extents.items() if n == 1 != extents[k]} for x in factors]

    def term(at: Indices, position: Indices = ()) -> Scalar:
        index = dict(zip([*kept, *gone], at + position, strict=True))
        pairs = zip(factors, stretched, strict=True)
        return reduce(operator.mul, [factor[index | fixed] for factor, fixed in pairs])

    shape = [extents[label] for label in kept]
    if not gone and not bias:
        return compute(shape, lambda *at: term(at))
    start = start_from(bias, shape, factors[0].dtype)
    return summed(start, [extents[label] for label in gone], term, may_be_named=len(factors) == 2)


def multiply(
    a: Factor, b: Factor, bias: Tensor | None = None, turn_a: int = 0, turn_b: int = 0
) -> Tensor:
    """As numpy's matmul. A factor that is turned is read as its transpose."""
    require(min(a.tensor.rank, b.tensor.rank) > 0, "cannot multiply a scalar")

    def labelled(factor: Factor, matrix: str) -> Factor:
        rank = factor.tensor.rank
        return replace(factor, labels=[*range(2 - rank, 0), *matrix] if rank > 1 else "k")

    a, b = labelled(a, "km" if turn_a else "mk"), labelled(b, "nk" if turn_b else "kn")
    unify(a.extents["k"], b.extents["k"], "multiplies {} columns by {} rows")
    batch = broadcast_shapes(a.tensor.shape[:-2], b.tensor.shape[:-2])
    extents = dict(enumerate(batch, -len(batch)))
    kept = [*extents, *(label for label in "mn" if label in (*a.labels, *b.labels))]
    return contract([a.broadcast(extents), b.broadcast(extents)], kept, bias)


def scaled_product(
    sums: Callable[[Tensor | None], Tensor], bias: Tensor | None, alpha: Scalar, beta: Scalar
) -> Tensor:
    """alpha * sums + beta * bias, where `sums` can start from a bias. A beta of 0 reads none."""
    known = [each.number if isinstance(each, Constant) else None for each in (alpha, beta)]
    bias = None if known[1] == 0 else bias
    if known[0] == 1 and (known[1] == 1 or not bias):
        return sums(bias)
    total = sums(None)
    require_fit(bias.shape if bias else (), total.shape)

    def element(*at: Extent) -> Scalar:
        value = total[at].cast(alpha.dtype) * alpha
        return value + bias.spread(at, total.shape).cast(beta.dtype) * beta if bias else value

    return compute(total.shape, element)


def determinant(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting, of all matrices at once."""
    batch, dtype = x.shape[:-2], wide(x.dtype)
    order = unify(x.shape[-2], x.shape[-1], "needs square matrices, but got {} by {}")

    def eliminate(k: Extent, m: Tensor, result: Tensor) -> list[Tensor]:
        sizes = compute([*batch, order], lambda *at: where(at[-1] >= k, abs(m[*at, k]), -1))
        pivots = reshape(extreme(sizes, len(batch), greatest=True)[1], batch)

        def reduced(*at: Any) -> Scalar:
            *outer, row, column = at
            pivot = pivots[outer]
            source = where(pivot.eq(as_scalar(row)), as_scalar(k), as_scalar(row))
            lead = m[*outer, pivot, k]
            ratio = where(lead.eq(0), 0, m[*outer, source, k] / lead)
            return m[*outer, source, column] - ratio * m[*outer, pivot, column]

        def extended(*at: Extent) -> Scalar:
            lead = m[*at, pivots[at], k]
            return result[at] * where(pivots[at].eq(as_scalar(k)), lead, -lead)

        return [compute(m.shape, reduced), compute(batch, extended)]

    starts = [cast(x, dtype), full(batch, Constant(1, dtype))]
    return cast(repeat(0 if 0 in batch else order, starts, eliminate)[1], x.dtype)
