"""Ops that read a shape, or give the same elements another."""

from __future__ import annotations

from collections.abc import Sequence

from ....core.diagnostics import Error
from ...arrays.checks import broadcast_shapes, require, require_extents, require_ungrown, unify
from ...arrays.nests import compute
from ...arrays.sizes import (
    Condition,
    Extent,
    Size,
    all_of,
    as_scalar,
    choose,
    equal,
    is_among,
    negation,
    poly_of,
    product,
    proved,
    refuted,
)
from ...arrays.symbols import is_bounded
from ...arrays.tensors import Shape, Tensor, from_scalar, from_sizes, sizes_of
from ...arrays.views import expand, reshape, transpose
from ..table import Node, option, rule

Integers = Tensor | Sequence[int]
"""An input, or the attribute that it was in earlier opsets."""


def positive_axes(axes: Integers, rank: int, may_repeat: bool = False) -> list[Extent]:
    """The axes, counted from the front. They may be known only at run time."""
    found: list[Extent] = []
    for axis in sizes_of(axes):
        require((axis >= -rank) & (axis < rank), "has axis {}, but the rank is {}", axis, rank)
        axis = choose(axis < 0, axis + rank, axis)
        is_new = all_of(negation(equal(axis, other)) for other in found)
        require(may_repeat or is_new, "has axis {} twice", axis)
        found.append(axis)
    return found


def target_shape(shape: Tensor, node: Node) -> list[Extent]:
    """The sizes in a vector. A dynamic length must be the declared rank of the result."""
    if (
        shape.rank == 1
        and isinstance(shape.shape[0], Size)
        and (rank := node.declared_rank(0)) is not None
    ):
        unify(shape.shape[0], rank, "got {} sizes, but its result is declared with rank {}")
    return sizes_of(shape)


def for_dimension(d: int, axes: Sequence[Extent], values: Shape, default: Extent) -> Extent:
    """The one of `values` whose axis is `d`."""
    require(len(axes) == len(values), "has {} axes, but {} values for them", len(axes), len(values))
    for axis, value in zip(axes, values, strict=True):
        default = choose(equal(axis, d), value, default)
    return default


def _count(conditions: Sequence[Condition]) -> Extent:
    return sum(choose(condition, 1, 0) for condition in conditions)


def without_axes(shape: Shape, axes: Sequence[Extent]) -> list[Extent]:
    """The shape without these axes, which must be distinct."""
    places = [d - _count([axis < d for axis in axes]) for d in range(len(shape))]
    places = [choose(is_among(d, axes), -1, place) for d, place in enumerate(places)]
    return [for_dimension(d, places, shape, 1) for d in range(len(shape) - len(axes))]


