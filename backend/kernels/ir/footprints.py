"""The elements that an access touches, and what can be proved about two such sets."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from ....core.polynomial import ZERO, Poly
from .buffers import Access, Buffer, CheckedIndex
from .variables import Loops, Parallel, at_most, bounds, magnitude, stays_within

ANYWHERE = Parallel("anywhere")
"""The loop of a footprint that stands for elements at unknown places."""


class Footprint:
    def __init__(self, access: Access, loops: Loops):
        self.access, self.loops, self.buffer = access, loops, access.buffer
        self._spans: dict[Poly | None, tuple[Poly, Poly] | None] = {}

    @staticmethod
    def whole(buffer: Buffer) -> Footprint:
        return Footprint(Access(buffer, Poly.of(ANYWHERE)), {ANYWHERE: buffer.count})

    @cached_property
    def strides(self) -> dict[str, Poly]:
        """Of the loops that move it, the widest first."""
        address = self.access.address
        moving = [(name, address.coefficient(name)) for name in self.loops if name in address.names]
        return dict(sorted(moving, key=lambda pair: -magnitude(pair[1])))

    @cached_property
    def offset(self) -> Poly:
        return self.access.address.without(self.loops)

    @cached_property
    def count(self) -> Poly:
        return Poly.product(self.loops[name] for name in self.strides)

    def span(self, modulus: Poly | None = None) -> tuple[Poly, Poly] | None:
        """An interval that holds every address, up to multiples of `modulus`."""
        if modulus not in self._spans:
            address = self.access.address
            if modulus is not None:
                whole = [name for name, s in self.strides.items() if s.exact_quotient(modulus)]
                address = address.without(whole) - self.offset + _remainder(self.offset, modulus)
            self._spans[modulus] = bounds(address, self.loops)
        return self._spans[modulus]

    def may_overlap(self, other: Footprint) -> bool:
        if self.buffer is not other.buffer:
            return self.buffer.may_alias(other.buffer)
        if self.offset == other.offset:
            return True
        moduli = dict.fromkeys((None, *self.strides.values(), *other.strides.values()))
        return not any(self._is_apart(other, modulus) for modulus in moduli)

    def _is_apart(self, other: Footprint, modulus: Poly | None) -> bool:
        if not ((a := self.span(modulus)) and (b := other.span(modulus))):
            return False
        return any(
            at_most(first[1], second[0])
            and (modulus is None or at_most(second[1], first[0] + modulus))
            for first, second in ((a, b), (b, a))
        )

    def digits_in(self, outer: Footprint) -> dict[str, Poly] | None:
        """Its address in the strides of `outer`. A digit may run past the end of its loop."""
        rest, digits = self.access.address - outer.offset, {}
        for name, stride in outer.strides.items():
            digits[name], rest = rest.divide(stride)
        return digits if rest == 0 and self.buffer is outer.buffer else None

    def coordinates_in(self, outer: Footprint) -> dict[str, Poly] | None:
        """The iteration of `outer` that touches the same element, if there provably is one."""
        if (digits := self.digits_in(outer)) is None:
            return None
        fits = all(
            stays_within(digit, self.loops, outer.loops[name])
            # A contiguous loop would no longer be known to be.
            or (outer.strides[name] != 1 and self.is_checked(digit, outer.loops[name]))
            for name, digit in digits.items()
        )
        return digits if fits else None

    def is_checked(self, digit: Poly, extent: Poly) -> bool:
        """Whether the call has checked that it is within `extent`, as it does for a broadcast."""
        if not self.buffer.checked or not (own := checked_index(digit, self.loops, extent)):
            return False
        return any(
            own._replace(iterations=each.iterations) == each
            and own.iterations.exact_quotient(each.iterations)
            for each in self.buffer.checked
        )


def _remainder(offset: Poly, modulus: Poly) -> Poly:
    """Long division would make a negative number of an offset that is a part of a dynamic width."""
    is_part = offset.constant is None and at_most(ZERO, offset) and at_most(offset, modulus)
    return offset if is_part and offset != modulus else offset.divide(modulus)[1]


def checked_index(index: Poly, loops: Loops, extent: Poly) -> CheckedIndex | None:
    """None unless it is a multiple of one loop, as where a dynamic extent may broadcast."""
    for name in index.names & loops.keys():
        if index == (step := index.coefficient(name)) * Poly.of(name):
            return CheckedIndex(step, loops[name], extent, Poly.product(loops.values()))
    return None


def lie_in_a_row(footprints: list[Footprint]) -> bool:
    """Proves that no two footprints of one buffer overlap, without comparing each pair."""
    for modulus in dict.fromkeys((None, *footprints[0].strides.values())):
        spans = [span for each in footprints if (span := each.span(modulus))]
        if len(spans) == len(footprints):
            edges = [edge for span in sorted(spans, key=lambda s: magnitude(s[0])) for edge in span]
            edges += [] if modulus is None else [edges[0] + modulus]
            if all(at_most(*pair) for pair in pairwise(edges)):
                return True
    return False


@dataclass(frozen=True, eq=False)
class Region:
    """Several footprints, with summaries that spare comparing them one by one."""

    footprints: list[Footprint]

    @cached_property
    def buffers(self) -> set[Buffer]:
        return {each.buffer for each in self.footprints}

    @cached_property
    def hulls(self) -> list[Footprint]:
        """Footprints that differ by a constant become one, which also covers what lies between."""
        alike: dict[object, list[Footprint]] = defaultdict(list)
        for each in self.footprints:
            varying = each.access.address - each.offset.terms.get((), 0)
            alike[each.buffer, varying, tuple(each.loops.items())].append(each)
        return [group[0] if len(group) == 1 else _hull(group) for group in alike.values()]


def _hull(group: list[Footprint]) -> Footprint:
    first, *_, last = sorted(group, key=lambda each: each.offset.terms.get((), 0))
    between = Parallel("between")
    loops = {**first.loops, between: last.offset - first.offset + 1}
    return Footprint(first.access.moved(Poly.of(between)), loops)
