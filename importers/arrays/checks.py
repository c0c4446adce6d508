"""Conditions on sizes. What cannot be proved is checked at run time, and is known from then on."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import StringAttr

from ...core.diagnostics import Error, with_values
from ...core.polynomial import Poly
from .builder import builder
from .scalars import Primitive, Scalar
from .sizes import (
    Comparison,
    Condition,
    Extent,
    derived,
    emit_extent,
    equal,
    extent_of,
    poly_of,
    product,
    proved,
    refined,
    refuted,
)
from .symbols import (
    Symbol,
    is_nonnegative,
    learn_nonnegative,
    learn_zero,
    members,
    resolved,
)

_BROADCAST = "cannot broadcast size {} with {}"
_MAX_COMPARED = 16
"""An extent is compared with at most so many, or a sum of many inputs would compare all pairs."""


class MisfitError(Error):
    """A check that would fail on every run that reaches it."""


def require(condition: Condition, message: str, *shown: Extent) -> None:
    """The message goes on from the name of the op, and each `{}` in it shows a size."""
    if refuted(condition):
        raise MisfitError(with_values(message, map(refined, shown)))
    if proved(condition):
        return
    assert isinstance(condition, Scalar)
    build, holds = builder(), condition.emit()
    if not build.recall(("checked", holds)):
        build.scope.memo["checked", holds] = True
        text = StringAttr(f"{build.subject} {message}")
        build.op("abut.check", [holds, *map(emit_extent, shown)], message=text)
    assume(condition)


def assume(condition: Condition) -> None:
    """For what some other op checks."""
    match condition:
        case Primitive(name="and"):
            for operand in condition.operands:
                assume(operand)
        case Comparison(predicate="eq"):
            learn_zero(condition.left - condition.right)
        case Comparison():
            margin = condition.left - condition.right - int(condition.predicate == "sgt")
            learn_nonnegative(resolved(margin))
        case _:
            pass


def require_extents(shape: Sequence[Extent]) -> None:
    for d, extent in enumerate(shape):
        require(extent >= 0, f"would have size {{}} in dimension {d}", extent)


def unify(left: Extent, right: Extent, message: str) -> Extent:
    """Requires two sizes to be equal, and returns them as one. The message shows both."""
    if left == right:
        return left
    require(equal(left, right), message, left, right)
    left, right = refined(left), refined(right)
    return right if isinstance(right, int) else left


def unify_shapes(ours: Sequence[Extent], theirs: Sequence[Extent], what: str) -> None:
    unify(len(ours), len(theirs), f"has {what} of rank {{}}, but needs {{}}")
    for d, (extent, other) in enumerate(zip(ours, theirs, strict=True)):
        unify(extent, other, f"has {what} of size {{}} in dimension {d}, but needs {{}}")


def require_ungrown(shape: Sequence[Extent], target: Sequence[Extent]) -> None:
    """For a reshape of a broadcast extent to one of its members, which must then be equal.

    Exporters reshape an attention's result by the batch size of its input. If the mask's had been
    greater, the elements would be scrambled; ruling that out keeps all later extents plain.
    """
    ours, theirs = (poly_of(product(extents)).names for extents in (shape, target))
    for wider in map(Poly.of, sorted(ours - theirs)):
        found = [Poly.of(name) for name in theirs - ours if members(Poly.of(name)) < members(wider)]
        if len(found) == 1:
            message = "takes size {}, which came from a broadcast, to be {}"
            unify(extent_of(wider), extent_of(found[0]), message)


def broadcast_shapes(*shapes: Sequence[Extent]) -> tuple[Extent, ...]:
    result: list[Extent] = [1] * max(map(len, shapes))
    for shape in shapes:
        for d, extent in enumerate(shape, len(result) - len(shape)):
            result[d] = _broadcast(refined(result[d]), refined(extent))
    return tuple(map(refined, result))


def require_fit(shape: Sequence[Extent], target: Sequence[Extent]) -> None:
    """Requires that `shape` broadcasts to `target`."""
    require(len(shape) <= len(target), "cannot broadcast rank {} to {}", len(shape), len(target))
    for extent, whole in zip(shape[::-1], target[::-1], strict=False):
        _follow(extent, whole)


def _follow(extent: Extent, leader: Extent) -> Extent:
    if refuted(is_one := equal(extent, 1)):
        return unify(leader, extent, _BROADCAST)
    require(is_one | equal(extent, leader), _BROADCAST, leader, extent)
    return leader


def _broadcast(left: Extent, right: Extent) -> Extent:
    if left == right or right == 1:
        return left
    if left == 1:
        return right
    ours, theirs = members(poly_of(left)), members(poly_of(right))
    if ours >= theirs or theirs >= ours:
        return left if ours >= theirs else right
    if (known := builder().recall(everyone := ours | theirs)) is not None:
        return extent_of(known)
    for leader, other in ((left, right), (right, left)):
        if refuted(equal(leader, 1)):
            return _follow(other, leader)
    if all(_never_leads(each, ours) for each in theirs - ours):
        return _follow(right, left)
    if all(_never_leads(each, theirs) for each in ours - theirs):
        return _follow(left, right)
    left_is_one = equal(left, 1)
    assert isinstance(left_is_one, Scalar)
    require(left_is_one | equal(right, 1) | equal(left, right), _BROADCAST, left, right)
    operands = [left_is_one.emit(), emit_extent(right), emit_extent(left)]
    value = builder().pure("arith.select", operands, "index")
    return derived(everyone, lambda: Symbol("broadcast", tuple(everyone), lambda: value))


def _never_leads(extent: Poly, others: frozenset[Poly]) -> bool:
    """A size that is at most another, as a slice of it is, must equal it or be 1. That refuses to
    broadcast an empty slice with the single element that it was cut from.
    """
    paths = [scope.path for scope in builder().scopes]
    for path, follower, leaders in builder().followers:
        if follower == extent and leaders <= others and path in paths:
            return True
    return len(others) <= _MAX_COMPARED and any(is_nonnegative(each - extent) for each in others)