@rule("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return from_sizes(x.shape[start:end])


@rule("Size")
def size(x: Tensor) -> Tensor:
    return from_scalar(as_scalar(product(x.shape)))


@rule("Reshape")
def reshape_to(x: Tensor, shape: Tensor, *, allowzero: int = 0, node: Node) -> Tensor:
    """An entry that is computed from extents must mean itself, which keeps the shape plain."""
    entries, are_open = target_shape(shape, node), list[Condition]()
    for d, entry in enumerate(entries):
        is_computed = is_bounded(poly_of(entry)) or proved(entry >= 0)
        is_special = isinstance(entry, int) or not is_computed
        are_open.append(is_special and equal(entry, -1))
        if allowzero or d >= x.rank:
            continue
        if is_special:
            entries[d] = choose(equal(entry, 0), x.shape[d], entry)
        elif entry != x.shape[d]:
            message = f"has a computed size of 0, which would copy the {{}} of dimension {d}"
            require(negation(equal(entry, 0)) | equal(x.shape[d], 0), message, x.shape[d])
    require(_count(are_open) <= 1, "has more than one size of -1")
    given = [choose(is_open, 1, entry) for is_open, entry in zip(are_open, entries, strict=True)]
    require_extents(given)
    require_ungrown(x.shape, given)
    if all(map(refuted, are_open)):
        return reshape(x, given)
    total, others = product(x.shape), product(given)
    if others == 0:
        raise Error("cannot infer a size of -1 beside one of 0")
    rest = total // others
    return reshape(x, list(map(choose, are_open, [rest] * len(given), given)))


@rule("Flatten")
def flatten_at(x: Tensor, *, axis: int) -> Tensor:
    require(-x.rank <= axis <= x.rank, "has axis {}, but the rank is {}", axis, x.rank)
    return reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@rule("Squeeze")
def squeeze(x: Tensor, axes: Integers | None = None, *, node: Node) -> Tensor:
    if axes is None or (not isinstance(axes, Tensor) and not axes):
        return _squeeze_all(x, node)
    dropped = list(dict.fromkeys(positive_axes(axes, x.rank, may_repeat=True)))
    for d, extent in enumerate(x.shape):
        unify(choose(is_among(d, dropped), extent, 1), 1, "cannot drop size {}, only {}")
    return reshape(x, without_axes(x.shape, dropped))


def _squeeze_all(x: Tensor, node: Node) -> Tensor:
    """The rank must be static, so dynamic extents all stay, unless the model says otherwise."""
    wide = [extent for extent in x.shape if extent != 1]
    static = [extent for extent in wide if isinstance(extent, int)]
    if (rank := node.declared_rank(0)) is None or not len(static) <= rank <= len(wide):
        rank = len(wide) - node.extents_to_drop(len(wide) - len(static))
    if rank == len(static):
        return reshape(x, static)
    are_units = [equal(extent, 1) for extent in wide]
    found = len(wide) - _count(are_units)
    require(equal(found, rank), "without axes gives rank {}, but was compiled for {}", found, rank)
    if rank == len(wide):
        return reshape(x, wide)
    places = [choose(unit, -1, d - _count(are_units[:d])) for d, unit in enumerate(are_units)]
    return reshape(x, [for_dimension(d, places, wide, 1) for d in range(rank)])


@rule("Unsqueeze")
def unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    rank = x.rank + len(sizes_of(axes))
    added = positive_axes(axes, rank)
    places = without_axes(range(rank), added)
    return reshape(x, [for_dimension(d, places, x.shape, 1) for d in range(rank)])


@rule("Transpose")
def permute(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    order = list(range(x.rank))[::-1] if perm is None else perm
    if sorted(order) != list(range(x.rank)):
        raise Error(f"has perm = {order}, which does not permute {x.rank} axes")
    return transpose(x, order)


@rule("Expand")
def expand_to(x: Tensor, shape: Tensor, *, node: Node) -> Tensor:
    require_extents(extents := target_shape(shape, node))
    return expand(x, broadcast_shapes(x.shape, extents))


@rule("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    unify(product(repeats.shape), x.rank, "has {} repeats for rank {}")
    require_extents(counts := sizes_of(repeats))
    pairs = list(zip(counts, x.shape, strict=True))
    tiles = compute([extent for pair in pairs for extent in pair], lambda *at: x[at[1::2]])
    return reshape(tiles, [count * extent for count, extent in pairs])


@rule("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, channels, height, width), block = x.shape, blocksize
    depth = channels // block**2
    layouts = {
        "DCR": ([block, block, depth], [0, 3, 4, 1, 5, 2]),
        "CRD": ([depth, block, block], [0, 1, 4, 2, 5, 3]),
    }
    parts, order = option("mode", mode, layouts)
    moved = transpose(reshape(x, [batch, *parts, height, width]), order)
    return reshape(moved, [batch, depth, height * block, width * block])


@rule("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, channels, height, width), block = x.shape, blocksize
    order = option("mode", mode, {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]})
    blocks = reshape(x, [batch, channels, height // block, block, width // block, block])
    shape = [batch, channels * block**2, height // block, width // block]
    return reshape(transpose(blocks, order), shape)
